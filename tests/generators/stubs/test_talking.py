"""Python and C++ stubs talk to each other through a broker, in a dialect and with extensions."""

import asyncio
import contextlib
import logging.handlers
import queue
import subprocess
from pathlib import Path

import pytest

from tbus.client import (
    AsyncTBusClient,
    HandlerFailed,
    InvalidPayload,
    InvalidTopic,
    TBusClient,
    TimedOut,
)
from tbus.spec.protocols.tbus.protocol import tbus
from tests.conformance.running import REFERENCE, serving
from tests.dialects import LITTLE_ENDIAN, write_dialect
from tests.generators.cpp.building import program
from tests.generators.stubs import awkward
from tests.generators.stubs.service_files import AWKWARD, HOUSE, generated, imported
from tests.shared_files import CHECKOUT

pytestmark = pytest.mark.xdist_group("stubs")
PATIENCE = 60
EXAMPLE = HOUSE.with_name("heating.cpp").read_text("utf-8")


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    dialect = write_dialect(LITTLE_ENDIAN, tmp_path_factory.mktemp("dialect"))
    flags = "--extension", "errors", "--extension", "shared", "--dialect", str(dialect)
    with serving(REFERENCE, *flags) as address:
        yield int(address.rpartition(":")[2])


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("stubs"), AWKWARD)


@pytest.fixture
def connect(port):
    with contextlib.ExitStack() as stack:
        yield lambda name, errors=True: stack.enter_context(
            TBusClient(name, port=port, dialect=LITTLE_ENDIAN, error_replies=errors)
        )


@contextlib.contextmanager
def cpp(port, role):
    files = generated("cpp", HOUSE, AWKWARD, protocol=tbus(LITTLE_ENDIAN))
    files |= {"heating.cpp": EXAMPLE, "peer.cpp": Path(__file__).with_name("peer.cpp").read_text()}
    words, pipe = [program(files, ["peer.cpp"], "-O0"), str(port), role], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield process
            process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 0


def a_time(app):
    inner = app.payloads.Stub(class_=7, errno=-2)
    return app.Time(header=app.TimeHeader(type=300), data=b"\1\2\3", inner=inner)


def answers(app):
    class Answers(app.Services):
        def handle_delete(self, request, self_):
            if self_ == "fail":
                raise RuntimeError("no")
            assert request == a_time(app)
            size = len(request.data + self_.encode())
            return app.payloads.Stub(class_=size, errno=request.inner.errno)

        def handle_swap(self, request, zone):
            return request + 1

        def handle_serve(self):
            pass

        def handle_import(self, request):
            return app.ImportResponse(rest=b"\1\2")

    return Answers()


@contextlib.contextmanager
def service(language, app, port, connect):
    if language == "python":
        app.Stub(connect("service")).serve(answers(app), group="workers")
        yield
    else:
        with cpp(port, "serve") as process:
            assert process.stdout.readline() == "serving\n"
            yield


@pytest.mark.parametrize("language", ["python", "cpp"])
def test_python_calls_a_service_that_outlives_bad_requests(language, app, port, connect):
    async def call_with_asyncio():
        async with AsyncTBusClient("async", port=port, dialect=LITTLE_ENDIAN) as client:
            return await app.AsyncStub(client).call_swap(41, zone="")

    with service(language, app, port, connect):
        stub = app.Stub(client := connect("caller"))
        for topic in "zones/swap", "zones/swap/a/b":
            with pytest.raises(HandlerFailed, match="InvalidPayload"):
                client.request(topic, bytes(4))
        for topic, payload in ("zones/swap/a", b"\0"), ("zones/swap/a", bytes(5)), ("ping", b"x"):
            with pytest.raises(HandlerFailed):
                client.request(topic, payload)
        with pytest.raises(HandlerFailed):
            stub.call_delete(a_time(app), self_="fail")
        with pytest.raises(TimedOut):
            app.Stub(connect("plain", False)).call_delete(a_time(app), self_="fail", timeout=0.1)
        assert stub.call_delete(a_time(app), self_="é") == app.payloads.Stub(class_=5, errno=-2)
        assert client.request("zones/swap/a", b"\0\0\0\1") == b"\2\0\0\0"
        assert client.request(awkward.ODD + "a", b"\xac\2\3\1\2\3\7\xfe\xff") == b"\4\xfe\xff"
        assert stub.call_serve() is None
        assert stub.call_import(app.ImportRequest()).rest == b"\1\2"
        assert asyncio.run(call_with_asyncio()) == 42


@pytest.mark.parametrize("language", ["python", "cpp"])
def test_cpp_calls_a_service_and_publishes(language, app, port, connect):
    logs = queue.SimpleQueue()
    app.Stub(connect("listener")).subscribe(app.on_logs(lambda *given: logs.put(given)))
    with service(language, app, port, connect):
        connect("liar").subscribe("math/average", lambda _: b"short")
        with cpp(port, "call") as process:
            printed = process.stdout.read().splitlines()
    assert printed == [
        "5 -2 2 2",
        "failed",
        "malformed",
        "parameter",
        "parameter",
        "order",
        "value",
    ]
    assert logs.get(timeout=PATIENCE) == ("héj", "now", "a/b")


def test_example_of_the_manual_serves_python(port, connect, tmp_path):
    page = (CHECKOUT / "site/docs/manual/services.md").read_text("utf-8")
    assert EXAMPLE in page and HOUSE.read_text("utf-8") in page
    house = imported(tmp_path, HOUSE)
    stub, setting = house.Stub(connect("caller")), house.Setting(mode=house.Mode.COMFORT, note="")
    with cpp(port, "example") as process:
        assert process.stdout.readline() == "17\n"
        reading = stub.call_heat(setting, room="hall")
        assert stub.call_average([reading, house.Reading(celsius=20, battery=0)]) == 21
        with pytest.raises(HandlerFailed, match="the attic has no heater"):
            stub.call_heat(setting, room="attic")
        stub.publish_doorbell()
        assert process.stdout.readline() == "ding\n"


@contextlib.contextmanager
def listener(language, app, port, connect):
    """Gives a function for the next line that it prints or logs, and one that ends `north`."""
    if language == "cpp":
        with cpp(port, "listen") as process:

            def leave():
                print(file=process.stdin, flush=True)
                assert process.stdout.readline() == "unsubscribed\n"

            yield lambda: process.stdout.readline().rstrip("\n"), leave
        return
    lines, stub = queue.SimpleQueue(), app.Stub(connect("listener"))

    def printing(name):
        return lambda *given: lines.put(" ".join(map(str, (name, *given))))

    north = app.on_north(printing("north"))
    stub.subscribe(north, app.on_south(printing("south")), app.on_gate(printing("gate")))
    app.Stub(stub.client).subscribe(app.on_logs(printing("logs"), timeout_="now"))
    logger, log = logging.getLogger("tbus.client"), logging.handlers.QueueHandler(lines)
    logger.addHandler(log)
    try:
        yield (
            lambda: getattr(line := lines.get(timeout=PATIENCE), "msg", line),
            lambda: stub.unsubscribe(north),
        )
    finally:
        logger.removeHandler(log)


@pytest.mark.parametrize("language", ["python", "cpp"])
def test_listener_consumes_its_own_messages_and_nothing_else(language, app, port, connect):
    stub = app.Stub(client := connect("publisher"))
    stub.publish_north(1, class_="a", timeout=60)
    stub.publish_south(2, class_="b", timeout=60)
    stub.publish_gate(3, timeout=60)
    stub.publish_logs("stored", timeout_="now", rest="x/y", timeout=60)
    others = {"zones/west/a", "zones/northgate/a", "zones", "logs/later/x"}
    for topic in others:
        client.publish_message(topic, topic.encode(), timeout=60)
    client.flush()
    with listener(language, app, port, connect) as (next_line, leave_north):
        stored = {next_line() for _ in range(4)}
        assert stored == {"north 1 a", "south 2 b", "gate 3", "logs stored now x/y"}
        kept, owner = queue.SimpleQueue(), connect("owner")
        for topic in others:
            owner.subscribe(topic, kept.put)
        assert {kept.get(timeout=PATIENCE).decode() for _ in others} == others
        for topic in "zones/north/a/b", "zones/north", "logs/now":
            client.publish_message(topic, b"ab")
            assert "wrong number of levels" in next_line()
        client.publish_message("zones/north/a", b"malformed")
        assert "bytes left over" in next_line()
        stub.publish_north(4, class_="")
        assert next_line() == "north 4 "
        leave_north()
        stub.publish_north(5, class_="a")
        stub.publish_south(6, class_="a")
        assert next_line() == "south 6 a"
        # The listener sees this request, which must still wait for someone to answer it.
        ticket = client.publish_request("zones/south/a", b"\7\0", timeout=60)
        assert next_line() == "south 7 a"
        owner.subscribe("zones/south/a", lambda _: b"answer")
        assert client.await_and_process_response(ticket, bytes) == b"answer"


def test_asyncio_service_and_stubs_that_share_a_client(app, port):
    async def swap(number, zone):
        return {"fine": number, "wrong": -1}[zone]

    async def main():
        seen = asyncio.Queue()
        options = {"port": port, "dialect": LITTLE_ENDIAN, "error_replies": True}
        async with AsyncTBusClient("async", **options) as client:
            stub, north = app.AsyncStub(client), app.on_north(lambda value, _: seen.put(value))
            await app.AsyncStub(client).subscribe(north)
            await stub.subscribe(app.on_swap(swap))
            with pytest.raises(HandlerFailed, match="InvalidPayload"):
                await stub.call_swap(1, zone="wrong")
            await stub.publish_north(9, class_="a")
            assert await asyncio.wait_for(seen.get(), PATIENCE) == 9
            await stub.unsubscribe(north)
            assert await stub.call_swap(1, zone="fine") == 1

    asyncio.run(main())


def test_stubs_share_work_with_a_plain_member_of_their_group(app, connect):
    seen = queue.SimpleQueue()
    app.Stub(connect("typed")).subscribe(app.on_north(lambda *_: seen.put("typed")), group="g")
    connect("plain").subscribe("$share/g/zones/north/#", lambda _: seen.put("plain"))
    stub = app.Stub(connect("publisher"))
    for number in range(4):
        stub.publish_north(number, class_="a")
    assert sorted(seen.get(timeout=PATIENCE) for _ in range(4)) == ["plain"] * 2 + ["typed"] * 2


def test_wrong_value_parameter_or_response_is_an_error_of_the_caller(app, connect):
    stub = app.Stub(client := connect("caller"))
    client.subscribe("zones/swap/liar", lambda _: b"short")
    with pytest.raises(InvalidPayload, match="bytes left over"):
        stub.call_swap(1, zone="liar")
    with pytest.raises(InvalidPayload, match="from 0 to 65535"):
        stub.publish_gate(1 << 16)
    with pytest.raises(InvalidPayload, match="must be a Time, not Stub"):
        stub.call_delete(a_time(app).inner, self_="a")
    for site in "a/b", "#":
        with pytest.raises(InvalidTopic, match="cannot be"):
            stub.publish_flags(app.Flags(on=True, level=1), site=site, unit="a")
    with pytest.raises(InvalidTopic, match="a later parameter needs"):
        app.on_logs(print, rest="x")
    for zone in None, 1:
        with pytest.raises(TypeError, match="must be str"):
            stub.call_swap(1, zone=zone)
