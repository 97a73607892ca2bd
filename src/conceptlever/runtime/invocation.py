"""The command line, or the Python call, that a report records as its origin."""

from contextvars import ContextVar

command: ContextVar[str] = ContextVar("command", default="conceptlever.audit(...), in Python")
