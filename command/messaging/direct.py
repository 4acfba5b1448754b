"""The peer-to-peer bus as the tools' bus, through a node."""

import logging
import threading
import time
from argparse import Namespace
from collections.abc import Callable

from tbus.client.direct import Message, Node
from tbus.client.direct.core.routes import parsed
from tbus.client.errors import Disconnected, RequestFailed, TimedOut
from tbus.common.errors import CannotDo

from .bus import Handler, Received, Role, Unanswered

_RETRY_SECONDS = 0.1
# Flags that mean something only with a broker. A node always reconnects, and always has NoReply.
_BROKERS_ONLY = (
    *("priority", "watch", "literal", "dialect", "extension", "session_store", "max_packet"),
    *("cafile", "certfile", "keyfile", "token_file", "allow_plain_token"),
)


class Direct:
    def __init__(self, options: Namespace) -> None:
        for name in _BROKERS_ONLY:
            if getattr(options, name, None):
                raise CannotDo(f"--{name.replace('_', '-')} is not for --protocol direct")
        self._options, self._is_sending = options, "topic" in options
        topics = [*map(parsed, [options.topic] if self._is_sending else options.filters)]
        if self._is_sending and topics[0].wild:
            raise CannotDo(f"a message goes to one topic, so {topics[0]} may have no *")
        # One that lies within another would bring its messages a second time.
        widest = (it for it in topics if not any(it != each and each.covers(it) for each in topics))
        self._filters = [*map(str, dict.fromkeys(widest))]
        listen = not self._is_sending and (options.listen or True)
        address = None if options.address == "-" else options.address
        self._node = Node(address, id=options.id, listen=listen)
        # A sender's errors are raised too, and are told once.
        logging.basicConfig(format=f"{options.program}: %(message)s")
        logging.disable(logging.CRITICAL if self._is_sending else logging.NOTSET)

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._options.wait
        while True:
            try:
                return self._node.connect()
            except Disconnected:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def __exit__(self, *raised: object) -> None:
        self._node.__exit__(*raised)

    def publish(self, payload: bytes) -> None:
        self._node.signal(self._options.topic, payload, timeout=self._options.timeout or None)

    def request(self, payload: bytes) -> bytes:
        options = self._options
        try:
            return self._node.request(options.topic, payload, timeout=options.timeout or None)
        except (TimedOut, RequestFailed) as error:
            raise Unanswered(error) from None

    def receive(self, role: Role, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        one_at_a_time = threading.Lock()

        def on_message(message: Message) -> bytes | None:
            it = Received(message.topic, message.body, message.is_request, time.time())
            try:
                with one_at_a_time:
                    return handler(it)
            except Unanswered:
                message.decline(error=True)
                return None

        subscribe = self._node.provide if role is Role.SERVE else self._node.subscribe
        for each in self._filters:
            if is_wanted():
                subscribe(each, on_message)

    def wait_closed(self, seconds: float) -> bool:
        return self._node.wait_closed(seconds)

    def finish(self) -> None:
        self._node.close()
