"""The routing table of §3.2: a trie of topics, one edge for each element."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from .topics import Topic

T = TypeVar("T")


class _Place(Generic[T]):
    __slots__ = ("children", "exact", "wild")

    def __init__(self) -> None:
        self.children: dict[str, _Place[T]] = {}
        self.exact: dict[T, None] = {}  # sets that keep their order
        self.wild: dict[T, None] = {}


class Trie(Generic[T]):
    """Items by topic. A search costs the length of its topic, and the places that it lists."""

    def __init__(self) -> None:
        self._root: _Place[T] = _Place()
        self.places = 0

    def add(self, topic: Topic, item: T) -> None:
        place = self._root
        for element in topic.key:
            if element not in place.children:
                place.children[element] = _Place()
                self.places += 1
            place = place.children[element]
        (place.wild if topic.wild else place.exact)[item] = None

    def remove(self, topic: Topic, item: T) -> None:
        *above, place = self._path(topic)
        del (place.wild if topic.wild else place.exact)[item]
        for element, parent in zip(reversed(topic.key), reversed(above), strict=True):
            if place.children or place.exact or place.wild:
                return
            del parent.children[element]
            self.places -= 1
            place = parent

    def overlapping(self, topic: Topic) -> list[T]:
        """The items whose topic matches some topic that this one matches too."""
        path = self._path(topic)
        found = [item for place in path for item in place.wild]
        if len(path) > len(topic.key):
            found += path[-1].exact
            if topic.wild:
                found += self.below(topic)
        return found

    # These three leave a `*` out when they compare.

    def above(self, topic: Topic) -> Iterator[T]:
        return _items(self._path(topic)[: len(topic.key)])

    def at(self, topic: Topic) -> Iterator[T]:
        return _items(self._path(topic)[len(topic.key) :])

    def below(self, topic: Topic) -> Iterator[T]:
        for place in self._path(topic)[len(topic.key) :]:
            yield from _descendants(place)

    def _path(self, topic: Topic) -> list[_Place[T]]:
        """From the root to the topic's own place, or as far as there are places."""
        path = [self._root]
        for element in topic.key:
            if (place := path[-1].children.get(element)) is None:
                break
            path.append(place)
        return path


def _items(places: list[_Place[T]]) -> Iterator[T]:
    for place in places:
        yield from place.exact
        yield from place.wild


def _descendants(place: _Place[T]) -> Iterator[T]:
    for child in place.children.values():
        yield from _items([child])
        yield from _descendants(child)
