"""What every other package shares: concepts, edits, the schema, statuses and errors."""
