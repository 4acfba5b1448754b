"""The C++ client through restarts, and on slow links. The scenarios are in scenarios/losses.hpp."""

import contextlib
import shlex
import signal
import socket
import subprocess
import time

import pytest

from tbus.codec import Framer, wire
from tbus.codec.wire import CODEC
from tbus.conformance.transport.spawn import free_port
from tests.conformance.running import REFERENCE
from tests.generators.cpp.running import answer_connect, listening, proceed, scenario
from tests.reference_broker.processes import suspend

ACCEPTED = wire.Connack(reason=0)
SLOW_CHUNK, SLOW_GAP = 30_000, 0.1


def packets_from(peer, slow_bytes=0):
    """Until the client closes. The first `slow_bytes` are read at 300 kB/s."""
    framer = Framer(CODEC, wire.GUARANTEED_PACKET_BYTES)
    while data := peer.recv(SLOW_CHUNK):
        if (slow_bytes := slow_bytes - len(data)) > 0:
            time.sleep(SLOW_GAP * len(data) / SLOW_CHUNK)
        framer.feed(data)
        for packet in framer:
            yield from packet.packets if isinstance(packet, wire.Bulk) else [packet]


def answer(peer, packet):
    if isinstance(packet, wire.Pingreq):
        peer.sendall(CODEC.encode(wire.Pingresp()))
    elif isinstance(packet, wire.Subscribe):
        peer.sendall(CODEC.encode(wire.Suback(packet_id=packet.packet_id, reason=0)))
    elif isinstance(packet, wire.Unsubscribe):
        peer.sendall(CODEC.encode(wire.Unsuback(packet_id=packet.packet_id, reason=17)))


def topics_until_disconnect(peer, packets):
    topics = []
    for packet in packets:
        answer(peer, packet)
        if isinstance(packet, wire.Publish):
            topics.append(packet.topic)
    assert packet == wire.Disconnect(reason=0)
    return topics


def first(kind, packets):
    return next(each for each in packets if isinstance(each, kind))


@contextlib.contextmanager
def broker_on(port):
    words = shlex.split(REFERENCE.replace("{port}", str(port)))
    with subprocess.Popen(words, stdout=subprocess.PIPE) as broker:
        try:
            assert broker.stdout.readline()
            yield
        finally:
            broker.terminate()
            broker.communicate(timeout=30)


@pytest.mark.parametrize(
    ("rounds", "sanitizer"), [(1, "address"), pytest.param(20, "thread", marks=pytest.mark.slow)]
)
def test_restarts_lose_nothing_that_was_queued(rounds, sanitizer):
    port, name = free_port(), "restarts_lose_nothing_that_was_queued"
    with contextlib.ExitStack() as running:
        running.enter_context(broker_on(port))
        with scenario(name, f"127.0.0.1:{port}", sanitizer) as process:
            process.stdin.write(str(rounds))
            proceed(process)
            for _ in range(rounds):
                assert process.stdout.readline() == "stop\n"
                running.close()
                proceed(process)
                assert process.stdout.readline() == "start\n"
                running.enter_context(broker_on(port))
                proceed(process)


def test_unconfirmed_messages_are_named_and_not_sent_again():
    name = "the_program_is_told_what_died_with_the_socket"
    with listening() as (listener, address), scenario(name, address) as process:
        for _ in ("with a callback", "without"):
            with answer_connect(listener, ACCEPTED) as peer:
                for packet in packets_from(peer):
                    if getattr(packet, "topic", "") == "second":
                        break
                    answer(peer, packet)
            assert process.stdout.readline() == "queued\n"
            proceed(process)
            with answer_connect(listener, ACCEPTED) as peer:
                assert topics_until_disconnect(peer, packets_from(peer)) == ["third"]


@pytest.mark.slow
def test_slow_download_is_alive():
    with (
        listening() as (listener, address),
        scenario("a_slow_download_is_alive", address),
        answer_connect(listener, ACCEPTED) as peer,
    ):
        packets = packets_from(peer)
        subscribe = first(wire.Subscribe, packets)
        large = CODEC.encode(wire.Publish(topic="large", payload=bytes(2_100_000)))
        for start in range(0, len(large), SLOW_CHUNK):
            peer.sendall(large[start : start + SLOW_CHUNK])
            time.sleep(SLOW_GAP)
        answer(peer, subscribe)
        assert topics_until_disconnect(peer, packets) == []


@pytest.mark.slow
def test_slow_upload_is_alive():
    with listening() as (listener, address):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        with (
            scenario("a_slow_upload_is_alive", address),
            answer_connect(listener, ACCEPTED) as peer,
        ):
            packets = packets_from(peer, slow_bytes=2_100_000)
            assert topics_until_disconnect(peer, packets) == ["large", "small"]


@pytest.mark.slow
def test_time_in_which_the_client_was_frozen_does_not_count():
    with (
        listening() as (listener, address),
        scenario("a_frozen_client_blames_nobody", address) as process,
        answer_connect(listener, ACCEPTED) as peer,
    ):
        packets = packets_from(peer)
        subscribe = first(wire.Subscribe, packets)
        first(wire.Pingreq, packets)
        suspend(process)
        time.sleep(wire.CLIENT_REPLY_SECONDS + 1)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.5)
        answer(peer, subscribe)
        assert topics_until_disconnect(peer, packets) == []
