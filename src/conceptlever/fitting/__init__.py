"""The one training loop, its batches and checkpoints, and the fit of a probe."""
