"""tbus-conform and tbus-fuzz with tokens."""

import asyncio
import os
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from tbus.codec.wire import Connect
from tbus.common.errors import CannotDo
from tbus.common.tls import Channel, client_context
from tbus.common.tokens import is_loopback
from tbus.conformance.suites.tbus.harness.login import Login, encode_connect
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.probes.preflight import preflight
from tbus.conformance.transport.credentials import Credentials, conceal
from tbus.spec import Dialect
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.urls import parse_url
from tests.conformance.running import BIN, REFERENCE, conform, only, serving
from tests.extensions.auth.setting import command_flags, spawning, token, write_files
from tests.tls_brokers import certificates

FAULTS = {
    "AUTH-2": "unsigned",
    "AUTH-3": "one_route_table",
    "AUTH-4": "overlap_is_enough",
    "AUTH-5": "anyone_joins",
    "AUTH-6": "anyone_takes_over",
    "AUTH-7": "anyone_answers",
    "AUTH-8": "wrapped_filters_are_free",
    "AUTH-9": "quotes_tokens",
    "AUTH-10": "nothing_is_open",
    "AUTH-11": "ids_are_free",
    "AUTH-12": "groups_are_free",
    "AUTH-13": "readers_answer",
}


@pytest.fixture(autouse=True)
def no_token_from_outside(monkeypatch):
    monkeypatch.delenv("TBUS_TOKEN", raising=False)
    monkeypatch.setattr("tbus.conformance.transport.credentials._known", set())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("auth")


@pytest.fixture(scope="module")
def address(folder):
    with serving(REFERENCE, *command_flags(folder)) as found:
        yield found


def faulty(folder, *faults):
    script = Path(__file__).with_name("faulty.py")
    words = shlex.join([sys.executable, str(script), ",".join(faults)])
    return spawning(f"{words} --port {{port}}", folder)


def both_tokens(folder):
    return ["--token-file", folder / "admin", "--restricted-token-file", folder / "guest"]


def assert_no_token(folder, *outputs):
    everything = b"".join(each if isinstance(each, bytes) else each.encode() for each in outputs)
    for name in ("admin", "guest"):
        text = (folder / name).read_bytes().strip()
        for start in range(len(text) - 15):
            piece = text[start : start + 16]
            for form in (piece, piece.hex().encode(), piece.hex(" ").encode()):
                assert form.lower() not in everything.lower()


def test_the_reference_passes_with_plain_cases_that_build_their_own_connect(tmp_path):
    command = spawning(REFERENCE, tmp_path) + f" --auth-token-file {tmp_path / 'broker'}"
    chosen = only("AUTH", "WIRE-2/connect-cut", "CONN-4", "CONN-12", "MESH-1")
    run = conform(tmp_path, "--spawn", command, *both_tokens(tmp_path), *chosen, "--require-all")
    assert run.code == 0 and not run.broken_rules, run.out


def test_each_fault_breaks_its_rule_and_no_report_has_a_token(tmp_path):
    assert {*FAULTS, "AUTH-1"} == set(extensions.load("auth").rules)
    command = faulty(tmp_path, *FAULTS.values())
    files = {f"--{kind}": tmp_path / f"out.{kind}" for kind in ("junit", "html", "pcap")}
    command = f"env UNUSED={(tmp_path / 'admin').read_text().strip()} {command}"
    arguments = [*both_tokens(tmp_path), *only("AUTH"), *sum(files.items(), ())]
    run = conform(tmp_path, "--spawn", command, *arguments, "--timeout", 0.5, "--jobs", 1)
    assert run.broken_rules == set(FAULTS), run.out
    assert "*" * 200 in run.report["broker_stderr"]
    written = (path.read_bytes() for path in (run.path, *files.values()))
    assert_no_token(tmp_path, run.out, run.err, *written)


def test_a_broker_that_refuses_a_valid_token_breaks_auth_1(tmp_path):
    command = faulty(tmp_path, "refuses_a_second_client")
    run = conform(tmp_path, "--spawn", command, *both_tokens(tmp_path), *only("AUTH-1"))
    assert run.verdicts["AUTH-1/one-token-for-two-clients"] == "fail", run.out


def test_without_a_good_token_one_sentence_says_what_to_do(tmp_path, address, monkeypatch):
    run = conform(tmp_path, address)
    assert run.code == 2 and run.err.count("\n") == 1 and "--token-file" in run.err
    monkeypatch.setenv("TBUS_TOKEN", token(exp=1))
    run = conform(tmp_path, address)
    assert run.code == 2 and "refuses the token (CONNACK 134)" in run.err


def test_no_token_goes_to_another_machine_in_clear_unless_allowed(folder, address, monkeypatch):
    hosts = ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "10.0.0.1", "::ffff:10.0.0.1"]
    assert [*map(is_loopback, [*hosts, "localhost"])] == [True] * 4 + [False] * 3
    monkeypatch.setattr("tbus.conformance.transport.dialing.is_loopback", lambda _: False)

    def knock(allows_plain):
        given = Credentials.read(folder / "admin", allows_plain=allows_plain)
        target = TBusTarget(address=parse_url(address)[0], credentials=given, secret=given.main)
        asyncio.run(preflight(target, 0))
        return target.answers_connect and "--allow-plain-token" in given.flags

    with pytest.raises(CannotDo, match=r"in clear.*tbuss://.*--allow-plain-token"):
        knock(False)
    assert knock(True)


@pytest.mark.parametrize("host", ["localhost", "localhost."])
def test_a_final_dot_is_no_part_of_the_name_that_tls_checks(host):
    made, names = certificates(), []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(made.server_cert, made.server_key)
    context.sni_callback = lambda _, name, __: names.append(name)
    heard, said = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = context.wrap_bio(heard, said, server_side=True)
    channel = Channel(client_context(made.ca, None, None), host)
    heard.write(channel.outgoing())
    with pytest.raises(ssl.SSLWantReadError):
        server.do_handshake()
    channel.decrypt(said.read())
    assert (channel.is_established, channel.fault, names) == (True, None, ["localhost"])


def test_cases_for_a_restricted_token_are_skipped_with_the_reason(tmp_path, address, monkeypatch):
    monkeypatch.setenv("TBUS_TOKEN", token())
    run = conform(tmp_path, address, *only("AUTH-1", "AUTH-7"))
    assert run.code == 0 and len(run.cases("skip")) == 3
    assert all("--restricted-token-file" in each["reason"] for each in run.cases("skip"))


def test_a_plain_broker_is_tested_without_the_token(tmp_path, monkeypatch):
    monkeypatch.setenv("TBUS_TOKEN", token())
    run = conform(tmp_path, "--spawn", REFERENCE, *only("CONN-1/accepted"))
    assert run.code == 0, run.out


def fuzz(home, *arguments):
    environment = os.environ.copy()
    environment.pop("HYPOTHESIS_STORAGE_DIRECTORY", None)
    command = [BIN / "tbus-fuzz", *arguments, "--seed", "1"]
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)


def test_the_fuzzer_logs_in_and_leaves_only_its_results(tmp_path, folder, address):
    run = fuzz(tmp_path, address, "--token-file", folder / "admin", "--seconds", "1")
    assert run.returncode == 0, run.stdout + run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["fuzz-results"]


def test_the_fuzzers_account_of_a_crash_has_no_token(tmp_path):
    command = faulty(tmp_path, "dies_with_the_token_on_stderr")
    stored = Path(__file__).parents[2] / "fuzz/stored/v1a.plus-is-wildcard.json"
    run = fuzz(tmp_path, "--spawn", command, "--token-file", "admin", "--replay", stored)
    assert run.returncode == 1 and "*" * 100 in run.stdout.replace("\n", ""), run.stdout
    assert_no_token(tmp_path, run.stdout, run.stderr)


def test_a_connect_cut_anywhere_is_sent_with_the_token_and_shown_without(tmp_path):
    write_files(tmp_path)
    secret = Credentials.read(tmp_path / "admin").main
    packet = Connect(client_id="c", keep_alive=0)
    real = encode_connect(packet, secret, Dialect())
    for cut in range(1, len(real)):
        login = Login(secret, Dialect())
        shown = login.connect(packet)
        assert login.reveal(shown[:cut]) + login.reveal(shown[cut:] + b"more") == real + b"more"
    assert shown == conceal(real) and secret.text not in repr(secret)


def test_a_token_in_place_of_its_file_is_not_repeated():
    with pytest.raises(ValueError, match=r"^--token-file takes the name of a file, not the token"):
        Credentials.read(Path(token()))
