"""Interventions on a black box: the nearest activation that a probe reads as asked."""
