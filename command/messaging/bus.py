"""What the tools need of a bus, whatever its protocol."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, Protocol


class Role(Enum):
    SUBSCRIBE = auto()  # takes messages, and sees requests
    WATCH = auto()  # takes nothing
    SERVE = auto()  # answers requests


class Received(NamedTuple):
    topic: str
    payload: bytes
    is_request: bool
    time: float
    is_owed: bool = False  # given to this member of a group, so nobody else gets it


class Unanswered(Exception):
    """A request got no response. A handler raises it to say why it gives none."""


Handler = Callable[[Received], bytes | None]


class Bus(Protocol):
    """It is made from the command line's options, and is connected inside a `with` block."""

    def __enter__(self) -> object: ...

    def __exit__(self, *raised: object) -> None: ...

    def publish(self, payload: bytes) -> None: ...

    def request(self, payload: bytes) -> bytes: ...

    def receive(self, role: Role, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        """Subscribe to one filter after another, while more `is_wanted`.

        The handler gets each message once, in the order of arrival, on another thread.
        """

    def wait_closed(self, seconds: float) -> object:
        """Raises if the connection is lost."""

    def finish(self) -> None:
        """Handle all that has arrived, and raise if something that was sent was refused."""
