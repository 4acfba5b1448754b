"""The table of failed messages."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

from tbus.codec.wire import Codec, Publish
from tbus.sessions.store import Store

from ...core.failed import FailedMessage

_LONGEST_REASON = 1000


class Failures:
    """Changes join the store's next commit."""

    def __init__(self, store: Store, codec: Codec) -> None:
        self._codec = codec
        self._store = store
        self._last_id: int = store.fact("last_failed", 0)

    def add(self, topic_filter: str | None, packet: Publish, why: str) -> int:
        """Store a message, and return its id.

        A request is stored without its destination, so a replay is not answered: the late response
        could be taken for that of a newer request with the same packet id.
        """
        data = self._codec.encode(replace(packet, response_destination=None))
        why = why[:_LONGEST_REASON].encode(errors="replace").decode()
        self._last_id += 1
        self._store.put("failed", self._last_id, time.time(), topic_filter, data, why, False)
        self._store.set_fact("last_failed", self._last_id)
        return self._last_id

    def listed(self) -> list[FailedMessage]:
        return [
            FailedMessage(row, it.topic or "", it.payload, name, why, since, it.request, bool(due))
            for row, since, name, data, why, due in self._store.rows("failed", "ORDER BY id")
            for it in [self._decode(data)]
        ]

    def choose(self, ids: Iterable[int] | None) -> list[int]:
        known = dict.fromkeys(row for (row,) in self._store.read("SELECT id FROM failed"))
        chosen = list(known if ids is None else dict.fromkeys(ids))
        for each in chosen:
            if each not in known:
                raise ValueError(f"no failed message has the id {each!r:.80}")
        return chosen

    def mark_due(self, row: int) -> None:
        self._store.update("failed", row, due=True)

    def due(self) -> Iterator[tuple[int, str | None, Publish]]:
        for row, _, name, data, *_ in self._store.rows("failed", "WHERE due ORDER BY id"):
            yield row, name, self._decode(data)

    def fail_again(self, row: int, why: str) -> None:
        self._store.update("failed", row, due=False, why=why[:_LONGEST_REASON])

    def remove(self, row: int) -> None:
        self._store.write("DELETE FROM failed WHERE id = ?", row)

    def _decode(self, data: bytes) -> Publish:
        return cast(Publish, self._codec.decode(data))
