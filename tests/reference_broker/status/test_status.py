import asyncio
import json
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection, HTTPSConnection

import pytest
from playwright.sync_api import expect, sync_playwright

from tbus.codec.wire import CODEC, Disconnect, Subscribe
from tbus.reference_broker.core.log import Level, Log
from tbus.reference_broker.status import server as http
from tbus.reference_broker.status.metrics import Metrics
from tbus.reference_broker.status.snapshot import snapshot
from tests.certificates import make_certificates
from tests.chromium import OFFLINE
from tests.reference_broker.processes import PATIENCE
from tests.reference_broker.rig import Rig, message, request, response

MARKUP = "</script><img src=x onerror=\"document.title='owned'\">&amp;"
HARMLESS = ("\U0001f469\u200d\U0001f52c", "\u0645\u06cc\u200c\u0631\u0648\u0645", "a\u3000b")
SAMPLE = re.compile(r'([a-z_]+)(?:\{[a-z]+="((?:[^"\\\n]|\\[\\"n])*)"\})? ([\d.e+]+)')


def parse_metrics(text):
    """Values by name, or by name and label. A family is HELP, TYPE, then only its own samples."""
    before, *families = text.split("# HELP ")
    assert not before
    samples, names = {}, set()
    for family in families:
        meaning, kind, *lines, after = family.split("\n")
        name = re.fullmatch(r"(tbus_[a-z_]+) [^\\]+", meaning)[1]
        assert kind == f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"
        assert name not in names and not after
        names.add(name)
        for line in lines:
            key, label, value = SAMPLE.fullmatch(line).groups()
            assert key == name
            if label is not None:
                key = name, re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), label)
            assert key not in samples
            samples[key] = float(value)
    return samples


def get(port, path, method="GET", tls=None, **headers):
    connection = (
        HTTPSConnection("127.0.0.1", port, timeout=PATIENCE, context=tls)
        if tls
        else HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    )
    connection.request(method, path, headers=headers)
    with connection.getresponse() as answer:
        answer.text = answer.read().decode()
        return answer


def dial(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def exchange(port, data):
    with dial(port) as peer, peer.makefile("rb") as incoming:
        peer.sendall(data)
        return incoming.read()


def await_status(broker, ready):
    """A response is cached for a moment, so the first may be from before the last packet."""
    deadline = time.monotonic() + PATIENCE
    while not ready(status := json.loads(get(broker.http_port, "/status.json").text)):
        assert time.monotonic() < deadline, status
        time.sleep(0.05)
    return status


def pick(row, *keys):
    return tuple(row[key] for key in keys)


@pytest.fixture
def observed(start):
    def observed(*flags):
        broker = start("--http-port", 0, *flags)
        broker.http_port = int(
            re.search(r'127\.0\.0\.1:(\d+)"', broker.await_log("status page"))[1]
        )
        return broker

    return observed


@pytest.fixture
def rig():
    return Rig(is_metered=True)


@pytest.fixture
def look(rig):
    """Takes snapshots of the rig's broker."""
    context = rig.broker.context
    return lambda: snapshot(context, context.timers.now)


@pytest.fixture
def serve():
    """Starts status servers that have no broker, and gives their ports."""
    loop, servers = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def serve(take_snapshot=dict, admit=None, tls=None, sink=lambda *_: None):
        listener = socket.create_server(("127.0.0.1", 0))
        servers.append(http.StatusServer(take_snapshot, Log(Level.INFO, sink), admit))
        asyncio.run_coroutine_threadsafe(servers[-1].start(listener, lambda: tls), loop).result()
        return listener.getsockname()[1]

    async def close():
        for server in servers:
            server.close()
        await asyncio.wait([*asyncio.all_tasks() - {asyncio.current_task()}], timeout=PATIENCE)
        return len(asyncio.all_tasks()) - 1

    yield serve
    left_running = asyncio.run_coroutine_threadsafe(close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    assert not left_running


def test_counts_are_exact_on_the_fast_path(observed):
    broker = observed()
    readers = [broker.client("exact", "a/b"), broker.client("wild", "a/#", "a/b")]
    writer = broker.client("writer")
    even = [CODEC.encode(message("a/b", b"x" * 64))] * 500
    uneven = [CODEC.encode(message("a/b", b"x" * size)) for size in range(300)]
    for batch in (even[:1], even[1:], uneven):  # the first message teaches the broker its route
        writer.send(*batch)
        assert all(reader.read().topic == "a/b" for reader in readers for _ in batch)
    size = len(b"".join(even + uneven))

    status = await_status(broker, bool)
    (topic,) = status["topics"]
    assert pick(topic, "topic", "messages", "bytes", "deliveries") == ("a/b", 800, size, 1600)
    assert pick(topic, "subscriber_count", "subscribers") == (2, ["exact", "wild"])
    clients = {client["id"]: client for client in status["clients"]}
    keys = ("messages_in", "messages_out", "filters")
    assert {name: pick(client, *keys) for name, client in clients.items()} == {
        "exact": (0, 800, ["a/b"]),
        "wild": (0, 800, ["a/#", "a/b"]),
        "writer": (800, 0, []),
    }
    assert size < clients["writer"]["bytes_in"] < size + 40  # with its CONNECT
    assert size < clients["exact"]["bytes_out"] < size + 40
    assert clients["writer"]["peer"] == f"127.0.0.1:{writer.socket.getsockname()[1]}"
    assert [pick(row, "filter", "subscribers") for row in status["filters"]] == [
        ("a/b", ["exact", "wild"]),
        ("a/#", ["wild"]),
    ]

    for client in (writer, *readers):
        client.socket.close()
    assert await_status(broker, lambda now: not now["clients"])["totals"] == status["totals"]
    metrics = parse_metrics(get(broker.http_port, "/metrics").text)
    assert metrics["tbus_received_messages_total"] == 800
    assert metrics["tbus_sent_messages_total"] == 1600
    assert metrics["tbus_received_bytes_total"] == sum(c["bytes_in"] for c in clients.values())
    assert metrics["tbus_topic_bytes_total", "a/b"] == size
    assert metrics["tbus_broker_info", f"127.0.0.1:{broker.port}"] == 1


def test_status_shows_what_waits_and_what_failed(observed, start):
    neighbor = start()
    neighbor_id = f"127.0.0.1:{neighbor.port}"
    broker = observed("--neighbor-ip", "127.0.0.1", "--neighbor-port", neighbor.port)
    broker.await_log("neighbor connected")
    broker.open()
    broker.open().send(message())
    broker.await_log("refused")
    responder, client = broker.client("responder", "t"), broker.client("client")
    client.send(message("kept", timeout=99), message("kept", timeout=99, priority=True))
    client.send(request(1), request(2))
    responder.send(response(responder.read()))

    status = await_status(broker, lambda now: now["totals"]["messages_in"] == 5)
    assert pick(status, "format_version", "open_requests", "pending_connections") == (1, 1, 1)
    assert status["totals"]["refusals"] == 1
    assert status["store"]["items_by_kind"] == {
        "messages": 1,
        "requests_and_responses": 0,
        "priority_messages": 1,
        "priority_requests_and_responses": 0,
    }
    assert 0 < status["store"]["bytes"] < status["store"]["byte_limit"]
    assert [link["id"] for link in status["neighbors"]] == [neighbor_id]
    assert status["down_neighbors"] == []
    assert 0 <= status["clients"][0]["connected_seconds"] < status["uptime_seconds"] < 60

    neighbor.kill()
    status = await_status(broker, lambda now: not now["neighbors"])
    assert [pick(row, "id", "address") for row in status["down_neighbors"]] == [(neighbor_id,) * 2]


def test_a_neighbor_that_joined_is_down_until_it_returns_unless_it_left(rig, look):
    crashed, stopped = rig.neighbor("10.0.0.1:1"), rig.neighbor("10.0.0.2:1")
    rig.connect("10.0.0.3:1", keep_alive=4, broker_connect=True)  # and then it hangs
    crashed.drop()
    stopped.send(Disconnect(reason=0))
    rig.wait(7)
    status = look()
    assert [pick(row, "id", "down_seconds", "why") for row in status["down_neighbors"]] == [
        ("10.0.0.3:1", 2, "the keep-alive ran out"),
        ("10.0.0.1:1", 7, "dropped"),
    ]
    assert [row["id"] for row in status["departed_neighbors"]] == ["10.0.0.2:1"]
    assert parse_metrics(Metrics().render(status).decode())["tbus_down_neighbors"] == 2
    rig.neighbor("10.0.0.1:1"), rig.neighbor("10.0.0.2:1")
    counts = pick(look(), "neighbor_count", "down_neighbor_count", "departed_neighbor_count")
    assert counts == (2, 1, 0)


def test_forwards_are_not_deliveries(rig, look):
    neighbor, writer = rig.neighbor(), rig.client()
    rig.subscriber("read")
    writer.send(*[message("unread")] * 3, *[message("read")] * 2)
    writer.send(request(1, "asked"), message("kept", timeout=9))
    neighbor.send(message("read"), Subscribe(packet_id=1, topic_filter="kept"))
    status = look()
    assert {row["topic"]: pick(row, "deliveries", "forwards") for row in status["topics"]} == {
        "unread": (0, 3),
        "read": (3, 2),
        "asked": (0, 1),
        "kept": (0, 2),
    }
    assert pick(status["totals"], "deliveries", "forwards", "messages_out") == (3, 8, 11)
    metrics = parse_metrics(Metrics().render(status).decode())
    assert pick(metrics, "tbus_deliveries_total", "tbus_forwards_total") == (3, 8)
    assert metrics["tbus_topic_deliveries_total", "unread"] == 0
    assert metrics["tbus_topic_forwards_total", "unread"] == 3


@pytest.mark.parametrize(("kind", "join"), [("clients", Rig.client), ("neighbors", Rig.neighbor)])
def test_what_is_busy_now_leads_though_others_have_sent_more(rig, look, kind, join):
    for number in range(210):
        join(rig, f"idle-{number}").send(*[message(f"old/{number}")] * 2, message("x", bytes(9000)))
    join(rig, "largest").send(message("large", bytes(99_000)))
    rig.wait(10)
    sender = join(rig, "sender")
    for _ in range(7):
        for _ in range(20):
            rig.wait(0.05)
            sender.send(*[message("now")] * 5)
        row, topic = look()[kind][0], look()["topics"][0]
        assert (row["id"], topic["topic"]) == ("sender", "now")
        rates = row["messages_in_per_second"], topic["messages_per_second"]
        assert rates == pytest.approx((100, 100), abs=5)
    assert look()["rates"]["messages_per_second"] == topic["messages_per_second"]
    assert "large" in [row["topic"] for row in look()["topics"]]  # it leads when bytes sort
    rig.wait(6)
    assert {row["messages_in_per_second"] for row in look()[kind]} == {0}


def test_a_busy_topic_is_not_forgotten_for_those_that_once_were(rig, look, monkeypatch):
    monkeypatch.setattr("tbus.reference_broker.core.meter._MAX_TOPICS", 10)
    writer = rig.client()
    writer.send(*(message(f"old/{number}") for number in range(9) for _ in range(50)))
    rig.wait(10)
    writer.send(*[message("now")] * 5, *(message(f"once/{number}") for number in range(30)))
    topics = [pick(row, "topic", "messages") for row in look()["topics"]]
    assert topics[0] == ("now", 5) and ("old/8", 50) in topics


def test_a_broker_that_is_not_observed_never_wakes_for_rates():
    assert Rig().broker.next_wake() is None


def test_long_ids_keep_their_end_and_their_length_and_stay_apart(rig, look):
    for middle, end in ("aa", "ab", "ba"):
        rig.client("x" * 1500 + middle + "x" * 1500 + end)
    shown = {row["id"] for row in look()["clients"]}
    assert len(shown) == 3
    assert all(re.fullmatch(r"x+…x+[ab] \(3002 characters, \w{8}\)", each) for each in shown)


def test_snapshot_keeps_the_busiest_and_the_true_counts(rig, look):
    clients = [rig.subscriber("all", f"own/{number}") for number in range(250)]
    clients[-1].send(*(Subscribe(packet_id=1, topic_filter=f"more/{n}") for n in range(20)))
    clients[-1].send(*(message(f"quiet/{number}") for number in range(300)))
    clients[-1].send(*[message("all")] * 3, *[message("x" * 500)] * 2)
    status = look()
    assert pick(status, "client_count", "topic_count", "filter_count") == (250, 302, 271)
    assert {len(rows) for rows in pick(status, "clients", "topics", "filters")} == {200}
    client, topic = status["clients"][0], status["topics"][0]
    assert (client["filter_count"], len(client["filters"])) == (22, 10)
    assert (topic["subscriber_count"], len(topic["subscribers"])) == (250, 10)
    assert status["topics"][1]["topic"].startswith(f"{'x' * 80}…{'x' * 40} (500 characters, ")
    assert pick(status["filters"][0], "filter", "subscriber_count") == ("all", 250)


def test_snapshot_stops_matching_when_its_budget_is_spent(rig, look, monkeypatch):
    monkeypatch.setattr("tbus.reference_broker.status.snapshot._MATCHING_BUDGET", 1)
    rig.subscriber("#").send(message("a"), message("a"), message("b"))
    assert [row["subscriber_count"] for row in look()["topics"]] == [1, None]


def test_metrics_escape_labels_and_leave_out_cut_topics(rig, look):
    awkward = 'a"} 1\nb\\n\\ž'
    rig.client().send(message(awkward), message("x" * 200 + "1"), message("x" * 200 + "2"))
    metrics = parse_metrics(Metrics().render(look()).decode())
    assert [key[1] for key in metrics if key[0] == "tbus_topic_messages_total"] == [awkward]


def test_topic_counters_never_fall_and_their_labels_are_bounded(look):
    metrics, unused = Metrics(), {"bytes": 0, "deliveries": 0, "forwards": 0}

    def scrape(topics, count):
        rows = [{"topic": t, "messages": count} | unused for t in topics]
        samples = parse_metrics(metrics.render(look() | {"topics": rows}).decode()).items()
        return {key[1]: value for key, value in samples if key[0] == "tbus_topic_messages_total"}

    assert [scrape(["t"], count)["t"] for count in (5, 5, 7, 2, 3)] == [5, 5, 7, 9, 10]
    batches = [[f"{batch}/{number}" for number in range(200)] for batch in range(4)]
    assert [len(scrape(topics, 1)) for topics in batches] == [200, 200, 99, 0]
    assert scrape(["t"], 4) == {"t": 11}


def test_server_refuses_what_is_not_a_plain_get(serve):
    port = serve()
    expected = {
        b"GET /status?x=1 HTTP/1.1\r\nHost: LocalHost:1\r\n\r\n": 200,
        b"GET /status HTTP/1.1\r\nHost: [::1]:1\r\n\r\n": 200,
        b"GET /status HTTP/1.0\r\n\r\n": 200,
        b"GET /status HTTP/1.1\r\nHost: rebound.example\r\n\r\n": 403,
        b"GET /status HTTP/1.1\r\nHost: 127.0.0.1.example:1\r\n\r\n": 403,
        b"GET /status HTTP/1.1\r\n\r\n": 400,
        b"GET /status HTTP/1.1\r\nHost: localhost\r\nHost: localhost\r\n\r\n": 400,
        b"GET /status HTTP/1.0\r\nName : value\r\n\r\n": 400,
        b"GET /status HTTP/1.0\r\nContent-Length: 1\r\n\r\nx": 400,
        b"GET /status HTTP/1.0\n\n": 200,
        b"GET /status HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
        b"GET /\xff HTTP/1.0\r\n\r\n": 400,
        b"CONNECT localhost:1 HTTP/1.0\r\n\r\n": 405,
        b"GET /status HTTP/2.0\r\n\r\n": 400,
        b"\x16\x03\x01": 400,
        b"GET /../status HTTP/1.0\r\n\r\n": 404,
        b"POST /status HTTP/1.0\r\n\r\n": 405,
        b"GET /status HTTP/1.0\r\nName: " + b"x" * 20_000 + b"\r\n\r\n": 431,
    }
    assert {sent: int(exchange(port, sent).split()[1]) for sent in expected} == expected


def test_head_has_the_length_and_no_body(serve):
    answer = exchange(serve(), b"HEAD /status HTTP/1.0\r\n\r\n")
    assert b"\r\nContent-Length: 3\r\n" in answer
    assert answer.endswith(b"\r\n\r\n")


def test_all_but_health_needs_admission(serve):
    port = serve(admit=lambda headers: headers.get("authorization") == "Basic Abc")
    for path in ("/", "/status", "/status.json", "/metrics"):
        answer = get(port, path, Authorization="Basic wrong")
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, 'Basic realm="tbus"')
    assert get(port, "/status", Authorization="Basic Abc").text == "{}\n"
    assert get(port, "/health").text == get(port, "/healthz").text == "ok\n"


def test_snapshots_are_shared_and_health_takes_none(serve, monkeypatch):
    monkeypatch.setattr("tbus.reference_broker.status.routes._FRESH_SECONDS", PATIENCE)
    taken = []
    port = serve(lambda: taken.append("one"))
    get(port, "/health")
    assert not taken
    for path in ("/status", "/status.json") * 3:
        get(port, path)
    assert taken == ["one"]


def test_failed_snapshot_is_logged_and_survived(serve):
    events = []
    port = serve(lambda: 1 / 0, sink=lambda _, event, __: events.append(event))
    assert [get(port, path).status for path in ("/status", "/health")] == [500, 200]
    assert events == ["internal error"]


def test_libraries_are_imported_only_for_the_status_port():
    program = "import sys, tbus.reference_broker.launch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tbus.reference_broker.shell.server" in loaded
    assert not {"h11", "prometheus_client"} & set(loaded)


def test_silent_and_slow_peers_time_out(serve, monkeypatch):
    monkeypatch.setattr(http, "_CONNECTION_SECONDS", 0.2)
    port = serve()
    assert exchange(port, b"") == exchange(port, b"GET / HTTP/1.1\r\n") == b""


def tls_contexts(folder):
    made = make_certificates(folder)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(made.server_cert, made.server_key)
    return server, ssl.create_default_context(cafile=made.ca)


@pytest.mark.parametrize("private", [False, True])
def test_oldest_silent_peer_makes_room(serve, tmp_path, monkeypatch, private):
    monkeypatch.setattr(http, "_MAX_CONNECTIONS", 2)
    monkeypatch.setattr(http, "_CONNECTION_SECONDS", 2 * PATIENCE)
    server_tls, client_tls = tls_contexts(tmp_path) if private else (None, None)
    port = serve(lambda: {"large": "x" * 2_000_000}, tls=server_tls)
    with dial(port) as oldest, dial(port):
        assert len(json.loads(get(port, "/status", tls=client_tls).text)["large"]) == 2_000_000
        assert oldest.recv(1) == b""


def check_names(page, broker):
    for name in (*HARMLESS, "twin", "twin "):
        broker.client(name)
    ids = page.locator("#clients td.name")
    expect(ids).to_have_count(8)
    assert {*HARMLESS, "twin", r"twin\x20"} < set(ids.all_text_contents())
    page.locator("#clients .scroll").evaluate("e => e.scrollTo(9999, 0)")
    box = ids.first.bounding_box()
    assert box["x"] > 0 and box["x"] + box["width"] < 200


def check_sorting(page, broker):
    ids, heading = page.locator("#clients td.name"), page.locator("#clients th").nth(5)
    assert heading.inner_text() == "Messages in"
    heading.get_by_role("button").focus()
    page.keyboard.press("Enter")
    expect(heading).to_have_attribute("aria-sort", "descending")
    assert ids.all_text_contents()[:2] == ["w" * 100, "busier"]
    broker.client("second").send(*[message("t/1")] * 20)
    expect(ids.nth(1)).to_have_text("second")  # the order and the focus outlive a refresh
    page.keyboard.press("Space")
    assert ids.all_text_contents()[-3:] == ["busier", "second", "w" * 100]
    page.keyboard.press("Enter")
    assert page.locator("[aria-sort]").count() == 0


def test_page_shows_live_text_and_notices_the_end(observed):
    broker = observed()
    origin, hidden = f"http://127.0.0.1:{broker.http_port}/", "a\u202eb\x1b\n"
    broker.client(MARKUP, MARKUP, hidden)
    writer = broker.client("w" * 100)
    writer.send(message(MARKUP), message(hidden), *(message(f"t/{n}") for n in range(40)))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 390, "height": 667})
        requested, complaints = [], []
        page.on("request", lambda sent: requested.append(sent.url))
        page.on("console", lambda line: complaints.append(line.text))
        page.on("pageerror", lambda error: complaints.append(error))
        policy = page.goto(origin).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy

        topics = page.locator("#topics td.name")
        expect(topics).to_have_count(42)
        assert topics.all_text_contents()[:2] == [MARKUP, r"a\u202eb\x1b\n"]
        assert MARKUP in page.locator("#clients td.name").all_text_contents()
        assert page.locator("#topics td.names bdi").first.text_content() == MARKUP
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.locator("#clients td.name", has_text="www").select_text()
        page.evaluate(
            "scrollTo(0, 400); document.querySelector('#topics .scroll').scrollTo(50, 90)"
        )
        broker.client("busier").send(*[message("t/39", b"x" * 999)] * 9)
        expect(topics.first).to_have_text("t/39")
        assert page.evaluate("getSelection().toString()") == "w" * 100
        assert page.evaluate("scrollY") == 400
        scrolled = page.locator("#topics .scroll").evaluate("e => [e.scrollLeft, e.scrollTop]")
        assert scrolled == [50, 90]
        page.evaluate("getSelection().removeAllRanges()")
        expect(page.locator("#clients td.name").first).to_have_text("busier")
        expect(page.locator("#state")).to_have_text("Live")
        check_names(page, broker)
        check_sorting(page, broker)
        assert not complaints
        assert set(requested) == {origin, origin + "status.json"}

        assert not broker.kill()
        expect(page.locator("#state")).to_contain_text("The broker does not answer.")
        expect(topics).to_have_count(42)
