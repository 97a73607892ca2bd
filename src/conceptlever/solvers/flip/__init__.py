"""The smallest change of concepts that flips a head's class. Start at `smallest_flip`."""
