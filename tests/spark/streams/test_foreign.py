"""Other protocols on the port are counted once, and not judged as TBus."""

import pytest

from tests.spark.pipeline import analyzed
from tests.spark.streams.scene import BATCH_ROWS, assert_row, message

TALKS = {
    "HTTP": (b"GET / HTTP/1.1\r\nHost: bus\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n0123456789"),
    "TLS": (
        bytes.fromhex("16030100 2f 0100002b 0303") + bytes(range(41)),
        bytes.fromhex("16030300 2a 02000026 0303") + bytes(range(36)),
    ),
    "SSH": (b"SSH-2.0-OpenSSH_9.2\r\n", b"SSH-2.0-OpenSSH_9.6\r\n"),
    "MQTT": (b"\x10\x0d\0\4MQTT\4\2\0\x3c\0\1c", b"\x20\2\0\0"),
}


def assert_no_tbus(result):
    assert (result.connections, result.packets, result.violations) == ([], [], [])


@pytest.mark.parametrize("batch_rows", BATCH_ROWS)
@pytest.mark.parametrize("handshake", [True, False])
@pytest.mark.parametrize("kind", TALKS)
def test_other_protocol_is_counted_once(scene, kind, handshake, batch_rows):
    link = scene.open() if handshake else scene.link()
    asked, answered = TALKS[kind]
    for _ in range(3):
        link.client.send(asked)
        link.broker.send(answered)
    link.close()
    result = scene.analyze(batch_rows=batch_rows)
    assert_no_tbus(result)
    size = 3 * len(asked + answered)
    assert_row(result.summary["not_tbus"], connections=1, bytes=size)
    if handshake and kind != "SSH":
        assert_row(result.summary["not_tbus"], kind=kind)


@pytest.mark.parametrize("batch_rows", BATCH_ROWS)
@pytest.mark.parametrize("kind", TALKS)
def test_greeting_cut_after_its_first_bytes_is_still_foreign(scene, kind, batch_rows):
    link = scene.open()
    asked, answered = TALKS[kind]
    link.client.send(asked[:2])
    link.client.send(asked[2:])
    link.broker.send(answered)
    result = scene.analyze(batch_rows=batch_rows)
    assert_no_tbus(result)
    assert_row(result.summary["not_tbus"], connections=1)


def test_server_that_speaks_first_is_foreign(scene):
    link = scene.open()
    link.broker.send(b"220 mail.example ESMTP ready to take your mail today, and tomorrow too\r\n")
    link.client.send(b"EHLO client.example\r\n")
    result = scene.analyze()
    assert_no_tbus(result)
    assert_row(result.summary["not_tbus"], connections=1)


def test_real_mqtt_is_not_tbus(public_captures):
    result = analyzed(public_captures / "zeek-mqtt.pcap", ports=[1883])
    assert_no_tbus(result)
    assert_row(result.summary["not_tbus"], kind="MQTT", connections=2)


def test_tbus_that_carries_other_protocols_is_tbus(scene):
    link = scene.client("MQTT")
    for asked, _ in TALKS.values():
        start, end = link.client.write(message(payload=asked))
        link.client.carry(start, start + 5)
        link.client.carry(start + 5, end)
    result = scene.analyze()
    scene.assert_read_exactly(result)
    assert result.summary["not_tbus"] == []
