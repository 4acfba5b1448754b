"""What a case is handed: the means to connect clients, and to remove what they have left."""

import asyncio
import contextlib
import os
from collections.abc import Set
from typing import Any

from tbus.common.errors import CannotDo
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Inconclusive, ServerFull, Skip, Symptom
from tbus.conformance.transport.dialing import TokenInClear, dial

from ..flags import PLAIN_FLAG
from ..registry import Feature
from .base import MqttHarness, Verbatim
from .client import Client, Code, Refused, may_refuse, require
from .packets import Packet, wire
from .target import MqttTarget

NOT_ALLOWED = Code.BAD_USER_NAME_OR_PASSWORD, Code.NOT_AUTHORIZED


class Broker(MqttHarness):
    def __init__(self, target: MqttTarget, *, careful: bool = False) -> None:
        super().__init__(target, careful=careful)
        self._clients: list[Client] = []

    async def open(self, name: str = "client") -> Client:
        """A connection that has sent nothing yet."""
        target, access = self.target, self.target.access
        self.used.add(Feature.CONNECT)
        namesakes = sum(it.name.partition(" ")[0] == name for it in self._clients)
        client = Client(self, f"{name} {namesakes + 1}" if namesakes else name)
        is_private = bool(access.password) and not access.allows_plain
        try:
            async with asyncio.timeout(target.timeout + self.slack):
                await dial(client, target.address, target.tls, is_private=is_private)
        except TokenInClear:
            raise CannotDo(
                f"the password would travel in clear to {target.address}: "
                f"use TLS, or add {PLAIN_FLAG}"
            ) from None
        except OSError as error:
            # asyncio puts the address in place of the system's words.
            words = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            why = words or str(error) or "no answer"
            raise Breach("a new connection", why, Symptom.CLOSED) from None
        self._clients.append(client)
        return client

    async def knock(
        self, connect: Packet | bytes, name: str = "client", withheld: Set[type] = frozenset()
    ) -> Client:
        """A connection whose CONNECT has got a CONNACK, which may be a refusal."""
        client = await self.open(name)
        client.may_be_closed, client.withheld = True, withheld
        if not isinstance(connect, bytes):
            client.client_id = connect.client_id
            for other in self._clients:
                other.may_be_closed |= bool(other.client_id) and other.client_id == client.client_id
        client.send(connect)
        try:
            client.connack = await client.expect(wire.Connack, client.last_sent)
        except Breach:
            if client.closed and not client.has_connack and await self._is_full():
                raise ServerFull from None
            raise
        if client.connack.reason == Code.SERVER_UNAVAILABLE:
            raise ServerFull
        client.may_be_closed = client.connack.reason != Code.ACCEPTED
        return client

    async def _is_full(self) -> bool:
        """A broker at its limit may close a new connection without a word."""
        client = await self.open("probe")
        client.may_be_closed = True
        client.send(self.connect_packet())
        await client.acceptance()
        return client.closed and not client.has_connack

    async def client(
        self, name: str = "client", *, withheld: Set[type] = frozenset(), **fields: Any
    ) -> Client:
        """A connected client. The other keywords are those of `connect_packet`."""
        if fields.get("will"):
            self.used.add(Feature.WILL)
        refusing = may_refuse("this will") if fields.get("will") else contextlib.nullcontext()
        with refusing, given("MQTT-3.1.4-4"):
            try:
                client = await self.knock(self.connect_packet(**fields), name, withheld)
            except Breach as breach:
                # A plain CONNECT that goes unanswered says nothing about the case's own rule.
                if self.careful and not fields and breach.symptom is Symptom.SILENCE:
                    raise Inconclusive("the broker did not answer a CONNECT in time") from None
                breach.is_only_setup = not fields
                raise
            if client.connack.reason in NOT_ALLOWED:
                raise Refused("the broker does not allow a CONNECT that the case needs")
            require(client.connack.reason == Code.ACCEPTED, "CONNACK 0", client.connack)
        return client

    async def subscriber(
        self, topic_filter: str = "t", qos: int = 1, *, at_least: int = 0, **fields: Any
    ) -> Client:
        client = await self.client("subscriber", **fields)
        await client.subscribe(topic_filter, qos, at_least=at_least)
        return client

    async def pair(
        self, topic_filter: str = "t", qos: int = 1, *, at_least: int = 0, **fields: Any
    ) -> tuple[Client, Client]:
        """A publisher, and a subscriber to which the arguments apply."""
        subscriber = await self.subscriber(topic_filter, qos, at_least=at_least, **fields)
        return await self.client("publisher"), subscriber

    async def again(self, old: Client, *, clean_session: bool = False, **fields: Any) -> Client:
        """Connect with the id of an earlier client, by default to resume its session."""
        if not clean_session:
            self.used.add(Feature.SESSION)
        name = old.name.partition(" ")[0]
        return await self.client(
            name, client_id=old.client_id, clean_session=clean_session, **fields
        )

    async def refuses(self, connect: Packet | bytes, what: str) -> None:
        """The broker closes the connection over this CONNECT, perhaps after a refusing CONNACK."""
        client = await self.open()
        await client.expect_refusal(await client.send_invalid(connect), what)

    # Cleaning up

    async def clean_up(self, *, stored: bool) -> None:
        connected = [it for it in self._clients if it.connack and not it.closed]
        await asyncio.gather(*(it.disconnect() for it in connected))
        self.close()
        with contextlib.closing(Broker(self.target)) as cleaner:
            cleaner.trace = self.trace
            await cleaner.remove_stored(self.namespace)

    async def remove_stored(self, namespace: str = "") -> None:
        """Remove the sessions and retained messages of one case, or else of the whole run."""
        sessions, topics = self.target.session_ids, self.target.retained_topics
        with contextlib.suppress(Breach, ServerFull, Skip):
            for client_id in [it for it in sessions if namespace in it]:
                cleaner = await self.client("cleaner", client_id=client_id)
                await cleaner.disconnect()
                sessions.discard(client_id)
        with contextlib.suppress(Breach, ServerFull, Skip):
            if own := [it for it in topics if namespace in it]:
                cleaner = await self.client("cleaner")
                # All at once, so that they work even if the broker acknowledges none.
                cleaner.send(*(self.message(Verbatim(it), payload=b"", retain=True) for it in own))
                self.used.add(Feature.QOS_1)
                for _ in own:
                    await cleaner.expect(wire.Puback)
                topics.difference_update(own)
                await cleaner.disconnect()

    def close(self) -> None:
        for client in self._clients:
            client.close()
