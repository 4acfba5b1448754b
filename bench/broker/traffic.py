"""Patterns of traffic, as streams for the driver. Their sockets close with the given stack."""

import random
import socket
from contextlib import ExitStack
from dataclasses import replace

from bench.broker.load import Stream
from bench.broker.protocols import TBUS, Speaker, dial, encode, payload
from bench.broker.servers import HOST
from tbus.codec import wire

WINDOW = 8192
# Longer than any window, so that no packet id is reused while it is open.
PAYLOADS = [payload(number) for number in range(2 * WINDOW)]
TOPIC, REPLY_TOPIC = "bench/out", "bench/back"


def fan_out(
    stack: ExitStack, speaker: Speaker, port: int, readers: int, topics: int = 1
) -> list[Stream]:
    """With several topics, they come in random order, and the readers hold a wildcard."""
    links = [stack.enter_context(speaker.connect(port, f"c{n}")) for n in range(readers + 1)]
    for link in links:
        speaker.settle(link)
    publisher, *subscribers = links
    topic_filter, names = TOPIC, [TOPIC]
    if topics > 1:
        topic_filter = f"bench{speaker.separator}{speaker.wildcard}"
        names = [f"bench{speaker.separator}{number:06d}" for number in range(topics)]
    for link in subscribers:
        speaker.subscribe(link, topic_filter)
    messages = list(zip(random.Random(1).choices(names, k=len(PAYLOADS)), PAYLOADS, strict=True))
    delivered = [speaker.delivered(*each) for each in messages]
    return [
        Stream("send", publisher, [speaker.published(*each) for each in messages]),
        *(Stream("expect", link, delivered) for link in subscribers),
    ]


def echo(stack: ExitStack, speaker: Speaker, port: int) -> list[Stream]:
    """A message there, and a message back."""
    asker, answerer = (stack.enter_context(speaker.connect(port, name)) for name in ("a", "b"))
    speaker.subscribe(answerer, TOPIC)
    speaker.subscribe(asker, REPLY_TOPIC)
    return [
        Stream("send", asker, [speaker.published(TOPIC, data) for data in PAYLOADS]),
        Stream("expect", answerer, [speaker.delivered(TOPIC, data) for data in PAYLOADS]),
        Stream("reply", answerer, [speaker.published(REPLY_TOPIC, data) for data in PAYLOADS]),
        Stream("expect", asker, [speaker.delivered(REPLY_TOPIC, data) for data in PAYLOADS]),
    ]


def requests(stack: ExitStack, port: int) -> list[Stream]:
    asker, answerer = (stack.enter_context(TBUS.connect(port, name)) for name in ("a", "b"))
    TBUS.subscribe(answerer, TOPIC)
    destination = f"{HOST}:{port}{wire.CODEC.destination_separator}a"  # REQ-9
    sent = [
        wire.Publish(request=True, topic=TOPIC, packet_id=number, timeout=60, payload=data)
        for number, data in enumerate(PAYLOADS, 1)
    ]
    delivered = [replace(packet, response_destination=destination) for packet in sent]
    responses = [
        encode(replace(packet, request=False, response=True, topic=None, timeout=None))
        for packet in delivered
    ]
    return [
        Stream("send", asker, list(map(encode, sent))),
        Stream("expect", answerer, list(map(encode, delivered))),
        Stream("reply", answerer, responses),
        Stream("expect", asker, responses),
    ]


def fan_out_without_broker(stack: ExitStack, readers: int) -> list[Stream]:
    """The driver's ceiling. It is understated, as the driver also writes each reader's copy."""
    records = [TBUS.published(TOPIC, data) for data in PAYLOADS]
    streams = []
    for _ in range(readers):
        near, far = _socket_pair(stack)
        streams += [Stream("send", near, records), Stream("expect", far, records)]
    return streams


def echo_without_broker(stack: ExitStack) -> list[Stream]:
    records = [TBUS.published(TOPIC, data) for data in PAYLOADS]
    near, far = _socket_pair(stack)
    return [
        Stream("send", near, records),
        Stream("expect", far, records),
        Stream("reply", far, records),
        Stream("expect", near, records),
    ]


def _socket_pair(stack: ExitStack) -> tuple[socket.socket, socket.socket]:
    with socket.create_server((HOST, 0)) as listener:
        near = stack.enter_context(dial(listener.getsockname()[1]))
        far = stack.enter_context(listener.accept()[0])
    far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return near, far
