"""What several ports need."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated

from msgspec import Meta

from tbus.sessions.paths import default_path

from ..links import log
from ..port import Ack, BadSetting, NetworkPort, Port, Role

Name = Annotated[str, Meta(min_length=1)]
Names = Name | tuple[Name, ...]


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def check_topics(port: Port, role: Role) -> None:
    """A broker's port needs `subscribe` to be a source, and `publish` to be a destination."""
    key = "subscribe" if role == "source" else "publish"
    if not getattr(port.settings, key):
        raise BadSetting(f"a {role} needs this key", key)


def finish(future: asyncio.Future[None], error: Exception | None = None) -> None:
    """Its sender may have stopped waiting."""
    if future.done():
        return
    if error is None:
        future.set_result(None)
    else:
        future.set_exception(error)


def fail_all(futures: Iterable[asyncio.Future[None]]) -> None:
    for future in futures:
        finish(future, ConnectionError("the connection ended before the confirmation"))


class InOrder:
    """Acknowledgements that must leave in the order in which their messages came."""

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], object]] = deque()
        self._due: set[Callable[[], object]] = set()

    def add(self, acknowledge: Callable[[], object]) -> Ack:
        self._waiting.append(acknowledge)
        return partial(self._release, acknowledge)

    def _release(self, acknowledge: Callable[[], object], _: object) -> None:
        self._due.add(acknowledge)
        while self._waiting and self._waiting[0] in self._due:
            self._due.remove(first := self._waiting.popleft())
            first()


class Subscribed:
    """The filters of a session at a broker, which no broker lists. A filter that has left the
    configuration would otherwise go on bringing messages.
    """

    def __init__(self, port: NetworkPort, client_id: str) -> None:
        self._path = default_path("router", client_id, port.port).with_suffix(".json")
        try:
            self.filters: list[str] = json.loads(self._path.read_bytes())["filters"]
        except (OSError, ValueError, KeyError):
            self.filters = []

    def save(self, filters: list[str]) -> None:
        if filters != self.filters:
            self.filters = filters
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.write_text(json.dumps({"version": 1, "filters": filters}))
            except OSError as error:
                log.warning("cannot write %s: %s", self._path, error.strerror)
