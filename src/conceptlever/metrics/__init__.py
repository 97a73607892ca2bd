"""Scores of classes and concepts, their intervals, and the ceiling."""
