"""tbus-fuzz --protocol finds planted bugs, and accuses no correct server."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.conformance.running import serving
from tests.fuzz.test_command import STORED_FINDINGS, fuzz, until_a_finding

SCHEMA = Path(__file__).with_name("sensor.py")
STORED = Path(__file__).with_name("stored_finding.json")
slow = pytest.mark.slow


def server(*traits):
    script = shlex.join([sys.executable, "-S", str(SCHEMA.with_name("server.py"))])
    return " ".join([script, "{port}", *traits])


def campaign(out, seconds, *arguments, protocol=SCHEMA):
    done = fuzz("--protocol", protocol, *arguments, "--seed", 1, "--seconds", seconds, "--out", out)
    return done, json.loads((out / "report.json").read_text())


def test_crash_is_shrunk_shown_in_the_schemas_names_and_replayed(tmp_path):
    flags = "--protocol", SCHEMA, "--spawn", server("empty-list")
    code, finding, replay = until_a_finding(tmp_path, *flags)
    assert (code, finding["check"], finding["format_version"]) == (1, "crash", 2)
    assert finding["story"] == ['{"kind": "data", "body": {"values": []}}']
    assert finding["server_stderr"] == "EmptyListError: planted\n"
    again = fuzz(*replay)
    assert (again.returncode, finding["story"][0] in again.stdout) == (1, True)
    said = (again.stdout + json.dumps(finding)).replace(finding["server"], "")
    assert not re.search("TBus|[Bb]roker", said)


DATA, HELLO = r'\{"kind": "data", "body": \{"values": ', r'\{"kind": "hello", .*'


@slow
@pytest.mark.parametrize(
    ("traits", "check", "story"),
    [
        ("lowest-number", "crash", [DATA + r"\[-2147483648\]}}"]),
        ("name-length", "crash", [HELLO + r"\(77 characters\)}}"]),
        ("bad-text", "crash", [".* with .*: bytes 01.*"]),
        ("huge-length", "crash", [".* with .*: bytes ..[89a-f].*"]),
        ("order", "crash", [DATA + ".*", HELLO]),
        ("two-connections", "crash", [DATA + r"\[\]}}", "a new connection opens", HELLO]),
        ("empty-list silent never-closes", "crash", [DATA + r"\[\]}}"]),
        ("hang-empty-list", "hang", [DATA + r"\[\]}}"]),
        ("hang-order one-at-a-time", "hang", [DATA + ".*", HELLO]),
        ("hang-name-length silent one-at-a-time", "hang", [HELLO]),
    ],
)
def test_planted_bug_is_found_and_replays_until_it_is_fixed(tmp_path, traits, check, story):
    code, finding, replay = until_a_finding(
        tmp_path, "--protocol", SCHEMA, "--spawn", server(traits)
    )
    assert (code, finding["check"]) == (1, check)
    assert re.fullmatch("\n".join(story), "\n".join(finding["story"]))
    assert fuzz(*replay).returncode == 1
    assert fuzz("--spawn", server(*traits.split()[1:]), "--replay", replay[-1]).returncode == 0


@slow
def test_campaign_goes_on_to_other_bugs_and_reports_each_once(tmp_path):
    done, report = campaign(tmp_path, 30, "--spawn", server("empty-list lowest-number order"))
    files = (json.loads((tmp_path / each["file"]).read_text()) for each in report["findings"])
    errors = sorted(each["server_stderr"].partition(":")[0] for each in files)
    assert (done.returncode, errors) == (1, ["EmptyListError", "LowestNumberError", "OrderError"])


@slow
def test_handshake_comes_first_and_only_the_clients_packets_are_sent(tmp_path):
    sides = SCHEMA.read_text().replace("PACKET", "FROM_CLIENT")
    more = "FROM_SERVER = c.Struct('reply' / c.Int8ub)\nHANDSHAKE = bytes.fromhex('7e00000000')\n"
    (schema := tmp_path / "sides.py").write_text(sides + more)
    flags = "--protocol", schema, "--spawn", server("needs-handshake")
    _, finding, _ = until_a_finding(tmp_path, *flags)
    assert [each["hex"] for each in finding["script"]["steps"]] == ["7e00000000", "02000000020000"]


@pytest.mark.parametrize(
    ("traits", "sign"),
    [
        ("limit frees-late greets-once", "answers"),
        pytest.param("limit greets-once", "answers", marks=slow),
        pytest.param("", "answers", marks=slow),
        pytest.param("one-at-a-time slow", "answers", marks=slow),
        pytest.param("stops-listening", "answers", marks=slow),
        pytest.param("silent one-at-a-time", "closes", marks=slow),
        pytest.param("silent never-closes", "listens", marks=slow),
    ],
)
def test_correct_server_is_not_accused(tmp_path, request, traits, sign):
    seconds = 5 if request.node.get_closest_marker("slow") else 1
    done, report = campaign(tmp_path, seconds, "--spawn", server(traits))
    assert (done.returncode, report["sign_of_life"], report["flaky"]) == (0, sign, []), done.stdout
    assert ("answered no probe" in done.stdout) == (sign != "answers")


@slow
def test_nothing_is_found_in_mosquitto(tmp_path):
    done, report = campaign(tmp_path, 5, "--spawn", "mosquitto -p {port}", protocol="mqtt")
    assert (done.returncode, report["sign_of_life"]) == (0, "answers"), done.stdout


def test_crash_on_an_address_is_unconfirmed_and_the_port_is_the_schemas(tmp_path):
    with serving(server("empty-list")) as address:
        host, port = address.split(":")
        (schema := tmp_path / "own.py").write_text(SCHEMA.read_text().replace("7000", port))
        done, report = campaign(tmp_path, 100, host, protocol=schema)
    assert (done.returncode, report["findings"], report["disruptive"]) == (2, [], False)
    assert [each["check"] for each in report["flaky"]] == ["crash"]


@slow
def test_crash_on_an_address_is_a_finding_if_the_server_is_restarted(tmp_path):
    faulty = server("empty-list")
    with serving(shlex.join(["sh", "-c", f"timeout 100 {faulty}; sleep 0.3; exec {faulty}"])) as at:
        done, report = campaign(tmp_path, 100, at)
    assert (done.returncode, len(report["findings"])) == (1, 1), done.stdout


@slow
def test_campaign_on_an_address_is_gentle(tmp_path):
    with serving(server("stops-listening")) as address:
        done, report = campaign(tmp_path, 3, address)
    assert done.returncode == 0, done.stdout
    assert 0 < report["scripts"] <= 100 * report["seconds"] + 10


def test_stored_finding_replays_until_it_is_fixed():
    assert fuzz("--spawn", server("empty-list"), "--replay", STORED).returncode == 1
    assert fuzz("--spawn", server(), "--protocol", SCHEMA, "--replay", STORED).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--protocol", SCHEMA, "--strict"], "--strict does not apply to sensor"),
        pytest.param(["--protocol", "mqtt", "--replay", STORED], "another protocol", marks=slow),
        pytest.param(
            ["--protocol", SCHEMA, "--replay", STORED_FINDINGS[0]], "another protocol", marks=slow
        ),
    ],
)
def test_what_makes_no_sense_is_refused_in_one_sentence(arguments, cause):
    done = fuzz("--spawn", server(), *arguments)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True)
