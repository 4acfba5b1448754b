"""The default encoding of typed values."""

from typing import Any, Literal, TypedDict

import pytest

import tbus.client


class Node(TypedDict):
    value: int
    children: list["Node"]


@pytest.mark.parametrize(
    ("kind", "value", "payload"),
    [
        (int, 21, b"21"),
        (float, 0.5, b"0.5"),
        (bool, True, b"true"),
        (str, "x" * 33, b'"' + b"x" * 33 + b'"'),
        (bytes, b"\xff", b"\xff"),
        (int | None, None, b"null"),
        (float | int, 2, b"2"),
        (tuple[int, str], (1, "a"), b'[1,"a"]'),
        (dict[int, list[float]], {-1: [1.5]}, b'{"-1":[1.5]}'),
        (Node, {"value": 1, "children": []}, b'{"value":1,"children":[]}'),
        (Any, [1, "a"], b'[1,"a"]'),
    ],
)
def test_value_comes_back_as_its_type(kind, value, payload):
    values = tbus.client.Topic[kind]("t")._values
    assert values.encode(value) == payload
    assert repr(values.decode(payload)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        *((int, each) for each in (b'"21"', b"true", b"2.0", b"", b"1 2", b"\x0221", b"null")),
        *((float, each) for each in (b"NaN", b"1e999", b"9" * 400, b"false")),
        (bool, b"1"),
        (str, b'"\xff"'),
        (list[int], b'[1,"2"]'),
        (list[int], b"[" * 100_000),
        (tuple[int, int], b"[1]"),
        (dict[int, int], b'{"01":1}'),
        (Literal[1], b"true"),
        (Node, b'{"value":1,"children":[{"value":"1","children":[]}]}'),
        (Node, b"{}"),
    ],
    ids=lambda it: repr(it)[:30],
)
def test_payload_of_another_type_is_an_error(kind, payload):
    with pytest.raises(tbus.client.InvalidPayload):
        tbus.client.Service[kind, str]("t")._requests.decode(payload)


@pytest.mark.parametrize(("kind", "value"), [(int, "21"), (float, float("inf")), (bytes, 3)])
def test_value_of_another_type_is_not_sent(kind, value):
    with pytest.raises(tbus.client.InvalidPayload):
        tbus.client.Service[str, kind]("t")._responses.encode(value)


def test_missing_result_is_told_in_the_brokers_words():
    with pytest.raises(tbus.client.InvalidPayload, match=r"^no result: why$"):
        tbus.client.Topic[float]("$SUM/k/+")._values.decode(b"no result: why")
