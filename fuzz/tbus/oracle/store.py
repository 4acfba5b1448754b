"""A model of the broker's store: every set of items that the rules allow it to hold now."""

from collections.abc import Callable, Iterable

from tbus.codec import wire

from .state import Explanation, Item

Contents = frozenset[Item]


class Store:
    def __init__(self) -> None:
        self.possibilities: set[Contents] = {frozenset()}
        self.limit = wire.DEFAULT_MEMORY_LIMIT
        self.has_overflowed = False

    @property
    def possible(self) -> list[Item]:
        return sorted(frozenset().union(*self.possibilities), key=lambda item: item.serial)

    @property
    def most(self) -> int:
        return max(map(len, self.possibilities))

    def surely_has(self, item: Item) -> bool:
        return all(item in contents for contents in self.possibilities)

    def may_have(self, item: Item) -> bool:
        return any(item in contents for contents in self.possibilities)

    def add(self, item: Item) -> None:
        """If the store is full, any item of the lowest priority may be evicted (STORE-5)."""
        self.possibilities = {
            after for contents in self.possibilities for after in self._fitted(contents | {item})
        }

    def _fitted(self, contents: Contents) -> list[Contents]:
        if len(contents) <= self.limit:
            return [contents]
        self.has_overflowed = True
        lowest = min(item.packet.priority for item in contents)
        victims = [item for item in contents if item.packet.priority == lowest]
        for item in victims:
            item.explanation = Explanation("STORE-4", "the store had no room for it")
        return [contents - {item} for item in victims]

    def remove(self, items: Iterable[Item], explanation: Explanation) -> None:
        gone = frozenset(items)
        self.possibilities = {contents - gone for contents in self.possibilities}
        for item in gone:
            item.explanation = explanation

    def maybe_remove(self, item: Item) -> None:
        self.possibilities |= {contents - {item} for contents in self.possibilities}

    def allows(self, fits: Callable[[Contents], bool]) -> bool:
        return any(map(fits, self.possibilities))

    def learn(self, fits: Callable[[Contents], bool]) -> None:
        self.possibilities = set(filter(fits, self.possibilities))
