"""The broker's store, as every content that the rules allow it to have."""

from collections.abc import Callable, Iterable

from tbus.codec import wire

from .state import Fate, Item

World = frozenset[Item]


class Store:
    def __init__(self) -> None:
        self.worlds: set[World] = {frozenset()}
        self.limit = wire.DEFAULT_MEMORY_LIMIT
        self.has_overflowed = False

    @property
    def possible(self) -> list[Item]:
        return sorted(frozenset().union(*self.worlds), key=lambda item: item.serial)

    @property
    def most(self) -> int:
        return max(map(len, self.worlds))

    def surely_has(self, item: Item) -> bool:
        return all(item in world for world in self.worlds)

    def may_have(self, item: Item) -> bool:
        return any(item in world for world in self.worlds)

    def add(self, item: Item) -> None:
        """If the store is full, any item of the lowest priority may give way (STORE-5)."""
        self.worlds = {after for world in self.worlds for after in self._fitted(world | {item})}

    def _fitted(self, world: World) -> list[World]:
        if len(world) <= self.limit:
            return [world]
        self.has_overflowed = True
        lowest = min(item.packet.priority for item in world)
        victims = [item for item in world if item.packet.priority == lowest]
        for item in victims:
            item.fate = Fate("STORE-4", "the store had no place for it")
        return [world - {item} for item in victims]

    def remove(self, items: Iterable[Item], fate: Fate) -> None:
        gone = frozenset(items)
        self.worlds = {world - gone for world in self.worlds}
        for item in gone:
            item.fate = fate

    def maybe_remove(self, item: Item) -> None:
        self.worlds |= {world - {item} for world in self.worlds}

    def allows(self, fits: Callable[[World], bool]) -> bool:
        return any(map(fits, self.worlds))

    def learn(self, fits: Callable[[World], bool]) -> None:
        self.worlds = set(filter(fits, self.worlds))
