"""The network in front of the concepts: architectures, hooks, cuts, and the feature cache."""
