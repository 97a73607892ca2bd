"""Interventions ("corrections") on concepts: policies, simulated experts, and curves."""
