"""--detect-dialect against brokers whose dialect the test knows."""

import asyncio
import shlex
import subprocess
from dataclasses import replace

import pytest

from tbus.codec import codec_for, wire
from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.detection import detect_dialect
from tbus.conformance.suites.tbus.detection.publish_ids import separator_in
from tbus.spec import Dialect, format_dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tests.brokers.base import Ending, Plain
from tests.brokers.lax import Sloppy
from tests.brokers.variants import choices, request_choices, tolerances
from tests.brokers.variants.contrary import Contrary
from tests.brokers.wire import Reason
from tests.conformance import running
from tests.conformance.suites.tbus.detection.speakers import against, random_dialect, unobserved
from tests.dialects import ALL_DIFFERENT, DEFAULT_IDS, EDGE_IDS, write_dialect

MESH_ONLY = {"destination_separator", "ServerReference", "MessageId"}
# Low ids keep the scans short, and big-endian numbers need no timer to confirm them.
LOW_IDS = dialect_from(
    {
        "varint_order": "high-first",
        "connect_properties": True,
        "destination_separator": "::",
        "property_ids": dict(zip(DEFAULT_IDS, [11, 0, 6, 1, 13, 3, 10, 5], strict=True)),
    }
)


def detect(target):
    return detect_dialect(target, 0)


class ClosesSilently(Plain):
    def refuse(self, link):
        self.close(link, Ending.REFUSAL)


class Taciturn(ClosesSilently, choices.ClientBulkOnlyPublish):
    """Leaves a client no way to tell a good DISCONNECT from a malformed one."""


class OverlooksUnknownProperties(Plain):
    overlooks_unknown_properties = True


class DropsInputAfterMalformed(choices.ReasonStringsEverywhere):
    def on_malformed(self, link, first_byte, error):
        if not link.is_connected:
            super().on_malformed(link, first_byte, error)
        link.inbox.clear()


class VolunteersNoReqack(
    request_choices.OpenPacketIdWins, request_choices.CleanStartSparesDelivered
):
    def cancel_notice(self, request):
        return super().cancel_notice(request).but(topic=None)


class SloppyAndReserved(VolunteersNoReqack, Sloppy):
    """Only a cancel with both unknown ids right at once would get a reaction."""

    def on_cancel(self, link, packet):
        if packet.topic is not None:
            super().on_cancel(link, packet)


class SendsEmptyServerReference(Plain):
    def transmit(self, link, packet):
        is_bare = packet.type is packet.type.CONNACK and packet.server_reference is None
        super().transmit(link, packet.but(server_reference="") if is_bare else packet)


class Audited(request_choices.RequestToOneSubscriber):
    def setup(self):
        super().setup()
        self.received, self.lifetimes, self.most_stored = [], [], 0

    def on_packet(self, link, packet):
        self.received.append(packet)
        super().on_packet(link, packet)

    def store(self, item):
        super().store(item)
        self.lifetimes.append(item.packet.timeout)
        self.most_stored = max(self.most_stored, len(self.stored))


def test_command_prints_the_reference_brokers_dialect(tmp_path):
    command = (
        f"{running.REFERENCE} --dialect {shlex.quote(str(write_dialect(ALL_DIFFERENT, tmp_path)))}"
    )
    done = subprocess.run(
        [running.BIN / "tbus-conform", "--spawn", command, "--detect-dialect"],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, format_dialect(ALL_DIFFERENT), "")


@pytest.mark.parametrize("dialect", [Dialect(), EDGE_IDS, *map(random_dialect, range(2))])
def test_disruptive_run_finds_every_key(dialect):
    text, _ = against("plain", dialect, detect, disruptive=True)
    assert text == format_dialect(dialect)


@pytest.mark.parametrize(
    "broker",
    [
        Contrary,
        Sloppy,
        "published",
        "bulks-replies-to-clients",
        Taciturn,
        DropsInputAfterMalformed,
    ],
)
def test_disruptive_run_needs_only_must_rules(broker):
    text, _ = against(broker, LOW_IDS, detect, disruptive=True)
    assert text == format_dialect(LOW_IDS)


@pytest.mark.parametrize(
    ("broker", "also_marked"),
    [
        (ClosesSilently, set()),
        (VolunteersNoReqack, set()),
        (Taciturn, {"ReasonString"}),
        (OverlooksUnknownProperties, {"ReasonString"}),
        (SloppyAndReserved, {"RequestState", "Topic"}),
    ],
)
def test_gentle_run_marks_what_it_cannot_observe(broker, also_marked):
    text, _ = against(broker, LOW_IDS, detect)
    assert unobserved(text, LOW_IDS) == MESH_ONLY | also_marked
    helped = {line.split()[0] for line in text.splitlines() if "--disruptive" in line}
    assert helped == MESH_ONLY | also_marked - {"ReasonString"}


def test_unobserved_ids_give_way_to_observed_ones():
    ids = {"Timeout": DEFAULT_IDS["MessageId"], "MessageId": 1, "ResponseDestination": 0xFF}
    dialect = dialect_from({"property_ids": ids})
    text, _ = against("reason-strings-everywhere", dialect, detect)
    assert unobserved(text, dialect) == MESH_ONLY


def test_gentle_run_reads_an_empty_server_reference():
    text, _ = against(SendsEmptyServerReference, LOW_IDS, detect)
    assert unobserved(text, LOW_IDS) == MESH_ONLY - {"ServerReference"}


def test_gentle_run_is_gentle_beside_a_bystander():
    dialect = replace(LOW_IDS, byte_order="little")
    codec = codec_for(dialect)

    async def beside_bystander(target):
        reader, writer = await asyncio.open_connection(*target.address)
        hello = wire.Connect(keep_alive=0, client_id="bystander")
        for packet in (hello, wire.Subscribe(packet_id=1, topic_filter="#")):
            writer.write(codec.encode(packet))
            await reader.read(100)
        try:
            return await detect(target)
        finally:
            writer.close()

    text, broker = against(Audited, dialect, beside_bystander)
    assert unobserved(text, dialect) == MESH_ONLY
    assert 'destination_separator = "::"' in text
    assert (broker.stored, broker.most_stored) == ([], 1)
    assert max(broker.lifetimes) <= 60
    assert broker.most_open <= 8
    assert not any(each.broker_connect or each.topic == "$memoryLimit" for each in broker.received)
    assert [each.topic_filter for each in broker.received].count("#") == 1


def test_two_client_places_are_enough():
    text, _ = against("plain", LOW_IDS, detect, client_limit=2, disruptive=True)
    assert text == format_dialect(LOW_IDS)


def test_places_that_are_freed_late_are_waited_for():
    text, _ = against(tolerances.SlowRelease, Dialect(), detect, client_limit=10, disruptive=True)
    assert text == format_dialect(Dialect())


def test_broker_behind_jitter(tmp_path):
    command = f"{running.REFERENCE} --dialect {shlex.quote(str(write_dialect(LOW_IDS, tmp_path)))}"
    with running.serving(command) as broker, running.serving(running.proxy_to(broker, 30)) as proxy:
        done = subprocess.run(
            [running.BIN / "tbus-conform", proxy, "--detect-dialect", "--disruptive"],
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert done.stdout == format_dialect(LOW_IDS)


def test_broker_that_accepts_nobody_has_no_dialect():
    class RefusesAll(Plain):
        def connect_reason(self, connect):
            return Reason.UNSPECIFIED

    with pytest.raises(CannotDo, match="accepts no CONNECT"):
        against(RefusesAll, Dialect(), detect)


def test_broker_that_delivers_nothing_still_gives_a_file():
    class DeliversNothing(Plain):
        def recipients(self, sender, packet):
            return []

    text, _ = against(DeliversNothing, LOW_IDS, detect, timeout=0.5)
    assert {*DEFAULT_IDS, "varint_order"} < unobserved(text, LOW_IDS)


@pytest.mark.parametrize(
    ("destination", "separator"),
    [
        ("127.0.0.1:5035/me", "/"),
        ("127.0.0.1:5035:me", ":"),
        ("127.0.0.1:50351::me", "::"),
        ("broker.local:80.me", "."),
        ("[::1]:80\nme", "\n"),
        ("::1:5035:me", ":"),
        ("127.0.0.1:5035me", None),
        ("me", None),
        ("token-1", None),
    ],
)
def test_separator_follows_the_port(destination, separator):
    assert separator_in(destination.encode(), 5035, "me") == separator
