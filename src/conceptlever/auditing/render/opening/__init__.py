"""A report's first screen: its verdict, the choice of a model, and the table of the models."""
