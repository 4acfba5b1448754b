"""What the core asks the extensions, which it does not import."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tbus.codec import wire

from ..errors import Disconnected


class Login(Protocol):
    """How a client proves who it is."""

    def encode(self, connect: wire.Connect) -> bytes:
        """The CONNECT, with any credentials. Raises Disconnected if they are not to be had."""

    def token(self) -> str:
        """The token to show now, or an empty one. Raises Disconnected like `encode`."""

    def objection_to(self, host: str) -> Disconnected | None:
        """Why the credentials must not be sent to this host, if they must not."""

    def redact(self, text: str | None) -> str | None:
        """A broker's text, without any credentials that it quotes."""

    def hint(self, connack_code: int) -> str:
        """What to add to the error message for this refusal."""

    def is_final_refusal(self, connack_code: int) -> bool:
        """Whether connecting again is pointless after this CONNACK."""

    def is_final_disconnect(self, code: int) -> bool:
        """Whether connecting again is pointless after this DISCONNECT."""


class SideChannel(Protocol):
    """Another way for large payloads, which lasts as long as one socket."""

    topic: str  # its messages are not the application's
    is_settled: bool  # the broker has said whether it is on

    def frame_for(self, packet: wire.Publish) -> bytes | None:
        """What stands for the packet in the outbox, or None if it is sent as usual."""

    def unwrap(self, payload: bytes) -> wire.Publish | None:
        """The packet that a message on `topic` stands for. Raises ValueError."""


class FilterMeaning(NamedTuple):
    """What a topic filter stands for."""

    # Of the handlers that answer a request, the one whose filter ranks highest counts.
    rank: tuple[float, bool, str]
    # The extensions that give it a meaning. A plain filter has none, nor any of the values below.
    extensions: tuple[str, ...] = ()
    # Whether a topic is one that the broker sends for this filter.
    matches: Callable[[str], bool] | None = None
    # Each of its messages goes to only one member of a group.
    is_shared: bool = False
    # The filter that tells a broker, after a reconnection, that this one was held before.
    resume_filter: str | None = None


class Hooks(NamedTuple):
    login: Login
    read_filter: Callable[[str], FilterMeaning]
