"""The losses and schedules behind `train`, `tune` and `harden`."""
