"""Devices, seeds, processes, progress bars, files, the cache, and block sizes."""
