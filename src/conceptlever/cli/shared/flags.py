"""Turns the name of a Python argument into its flag.

Messages name an argument through `core.errors.argument`, which calls `as_flag` during a command.
"""

import shlex

from conceptlever.core.errors import in_python

# The flags that are not named after their argument.
OTHER_FLAGS = {"normalise": "--mean and --std"}
# The flags that set an argument to False, where that is not --no-NAME.
NEGATIVE_FLAGS = {"train_backbone": "--freeze-backbone"}
# The arguments that no flag sets. A message spells them as in Python, even during a command.
PYTHON_ONLY = {
    "alpha",
    "effort",
    "labels",
    "levels",
    "loss",
    "samples",
    "scale",
    "shares",
    "sigma",
    "tolerance",
}


def as_flag(name: str, value: object = None) -> str:
    """For example `--image-size`, `--rule negation`, `--overwrite` or `--no-augment`."""
    if name in PYTHON_ONLY:
        return in_python(name, value)
    dashed = name.replace("_", "-")
    if value is False:
        return NEGATIVE_FLAGS.get(name, f"--no-{dashed}")
    if isinstance(value, list):
        value = shlex.quote(",".join(map(str, value)))
    flag = OTHER_FLAGS.get(name, f"--{dashed}")
    return flag if value is None or value is True else f"{flag} {value}"
