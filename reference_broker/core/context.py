"""The state that the parts of one broker share."""

from .connection import Connection
from .log import Log
from .routes import RouteCache
from .settings import Settings
from .store import Store
from .timers import Timers
from .topics import FilterIndex


class Context:
    def __init__(self, broker_id: str, settings: Settings, log: Log) -> None:
        self.broker_id = broker_id
        self.settings = settings
        self.codec = settings.codec
        self.log = log
        self.timers = Timers()
        self.store = Store(self.timers, log)
        self.subscribers: FilterIndex[Connection] = FilterIndex()
        self.routes = RouteCache()
        self.clients: dict[str, Connection] = {}
        self.neighbors: dict[str, Connection] = {}
        self.unflushed: dict[Connection, None] = {}
