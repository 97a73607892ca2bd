"""What a model relies on, and whether that is a shortcut."""
