"""Routes, and where they take an event."""

from collections.abc import Iterable
from dataclasses import dataclass

from .event import Event
from .filters import Filter


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    source: str
    to: tuple[str, ...]
    filter: Filter


def matching(routes: Iterable[Route], source: str, event: Event) -> list[Route]:
    return [it for it in routes if it.source == source and it.filter.matches(event.attributes)]


def destinations(routes: Iterable[Route]) -> list[str]:
    """Each once, however many of the routes lead there."""
    return list({name: None for route in routes for name in route.to})
