"""The connections of a survey: a watcher that stays, and senders that the broker may throw out."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from tbus.codec import wire
from tbus.spec import Dialect

from ..harness.bus import local_address
from ..harness.login import encode_connect
from ..harness.target import TBusTarget
from ..probes.preflight import Probe, Watch, connack_reason
from ..probes.raw_packets import RawCodec, RawPacket, raw_codec_for
from .findings import BYTE_ORDER, CONNECT_PROPERTIES, SUBSCRIBE_PROPERTIES, VARINT_ORDER, Findings

_KEEP_ALIVE = 0x0E0E  # an hour, in either byte order
# UTF-8 has no byte from 0xF8 up, so none of these numbers can be mistaken for text.
_NUMBERS = range(0xF800, 0xFFFF)
_PASSING_REFUSALS = (wire.ConnackReason.CLIENT_LIMIT_REACHED, wire.ConnackReason.CLIENT_ID_IN_USE)


class CannotProceed(Exception):
    """The broker does not do what the next step needs."""


class Session(Probe):
    def __init__(self, prober: "Prober", client_id: str) -> None:
        super().__init__(prober.watch)
        self.id = client_id
        # The broker skips not just a malformed packet, but also what came with it.
        self.loses_input = False
        self._prober = prober
        self._packets: list[RawPacket] = []
        self._read_up_to = 0

    @property
    def packets(self) -> list[RawPacket]:
        """Not to be asked for until the order of a varint is known."""
        if self._read_up_to < len(self.received):
            more, self._read_up_to = self._prober.codec.split(self.received, self._read_up_to)
            self._packets += more
        return self._packets

    def all(self, kind: type[wire.Packet], since: int = 0) -> list[RawPacket]:
        return [each for each in self.packets[since:] if each.name == kind.NAME]

    @property
    def connack_block(self) -> bytes:
        return next((each.block for each in self.all(wire.Connack)), b"")

    @property
    def is_out(self) -> bool:
        return self.ended or bool(self.all(wire.Disconnect))

    def send(self, *packets: wire.Packet) -> None:
        self.write(b"".join(map(self._prober.encode, packets)))

    async def expect(
        self, kind: type[wire.Packet], matches: Callable[[RawPacket], object] = bool
    ) -> RawPacket | None:
        def found() -> RawPacket | None:
            return next(filter(matches, self.all(kind)), None)

        await self.watch.until(lambda: found() or self.is_out, self._prober.reply_seconds)
        return found()


class Prober:
    watcher: Session  # subscribed to `topic`

    def __init__(self, target: TBusTarget, *, thorough: bool) -> None:
        self.target = target
        # Otherwise, an assumed value that works is taken without proof that no other does.
        self.thorough = thorough
        self.findings = Findings(target.dialect)
        self.watch = Watch()
        self.sessions: list[Session] = []
        self.reply_seconds = target.timeout + target.slack
        self.topic = target.new_namespace()
        self._serial = itertools.count()
        self._numbers = itertools.cycle(_NUMBERS)
        self._broker_ids: list[str] = []

    # Packets

    @property
    def codec(self) -> RawCodec:
        return self.codec_with()

    def codec_with(self, **guesses: Any) -> RawCodec:
        keys = BYTE_ORDER, VARINT_ORDER, CONNECT_PROPERTIES, SUBSCRIBE_PROPERTIES
        return raw_codec_for(Dialect(**{key: guesses.get(key, self.findings[key]) for key in keys}))

    def encode(self, packet: wire.Packet, **guessed_ids: int) -> bytes:
        return self.codec.encode(packet, self.findings.ids() | guessed_ids)

    def new_number(self) -> int:
        return next(self._numbers)

    def written(self, number: int) -> bytes:
        return number.to_bytes(2, self.findings[BYTE_ORDER])

    def is_number(self, written: bytes) -> bool:
        return int.from_bytes(written, self.findings[BYTE_ORDER]) in _NUMBERS

    def new_tag(self) -> bytes:
        return b"<%d>" % next(self._serial)

    def new_topic(self) -> str:
        """One that nobody is subscribed to."""
        return f"{self.topic}/{next(self._serial)}"

    def has_arrived(self, tag: bytes) -> bool:
        return tag in self.watcher.received

    def delivery(self, tag: bytes) -> RawPacket | None:
        return next((each for each in reversed(self.watcher.packets) if each.payload == tag), None)

    # Connections

    async def socket(self, client_id: str = "") -> Session:
        session = Session(self, client_id or self.target.new_namespace())
        try:
            self.sessions.append(await session.open(self.target, self.reply_seconds))
        except OSError:
            raise CannotProceed from None
        return session

    async def try_connect(
        self,
        client_id: str = "",
        *,
        keep_alive: int = _KEEP_ALIVE,
        as_neighbour: bool = False,
        codec: RawCodec | None = None,
        patient: bool = True,
    ) -> Session | None:
        """A connection that the broker has accepted; if `patient`, once it has a slot for it."""
        deadline = time.monotonic() + patient * (wire.RELEASE_SECONDS + self.reply_seconds)
        pause = 0.01
        while True:
            session = await self.socket(client_id)
            connect = wire.Connect(
                clean_start=not as_neighbour,
                broker_connect=as_neighbour,
                keep_alive=keep_alive,
                client_id=session.id,
            )
            codec = codec or self.codec
            await session.ask(
                encode_connect(connect, self.target.secret, codec.dialect),
                self.reply_seconds,
                lambda received: connack_reason(received) is not None,
            )
            reason = connack_reason(session.received)
            if reason == wire.ConnackReason.SUCCESS:
                return session
            session.close(b"")
            if reason not in _PASSING_REFUSALS or time.monotonic() > deadline:
                return None
            await asyncio.sleep(pause := min(2 * pause, 0.3))

    async def free_broker_id(self) -> str:
        """The address of a listener of ours, because brokers redial."""
        in_use = {each.id for each in self.sessions if not each.ended}
        if free := [each for each in self._broker_ids if each not in in_use]:
            return free[0]
        listener = await self.target.listeners.open(local_address(self.target.address))
        self._broker_ids.append(listener.broker_id)
        return listener.broker_id

    @contextlib.asynccontextmanager
    async def client(
        self, client_id: str = "", *, keep_alive: int = _KEEP_ALIVE, as_neighbour: bool = False
    ) -> AsyncIterator[Session]:
        client_id = await self.free_broker_id() if as_neighbour else client_id
        session = await self.try_connect(
            client_id, keep_alive=keep_alive, as_neighbour=as_neighbour
        )
        if session is None:
            raise CannotProceed
        try:
            yield session
        finally:
            session.close()

    def close(self) -> None:
        for session in self.sessions:
            session.close()

    # Order

    async def settle(self, sender: Session, data: bytes = b"") -> bool:
        """Send, and wait until the broker has dealt with it all. False if it was refused."""
        markers: list[bytes] = []
        deadline = time.monotonic() + self.reply_seconds

        def is_settled() -> bool:
            return any(map(self.has_arrived, markers))

        while not (is_settled() or sender.is_out or time.monotonic() > deadline):
            if self.watcher.ended:
                raise CannotProceed
            markers.append(self.new_tag())
            sender.write(data + self.encode(wire.Publish(topic=self.topic, payload=markers[-1])))
            data = b""
            await self.watch.until(lambda: is_settled() or sender.is_out, self.target.slack)
        if sender.is_out or not is_settled():
            sender.close(b"")
            return False
        sender.loses_input |= not self.has_arrived(markers[0])
        return True

    async def collect(self, topic: str, sender: Session) -> None:
        """Have the watcher take what is stored under `topic`, as far as `sender` has settled."""
        number = self.new_number()
        self.watcher.send(wire.Subscribe(packet_id=number, topic_filter=topic))
        written = self.written(number)
        if not await self.watcher.expect(wire.Suback, lambda x: written in x.fields.values()):
            raise CannotProceed
        await self.settle(sender)
