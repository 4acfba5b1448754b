"""Faults that live in a value, in repetition, in an ending or in a mix of features are found."""

import zlib

import pytest

from tbus.conformance.suites.tbus.harness import values
from tests.conformance.running import conform, odd_broker, only


@pytest.mark.parametrize(
    ("broker", "family", "rule", "evidence"),
    [
        ("dies-on-constructor", "SUB-2/special-levels", "SUB-2", "x/constructor"),
        ("counts-ended-subscriptions", "SUB-1/repeating-new-filters", "SUB-1", "reason=128"),
        ("resumes-only-when-drained", "MSG-3/leaving-while-stalled.close", "MSG-3", "/t'"),
        ("overlapping-numbers-collide", "STORE-1/mixed-traffic-with-storing", "STORE-1", "request"),
    ],
)
def test_fault_is_found_and_its_step_is_marked(tmp_path, broker, family, rule, evidence):
    run = conform(tmp_path, "--spawn", odd_broker(broker), "--timeout", "1", *only(family))
    assert (run.code, run.broken_rules) == (1, {rule})
    marked = [line["text"] for line in run.cases("fail")[0]["exchange"] if line["marked"]]
    assert any(evidence in text for text in marked), marked


def test_a_replayed_round_that_differs_is_played_and_judged(tmp_path):
    arguments = "--depth-seconds", "60", *only("MSG-3/repeating-messages")
    run = conform(tmp_path, "--spawn", odd_broker("counts-messages-in-16-bits"), *arguments)
    (failure,) = run.cases("fail")
    assert failure["depth"]["reached"] >= 1 << 16
    assert "successful repetitions" in failure["observed"]


def test_every_word_can_be_one_level_of_a_topic():
    assert [word for word in values.ALL_WORDS if not word.encode() or {"/", "#"} & set(word)] == []


def test_no_family_holds_a_word_twice():
    assert [name for name, words in values.WORDS.items() if len(set(words)) < len(words)] == []


def _polynomial(factor):
    return lambda word: sum(byte * factor**place for place, byte in enumerate(word[::-1]))


def _fnv1a(word):
    value = 0x811C9DC5
    for byte in word:
        value = (value ^ byte) * 0x01000193 % (1 << 32)
    return value


def test_the_equal_hashes_are_equal():
    words = [word.encode() for word in values.WORDS["equal-hashes"]]
    hashes = sum, _polynomial(31), _polynomial(33), zlib.crc32, _fnv1a, _fnv1a
    for hashed, one, other in zip(hashes, words[::2], words[1::2], strict=True):
        assert hashed(one) == hashed(other)
