"""The errors that only a node raises. It raises those of `tbus.client` too."""

import logging

from tbus.codec.direct import SubErr
from tbus.common.text import printable

from ...errors import Disconnected, Refused, RequestFailed, TBusError

log = logging.getLogger("tbus.client.direct")


class NoReply(RequestFailed):
    """The provider said that no reply comes: it has `no_sub`, met an `error`, or just has none."""

    def __init__(self, message: str, *, no_sub: bool = False, error: bool = False) -> None:
        super().__init__(message)
        self.no_sub, self.error = no_sub, error


class Ambiguous(TBusError):
    """A message with `exclusive` has more than one recipient. Nothing was sent."""


class Undelivered(Disconnected):
    """Signals were accepted and have not reached a subscriber, or arrived and were not handled."""


class SubscriptionRefused(Refused):
    """The directory said no. Its flags are `conflict`, `subtopic`, `no_listen`, `server_fail`."""

    def __init__(self, topic: str, answer: SubErr) -> None:
        why = printable(answer.message, 200) or "it gave no reason"
        super().__init__(f"the directory refused {topic}: {why}", reason=answer.message)
        self.conflict, self.subtopic = answer.conflict, answer.subtopic
        self.no_listen, self.server_fail = answer.no_listen, answer.server_fail
