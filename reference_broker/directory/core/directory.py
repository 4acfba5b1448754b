"""The directory's front door: it finds out what each new connection is for."""

import itertools
from functools import partial

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import ID_NAMESPACE, MAX_CONTROL_BYTES, VERSION
from tbus.spec.protocols.direct.topics import Topic, is_identifier

from ...core.timers import Timer
from .connection import Connection, Refusal
from .context import Context, Link
from .entries import Node
from .session import Session
from .subscriptions import Subscriptions

_OWN_ID = (*ID_NAMESPACE.split("."), "directory")


class Directory:
    """The caller sets `context.timers.now` before each call, and runs the timers that are due."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._subscriptions = Subscriptions(context)
        self._sessions: dict[tuple[str, ...], Session] = {}  # by the key of the node's id
        self._numbers = itertools.count(1)

    def accept(self, link: Link) -> Connection:
        connection = Connection(self._context, link, MAX_CONTROL_BYTES)
        timers, seconds = self._context.timers, self._context.settings.hello_seconds
        timer = timers.start(seconds, connection.close, f"no ClientHello came in {seconds} s")
        connection.on_close = partial(timers.cancel, timer)
        connection.receivers = {
            wire.ClientHello: partial(self._greet, connection, timer),
            wire.RelayHello: partial(self._join_relay, connection, timer),
        }
        return connection

    def _greet(self, connection: Connection, timer: Timer, hello: wire.ClientHello) -> None:
        if hello.version != VERSION:
            raise Refusal(f"this directory speaks version {VERSION}, not {hello.version}")
        if hello.self_id and not is_identifier(hello.self_id):
            raise Refusal("a SelfID has only letters, digits and _")
        self._context.timers.cancel(timer)
        key = (*_OWN_ID, hello.self_id or "node")
        if not hello.self_id or key in self._sessions:  # DIR-6. No SelfID can give such an id.
            key += (f"n{next(self._numbers)}",)
        node = Node(connection, hello.self_id, Topic(key))
        self._sessions[key] = Session(self._context, self._subscriptions, node)
        connection.on_close = partial(self._leave, node)
        connection.send(wire.SetId(version=VERSION, client_id=node.id.to_wire()))
        self._context.log.info("connected", id=str(node.id))

    def _leave(self, node: Node) -> None:
        self._sessions.pop(node.id.key).end()
        self._context.log.info("disconnected", id=str(node.id))

    def _join_relay(self, connection: Connection, timer: Timer, hello: wire.RelayHello) -> None:
        session = self._sessions.get(tuple(hello.client_id[:-1]))
        if not (session and session.join_relay(connection, hello.relay_id)):
            raise Refusal("the relay is not on offer with this ClientID and RelayID")
        self._context.timers.cancel(timer)
