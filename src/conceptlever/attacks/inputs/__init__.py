"""Adversarial examples: a file for each attack, and what they share."""
