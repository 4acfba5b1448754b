"""Loops: those that the file shows, and those that only the traffic does.

The router alters no event, so a circle of routes is a loop only if one event can pass all of its
filters. That leaves a bridge legal whose two directions carry different events.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from .event import Event
from .filters import AllOf, AnyOf, Comparison, Filter, Not
from .port import Port
from .routes import Route

# Both searches can take exponential time. What lies beyond is left to `Repeats`.
_MOST_PATHS = 20_000
_MOST_CASES = 256
_REMEMBERED_EVENTS = 40_000
_REMEMBERED_SECONDS = 60

Case = list[tuple[Comparison, bool]]  # comparisons, with the result that each must have


def find_loop(routes: Sequence[Route], ports: Mapping[str, Port]) -> list[Route] | None:
    sources = [ports[name] for name in dict.fromkeys(route.source for route in routes)]
    heard_by = {
        name: [each for each in sources if type(each) is type(port) and port.feeds(each)]
        for name, port in ports.items()
    }

    def paths(path: list[Route], passed: tuple[Filter, ...]) -> Iterator[list[Route]]:
        """Those that an event can take. Each ends, at the latest, with its first route again."""
        yield path
        for name in path[-1].to:
            for source in heard_by[name]:
                known = _after_hop(passed, ports[name], source)
                for route in routes:
                    if known is None or route.source != source.name or route in path[1:]:
                        continue
                    if not _can_match(AllOf((*known, route.filter))):
                        continue
                    if route is path[0]:
                        yield [*path, route]
                    else:
                        yield from paths([*path, route], (*known, route.filter))

    for route in routes:
        for path in itertools.islice(paths([route], (route.filter,)), _MOST_PATHS // len(routes)):
            if route in path[1:]:
                return path[:-1]
    return None


def _after_hop(passed: tuple[Filter, ...], sender: Port, source: Port) -> tuple[Filter, ...] | None:
    """What is known of an event that arrives, or None if none does."""
    if not sender.settings.unwrap:
        return passed
    if (wrap := source.settings.wrap) is None:
        return None
    return Comparison("exact", "type", wrap.type), Comparison("exact", "source", wrap.source)


def _can_match(wanted: Filter) -> bool:
    return any(map(_is_possible, itertools.islice(_cases(wanted, True), _MOST_CASES)))


def _cases(wanted: Filter, result: bool) -> Iterator[Case]:
    """The ways in which a filter can have this result."""
    if isinstance(wanted, Comparison):
        yield [(wanted, result)]
    elif isinstance(wanted, Not):
        yield from _cases(wanted.part, not result)
    elif isinstance(wanted, AnyOf) == result:
        for part in wanted.parts:
            yield from _cases(part, result)
    else:
        choices = (itertools.islice(_cases(part, result), _MOST_CASES) for part in wanted.parts)
        for cases in itertools.product(*choices):
            yield [*itertools.chain(*cases)]


def _is_possible(case: Case) -> bool:
    """Try the event that has what the case demands, and otherwise only a character that no filter
    can hold. If any event fits the case, that one does.
    """
    attributes = {}
    for name in {each.attribute for each, result in case if result}:
        texts: dict[str, list[str]] = {"exact": [], "prefix": [""], "suffix": [""], "contains": []}
        for each, result in case:
            if result and each.attribute == name:
                texts[each.dialect].append(each.text)
        parts = max(texts["prefix"], key=len), *texts["contains"], max(texts["suffix"], key=len)
        attributes[name] = texts["exact"][0] if texts["exact"] else "\ud800".join(parts)
    return all(each.matches(attributes) == result for each, result in case)


class Repeats:
    """How often a source has lately passed on the same event. Marking events would alter them."""

    def __init__(self) -> None:
        self._newer: dict[int, int] = {}
        self._older: dict[int, int] = {}
        self._turn_at = 0.0

    @staticmethod
    def key(event: Event) -> int:
        get = event.attributes.get
        return hash(
            (get("source"), get("id"), get("type"), get("subject"), get("time"), event.data)
        )

    def count(self, key: int, now: float) -> int:
        if len(self._newer) >= _REMEMBERED_EVENTS or now >= self._turn_at:
            self._older = self._newer if now < self._turn_at + _REMEMBERED_SECONDS else {}
            self._newer, self._turn_at = {}, now + _REMEMBERED_SECONDS
        return self._newer.get(key) or self._older.get(key, 0)

    def note(self, key: int, now: float) -> None:
        count = self.count(key, now) + 1
        self._newer[key] = count
