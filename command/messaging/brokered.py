"""TBus as the tools' bus, through the client."""

import json
import logging
import os
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from tbus.client.core.inbox import Message
from tbus.client.core.topics import check_filter, check_topic
from tbus.client.errors import HandlerFailed, RequestEvicted, RequestFailed, TimedOut
from tbus.client.extensions.filters import read_filter
from tbus.client.shell.destination import destinations
from tbus.client.shell.handlers import watched
from tbus.client.shell.threaded_client import TBusClient
from tbus.client.wire_format import WireFormat
from tbus.codec.wire import DEFAULT_PORT, WATCH_PREFIX
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.extensions.auth import OPEN_ID_PREFIX

from . import filters
from .bus import Handler, Received, Role, Unanswered
from .flags import TOKEN_VARIABLE

_LONGEST_TOKEN_FILE = 1 << 20
_CAPABILITIES_SECONDS = 2  # a broker without extensions never answers


class Brokered:
    def __init__(self, options: Namespace) -> None:
        if "topic" in options:
            check_topic(options.topic)
        for each in getattr(options, "filters", ()):
            check_filter(each)
            if options.watch:
                filters.check_watchable(each)
            if not options.literal:
                filters.check_spelling(each)
        self._options = options
        self._client = client_for(options)

    def __enter__(self) -> None:
        self._client.__enter__()

    def __exit__(self, *raised: object) -> None:
        self._client.__exit__(*raised)

    def publish(self, payload: bytes) -> None:
        options = self._options
        self._client.publish_message(options.topic, payload, options.priority, options.timeout)

    def request(self, payload: bytes) -> bytes:
        options = self._options
        try:
            return self._client.request(
                options.topic,
                payload,
                priority=options.priority,
                timeout=options.timeout,
                store=not options.no_store,
            )
        except (TimedOut, RequestEvicted, RequestFailed) as error:
            raise Unanswered(error) from None

    def receive(self, role: Role, handler: Handler, is_wanted: Callable[[], bool]) -> None:
        meanings = {each: read_filter(each) for each in self._options.filters}
        if not self._options.literal:
            self._check_extensions({name: it.extensions for name, it in meanings.items()})
        has_group = any(each.is_shared for each in meanings.values())

        def on_message(message: Message) -> bytes | None:
            it = watched(message) if role is Role.WATCH else message
            is_owed = has_group and not it.is_request
            try:
                return handler(Received(it.topic, it.payload, it.is_request, time.time(), is_owed))
            except Unanswered as why:
                if self._options.error_replies:
                    raise HandlerFailed(str(why)) from None
                return None
            finally:
                if not (has_group or is_wanted()):  # a session keeps the rest for its next run
                    for queue in list(engine.core.inbox.queues.values()):
                        queue.ended = True

        # All share the queue of the first. A group's queue is finished before the client leaves.
        names = sorted(meanings, key=lambda each: not meanings[each].is_shared)
        names = [WATCH_PREFIX * (role is Role.WATCH) + each for each in names]
        engine = self._client._engine
        engine.core.inbox.lanes = dict.fromkeys(names[1:], names[0])
        for name in names:
            if is_wanted():  # or it would fetch stored messages that nobody will see
                engine.block(engine.subscribe(name, on_message, answers=role is Role.SERVE))

    def wait_closed(self, seconds: float) -> bool:
        return self._client.wait_closed(seconds)

    def finish(self) -> None:
        if "topic" in self._options:
            self._client.flush()
        elif self._client.connected:
            self._client.drain()

    def _check_extensions(self, needs: dict[str, tuple[str, ...]]) -> None:
        offered = self._client.capabilities(_CAPABILITIES_SECONDS) if any(needs.values()) else {}
        for topic_filter, needed in needs.items():
            if missing := [name for name in needed if name not in offered]:
                why = f"it needs the extension {missing[0]}, which the broker does not list"
                raise filters.never_matches(topic_filter, why)


def client_for(options: Namespace) -> TBusClient:
    addresses = options.address.split(",")
    if not (reconnect := options.reconnect or len(addresses) > 1):
        logging.disable()  # the error is raised too, and is told once
    client_id, store = options.id, options.session_store
    if options.watch and store:
        raise CannotDo("a watcher takes over no session, so it cannot have a --session-store")
    # Under another's id, a watcher would lock that client out, and delete its open requests.
    if is_anonymous := options.watch or not client_id:
        client_id = (f"{client_id}-" if client_id else OPEN_ID_PREFIX) + os.urandom(6).hex()
    if destinations(addresses, DEFAULT_PORT)[0].has_session and is_anonymous:
        store = store or ":memory:"  # no later run could know the random id
    extensions: Any = options.extension and [*WireFormat().extensions, *options.extension]
    return TBusClient(
        client_id,
        addresses,
        dialect=options.dialect,
        extensions=extensions,
        reconnect=reconnect,
        connect_retry=options.wait,
        max_packet=options.max_packet,
        cafile=options.cafile,
        certfile=options.certfile,
        keyfile=options.keyfile,
        error_replies=options.error_replies,
        token=_token(options.token_file),
        session_store=store,
        allow_plain_token=options.allow_plain_token,
    )


def _token(path: str | None) -> str | Callable[[], str] | None:
    """Never an argument, which `ps` would show, and not inherited by the command of `serve`."""
    inherited = os.environ.pop(TOKEN_VARIABLE, "").strip()
    if path is None:
        return inherited or None

    def read() -> str:
        with open(path, "rb") as file:
            data = file.read(_LONGEST_TOKEN_FILE)
        return data.decode(json.detect_encoding(data), "replace").strip()

    try:
        first = read()
    except OSError as error:  # without the name: it may be the token itself, by mistake
        raise CannotDo(f"cannot read the --token-file: {error.strerror}") from None
    if not (first and first.isprintable()):
        raise CannotDo("the --token-file must hold a token on one line")
    return read if os.path.isfile(path) else first  # a pipe can be read only once
