"""Several addresses, retries of the first connection, and limits. See scenarios/failover.hpp."""

import contextlib
import socket

from tbus.codec.wire import Connack, ConnackReason
from tests.conformance.running import REFERENCE, free_port, serving
from tests.generators.cpp.running import answer_connect, listening, proceed, scenario
from tests.generators.cpp.test_client import under_each_sanitizer


def test_addresses():
    with scenario("addresses_are_read_as_users_type_them", ":0"):
        pass


@under_each_sanitizer
def test_retries_end_in_time_or_at_disconnect(sanitizer):
    with socket.socket() as first, socket.socket() as second:  # bound, so they refuse
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        both = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
        with scenario("one_error_names_every_address", both, sanitizer):
            pass


def test_only_a_refusal_that_may_pass_is_retried():
    name = "a_busy_broker_is_tried_again_but_not_a_bad_token"
    with listening() as (listener, address), scenario(name, address):
        for answer in (
            b"",
            Connack(reason=ConnackReason.CLIENT_LIMIT_REACHED),
            Connack(reason=134),
        ):
            answer_connect(listener, answer).close()


@under_each_sanitizer
def test_failing_over_to_a_broker_with_a_lower_limit(sanitizer):
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        address, port = first.enter_context(serving(REFERENCE)), free_port()
        both = f"{address},127.0.0.1:{port}"
        with scenario("the_client_fails_over", both, sanitizer) as process:
            assert process.stdout.readline() == "kill\n"
            first.close()
            proceed(process)
            assert process.stdout.readline() == "start\n"
            second.enter_context(serving(REFERENCE, "--max-packet", "1000", port=port))
            proceed(process)
