"""A TBus client. What `__all__` names is stable, and so is `messaging`; the rest is not."""

from typing import TYPE_CHECKING

from tbus.common.version import VERSION as __version__

from .core.failed import FailedMessage
from .core.inbox import Message
from .errors import (
    Disconnected,
    HandlerFailed,
    InvalidPayload,
    InvalidTopic,
    NoResponder,
    ProtocolError,
    Refused,
    RequestCanceled,
    RequestEvicted,
    RequestFailed,
    ResponderGone,
    SessionLost,
    TBusError,
    TimedOut,
    TlsError,
    UnknownRequest,
)
from .messaging import (
    decode_2_bytes,
    decode_4_bytes,
    decode_string,
    decode_var_len_int,
    encode_2_bytes,
    encode_4_bytes,
    encode_string,
    encode_var_len_int,
)
from .shell.threaded_client import TBusClient
from .typed import JSON, Serializer, Service, Topic

__all__ = [
    "JSON",
    "AsyncTBusClient",
    "Disconnected",
    "FailedMessage",
    "HandlerFailed",
    "InvalidPayload",
    "InvalidTopic",
    "Message",
    "NoResponder",
    "ProtocolError",
    "Refused",
    "RequestCanceled",
    "RequestEvicted",
    "RequestFailed",
    "ResponderGone",
    "Serializer",
    "Service",
    "SessionLost",
    "TBusClient",
    "TBusError",
    "TimedOut",
    "TlsError",
    "Topic",
    "UnknownRequest",
    "__version__",
    "decode_2_bytes",
    "decode_4_bytes",
    "decode_string",
    "decode_var_len_int",
    "encode_2_bytes",
    "encode_4_bytes",
    "encode_string",
    "encode_var_len_int",
]

if TYPE_CHECKING:
    from .shell.asyncio_client import AsyncTBusClient
else:

    def __getattr__(name):
        # Importing asyncio would double the start-up time of programs that do not use it.
        if name != "AsyncTBusClient":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .shell.asyncio_client import AsyncTBusClient

        return AsyncTBusClient
