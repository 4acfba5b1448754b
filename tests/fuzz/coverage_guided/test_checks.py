"""The checks of the coverage-guided runs stay in working order between those runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import wire
from tbus.fuzz.strategies import damaged_packets, packets
from tests.fuzz.coverage_guided.checks import CHECKS, NEXT_PEER

pieces = packets().map(wire.CODEC.encode) | damaged_packets().map(lambda each: each.data)


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
@given(st.lists(pieces | st.just(NEXT_PEER), max_size=5).map(b"".join))
def test_check_holds(check, data):
    check(data)
