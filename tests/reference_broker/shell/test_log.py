import json
import math
import os

from tbus.codec.wire import Subscribe, Unsubscribe
from tbus.reference_broker.core.log import Level
from tbus.reference_broker.shell.console import Console, format_event, format_json_event
from tests.reference_broker.rig import Rig, message, reqack, request, response


def test_text_from_peers_cannot_forge_a_line():
    fields = {"id": 'ž"\\\n\x1b[2J\u2028\x9b', "topic": "x" * 999, "size": 3, "absent": None}
    assert format_event(0, Level.WARN, "refused", fields) == (
        r'1970-01-01T00:00:00.000Z WARN  refused id="ž\"\\\n\x1b[2J\u2028\x9b" '
        f'topic="{"x" * 200}"... size=3\n'
    )


def test_text_that_cannot_mislead_is_logged_as_it_is():
    text = "\U0001f469\u200d\U0001f52c \u0645\u06cc\u200c\u0631\u0648\u0645\u3000a"
    line = format_event(0, Level.INFO, "event", {"id": text + "\u200c\u202e"})
    assert line.endswith(f'id="{text}\\u200c\\u202e"\n')


def test_json_line_is_ascii_and_keeps_types():
    text = 'ž"\\\n\x1b\x7f\u2028'
    fields = {"id": text, "topic": "x" * 999, "size": 3, "priority": True, "absent": None}
    line = format_json_event(0, Level.WARN, "refused", fields | {"level": 1.5, "wait": math.inf})
    assert line.isascii() and line.endswith("\n") and line[:-1].isprintable()
    assert list(json.loads(line).items()) == [
        ("time", "1970-01-01T00:00:00.000Z"),
        ("level", "WARN"),
        ("event", "refused"),
        ("id", text),
        ("topic", "x" * 200 + "..."),
        ("size", 3),
        ("priority", True),
        ("level_", 1.5),
        ("wait", "inf"),
    ]


def test_broker_logs_only_json_when_asked(start):
    broker = start("--log-format", "json")
    broker.client('a"\nb')
    assert json.loads(broker.await_log("client connected"))["id"] == 'a"\nb'
    assert {json.loads(line)["level"] for line in broker.log} == {"INFO"}


def test_unread_log_drops_lines_and_does_not_block():
    reading, writing = os.pipe()
    console = Console(writing)
    for _ in range(45_000):
        console(Level.INFO, "event", {})
    assert console._dropped
    os.close(reading)
    console.close()
    os.close(writing)


def test_traffic_logs_nothing_at_info(rig):
    responder, client = rig.subscriber("t"), rig.client()
    rig.events.clear()
    client.send(request(), message(), message("stored", timeout=1))
    responder.send(response(responder.got()[0]))
    rig.wait(9)
    assert rig.events == []


def test_each_published_event_is_logged():
    rig = Rig(Level.DEBUG)
    client, responder = rig.client("a"), rig.client()
    rig.connect("a")
    client.send(request(1, timeout=9), request(2, timeout=9), reqack(6, 2), message(timeout=9))
    responder.send(Subscribe(packet_id=1, topic_filter="t"))
    client.send(message(), message(), message("nobody", timeout=9))
    client.drop()
    responder.send(*[response(responder.got()[1])] * 2)
    rig.connect("a").send(
        Subscribe(packet_id=1, topic_filter=""),
        Subscribe(packet_id=1, topic_filter="x"),
        *[Unsubscribe(packet_id=1, topic_filter="x")] * 2,
    )
    rig.limit_store(0)
    assert set(rig.events) == {
        f"{kind} {step}"
        for kind in ("message", "request", "response")
        for step in ("received", "stored", "restored", "delivered")
    } | {
        *("request canceled", "response dropped", "message evicted", "store full"),
        *("subscribed", "subscribe failed", "unsubscribed", "unsubscribe failed"),
        *("client connected", "client disconnected", "refused", "closed unconnected"),
        "memory limit set",
    }
    assert rig.events.count("message delivered") == 2
