"""The search behind `fewest_wrong_answers`. `search.py` runs the stages, one to a file."""
