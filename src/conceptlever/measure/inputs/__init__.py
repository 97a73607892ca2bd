"""The search for a small change of an input that reaches a goal."""
