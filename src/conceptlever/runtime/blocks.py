"""How many rows are worked on at once, so that memory does not grow with the data."""

# Work on all of a data set's rows goes so many at a time, which keeps its copies small.
BLOCK_ROWS = 4096
