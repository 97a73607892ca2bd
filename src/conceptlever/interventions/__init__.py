"""Interventions ("corrections") on concepts: policies, experts, curves and triage."""
