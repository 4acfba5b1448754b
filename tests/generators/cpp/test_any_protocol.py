"""The C++ codec agrees with the Python one on MQTT, on a user's file and on random schemas."""

import pytest

from tbus.spec.loading import load_protocol
from tests import schemas
from tests.generators.cpp.building import ADDRESS, HERE
from tests.generators.cpp.probing import ask, assert_as_in_python, valid_packets
from tests.random_schemas import random_protocol


def from_client(mode, level, std):
    row = {"size": 2, "cells": [0, 254], "tail": b"t"}
    bits = {"mode": mode, "level": level, "pair": {"on": True}, "note": "é", "count": 1}
    rest = {
        "opcode": 599,
        "never": None,
        "operand": 1,
        "words": ["a", ""],
        "skipped": {"empty": {}},
    }
    return {"wide": True, "bits": bits, "first": row, "rows": [row], "std": std, **rest}


SENT = {
    "from_client": [
        from_client("I", 5, 0.1),
        from_client("EOF", 4, [True, False]),
        from_client("unix", 0, [1, None, "🚌"]),
    ],
    "from_server": [
        {"status": "ok", "text": "🚌", "code": 1, "detail": {"a": 2, "b": -0.5}},
    ],
}


def samples(variant):
    """Built by Construct for the file, and made up for MQTT."""
    values = SENT.get(variant.variant)
    return [*map(variant.packets[0].build, values)] if values else valid_packets(variant)


def check_agreement(protocols, samples_of, *flags):
    for variant in (variant for each in protocols for variant in each.variants):
        valid = samples_of(variant)
        inputs = [*valid, *schemas.damaged(variant, valid)]
        answers = ask(protocols, variant, inputs, *flags)
        assert all("encoded" in answer for answer in answers[: len(valid)]), variant.title
        for data, answer in zip(inputs, answers, strict=True):
            assert_as_in_python(variant, data, answer)


def test_both_versions_of_mqtt_and_both_sides_of_a_file():
    check_agreement((load_protocol("mqtt"), load_protocol(HERE / "linux.py")), samples)


def test_direct():
    check_agreement((load_protocol("direct"),), samples)


def test_a_few_random_schemas():
    check_agreement(tuple(map(random_protocol, range(3))), schemas.samples)


@pytest.mark.slow
def test_mqtt_and_a_file_when_optimized_and_under_sanitizers():
    """Some warnings come only from the optimizer."""
    for flags in ("-O2",), ADDRESS:
        protocols = load_protocol("mqtt"), load_protocol(HERE / "linux.py")
        check_agreement(protocols, samples, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("first", [3, 28, 53])
def test_many_random_schemas_under_sanitizers(first):
    protocols = tuple(map(random_protocol, range(first, first + 25)))
    check_agreement(protocols, schemas.samples, *ADDRESS)
