"""The parts of an audit. Each measures, and draws findings from its figures."""
