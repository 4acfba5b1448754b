"""Verdicts do not depend on the network. `make steady` is the long form."""

import pytest

from tests.conformance.running import command_for, conform, only, proxy_to, serving

SOME_OF_EACH_KIND = only(
    "CONN-8/silence-ends-the-connection",
    "CONN-9/packet-restarts-the-timer.message",
    "CONN-6/id-is-free-again",
    "WIRE-2/cut-inside-the-length.2-bytes",
    "WIRE-6/forbidden-is-refused.connack",
    "SUB-4",
    "STORE-3/expires.message",
    "STORE-3/is-kept-to-the-end.request",
    "REQ-2/reaches-no-one-else",
    "REQ-4/reaches-the-subscriber",
)


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        pytest.param("delivered-reqack-before-response", set(), marks=pytest.mark.slow),
        ("plus-is-wildcard", {"SUB-4"}),
    ],
)
def test_verdicts_are_the_same_through_a_jittery_proxy(tmp_path, name, broken):
    with serving(command_for(name)) as near, serving(proxy_to(near, jitter_ms=200)) as far:
        direct, delayed = (conform(tmp_path, each, *SOME_OF_EACH_KIND) for each in (near, far))
    assert delayed.report["round_trip_ms"] > 100
    assert delayed.verdicts == direct.verdicts
    assert delayed.broken_rules == broken
