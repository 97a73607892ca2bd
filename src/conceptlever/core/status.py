"""How a solver or an attack ended, for each row."""

from enum import StrEnum


class Status(StrEnum):
    """A result's `status` is a NumPy array of these strings, one for each row."""

    SOLVED = "solved"  # an answer was found, and checked
    ALREADY = "already"  # the row needed no change
    UNREACHABLE = "unreachable"  # proven: no allowed change gets there
    NOT_FOUND = "not_found"  # the search ended without an answer, which proves nothing
    STEP_LIMIT = "step_limit"  # the answer is the best so far, and may not be the optimum
