"""The same L2 solver in batched torch, for a GPU."""
