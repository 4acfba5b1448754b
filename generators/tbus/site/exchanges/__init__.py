"""Scripts that run clients against the reference broker. The site draws what they record."""

from .exchange import Exchange
from .extensions import AUTH, ERRORS, SHARED
from .mesh import MESH
from .messages import MESSAGES, OBSERVING
from .requests import OFFLINE, REQUESTS, STORED

SECTIONS = (MESSAGES, REQUESTS, STORED, OFFLINE, OBSERVING, MESH, ERRORS, SHARED, AUTH)


def exchanges_showing(lifecycle: str, state: str, event: str) -> list[Exchange]:
    row = f"{lifecycle} {state} {event}"
    return [each for section in SECTIONS for each in section.exchanges if row in each.shows]
