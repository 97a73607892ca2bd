"""The functions that make a model: `attach`, `wrap`, `train`, `tune` and `harden`."""
