"""Which extensions a broker has, as far as its traffic shows.

What an extension adds is presumed to be in order, unless the extension is shown to be off. One
connection can show that for itself. For what the broker's other connections show, each bucket
notes what it proved and what it presumed, and the driver has the captures read again if they clash.
"""

import json
from dataclasses import dataclass, field

from tbus.spark.common.times import LATEST, SECOND
from tbus.spark.tcp.connection import Connection
from tbus.spec.protocols.tbus.constants import LEVEL_SEPARATOR, WILDCARD
from tbus.spec.protocols.tbus.extensions.operators import RESUME_PREFIX
from tbus.spec.protocols.tbus.extensions.operators.syntax import is_operator_filter
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ..plan import BrokerExtension, Plan, Span

AUTH, ERRORS, OPERATORS, RESILIENT, SHARED = "auth", "errors", "operators", "resilient", "shared"
_QUICKEST_RESTART = SECOND  # of a broker, with other extensions


@dataclass
class Observations:
    on: set[BrokerExtension] = field(default_factory=set)
    off: dict[BrokerExtension, Span] = field(default_factory=dict)
    presumed_on: dict[BrokerExtension, Span] = field(default_factory=dict)
    presumed_off: set[BrokerExtension] = field(default_factory=set)

    def merge(self, other: "Observations") -> None:
        self.on |= other.on
        self.presumed_off |= other.presumed_off
        for mine, theirs in ((self.off, other.off), (self.presumed_on, other.presumed_on)):
            for key, span in theirs.items():
                _widen(mine, key, *span)

    def proven(self) -> tuple[frozenset[BrokerExtension], dict[BrokerExtension, Span]]:
        """What is on, and what is off when. A broker that shows both was restarted."""
        off = {key: span for key, span in self.off.items() if key not in self.on}
        return frozenset(self.on - self.off.keys()), off

    @property
    def has_presumed_wrongly(self) -> bool:
        on, off = self.proven()
        return bool(on & self.presumed_off) or any(
            key in off and first <= off[key][1] and off[key][0] <= last
            for key, (first, last) in self.presumed_on.items()
        )


class Extensions:
    """Those of one connection."""

    __slots__ = ("_connection", "_known", "_observations", "_plan", "used")

    def __init__(self, plan: Plan, connection: Connection, observations: Observations) -> None:
        self._plan, self._connection, self._observations = plan, connection, observations
        self._known: dict[str, bool] = {}
        self.used: set[str] = set()

    def is_named(self, name: str) -> bool:
        return name in self._plan.named_extensions

    def show(self, name: str, is_on: bool, is_used: bool = False) -> None:
        if is_on and is_used:
            self.used.add(name)
        self._known[name] = is_on or self._known.get(name, False)

    def show_capabilities(self, payload: bytes) -> None:
        try:
            listed = set(json.loads(payload)["extensions"])
        except (ValueError, LookupError, TypeError, RecursionError):
            return
        for name in (ERRORS, OPERATORS, SHARED):
            self.show(name, name in listed)

    def allow(self, name: str, first: int, last: int) -> bool:
        """Whether traffic of that time may use the extension."""
        is_on = self.is_named(name) or self._known.get(name)
        if is_on is None:
            key = self._key(name)
            off = self._plan.extensions_off.get(key)
            is_on = off is None or last < off[0] or off[1] < first
            _widen(self._observations.presumed_on, key, first, last)
        if is_on:
            self.used.add(name)
        return is_on

    def is_certain(self, name: str) -> bool:
        """Whether the extension is on, although the broker acts as if it were off."""
        if self.is_named(name) or self._key(name) in self._plan.extensions_on:
            return True
        self._observations.presumed_off.add(self._key(name))
        return False

    def close(self) -> None:
        connection = self._connection
        first = connection.first.time - _QUICKEST_RESTART
        last = min(connection.closed_at + _QUICKEST_RESTART, LATEST)
        for name, is_on in self._known.items():
            if is_on:
                self._observations.on.add(self._key(name))
            else:
                _widen(self._observations.off, self._key(name), first, last)

    def _key(self, name: str) -> BrokerExtension:
        return self._connection.endpoint(1 - self._connection.client_side), name


def meaning_of(topic_filter: str) -> tuple[str, str] | None:
    """The extension that defines a filter, and a plain filter for all that it can deliver."""
    if topic_filter.startswith(SHARE_PREFIX):  # SHARE-1
        return SHARED, topic_filter.removeprefix(SHARE_PREFIX).partition(LEVEL_SEPARATOR)[2]
    if is_operator_filter(bare := topic_filter.removeprefix(RESUME_PREFIX)):  # OP-13, OP-23
        return OPERATORS, bare.partition(LEVEL_SEPARATOR)[0] + LEVEL_SEPARATOR + WILDCARD
    return None


def _widen(spans: dict[BrokerExtension, Span], key: BrokerExtension, first: int, last: int) -> None:
    known = spans.get(key, (first, last))
    spans[key] = min(first, known[0]), max(last, known[1])
