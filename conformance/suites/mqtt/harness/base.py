"""What the connections of one case share: its names, and the packets that are made from them."""

import itertools
import time
from collections import defaultdict
from typing import Any

from tbus.conformance.engine.harness import Harness
from tbus.conformance.transport.frames import FrameDecoder

from .packets import FRAMES, Packet, wire
from .target import MqttTarget


class Verbatim(str):
    """A whole topic or filter. Any other string stands for one below the case's own root."""


class MqttHarness(Harness[Any]):
    target: MqttTarget

    def __init__(self, target: MqttTarget, *, careful: bool = False) -> None:
        super().__init__(target, FrameDecoder(FRAMES), careful=careful)
        self.root = target.access.topic_prefix + self.namespace
        self.payloads: set[bytes] = set()  # that the case has published
        self.filters: defaultdict[str, set[str]] = defaultdict(set)  # by client id
        self._numbers = itertools.count(1)

    def number(self) -> int:
        """One that the case has not used yet."""
        return next(self._numbers)

    def topic(self, name: str) -> Verbatim:
        return name if isinstance(name, Verbatim) else Verbatim(f"{self.root}/{name}")

    def message(
        self, topic: str = "t", qos: int = 1, payload: bytes | None = None, **fields: Any
    ) -> Packet:
        """A PUBLISH. Its payload tells it from the case's other messages."""
        number = self.number()
        payload = b"message %d" % number if payload is None else payload
        self.payloads.add(payload)
        fields.setdefault("packet_id", number if qos else None)
        return wire.Publish(topic=str(self.topic(topic)), qos=qos, payload=payload, **fields)

    def subscribe_packet(self, *wanted: tuple[str, int], packet_id: int | None = None) -> Packet:
        return wire.Subscribe(
            packet_id=self.number() if packet_id is None else packet_id,
            subscriptions=[
                wire.Subscription(topic_filter=str(self.topic(name)), qos=qos)
                for name, qos in wanted
            ],
        )

    def unsubscribe_packet(self, *filters: str, packet_id: int | None = None) -> Packet:
        return wire.Unsubscribe(
            packet_id=self.number() if packet_id is None else packet_id,
            topic_filters=[str(self.topic(name)) for name in filters],
        )

    def connect_packet(self, *, will: Packet | None = None, **fields: Any) -> Packet:
        """A CONNECT with a new client id, Clean Session and the user's login, unless told."""
        access = self.target.access
        values: dict[str, Any] = {
            "protocol_name": "MQTT",
            "protocol_level": 4,
            "clean_session": True,
            "keep_alive": 60,
            "client_id": f"{self.namespace}{self.number()}",
            "will_qos": 0,
            "user_name": access.user,
            "password": access.password,
        }
        if will:
            values |= {"will_topic": will.topic, "will_payload": will.payload}
            values |= {"has_will": True, "will_qos": will.qos, "will_retain": will.retain}
        values |= fields
        return wire.Connect(
            has_user_name=values["user_name"] is not None,
            has_password=values["password"] is not None,
            **values,
        )

    async def settle(self) -> None:
        """Give the broker a moment for work whose end no packet announces.

        A failure after this counts only if it recurs with a longer pause.
        """
        await self.wait_for_timer(time.monotonic() + self.slack * (3 if self.careful else 1))
