"""`tbus-conform --protocol mqtt` as people use it: flags, reports, access rules and gentleness."""

import asyncio
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tbus.common.errors import CannotDo
from tbus.conformance import cli
from tbus.conformance.engine.run import check
from tbus.conformance.suites.mqtt.settings import Access
from tbus.conformance.suites.mqtt.suite import SUITE
from tbus.conformance.transport import dialing
from tbus.conformance.transport.spawn import free_port
from tbus.spec.protocols.mqtt.rules import UNTESTED
from tbus.spec.protocols.mqtt.urls import parse_url
from tests.conformance.running import BIN, ROOT, conform, only, serving
from tests.conformance.suites.mqtt.judging import breaches, judge, settings_for
from tests.conformance.suites.mqtt.mqtt_broker import Broker, Message, Session

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or "mosquitto"
# What Mosquitto 2.0.11 breaks, each confirmed with raw bytes. Later versions break fewer.
MOSQUITTO_BREAKS = {"MQTT-2.2.2-2", "MQTT-3.3.1-2", "MQTT-3.3.5-1", "MQTT-4.8.0-1"}
PASSWORD = "s3cret word"


def mqtt(folder, *arguments):
    return conform(folder, "--protocol", "mqtt", *arguments)


@contextlib.contextmanager
def mosquitto(folder, *lines):
    """Gives its address."""
    port = free_port()
    # As root, it would become a user who may not read the test's folder.
    lines = ["user root", "log_dest none", f"listener {port} 127.0.0.1", *lines]
    (config := folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
    with serving(f"{MOSQUITTO} -c {config}", port=port) as address:
        yield address


@pytest.fixture
def guarded(tmp_path):
    """A Mosquitto that needs a login and allows only the topics below `team`, and the login."""
    users, rules, password = (tmp_path / name for name in ("users", "rules", "password"))
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "ann", PASSWORD], check=True)
    rules.write_text("user ann\ntopic readwrite team/#\n")
    password.write_text(f"\ufeff{PASSWORD}\r\n")
    with mosquitto(tmp_path, f"password_file {users}", f"acl_file {rules}") as address:
        yield address, "--user", "ann", "--password-file", password


def test_every_report_is_about_mqtt_alone_and_hides_the_password(tmp_path):
    async def run():
        async with Broker("passes-retain-on").serving() as port:
            return await asyncio.to_thread(mqtt, tmp_path, f"mqtt://127.0.0.1:{port}", *arguments)

    paths = {name: tmp_path / f"report.{name}" for name in ("html", "junit", "pcap")}
    arguments = [word for name, path in paths.items() for word in (f"--{name}", path)]
    (password := tmp_path / "password").write_text(PASSWORD)
    arguments += ["--user", "ann", "--password-file", password, *only("mqtt-3.3.1-9", "MQTT-3.12")]
    done = asyncio.run(run())
    assert (done.code, done.broken_rules) == (1, {"MQTT-3.3.1-9"})
    assert done.report["conclusion"] == "FAIL: the broker breaks MQTT-3.3.1-9."
    failure = done.cases("fail")[0]
    assert f"--protocol mqtt --user ann --password-file {password} --only" in failure["rerun"]
    assert [it["what"] for it in failure["exchange"] if it["marked"]] == ["received"]
    assert b"ann\0\x0b" + b"*" * len(PASSWORD) in paths["pcap"].read_bytes()
    for data in (done.out.encode(), *(it.read_bytes() for it in (done.path, *paths.values()))):
        assert PASSWORD.encode() not in data and PASSWORD.encode().hex(" ").encode() not in data
        text = data.decode(errors="replace").replace(str(BIN), "").replace(str(tmp_path), "")
        text = text.replace("tbus-conform", "").lower()
        words = ("tbus", "dialect", "mesh", "publication", "‡", "spec/rules")
        assert [word for word in words if word in text] == []


def test_access_rules_give_no_verdict_until_the_suite_is_let_in(guarded, tmp_path):
    address, *login = guarded
    chosen = only("MQTT-3.1.2-17", "MQTT-3.1.3-1", "MQTT-3.1.2-22")
    refused = mqtt(tmp_path, address, *chosen)
    assert refused.code == 2 and "CONNACK 5 (not authorized); give --user" in refused.err
    forbidden = mqtt(tmp_path, address, *login, *chosen, "--timeout", 1)
    assert (forbidden.code, forbidden.broken_rules) == (2, set())
    assert "--topic-prefix" in forbidden.err
    allowed = mqtt(tmp_path, address, *login, *chosen, "--topic-prefix", "team")
    assert (allowed.code, list(allowed.verdicts.values())) == (0, ["pass"] * 3)


@pytest.mark.slow
def test_a_whole_run_on_mosquitto_takes_under_20_seconds(tmp_path):
    done = mqtt(tmp_path, "--spawn", f"{MOSQUITTO} -p {{port}}")
    assert done.broken_rules <= MOSQUITTO_BREAKS and not done.cases("skip")
    assert done.report["seconds"] < 20


@pytest.mark.slow
def test_a_login_and_access_rules_add_no_failure(guarded, tmp_path):
    done = mqtt(tmp_path, *guarded, "--topic-prefix", "team/")
    assert done.broken_rules <= MOSQUITTO_BREAKS and len(done.cases("skip")) < 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "max_inflight_messages 1",
        "max_connections 12",
        "allow_zero_length_clientid false",
        "message_size_limit 1000",
        "queue_qos0_messages true",
    ],
)
def test_a_legal_setting_of_mosquitto_adds_no_failure(setting, tmp_path):
    with mosquitto(tmp_path, "allow_anonymous true", setting) as address:
        done = mqtt(tmp_path, address)
    assert done.broken_rules <= MOSQUITTO_BREAKS and len(done.cases("skip")) < 10
    assert not done.report["unfinished"] and not done.report["notes"]


@pytest.mark.slow
def test_the_packet_that_kills_a_broker_is_blamed(tmp_path):
    program = shlex.join([sys.executable, str(Path(__file__).with_name("mqtt_broker.py"))])
    done = mqtt(tmp_path, "--spawn", f"{program} {{port}} dies-of-qos-3")
    assert (done.code, [it["id"] for it in done.cases("fail")]) == (1, ["MQTT-3.3.1-4/qos-3"])
    assert done.cases("fail")[0]["observed"] == "the broker exited with status 3"


def busy_broker(*switches):
    broker = Broker(*switches)
    broker.retained["private/a"] = Message("private/a", b"private", 1, retain=True)
    broker.sessions["Q"] = Session("Q", is_clean=False, subscriptions=[("private/#", 1)])
    return broker


def test_the_messages_of_others_stay_out_of_the_reports_even_under_hash():
    broker = busy_broker("wildcards-match-dollar")
    report = asyncio.run(judge(broker, "MQTT-4.7.2-1", disruptive=True, keep_exchanges=True))
    assert report.summary["fail"] == 2
    exchanged = b"".join(event.data for it in report.results for event in it.trace.events)
    assert b"\0\1#" in exchanged and b"private" not in exchanged


def test_a_default_run_takes_no_common_id_and_does_not_subscribe_to_hash():
    broker = busy_broker()
    report = asyncio.run(judge(broker, "MQTT-4.7.2-1", "MQTT-3.1.3-5"))
    assert (report.summary["pass"], report.summary["skip"]) == (2, 2)
    assert (list(broker.retained), list(broker.sessions)) == (["private/a"], ["Q"])


def test_an_interrupted_run_removes_what_it_has_stored():
    async def interrupt():
        async with broker.serving() as port:
            run = asyncio.create_task(check(SUITE, settings_for(port, "MQTT-3.3.1")))
            while len(broker.retained) < 4 or all(it.is_clean for it in broker.sessions.values()):
                assert not run.done()
                await asyncio.sleep(0.001)
            run.cancel()
            return await run

    broker = Broker()
    assert asyncio.run(interrupt()).is_interrupted
    assert (broker.retained, broker.sessions) == ({}, {})


def test_a_removal_that_is_not_acknowledged_is_named():
    broker = Broker("no-puback")
    report = asyncio.run(judge(broker, "MQTT-3.3.1-8", timeout=0.5))
    assert list(breaches(report)) == ["MQTT-4.3.2-2/puback"]
    [note] = report.notes
    assert "may still have these retained messages" in note and "/t'" in note
    assert broker.retained == {}


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\xd0\0"])
def test_another_kind_of_server_gets_no_verdict(answer):
    async def reply(reader, writer):
        await reader.read(100)
        writer.write(answer)
        writer.close()

    async def run():
        async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
            await check(SUITE, settings_for(server.sockets[0].getsockname()[1]))

    with pytest.raises(CannotDo, match=r"no MQTT 3\.1\.1 broker answers at 127\.0\.0\.1"):
        asyncio.run(run())


def test_a_password_leaves_the_machine_in_clear_only_if_asked(monkeypatch):
    monkeypatch.setattr(dialing, "is_loopback", lambda address: False)
    with pytest.raises(CannotDo, match="add --allow-plain-password"):
        asyncio.run(judge(Broker(), "MQTT-3.1.4-4", access=Access("ann", b"word")))
    access = Access("ann", b"word", allows_plain=True)
    assert asyncio.run(judge(Broker(), "MQTT-3.1.4-4", access=access)).exit_code == 0


def test_the_default_ports_are_mqtts():
    assert parse_url("host") == parse_url("mqtt://host") == (("host", 1883), False)
    assert parse_url("MQTTS://host") == (("host", 8883), True)


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ({"protocol": "sensor.py"}, "must be tbus or mqtt"),
        ({"protocol": "tbus", "user": "ann"}, "--user needs --protocol mqtt"),
        ({"client": "driver {port}"}, "--client cannot go with --protocol mqtt"),
        ({"profile": "core"}, "--profile cannot go with"),
        ({"password_file": ROOT / "LICENSE"}, "needs --user"),
        ({"user": "ann", "password_file": ROOT / "LICENSE"}, "on one line"),
        ({"topic_prefix": "a/#"}, "without [+] or #"),
        ({"only": ["SUB-3"]}, "selects no case"),
        ({"only": ["MQTT-4.7.3-3"]}, "has no case. A string's length"),
    ],
)
def test_a_wrong_flag_is_refused_before_anything_starts(flags, error):
    with pytest.raises(CannotDo, match=error):
        cli.conform(None, **{"protocol": "mqtt", "spawn": "false {port}", **flags})


def test_explain_gives_the_cases_or_why_there_are_none(capsys):
    for name in ("mqtt-3.8.4-6", "MQTT-6.0.0-1"):
        assert cli.conform(None, protocol="mqtt", explain=name) == 0
    printed = capsys.readouterr().out
    assert "MQTT-3.8.4-6/lower-qos-applies (9 forms)" in printed and "about WebSocket" in printed


def test_the_manual_lists_each_statement_that_is_not_tested():
    page = (ROOT / "site/docs/manual/check-an-mqtt-broker.md").read_text("utf-8")
    rows = [line.strip("| ").split(" | ") for line in page.splitlines() if line[:7] == "| MQTT-"]
    assert {id_: why for ids, why in rows for id_ in ids.split(", ")} == UNTESTED
