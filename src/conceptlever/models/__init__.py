"""The four-step interface, its implementations, and how they are saved."""
