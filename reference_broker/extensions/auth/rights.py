"""What each identity may do. All else is denied."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tbus.common.text import printable
from tbus.spec.protocols.tbus.extensions.auth import OPEN_ID_PREFIX

from ...core.topics import FilterIndex
from .tokens import Claims

ANY = "*"  # ends a pattern of ids or groups
_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)


@dataclass(frozen=True, eq=False, kw_only=True)
class Identity:
    name: str
    everything: bool
    publish: FilterIndex[str]  # here and below, each filter holds itself
    subscribe: FilterIndex[str]
    answer: FilterIndex[str]
    ids: tuple[str, ...]
    groups: tuple[str, ...]
    neighbor: bool
    status: bool
    take_over: bool

    def may_publish(self, topic: str) -> bool:
        return self.everything or bool(topic and self.publish.match(topic))

    def may_read(self, topic_filter: str) -> bool:
        """A filter lies wholly inside a right just if the right matches its text, `#` and all."""
        is_listed = bool(topic_filter and self.subscribe.match(topic_filter))
        return is_listed or self.may_answer(topic_filter)

    def may_answer(self, topic: str) -> bool:
        return self.everything or bool(topic and self.answer.match(topic))


class Grant(NamedTuple):
    identities: Collection[str] = ()
    is_exact: bool = False


class Names:
    """Client ids, or groups. Each is for those whose pattern fits it most closely."""

    def __init__(self, patterns: Mapping[str, Iterable[str]]) -> None:
        self._exact: dict[str, set[str]] = {}
        self._prefixes: dict[str, set[str]] = {}
        for identity, listed in patterns.items():
            self._exact.setdefault(identity, set()).add(identity)
            for pattern in (f"{identity}-{ANY}", *listed):
                table = self._prefixes if pattern.endswith(ANY) else self._exact
                table.setdefault(pattern.removesuffix(ANY), set()).add(identity)
        self._lengths = sorted({len(prefix) for prefix in self._prefixes}, reverse=True)

    def grant_of(self, name: str) -> Grant:
        if name in self._exact:
            return Grant(self._exact[name], is_exact=True)
        found = (self._prefixes.get(name[:length]) for length in self._lengths)
        return Grant(next(filter(None, found), ()))


class Rights:
    """The whole of a rights file."""

    def __init__(
        self, version: int, identities: Mapping[str, Identity], revoked: Collection[tuple[str, str]]
    ) -> None:
        self.version = version
        self.identities = identities
        self.revoked = frozenset(revoked)
        everyones = OPEN_ID_PREFIX + ANY
        self.ids = Names({name: (*it.ids, everyones) for name, it in identities.items()})
        self.groups = Names({name: it.groups for name, it in identities.items()})

    def revokes(self, claims: Claims) -> bool:
        names = {("fingerprint", claims.fingerprint), ("jti", claims.jti)}
        return not names.isdisjoint(self.revoked)


def line_to_add(identity: str, key: str, value: str) -> str:
    """For the log, when a right is missing."""
    name = identity if _BARE_KEY.fullmatch(identity) else _quoted(identity)
    return f"to allow it, add {key} = [{_quoted(value[:200])}] to [identity.{name}]"


def _quoted(text: str) -> str:
    """As a TOML string, and if it can be without the quotes that the log would escape."""
    is_literal = printable(text) == text and "'" not in text
    return f"'{text}'" if is_literal else json.dumps(text, ensure_ascii=False)
