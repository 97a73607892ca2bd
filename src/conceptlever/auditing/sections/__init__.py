"""The sections of an audit. Each takes `Measurements` and returns a `Result`."""
