"""The client's exceptions."""

from enum import IntEnum

from tbus.common.address import Address
from tbus.common.text import printable

from .wire_format import WireFormat


class TBusError(Exception):
    """The base of this package's errors. `code` and `reason` are the broker's, if it gave any."""

    def __init__(self, message: str, *, code: int | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


class Disconnected(TBusError, ConnectionError):
    """There is no connection: it could not be made, has not been made, or has ended."""


class ProtocolError(Disconnected):
    """The connection ended because the broker's bytes broke the protocol."""


class TlsError(Disconnected):
    """No TLS connection came about: a certificate was not trusted, or the broker speaks no TLS."""


class SessionLost(Disconnected):
    """The broker no longer has this client's session. The next connection begins a new one."""


class Refused(TBusError):
    """The broker said no to connecting, subscribing or unsubscribing, or to a session's publish."""


class TimedOut(TBusError, TimeoutError):
    """A response or an acknowledgement did not come in time."""


class RequestCanceled(TBusError):
    """This client canceled the request."""


class RequestEvicted(TBusError):
    """The broker dropped the request from its full store."""


class RequestFailed(TBusError):
    """No response will come. Only a client with `error_replies` is told."""


class HandlerFailed(RequestFailed):
    """The responder's handler failed, for `reason`. A handler raises it to set that text."""


class ResponderGone(RequestFailed):
    """Everyone who had the request has disconnected."""


class NoResponder(RequestFailed):
    """No subscriber can take the request, and it is not stored."""


class UnknownRequest(TBusError, LookupError):
    """No request has this packet id: it was never sent, or its result is gone."""


class InvalidTopic(TBusError, ValueError):
    """A topic or filter that the protocol forbids. Nothing was sent."""


class InvalidPayload(TBusError, ValueError, TypeError):
    """A value or a payload that is not of its topic's or service's type, or is too large."""


def explain(wire_format: WireFormat, table: type[IntEnum], code: int, reason: str | None) -> str:
    """A reason code and the broker's own words, safe to print."""
    if code not in list(table):
        table = getattr(wire_format.extended, table.__name__, table)
    names = {each.value: each.name.lower().replace("_", " ") for each in table}
    words = f": {printable(reason, 200)}" if reason else ""
    return f"{names.get(code, 'unknown reason')} ({code}){words}"


def dialect_hint(address: Address) -> str:
    return f"if it speaks another dialect, `tbus conform {address} --detect-dialect` finds which"
