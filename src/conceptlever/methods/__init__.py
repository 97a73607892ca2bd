"""What makes a model: `attach`, `wrap`, `train`, `tune`, `harden`, `erase` and `learn`."""
