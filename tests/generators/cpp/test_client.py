"""The C++ client on real sockets, under the sanitizers. The scenarios are in scenarios/."""

import contextlib
import re
import shlex
import socket
import subprocess

import pytest

from tbus.codec import Framer
from tbus.codec.wire import CODEC, Bulk, Connack, ConnackReason, Disconnect, Publish
from tbus.spec.protocols.tbus.constants import GUARANTEED_PACKET_BYTES
from tests.conformance.running import REFERENCE, command_for, conform, serving
from tests.generators.cpp import building
from tests.generators.cpp.running import (
    ON_ANY_BROKER,
    SOURCES,
    answer_connect,
    listening,
    proceed,
    scenario,
)
from tests.shared_files import unavailable

ON_THE_REFERENCE = [
    "bad_arguments_throw_before_anything_is_sent",
    "payload_helpers_give_values_and_lengths",
    "a_handler_can_ask_its_own_subscription",
    "a_response_waits_for_a_client_that_returns",
    "small_writes_are_not_delayed",
    "a_handler_without_a_response_answers_nothing",
    "the_most_specific_answer_counts",
    "watchers_and_listeners_take_no_request_away",
    "drain_finishes_what_has_arrived",
    "a_handler_is_answered_behind_its_own_backlog",
    "a_refused_publish_is_always_an_error",
]
WITHOUT_A_BROKER = [
    "labels_and_ranks_choose_the_handlers",
    "the_outbox_holds_what_was_not_written",
    "copies_of_unconfirmed_messages_are_bounded",
    "only_a_backlog_that_shrinks_is_progress",
]
under_each_sanitizer = pytest.mark.parametrize(
    "sanitizer", ["address", pytest.param("thread", marks=pytest.mark.slow)]
)


def play(name, broker, sanitizer):
    with serving(broker) as address, scenario(name, address, sanitizer):
        pass


def messages_in_bulks(peer):
    """How many messages come before the DISCONNECT. Some must be in BULKs, and none too large."""
    framer = Framer(CODEC, GUARANTEED_PACKET_BYTES)
    packets = []
    while data := peer.recv(1 << 20):
        framer.feed(data)
        packets += framer
    assert packets.pop() == Disconnect(reason=0)
    bulked = [inner for each in packets if isinstance(each, Bulk) for inner in each.packets]
    assert bulked
    return sum(isinstance(each, Publish) for each in packets + bulked)


@under_each_sanitizer
@pytest.mark.parametrize("name", ON_ANY_BROKER + ON_THE_REFERENCE)
def test_on_the_reference_broker(name, sanitizer):
    play(name, REFERENCE, sanitizer)


@pytest.mark.parametrize("broker", ["contrary", "published", "sloppy"])
@pytest.mark.parametrize("name", ON_ANY_BROKER)
def test_on_other_brokers(name, broker):
    play(name, command_for(broker), "thread")


@pytest.mark.parametrize("name", WITHOUT_A_BROKER)
def test_without_a_broker(name):
    with scenario(name, ":0"):
        pass


# The thread sanitizer lets no child start a thread.
@pytest.mark.parametrize("name", re.findall(r"SCENARIO\((\w+)\)", SOURCES["forks.hpp"]))
def test_fork(name):
    play(name, REFERENCE, "address")


def test_watching_is_refused_on_a_broker_without_it():
    play("a_broker_that_cannot_watch_is_named", command_for("published"), "address")


@pytest.mark.slow
def test_70000_requests_leave_an_open_id_alone():
    play("ids_go_round_past_an_open_request", REFERENCE, "address")


@under_each_sanitizer
def test_broker_restart_with_and_without_reconnect(sanitizer):
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        address = first.enter_context(serving(REFERENCE))
        with scenario("reconnect_restores_what_was_subscribed", address, sanitizer) as process:
            assert process.stdout.readline() == "restart\n"
            first.close()
            command = shlex.split(REFERENCE.replace("{port}", address.rpartition(":")[2]))
            broker = second.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            second.callback(broker.kill)
            proceed(process)


def test_back_pressure_loses_nothing():
    name = "a_stalled_broker_holds_the_publisher_back"
    with (
        listening() as (listener, address),
        scenario(name, address) as process,
        answer_connect(listener, Connack(reason=0)) as peer,
    ):
        accepted = int(process.stdout.readline())
        proceed(process)
        assert messages_in_bulks(peer) == accepted


def test_published_window_joins_messages():
    with (
        listening() as (listener, address),
        scenario("the_window_joins_steady_traffic", address),
        answer_connect(listener, Connack(reason=0)) as peer,
    ):
        assert messages_in_bulks(peer) == 200


def test_server_reference_is_followed():
    with (
        serving(REFERENCE) as other,
        listening() as (listener, address),
        scenario("a_full_broker_refers_the_client", address),
    ):
        full = Connack(reason=ConnackReason.CLIENT_LIMIT_REACHED, server_reference=f"x;{other}")
        answer_connect(listener, full).close()


def test_bytes_that_make_no_sense():
    with listening() as (listener, address), scenario("nonsense_is_a_protocol_error", address):
        answer_connect(listener, b"\0\0").close()


def test_ipv6():
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        unavailable("there is no IPv6 loopback")
    listener.settimeout(60)
    address = f"[::1]:{listener.getsockname()[1]}"
    with (
        listener,
        scenario("the_window_joins_steady_traffic", address),
        answer_connect(listener, Connack(reason=0)) as peer,
    ):
        assert messages_in_bulks(peer) == 200


# An optimized build warns of more.
@pytest.mark.parametrize("optimization", ["-O0", pytest.param("-O2", marks=pytest.mark.slow)])
def test_driver_passes_the_client_suite_strictly(tmp_path, optimization):
    driver = f"{shlex.quote(str(building.driver_path(optimization)))} {{host}} {{port}}"
    run = conform(tmp_path, "--client", driver, "--strict")
    assert run.code == 0, run.out
    assert run.cases("pass") and not run.cases("skip")
