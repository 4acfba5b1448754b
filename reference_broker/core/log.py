"""Log events: a level, a fixed name and fields. Turning them into text is the shell's job."""

from collections.abc import Callable, Mapping
from enum import IntEnum


class Level(IntEnum):
    """The published log levels."""

    ALL = 0
    TRACE = 1
    DEBUG = 2
    INFO = 3
    WARN = 4
    ERROR = 5
    FATAL = 6
    NONE = 7


Sink = Callable[[Level, str, Mapping[str, object]], None]


class Log:
    """Passes the events at or above a level to a sink."""

    def __init__(self, level: Level, sink: Sink) -> None:
        self._level = level
        self._sink = sink
        # Hot paths test these first, so that an event that is off builds no arguments.
        self.debugging = level <= Level.DEBUG
        self.tracing = level <= Level.TRACE

    def emit(self, level: Level, event: str, fields: Mapping[str, object]) -> None:
        if level >= self._level:
            self._sink(level, event, fields)

    def trace(self, event: str, /, **fields: object) -> None:
        self.emit(Level.TRACE, event, fields)

    def debug(self, event: str, /, **fields: object) -> None:
        self.emit(Level.DEBUG, event, fields)

    def info(self, event: str, /, **fields: object) -> None:
        self.emit(Level.INFO, event, fields)

    def warn(self, event: str, /, **fields: object) -> None:
        self.emit(Level.WARN, event, fields)

    def error(self, event: str, /, **fields: object) -> None:
        self.emit(Level.ERROR, event, fields)
