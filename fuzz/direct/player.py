"""Playing a script on a directory. What only the run can know is filled in as a step is sent.

A directory calls the port in a Listen, so each Listen gets one that the player holds. A RelayHello
gets the ids that its node was given, and an answer the CorrID of a Request that has come.
"""

import asyncio
import contextlib
import itertools
import secrets
from dataclasses import replace

from tbus.common.address import Address
from tbus.conformance.suites.direct.harness.messages import (
    FLAGS_AT,
    FRAMES,
    TYPE_AT,
    Message,
    elements,
    encode,
    hosts,
    on_wire,
    wire,
)
from tbus.conformance.suites.direct.harness.ports import Ports
from tbus.conformance.transport.listener import Listener
from tbus.conformance.transport.spawn import LOOPBACK

from ..generic.connection import Connection
from ..generic.script import Ending, Script, Step
from ..generic.server import Server

# A connection whose name has one of these before a node's leads to that node's relay.
RELAY_OF, SENDER_TO = "relay of ", " sender to "
LISTENING, REFUSING = 1, 2  # in place of a port. Any other but 0 is a listening one too
ITS_OWN = elements("own")  # in place of a ClientID. The RelayID is how far it is from the right one
_LATEST_REQUESTS = 4  # the CorrIDs from 1 to this stand for those of the latest Requests
_PORT = slice(FLAGS_AT + 1, FLAGS_AT + 3)  # of a Listen
_ON_IP = 0b11  # its flags
# On a directory that others use:
_OWN_ELEMENT = "tbus_fuzz"
_LONGEST_HOLD = 2 * wire.TICKS_PER_SECOND


class Player:
    def __init__(self, server: Server, first: Connection, pause: float, wait: float) -> None:
        self._server, self._pause, self._wait = server, pause, wait
        self._trace, self._host = first.trace, first.ends.suite.host
        self._open = {"": first}
        self._ports = Ports()
        self._remotes: dict[Connection, int] = {}  # the port of a relayed node, by its connection

    def close(self) -> None:
        for connection in self._open.values():
            connection.close()
        self._ports.close()

    async def play(self, script: Script) -> None:
        for (name, ending), steps in itertools.groupby(
            script.steps, lambda step: (step.connection, step.ending)
        ):
            if ending and name in self._open:
                with contextlib.closing(ended := self._open.pop(name)):
                    await ended.end(ending, self._pause, self._pause)
            elif not ending and (connection := self._open.get(name) or await self._connect(name)):
                filled = [replace(it, data=await self._filled(it)) for it in steps]
                await connection.send(filled, self._pause, self._pause)
        wait = self._wait if script.ending is Ending.HALF_CLOSE and len(self._open) == 1 else 0
        await asyncio.gather(
            *(it.end(script.ending, self._pause, wait) for it in self._open.values())
        )

    async def _connect(self, name: str) -> Connection | None:
        """Always to the directory's own host. None if the script has not led to such a port."""
        port: int | None = self._server.address.port
        if name.startswith(RELAY_OF):
            offer = await self._awaited(name.removeprefix(RELAY_OF), wire.ReverseRelay)
            port = offer and offer.relay_address.port
        elif SENDER_TO in name:
            port = await self._remote(name.partition(SENDER_TO)[2])
        if not port:
            return None
        server = replace(self._server, address=Address(self._server.address.host, port))
        server.launcher = None  # so that a refusal is final
        if connection := await server.connect(self._wait, Connection(name, self._trace)):
            self._open[name] = connection
        return connection

    def _heard(self, name: str, kind: type) -> list[Message]:
        found = []
        for frame in FRAMES.take(bytearray(self._open[name].kept if name in self._open else b"")):
            with contextlib.suppress(wire.MalformedPacket):
                found.append(wire.CODEC.decode(frame))
        return [it for it in found if isinstance(it, kind)]

    async def _awaited(self, name: str, kind: type, **values: object) -> Message | None:
        def latest() -> Message | None:
            heard = reversed(self._heard(name, kind))
            return next(
                (it for it in heard if all(getattr(it, k) == values[k] for k in values)), None
            )

        if name not in self._open or self._open[name].is_over:
            return None
        await self._open[name].until(latest, self._wait)
        return latest()

    async def _remote(self, name: str) -> int | None:
        """Ask for it by a topic that nobody else has, so that it can be no other node's."""
        node, relay = self._open.get(name), self._open.get(RELAY_OF + name)
        if not node or not relay or node.is_over or relay.is_over:
            return None
        if relay not in self._remotes:
            topic = elements(f"{_OWN_ELEMENT}.r{secrets.token_hex(8)}")
            asked = wire.Subscribe(topic=topic, sub_id=12345, priority=0, timeout=0, request=True)
            await node.send([Step(encode(wire.Lookup(topic=topic), asked))], 0, 0)
            if await self._awaited(name, wire.SubAck, sub_id=asked.sub_id):
                await node.send([Step(encode(wire.Lookup(topic=topic)))], 0, 0)
                listed = await self._awaited(name, wire.RplSub, topic=topic)
                self._remotes[relay] = listed.remote.port if listed else 0
        return self._remotes.setdefault(relay, 0)

    async def _filled(self, step: Step) -> bytes:
        data = bytearray(step.data)
        with contextlib.suppress(wire.MalformedPacket, wire.InvalidPacket):
            message = wire.CODEC.decode(step.data)
            if (filled := self._confined(self._completed(message, step.connection))) != message:
                data = bytearray(encode(filled))
        # By its bytes, for a directory may read a port in what the codec calls malformed.
        is_listen = len(data) >= _PORT.stop and data[TYPE_AT] == wire.Listen.TYPE
        if is_listen and data[FLAGS_AT] & _ON_IP and (port := int.from_bytes(data[_PORT])):
            if port == REFUSING:
                own = self._ports.refusing(self._host)
            else:
                own = await self._ports.listening(self._host, Listener().protocol)
            data[_PORT] = own.port.to_bytes(2)
        return bytes(data)

    def _completed(self, message: Message, name: str) -> Message:
        match message:
            case wire.Listen(self_address=wire.Address() as seen) if hosts(seen) == [LOOPBACK]:
                return replace(message, self_address=on_wire(Address(self._host, seen.port)))
            case wire.RelayHello() if message.client_id == ITS_OWN:
                node = name.removeprefix(RELAY_OF)
                ids, offers = self._heard(node, wire.SetId), self._heard(node, wire.ReverseRelay)
                if ids and offers:
                    relay_id = offers[-1].relay_id ^ message.relay_id
                    return wire.RelayHello(client_id=ids[0].client_id, relay_id=relay_id)
            case wire.Reply() | wire.NoReply() if 0 < message.corr_id <= _LATEST_REQUESTS:
                if requests := self._heard(name, wire.Request):
                    return replace(
                        message, corr_id=requests[-message.corr_id % len(requests)].corr_id
                    )
        return message

    def _confined(self, message: Message) -> Message:
        """Keep it away from other users' topics, and let it leave nothing for long."""
        if self._server.disruptive or not hasattr(message, "topic"):
            return message
        message = replace(message, topic=[_OWN_ELEMENT, *message.topic])
        if hasattr(message, "timeout"):
            message.timeout = min(message.timeout, _LONGEST_HOLD)
        return message
