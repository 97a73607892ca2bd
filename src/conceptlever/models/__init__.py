"""The four-step interface, the `kinds` of model that have it, and how they are saved."""
