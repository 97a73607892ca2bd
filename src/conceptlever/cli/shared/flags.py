"""Turns the name of a Python argument into its flag.

Messages name an argument through `core.errors.argument`, which calls `as_flag` during a command.
"""

# The flags that are not named after their argument.
OTHER_FLAGS = {"normalise": "--mean and --std"}


def as_flag(name: str, value: object = None) -> str:
    flag = OTHER_FLAGS.get(name, f"--{name.replace('_', '-')}")
    return flag if value is None or value is True else f"{flag} {value}"
