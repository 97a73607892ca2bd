"""The audit's input attack, and all that goes on from it."""
