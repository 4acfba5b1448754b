"""The brokers of the catalog, made to speak any dialect and run in the test's own event loop."""

import asyncio
import contextlib
import random
import tomllib
from types import SimpleNamespace
from unittest import mock

from tbus.common.address import Address
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.spec import Dialect, format_dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tests.brokers import CATALOG, base, variants
from tests.brokers.wire import INTEGER_SIZES, PROPERTIES, Codec, Cursor, Malformed, Type
from tests.dialects import DEFAULT_IDS

LOOPBACK = "127.0.0.1"
SEPARATORS = ["/", ":", "::", "|", "-", ".", "#", " -> ", "é", "🚌", '"\\', "\n"]


class Speaks(Codec):
    """Goes just above the codec, so that a broker's own faults stay on top of it."""

    dialect = Dialect()
    overlooks_unknown_properties = False

    def wire_id(self, default):
        title = next(name for name, each in DEFAULT_IDS.items() if each == default)
        return self.dialect.property_id(title, default)

    def decode(self, first_byte, body):
        kind, dialect = first_byte >> 4, self.dialect
        has_block = (kind == Type.CONNECT and dialect.connect_properties) or (
            kind in (Type.SUBSCRIBE, Type.UNSUBSCRIBE) and dialect.subscribe_properties
        )
        if has_block and body[2:3] != b"\0":
            raise Malformed("no empty properties block")
        return super().decode(first_byte, body[:2] + body[3:] if has_block else body)

    def encode_body(self, packet):
        body = super().encode_body(packet)
        has_block = packet.type is Type.SUBSCRIBE and self.dialect.subscribe_properties
        return body[:2] + b"\0" + body[2:] if has_block else body

    def read_field(self, cursor, name, form):
        if form in INTEGER_SIZES:
            return int.from_bytes(cursor.take(INTEGER_SIZES[form]), self.dialect.byte_order)
        return super().read_field(cursor, name, form)

    def encode_field(self, value, form):
        if form in INTEGER_SIZES:
            return value.to_bytes(INTEGER_SIZES[form], self.dialect.byte_order)
        return super().encode_field(value, form)

    def read_varint(self, cursor, shortest=True):
        if self.dialect.varint_order == "low-first":
            return super().read_varint(cursor, shortest)
        value = 0
        while (byte := cursor.byte()) & 0x80:
            value = (value | byte & 0x7F) << 7
        return value | byte

    def encode_varint(self, value):
        groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
        if self.dialect.varint_order == "high-first":
            groups.reverse()
        return bytes(group | 0x80 for group in groups[:-1]) + bytes(groups[-1:])

    def read_properties(self, cursor, packet, allowed):
        block = Cursor(cursor.take(self.read_varint(cursor)))
        known = {self.wire_id(each): PROPERTIES[each] for each in allowed}
        ids, values = [], {}
        while block.left:
            ids.append(block.byte())
            if ids[-1] not in known:
                if self.overlooks_unknown_properties:
                    break
                raise Malformed("property unknown or not allowed")
            name, form = known[ids[-1]]
            values[name] = self.read_field(block, name, form)
        self.check_property_ids(packet, ids)
        return values

    def encode_properties(self, packet, allowed):
        block = b""
        for number in allowed:
            name, form = PROPERTIES[number]
            if (value := getattr(packet, name)) is not None:
                block += bytes([self.written_id(packet, number)]) + self.encode_field(value, form)
        return self.encode_varint(len(block)) + block

    def written_id(self, packet, default):
        return self.wire_id(default)


@contextlib.asynccontextmanager
async def serving(broker, dialect=Speaks.dialect, *, client_limit=None):
    """Serves a catalog name or a class on a free loopback port, and gives the broker."""
    broker_class = CATALOG[broker].broker if isinstance(broker, str) else broker
    speaking = type("Speaking", (broker_class, Speaks), {"dialect": dialect})
    loop, links = asyncio.get_running_loop(), []

    def accept():
        links.append(base.Link(instance))
        instance.most_open = max(instance.most_open, sum(each.is_open for each in links))
        return links[-1]

    server = await loop.create_server(accept, LOOPBACK, 0)
    port = server.sockets[0].getsockname()[1]
    instance = speaking(loop, SimpleNamespace(ip=LOOPBACK, port=port, client_limit=client_limit))
    instance.address, instance.most_open = Address(LOOPBACK, port), 0
    with contextlib.ExitStack() as stack:
        for module in (base.requests, base.mesh, variants.request_choices):
            stack.enter_context(
                mock.patch.object(module, "SEPARATOR", dialect.destination_separator)
            )
        try:
            yield instance
        finally:
            server.close()
            for link in links:
                if link.transport:
                    link.transport.abort()


def against(broker, dialect, job, *, client_limit=None, assumed=Speaks.dialect, **settings):
    """What `job(target)` gives, and the broker as it is afterwards."""

    async def main():
        async with serving(broker, dialect, client_limit=client_limit) as instance:
            target = TBusTarget(address=instance.address, dialect=assumed, **settings)
            with contextlib.closing(target.listeners):
                return await job(target), instance

    return asyncio.run(main())


def random_dialect(seed):
    """With an odd seed, the ids are a permutation of the default ones."""
    chance = random.Random(seed)
    ids = chance.sample([*DEFAULT_IDS.values()] if seed % 2 else range(256), len(DEFAULT_IDS))
    return dialect_from(
        {
            "byte_order": chance.choice(["big", "little"]),
            "varint_order": chance.choice(["low-first", "high-first"]),
            "connect_properties": chance.random() < 0.5,
            "subscribe_properties": chance.random() < 0.5,
            "destination_separator": chance.choice(SEPARATORS),
            "property_ids": dict(zip(DEFAULT_IDS, ids, strict=True)),
        }
    )


def unobserved(text, dialect):
    """The keys that a detected file marks, once it has loaded and its other keys are right."""
    dialect_from(tomllib.loads(text))
    marked = {line.split()[0] for line in text.split("\n") if "  # not observed" in line}
    wrong = set(text.split("\n")) - set(format_dialect(dialect).split("\n"))
    assert {line.split()[0] for line in wrong} == marked, text
    return marked
