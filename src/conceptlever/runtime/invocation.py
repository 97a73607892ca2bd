"""How the running work was asked for, which a report records."""

from contextvars import ContextVar

command: ContextVar[str] = ContextVar("command", default="conceptlever.audit(...), in Python")
