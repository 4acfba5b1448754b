"""The C++ client against real brokers. One build serves every test."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest

from tbus.client.extensions.filters import read_filter
from tests.generators.cpp import building
from tests.generators.python.generated import PATIENCE, load

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cpp-extensions")]
SCENARIOS = """
    shared retiring retiring_from_the_handler labels operators typed_operators errors auth
    without_io
"""


@pytest.fixture(scope="module")
def program():
    files = building.generated() | {
        "main.cpp": Path(__file__).with_name("scenarios.cpp").read_text("utf-8"),
        "support.hpp": (building.HERE / "scenarios" / "support.hpp").read_text("utf-8"),
    }
    return building.program(files, ["main.cpp"], "-O0")


@pytest.mark.parametrize("name", SCENARIOS.split())
def test_scenario(program, port, token_for, name):
    tokens = {"ADMIN": token_for("admin"), "READER": token_for("reader")}
    building.run(program, name, "127.0.0.1", port, env=os.environ | tokens)


def test_typed_services_cross_between_the_languages(program, port, token_for):
    tbus = load()
    values = {
        "int": (int, -21),
        "float": (float, 2.0),
        "bool": (bool, True),
        "str": (str, '33 letters, "quoted" é 😀 and more.'),
        "nested": (dict[int, list[float | None]], {7: [0.1, None]}),
    }
    token, pipe = token_for("admin"), subprocess.PIPE
    with tbus.TBusClient("python", port=port, token=token, error_replies=True) as client:
        for name, (kind, _) in values.items():
            client.serve(tbus.Service[kind, kind](f"python/{name}"), lambda given: given)
        words = [program, "with_python", "127.0.0.1", str(port)]
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, env={"ADMIN": token}) as cpp:
            assert cpp.stdout.readline() == b"serving\n"
            for name, (kind, value) in values.items():
                service = tbus.Service[kind, kind](f"cpp/{name}")
                assert repr(client.call(service, value, timeout=PATIENCE)) == repr(value)
            with pytest.raises(tbus.HandlerFailed, match="InvalidPayload"):
                client.call(tbus.Service[str, int]("cpp/int"), "21", timeout=PATIENCE)
    assert cpp.returncode == 0


def test_plain_broker_lists_nothing_and_is_not_upset(program, plain_port):
    building.run(program, "plain_broker", "127.0.0.1", plain_port)


def test_filters_match_as_in_the_python_client_and_the_specification(program):
    heads = ["", "$share/", "$share/g/", "$AVG/", "$GT;1$SUM/", "$NOPE/", "$share/g/$AVG/"]
    tails = ["a", "a/", "a/b", "ab", "a/b/c", "$A", "a/$A", "a;b"]
    filters = map("".join, itertools.product(heads, [*tails, "#", "a/#", "+", "a/+", "+/#"]))
    pairs = list(itertools.product(filters, map("".join, itertools.product(heads, tails))))
    found = building.run(program, "matching", "", 0, input="\n".join(map(" ".join, pairs)))
    expected = {
        (name, topic)
        for name, topic in pairs
        if read_filter(name).matches and read_filter(name).matches(topic)
    }
    assert {pair for pair, bit in zip(pairs, found, strict=True) if bit == "1"} == expected
    assert len(expected) > 50
