"""The migration of a version 1 rights file, which does not say who answers, or whose a group is.

Both mean taking work that was meant for the service of a topic, so both go to whoever the file
shows to be that service:

- An identity that may publish on the topic as well as read it is trusted with it.
- One that may only read it is the service if it stands out from every other reader.

An identity that may publish and read anywhere, such as an administrator, is in most files and says
nothing about any one topic. It counts as a competitor only from when it subscribes to the
topic, or joins the group. In a mesh it may have done so elsewhere, so there it always counts.
"""

from enum import Enum, auto
from functools import lru_cache

from tbus.codec import wire

from ...core.context import Context
from ...core.topics import FilterIndex
from .rights import Identity, Rights

_MAX_REMEMBERED = 10_000


class _Access(Enum):
    DENIED = auto()
    UNLESS_CONTESTED = auto()
    GRANTED = auto()


class Version1:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._served: FilterIndex[None] = FilterIndex()  # by trusted identities, since the start
        self._joined: set[str] = set()
        self._access = lru_cache(1024)(_access)

    def may_answer(self, rights: Rights, identity: Identity, topic: str) -> bool:
        return self._decide(rights, identity, topic, bool(self._served.match(topic)))

    def may_join(self, rights: Rights, identity: Identity, shared_filter: str, inner: str) -> bool:
        return self._decide(rights, identity, inner, shared_filter in self._joined)

    def note_subscription(self, identity: Identity, topic_filter: str, inner: str) -> bool:
        """Of a plain or shared filter. Whether others may have lost their place in a group."""
        if not identity.may_publish(inner):
            return False
        if inner != wire.WILDCARD and len(self._served) < _MAX_REMEMBERED:  # `#` is a monitor's
            self._served.add(inner, None)
        is_new = topic_filter != inner and topic_filter not in self._joined
        if is_new and len(self._joined) < _MAX_REMEMBERED:
            self._joined.add(topic_filter)
        return is_new

    def _decide(self, rights: Rights, identity: Identity, text: str, is_contested: bool) -> bool:
        access = self._access(rights, identity, text)
        if access is not _Access.UNLESS_CONTESTED:
            return access is _Access.GRANTED
        has_forgotten = max(len(self._served), len(self._joined)) >= _MAX_REMEMBERED
        is_meshed = self._context.neighbors or self._context.wanted_neighbors
        return not (is_contested or has_forgotten or is_meshed)


def _access(rights: Rights, identity: Identity, text: str) -> _Access:
    if not identity.may_read(text):
        return _Access.DENIED
    if identity.may_publish(text):
        return _Access.GRANTED
    access, signs = _Access.GRANTED, _signs_of_service(identity, text)
    for other in rights.identities.values():
        if other is identity or not other.may_read(text):
            continue
        if other.may_publish(text) and not _names(other, text) and _names(identity, text):
            access = _Access.UNLESS_CONTESTED
        elif other.may_answer(text) or not signs > _signs_of_service(other, text):
            return _Access.DENIED
    return access


def _signs_of_service(identity: Identity, text: str) -> set[str]:
    signs = {
        "names the topic": _names(identity, text),
        "publishes something": identity.everything or bool(identity.publish),
    }
    return {sign for sign, is_shown in signs.items() if is_shown}


def _names(identity: Identity, text: str) -> bool:
    rights = identity.subscribe.match(text) + identity.answer.match(text)
    return any(each != wire.WILDCARD for each in rights)
