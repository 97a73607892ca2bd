"""The losses and schedules behind `train`, `tune`, `harden` and `erase`."""
