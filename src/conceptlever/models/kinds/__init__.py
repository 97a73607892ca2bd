"""The built-in kinds of `LeverModel`, one to a file."""
