"""Metrics of class and concept predictions and of robustness, with confidence intervals."""
