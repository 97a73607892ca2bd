"""Adversarial examples: a file for each attack, under its published name, and what they share."""
