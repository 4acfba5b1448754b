"""The component `resilient` against the real broker. The scenarios are in sessions.cpp."""

import contextlib
import itertools
import os
import platform
import random
import re
import socket
import sqlite3
import subprocess
import time

import jwt
import pytest

import tbus.client
from bench.chaos.faults import judge
from bench.chaos.proxy import Proxy
from tbus.codec.loading import load
from tbus.sessions.paths import default_path
from tbus.spec.protocols.retcp.protocol import default as retcp
from tests.extensions.resilient.running import listen, publish, start
from tests.generators.cpp import building
from tests.generators.cpp.running import SANITIZERS, SOURCES, proceed
from tests.generators.cpp.test_package import LIBRARY, PROJECT, build
from tests.shared_files import CHECKOUT
from tests.tls_brokers import certificates, flags_of

pytestmark = pytest.mark.xdist_group("cpp-sessions")
MANUAL = (CHECKOUT / "site" / "docs" / "manual" / "resilient.md").read_text("utf-8")
SAMPLES = dict(re.findall(r"```(cpp|cmake)\n(.*?)```", MANUAL, re.DOTALL))
PROGRAM = {
    "main.cpp": (building.HERE / "sessions.cpp").read_text("utf-8"),
    "support.hpp": SOURCES["support.hpp"],
}
INSTALL = (
    ["cmake", "-S", "tbus", "-B", "staging", "-DTBUS_BUILD_PROGRAMS=OFF", "-DTBUS_TLS=ON"],
    ["cmake", "--install", "staging", "--prefix", "installed"],
)
APP = LIBRARY | {"app/CMakeLists.txt": PROJECT + SAMPLES["cmake"]}
APP |= {f"app/{name}": text for name, text in PROGRAM.items()}
FRAMES = load(retcp()).CODEC
IDS = (f"client{number}" for number in itertools.count())


@pytest.fixture(
    scope="module",
    params=["installed", *(pytest.param(name, marks=pytest.mark.slow) for name in SANITIZERS)],
)
def program(request):
    if flags := SANITIZERS.get(request.param):
        units = ["main.cpp", "-lsqlite3", "-lssl", "-lcrypto"]
        files = building.generated() | PROGRAM
        return building.program(files, units, "-DTBUS_RESILIENT", "-DTBUS_TLS", *flags)
    options = ("-DCMAKE_INSTALL_PREFIX=installed", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON")
    return building.cached_build(APP, *INSTALL, *build("app", *options)) / "out" / "app"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    store = tmp_path_factory.mktemp("broker") / "db"
    limits = ("--max-packet", "2M", "--max-topic-length", "1000")
    broker = start(store, "--extension", "errors,shared", *limits)
    yield broker
    assert broker.kill() == ""


@pytest.fixture
def name():
    return next(IDS)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def launch(program, name, tmp_path, cleanup):
    """Starts a scenario. `variables` go in its environment."""

    def launch(scenario, url, **variables):
        variables = {"ID": name, "TOPIC": name, "XDG_STATE_HOME": tmp_path} | variables
        process = subprocess.Popen(
            ["setarch", platform.machine(), "-R", program, scenario, url, "1"],
            env=os.environ | {key: str(value) for key, value in variables.items()},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            encoding="utf-8",
            errors="replace",
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return launch


@pytest.fixture
def own_broker(tmp_path, cleanup):
    def started(*flags, store="broker.db", port=0):
        broker = start(tmp_path / store, *flags, port=port)
        cleanup.callback(broker.kill)
        return broker

    return started


def finish(process, given="", code=0):
    out, err = process.communicate(given, timeout=120)
    assert process.returncode == code and "Sanitizer" not in err, err
    return out


def expect(process, line):
    assert process.stdout.readline() == f"{line}\n", process.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    "scenario",
    [
        "a_session_is_kept_or_ended",
        "limits_are_kept_at_the_call",
        "a_full_disk_loses_nothing_that_was_taken",
    ],
)
def test_scenario(launch, broker, scenario):
    finish(launch(scenario, broker.url))


def test_once_and_in_order_through_cuts_and_kills(launch, own_broker, cleanup, request):
    """Each fault comes while messages are under way."""
    broker, chance, step = own_broker(), random.Random(1), 150
    proxy = cleanup.enter_context(contextlib.closing(Proxy(broker.retcp_port)))
    url = f"retcp://127.0.0.1:{proxy.port}"
    rounds = 10 if request.node.get_closest_marker("slow") else 2
    faults = ["link", "link", "broker", "publisher", "subscriber"] * rounds
    chance.shuffle(faults)
    subscriber, publisher = launch("subscriber", url), launch("publisher", url, ID="publisher")
    expect(subscriber, "subscribed")
    lines = ["start"]

    def read_until(number):
        while not (lines[-1].isdigit() and int(lines[-1]) >= number):
            line = subscriber.stdout.readline()
            assert line, subscriber.stderr.read()
            lines.extend(re.findall(r"\d+", line))

    for count, fault in enumerate(faults, 1):
        print(count * step, file=publisher.stdin, flush=True)
        read_until((count - 1) * step + chance.randrange(step // 3))
        if fault == "link":
            proxy.cut()
        elif fault == "broker":
            assert broker.kill() == ""
            broker = own_broker(port=broker.retcp_port)
        elif fault == "publisher":
            publisher.kill()
            finish(publisher, code=-9)
            publisher = launch("publisher", url, ID="publisher")
        else:
            subscriber.kill()
            lines += [*re.findall(r"\d+", subscriber.stdout.read()), "start"]
            finish(subscriber, code=-9)
            subscriber = launch("subscriber", url)
    total = (len(faults) + 1) * step
    finish(publisher, str(total))
    read_until(total - 1)
    finish(subscriber)
    assert judge(lines, total).is_clean


def test_a_request_outlives_its_link(launch, broker):
    with contextlib.closing(Proxy(broker.retcp_port)) as proxy:
        process = launch("a_request_outlives_its_link", f"retcp://127.0.0.1:{proxy.port}")
        expect(process, "cut")
        assert proxy.cut()
        finish(process, "\n")


@pytest.mark.parametrize(
    ("scenario", "store", "printed"),
    [
        ("a_lost_session_keeps_what_was_not_acknowledged", "another.db", ""),
        ("the_next_connection_finishes_a_session", "broker.db", "last words\n"),
    ],
)
def test_publishing_to_a_dead_broker(launch, own_broker, scenario, store, printed):
    broker = own_broker()
    process = launch(scenario, broker.url)
    expect(process, "kill")
    broker.kill()
    proceed(process)
    expect(process, "start")
    own_broker(store=store, port=broker.retcp_port)
    assert finish(process, "\n") == printed


def test_a_broker_without_extended_sessions_gets_a_plain_one(launch, broker):
    class Older(Proxy):
        def _serve(self, near):
            if FRAMES.decode(near.recv(1000, socket.MSG_PEEK)).extended:
                return near.close()
            return super()._serve(near)

    with contextlib.closing(Older(broker.retcp_port)) as proxy:
        assert finish(launch("connecting", f"retcp://127.0.0.1:{proxy.port}")) == "connected\n"


def test_a_broker_without_the_session_is_passed_over(launch, own_broker, broker, name):
    home = own_broker()
    subscriber = launch("subscriber", f"{home.url},{broker.url}")
    expect(subscriber, "subscribed")
    home.kill()
    assert "does not have the session" in subscriber.stderr.readline()
    publish(own_broker(port=home.retcp_port), name, b"back")
    expect(subscriber, "back")
    finish(subscriber)


def test_the_session_is_given_up_once_its_validity_has_passed(launch, own_broker, broker):
    home = own_broker()
    both = f"{home.url},{broker.url}"
    finish(launch("subscriber", both))
    home.kill()
    assert "no longer has the session" in finish(launch("connecting", both, VALIDITY=1))
    assert finish(launch("connecting", both)) == "connected\n"


def test_a_message_that_kills_its_process_is_set_aside(launch, broker, name):
    assert finish(launch("subscriber", broker.url)) == "subscribed\n"
    publish(broker, name, b"first", b"poison", b"last")
    runs = [launch("poisoned", broker.url)]
    while runs[-1].wait(120) == -9 and len(runs) < 5:
        runs.append(launch("poisoned", broker.url))
    assert finish(runs.pop()) == "last\n"
    assert [finish(each, code=-9) for each in runs] == ["first\npoison\n", "poison\n", "poison\n"]


def test_the_inbox_is_bounded(launch, broker, name, tmp_path):
    process = launch("the_inbox_is_bounded", broker.url, STORE=tmp_path / "db")
    expect(process, "publish")
    publish(broker, name, *(b"%-10000d" % number for number in range(400)))
    finish(process, "\n")


def test_python_reads_the_failed_messages(launch, broker, name, tmp_path):
    scenario, store = "a_failing_handler_is_retried_and_its_message_kept", tmp_path / "db"
    finish(launch(scenario, broker.url, STORE=store))
    [failed] = tbus.client.TBusClient(name, broker.url, session_store=store).failed_messages()
    assert (failed.topic_filter, failed.payload, failed.reason) == (name, b"hopeless", "never")


@pytest.mark.parametrize("ending", ["", " it's", " é\\€😀 \"'" + "x" * 70])
def test_each_language_resumes_the_session_of_the_other(
    launch, broker, name, ending, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    client_id, url = name + ending, f"retcp://LocalHost:{broker.retcp_port}"
    finish(launch("subscriber", url, ID=client_id))
    store = default_path("client", client_id, "127.0.0.1", broker.retcp_port)
    assert store.stat().st_mode & 0o777 == 0o600
    publish(broker, name, b"for Python")
    with tbus.client.TBusClient(client_id, url) as client:
        assert listen(client, name, 1) == [b"for Python"]
        client.disconnect(keep_session=True)
    publish(broker, name, b"for C++")
    subscriber = launch("subscriber", url, ID=client_id)
    assert {subscriber.stdout.readline() for _ in range(2)} == {"subscribed\n", "for C++\n"}
    finish(subscriber)


def test_sequence_numbers_wrap(launch, broker, name, tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.randbelow", lambda modulus: modulus - 8)
    for client_id in (name, f"{name}-publisher"):
        with tbus.client.TBusClient(
            client_id, broker.url, session_store=tmp_path / client_id
        ) as it:
            it.disconnect(keep_session=True)
    subscriber = launch("subscriber", broker.url, STORE=tmp_path / name)
    publisher = launch("publisher", broker.url, ID=client_id, STORE=tmp_path / client_id)
    expect(subscriber, "subscribed")
    for number in range(20):  # a frame each
        print(number + 1, file=publisher.stdin, flush=True)
        expect(subscriber, number)
    assert finish(publisher) == finish(subscriber) == ""


def sql(statement):
    def run(store):
        with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as db:
            db.execute(statement)

    return run


def replaced(make):
    def replace(store):
        for each in store.parent.glob("db*"):
            each.unlink()
        make(store)

    return replace


DAMAGE = {
    "another kind of file": replaced(lambda store: store.write_text("some notes\n" * 100)),
    "another program's database": replaced(sql("CREATE TABLE notes (text)")),
    "not a file": replaced(lambda store: store.mkdir()),
    "it is empty": lambda store: store.write_bytes(b""),
    "it is damaged": lambda store: os.truncate(store, 5000),
    "a checksum in its table of filters": sql("UPDATE filters SET filter = 'other'"),
    "its tables are not the right ones": sql("DROP TABLE drafts"),
    "has version 99": sql("PRAGMA user_version = 99"),
    "lost its last commits": sql("DELETE FROM facts WHERE name = 'commits'"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_an_unusable_store_is_refused_and_left_alone(launch, broker, tmp_path, words):
    finish(launch("subscriber", broker.url, STORE=(store := tmp_path / "db")))
    DAMAGE[words](store)
    before = store.is_file() and store.read_bytes()
    said = finish(launch("connecting", broker.url, STORE=store))
    assert said.startswith(f"StoreError: cannot use the session store {store}: ") and words in said
    assert before == (store.is_file() and store.read_bytes())


def test_a_store_serves_one_client_at_a_time(launch, broker, name, tmp_path):
    def connecting(url=broker.url, store=tmp_path / "db", **variables):
        return finish(launch("connecting", url, STORE=store, **variables))

    with tbus.client.TBusClient(name, broker.url, session_store=tmp_path / "db"):
        assert "it is in use" in connecting()
    assert f"belongs to the client '{name}', not to the client 'b'" in connecting(ID="b")
    assert "no such file or directory" in connecting(store=tmp_path / "absent" / "db")
    assert "is that its ReTCP port?" in connecting(f"retcp://127.0.0.1:{broker.port}")
    assert connecting() == "connected\n"


def test_a_session_outlives_its_token_and_a_refusal(launch, own_broker, tmp_path):
    (tmp_path / "key").write_text(secret := "s" * 40)
    rights = 'version = 1\n[identity.ann]\npublish = ["open"]\nsubscribe = ["open"]\n'
    (tmp_path / "rights").write_text(rights)
    flags = ("--auth-secret", tmp_path / "key", "--auth-rights", tmp_path / "rights")
    broker = own_broker("--extension", "auth", *flags)
    tokens = {
        key: jwt.encode({"sub": "ann", "exp": int(time.time()) + life}, secret)
        for key, life in (("SHORT_TOKEN", 6), ("LONG_TOKEN", 600))
    }
    scenario = "a_session_outlives_its_token_and_a_refusal"
    finish(launch(scenario, broker.url, STORE=tmp_path / "db", **tokens))
    assert tokens["SHORT_TOKEN"][-20:].encode() not in (tmp_path / "db").read_bytes()


def test_tls_keys_are_logged(launch, own_broker, tmp_path, monkeypatch):
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "broker.keys"))
    broker, keys = own_broker(*flags_of("good")), tmp_path / "client.keys"

    def connecting(path):
        return finish(
            launch("connecting", broker.url, CAFILE=certificates().ca, SSLKEYLOGFILE=path)
        )

    assert [connecting(keys), connecting(keys)] == ["connected\n"] * 2
    logged = keys.read_text().splitlines()
    assert sum(line.startswith("CLIENT_TRAFFIC_SECRET_0 ") for line in logged) == 2
    assert set(logged) <= set((tmp_path / "broker.keys").read_text().splitlines())
    assert keys.stat().st_mode & 0o777 == 0o600
    assert connecting("") == "connected\n"
    assert re.match(
        r"cannot write to .*absent/keys.*SSLKEYLOGFILE", connecting(tmp_path / "absent/keys")
    )


@pytest.mark.slow
def test_the_manuals_sample_builds_as_a_subdirectory(broker):
    main = SAMPLES["cpp"].replace("main()", "main(int, char** argv)")
    files = LIBRARY | {
        "CMakeLists.txt": PROJECT
        + re.sub("find_package.*", "add_subdirectory(tbus)", SAMPLES["cmake"]),
        "main.cpp": main.replace('"retcp://127.0.0.1:5045"', "argv[1]"),
    }
    app = building.cached_build(files, *build(".")) / "out" / "app"
    assert building.run(app, broker.url) == "0 1 "


@pytest.mark.slow
def test_without_sqlite_the_component_is_refused_by_name():
    configure = ["cmake", "-S", "app", "-B", "out", "-DCMAKE_INSTALL_PREFIX=installed"]
    with pytest.raises(AssertionError, match="no component 'resilient'"):
        building.cached_build(
            APP, *INSTALL, [*configure, "-DCMAKE_DISABLE_FIND_PACKAGE_SQLite3=ON"]
        )
