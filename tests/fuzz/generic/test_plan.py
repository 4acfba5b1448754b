"""The scripts for schemas of every sort, without a server."""

from itertools import islice
from random import Random

import pytest

from tbus.codec.loading import load
from tbus.fuzz.generic import packets
from tbus.fuzz.generic.describing import describe
from tbus.fuzz.generic.goals import at_boundaries, parts_of, swept
from tbus.fuzz.generic.plan import Plan
from tbus.fuzz.generic.script import from_json, to_json
from tbus.fuzz.generic.traits import traits
from tbus.spec.loading import load_protocol
from tests.codec.test_schemas import parse
from tests.random_schemas import random_protocol
from tests.schemas import PROTOCOLS

RANDOM = [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(40)]


@pytest.mark.parametrize("name", [*PROTOCOLS, "mqtt", *RANDOM])
def test_construct_reads_each_undamaged_packet_and_each_script_can_be_stored(name):
    if isinstance(name, int):
        protocol = random_protocol(name)
    else:
        protocol = PROTOCOLS.get(name) or load_protocol(name)
    plan = Plan(protocol, 1, disruptive=False)
    scripts = [each for source in plan.sources.values() for each in islice(source, 4)]
    steps = [step for script in scripts for step in script.steps]
    assert {bool(step.damage) for step in steps} == {False, True}
    for step in steps:
        assert step.damage or parse(step.variant, step.data)[1] == len(step.data)
    for script in filter(traits, scripts):
        stored = from_json(to_json(script, describe))
        assert [each.data for each in stored.steps] == [each.data for each in script.steps]


@pytest.mark.parametrize(
    ("name", "path", "look", "wanted"),
    [
        ("packed", ("data",), lambda it: len(it.data), {*range(301), 1025}),  # a split length
        ("rebuilt", ("points",), lambda it: len(it.points), {*range(256)}),
        ("numbers", ("s64l",), lambda it: it.s64l, {-(2**63), -1, 2**63 - 1}),
        ("trailing", ("value", "note"), lambda it: len(it.note), {*range(40)}),
    ],
)
def test_each_size_and_extreme_of_a_field_is_sent(name, path, look, wanted):
    [part] = (each for each in parts_of(PROTOCOLS[name]) if each.path == path)
    random, codec = Random(1), load(PROTOCOLS[name]).CODEC
    steps = (packets.valid(goal, random) for goal in swept(part) + at_boundaries(part, 1025))
    assert {look(codec.decode(step.data)) for step in steps if step} >= wanted
