"""A real mesh with every extension, and the generated client, analysed without a flag."""

import contextlib
import queue
import select
import socket
import subprocess
import threading
import time
from collections import Counter

import pytest

from tbus.conformance.transport.spawn import free_port
from tests.conformance.running import REFERENCE, ROOT, serving
from tests.generators.python.generated import PATIENCE, load
from tests.spark.pipeline import analyzed
from tests.spark.test_live_capture import capturing

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("live-capture")]
KEYS = ROOT / "tests/extensions/auth/released"
TOKEN = (KEYS / "admin.jwt").read_text().strip()
ROUNDS = 40


@contextlib.contextmanager
def relay(port, is_deaf):
    """A port that leads to `port`. While `is_deaf` is set, a link drops a delivery and breaks."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with (
                    server.accept()[0] as near,
                    socket.create_connection(("127.0.0.1", port)) as far,
                ):
                    while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                        if source is far and b"temp/hall" in data and is_deaf.is_set():
                            is_deaf.clear()
                            break
                        (far if source is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


def use_everything(one, two, sessions):
    tbus, got, is_deaf = load(), queue.SimpleQueue(), threading.Event()
    with contextlib.ExitStack() as stack:

        def client(name, port, **options):
            made = tbus.TBusClient(name, "127.0.0.1", port, token=TOKEN, **options)
            return stack.enter_context(made)

        for token in (None, TOKEN[:-4] + "AAAA"):
            with pytest.raises(tbus.Refused):
                tbus.TBusClient("stranger", "127.0.0.1", one, token=token).connect_to_broker()
        for port in (one, two):
            member = client(f"member-{port}", port, error_replies=True)
            member.subscribe("$share/g/work/#", lambda _: b"done")
            member.subscribe("$share/h/work/a", lambda _: None)
            member.subscribe("work/b", lambda _: None)
        client("divider", two, error_replies=True).subscribe("invert", lambda _: 1 / 0)
        client("watcher", one).watch("#", lambda _: None)
        client("listener", one).listen(tbus.Topic[bytes]("work/#"), lambda _: None)
        display = client("display", two)
        display.subscribe("$SUM/temp/+", got.put)
        display.subscribe("$SUM/temp/#", lambda _: None)
        display.subscribe("$MAX/temp/+", lambda _: None)
        caller = client("caller", one, error_replies=True)
        url = f"retcp://127.0.0.1:{stack.enter_context(relay(sessions, is_deaf))}"
        meter = stack.enter_context(
            tbus.TBusClient("meter", url, token=TOKEN, session_store=":memory:")
        )
        meter.subscribe("temp/hall", got.put)
        for number in range(ROUNDS):
            assert caller.request("work/a", b"%d" % number) == b"done"
            with pytest.raises(tbus.HandlerFailed):
                caller.request("invert", b"%d" % number)
            if number % 15 == 10:
                is_deaf.set()
            meter.publish_message("temp/hall", b"%d" % number)
            for _ in ("the sum", "the reading"):
                got.get(timeout=PATIENCE)
            meter.flush()
            caller.flush()
            time.sleep(0.05)
        display.unsubscribe("$SUM/temp/+")
        member.drain()


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder, sessions = tmp_path_factory.mktemp("mesh"), free_port()
    for name in ("secret.key", "admin.jwt"):
        (folder / name).write_bytes((KEYS / name).read_bytes())
        (folder / name).chmod(0o600)
    flags = ["--extension", "auth,errors,operators,shared", "--auth-rights", KEYS / "rights.toml"]
    flags += ["--auth-secret", folder / "secret.key", "--auth-token-file", folder / "admin.jwt"]
    retcp = ["--extension", "resilient", "--retcp-port", str(sessions), "--retcp-store", ":memory:"]
    with serving(REFERENCE, *flags, *retcp) as address:
        one, two = int(address.rpartition(":")[2]), free_port()
        flags += ["--neighbor-ip", "127.0.0.1", "--neighbor-port", str(one)]
        with (
            capturing(one, folder / "mesh.pcapng", two, sessions),
            serving(REFERENCE, *flags, port=two),
        ):
            use_everything(one, two, sessions)
    return folder / "mesh.pcapng", sorted([one, two, sessions])


def test_a_mesh_with_every_extension_is_read_and_not_accused(capture):
    result = analyzed(capture[0], flow_buckets=3)
    assert (result.violations, result.summary["ports"]) == ([], capture[1])
    outcomes = Counter((row["topic"], row["outcome"], row["failure"]) for row in result.requests)
    assert outcomes["work/a", "answered", None] == ROUNDS
    assert outcomes["invert", "failed", "HandlerFailed"] == ROUNDS
    used = {name for row in result.connections for name in (row["extensions"] or "").split(",")}
    assert used >= {"auth", "errors", "operators", "resilient", "shared"}
    assert not any(part in repr(result) for part in TOKEN.split("."))

    links = {row["connection"]: row for row in result.connections if row["transport"] == "retcp"}
    assert [row["client_id"] for row in links.values()] == ["meter"] * 3
    assert sum(row["retcp_resent"] for row in links.values()) >= 2
    sent = [
        row for row in result.packets if row["connection"] in links and row["topic"] == "temp/hall"
    ]
    assert sorted(int(row["payload"]) for row in sent) == sorted([*range(ROUNDS)] * 2)


@pytest.mark.parametrize("share", [0.1, 0.2, 0.3, 0.5, 0.7])
def test_nor_is_it_accused_when_the_capture_starts_late(capture, tmp_path, share):
    skipped = int(share * analyzed(capture[0]).summary["frames"])
    subprocess.run(["editcap", capture[0], tmp_path / "late.pcapng", f"1-{skipped}"], check=True)
    result = analyzed(tmp_path / "late.pcapng", flow_buckets=3)
    assert (result.violations, result.summary["ports"]) == ([], capture[1])
    told = {(row["topic"], row["outcome"]) for row in result.requests}
    assert told - {("$SYS/capabilities", "answered")} == {
        ("work/a", "answered"),
        ("invert", "failed"),
    }
    sent = [row for row in result.packets if row["topic"] == "temp/hall" and not row["from_client"]]
    links = {row["connection"] for row in result.connections if row["transport"] == "retcp"}
    assert set(Counter(row["payload"] for row in sent if row["connection"] in links).values()) == {
        1
    }
