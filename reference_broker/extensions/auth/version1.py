"""The migration of a version 1 rights file, which does not say who answers, or whose a group is.

Both mean taking work that was meant for the service of a topic, so both go to whoever the file
shows to be that service:

- An identity that may publish on the topic as well as read it is trusted with it.
- One that may only read it is the service if it stands out from every other reader.

An identity that may publish and read anywhere, such as an administrator, is in most files and says
nothing about any one topic. It counts as a rival from the moment at which it subscribes to the
topic, or joins the group. In a mesh it may have done so elsewhere, so there it always counts.
"""

from enum import Enum, auto
from functools import lru_cache

from tbus.codec import wire

from ...core.context import Context
from ...core.topics import FilterIndex
from .rights import Identity, Rights

_MOST_REMEMBERED = 10_000


class _Standing(Enum):
    DENIED = auto()
    UNLESS_CONTESTED = auto()
    GRANTED = auto()


class Version1:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._served: FilterIndex[None] = FilterIndex()  # by trusted identities, since the start
        self._joined: set[str] = set()
        self._standing = lru_cache(1024)(_standing)

    def may_answer(self, rights: Rights, identity: Identity, topic: str) -> bool:
        return self._decide(rights, identity, topic, bool(self._served.match(topic)))

    def may_join(self, rights: Rights, identity: Identity, shared_filter: str, inner: str) -> bool:
        return self._decide(rights, identity, inner, shared_filter in self._joined)

    def note_subscription(self, identity: Identity, topic_filter: str, inner: str) -> bool:
        """Of a plain or shared filter. Whether others may have lost their place in a group."""
        if not identity.may_publish(inner):
            return False
        if inner != wire.WILDCARD and len(self._served) < _MOST_REMEMBERED:  # `#` is a monitor's
            self._served.add(inner, None)
        is_new = topic_filter != inner and topic_filter not in self._joined
        if is_new and len(self._joined) < _MOST_REMEMBERED:
            self._joined.add(topic_filter)
        return is_new

    def _decide(self, rights: Rights, identity: Identity, text: str, is_contested: bool) -> bool:
        standing = self._standing(rights, identity, text)
        if standing is not _Standing.UNLESS_CONTESTED:
            return standing is _Standing.GRANTED
        has_forgotten = max(len(self._served), len(self._joined)) >= _MOST_REMEMBERED
        is_meshed = self._context.neighbors or self._context.wanted_neighbors
        return not (is_contested or has_forgotten or is_meshed)


def _standing(rights: Rights, identity: Identity, text: str) -> _Standing:
    if not identity.may_read(text):
        return _Standing.DENIED
    if identity.may_publish(text):
        return _Standing.GRANTED
    standing, signs = _Standing.GRANTED, _signs_of_service(identity, text)
    for rival in rights.identities.values():
        if rival is identity or not rival.may_read(text):
            continue
        if rival.may_publish(text) and not _names(rival, text) and _names(identity, text):
            standing = _Standing.UNLESS_CONTESTED
        elif rival.may_answer(text) or not signs > _signs_of_service(rival, text):
            return _Standing.DENIED
    return standing


def _signs_of_service(identity: Identity, text: str) -> set[str]:
    signs = {
        "names the topic": _names(identity, text),
        "publishes something": identity.everything or bool(identity.publish),
    }
    return {sign for sign, is_shown in signs.items() if is_shown}


def _names(identity: Identity, text: str) -> bool:
    rights = identity.subscribe.match(text) + identity.answer.match(text)
    return any(each != wire.WILDCARD for each in rights)
