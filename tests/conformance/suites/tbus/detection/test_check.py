"""Another dialect is told as one; a fault never is."""

import re
from dataclasses import replace

import pytest

from tbus.common.errors import CannotDo
from tbus.conformance.engine.run import check as check_suite
from tbus.conformance.suites.tbus.broker import CASES
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.conformance.suites.tbus.detection import check_dialect
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tests.brokers import CATALOG
from tests.brokers.base import Plain
from tests.brokers.wire import INTEGER_SIZES, Malformed, Type
from tests.conformance.suites.tbus.detection.speakers import Speaks, against
from tests.dialects import ALL_DIFFERENT, DEFAULT_IDS

STRANGE_ID = 3
ONE_KEY_APART = {
    "byte_order": Dialect(byte_order="little"),
    "varint_order": Dialect(varint_order="high-first"),
    "connect_properties": Dialect(connect_properties=True),
    "subscribe_properties": Dialect(subscribe_properties=True),
    **{name: dialect_from({"property_ids": {name: STRANGE_ID}}) for name in DEFAULT_IDS},
}
MESH_ONLY = {"ServerReference", "MessageId"}


async def named_keys(job):
    try:
        await job
    except CannotDo as error:
        assert "another dialect" in str(error) and "--detect-dialect" in str(error)
        return re.search(r"differs in (.*)\)", str(error))[1].split(", ")
    return []


def check(target):
    return named_keys(check_dialect(target))


@pytest.mark.parametrize(
    ("key", "disruptive"),
    [(key, key in MESH_ONLY) for key in ONE_KEY_APART] + [("Topic", True), ("RequestState", True)],
)
def test_single_key_is_named(key, disruptive):
    assert against("plain", ONE_KEY_APART[key], check, disruptive=disruptive)[0] == [key]


@pytest.mark.parametrize("key", ["connect_properties", "Topic"])
def test_run_stops_with_the_key_instead_of_failures(key):
    def run(target):
        settings = TBusSettings(address=target.address, selected=list(CASES), timeout=1)
        return named_keys(check_suite(BROKER_SUITE, settings))

    assert against("plain", ONE_KEY_APART[key], run)[0] == [key]


def test_every_key_is_named():
    keys, _ = against("plain", ALL_DIFFERENT, check, disruptive=True)
    assert set(keys) == {*ONE_KEY_APART, "destination_separator"}


def test_default_dialect_is_another_for_a_run_in_another():
    assumed = replace(ONE_KEY_APART["PacketId"], connect_properties=True)
    assert against("plain", Dialect(), check, assumed=assumed)[0] == [
        "connect_properties",
        "PacketId",
    ]


def test_agreed_dialect_is_no_mismatch():
    assert against("plain", ALL_DIFFERENT, check, assumed=ALL_DIFFERENT, disruptive=True)[0] == []


def test_separator_alone_is_left_to_the_mesh_cases():
    assert against("plain", Dialect(destination_separator="|"), check, disruptive=True)[0] == []


def test_fault_does_not_hide_another_byte_order():
    assert against("keep-alive-ignored", ONE_KEY_APART["byte_order"], check)[0] == ["byte_order"]


def writes_strange_id(kind, name):
    class Faulty(Plain, Speaks):
        def written_id(self, packet, default):
            return STRANGE_ID if (packet.type, default) == (kind, DEFAULT_IDS[name]) else default

    return pytest.param(Faulty, id=f"{kind.name}-writes-another-{name}")


def reads_backwards(field):
    class Faulty(Plain):
        def read_field(self, cursor, name, form):
            if name == field:
                return int.from_bytes(cursor.take(INTEGER_SIZES[form]), "little")
            return super().read_field(cursor, name, form)

    return pytest.param(Faulty, id=f"reads-{field}-backwards")


def writes_reason_backwards(*kinds):
    class Faulty(Plain):
        def transmit(self, link, packet):
            is_hit = packet.type in kinds
            super().transmit(link, packet.but(reason=packet.reason << 8) if is_hit else packet)

    return pytest.param(Faulty, id="-".join(["backwards", *(kind.name for kind in kinds)]))


class ReadsPacketLengthsHighFirst(Plain):
    def read_packet_length(self, cursor):
        other = Speaks()
        other.dialect = ONE_KEY_APART["varint_order"]
        return other.read_varint(cursor)


class StrayPropertyInConnack(Plain):
    def encode_properties(self, packet, allowed):
        if packet.type is Type.CONNACK:
            return bytes([4, STRANGE_ID, 2]) + b"hi"
        return super().encode_properties(packet, allowed)


class OnlySubscribeHasBlock(Plain):
    def decode(self, first_byte, body):
        if first_byte >> 4 == Type.SUBSCRIBE:
            body = body[:2] + body[3:]
        return super().decode(first_byte, body)


class RefusesTimeout(Plain):
    def check_property_ids(self, packet, ids):
        if DEFAULT_IDS["Timeout"] in ids:
            raise Malformed("no Timeout here")


FOUNDATION_RULES = {case.rule.id for case in CASES if case.proves}


@pytest.mark.parametrize(
    "broker",
    [
        writes_strange_id(Type.PUBLISH, "PacketId"),
        writes_strange_id(Type.PUBLISH, "ResponseDestination"),
        writes_strange_id(Type.PUBLISH, "Timeout"),
        writes_strange_id(Type.REQACK, "RequestState"),
        writes_strange_id(Type.REQACK, "Topic"),
        writes_strange_id(Type.MSGACK, "MessageId"),
        writes_strange_id(Type.MSGACK, "Topic"),
        reads_backwards("timeout"),
        reads_backwards("keep_alive"),
        reads_backwards("packet_id"),
        writes_reason_backwards(Type.UNSUBACK),
        writes_reason_backwards(Type.SUBACK, Type.UNSUBACK, Type.DISCONNECT),
        ReadsPacketLengthsHighFirst,
        StrayPropertyInConnack,
        OnlySubscribeHasBlock,
        RefusesTimeout,
        *(
            name
            for name, entry in CATALOG.items()
            # A broker that exits would take the test's process with it.
            if entry.kind == "fault" and entry.rule in FOUNDATION_RULES - {"WIRE-5"}
        ),
    ],
)
def test_fault_is_not_excused(broker):
    assert against(broker, Dialect(), check, disruptive=True, timeout=0.5)[0] == []
