"""The sections on what an expert gains by correcting concepts, and what a wrong answer costs."""
