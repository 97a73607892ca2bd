"""Corrections of concepts: intervention policies, simulated experts, and curves."""
