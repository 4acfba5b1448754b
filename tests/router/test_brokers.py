"""What every broker's port must do, with the real broker between two routes."""

import base64
import secrets

import jwt
import nats as nats_client
import pytest

from bench.router.brokers import Mosquitto, Nats, TBus
from tbus.router.event import from_json
from tbus.router.port import Outcome
from tests.reference_broker.processes import suspend
from tests.router.rig import HAND, event, in_loop, running, until
from tests.router.test_events import ODD

KINDS = {
    "mqtt5": ("mosquitto", {}),
    "mqtt3": ("mosquitto", {"protocol": "3.1.1"}),
    "retcp": ("tbus", {}),
    "tbus": ("tbus", {"delivery": "best-effort"}),
    "amqp": ("rabbit", {}),
    "jetstream": ("nats", {}),
    "nats": ("nats", {"jetstream": False, "delivery": "best-effort"}),
}
THROUGH = [("a", "bus"), ("bus", "b")]
HARD = [
    ODD,
    event(2, subject='\ufeff€ "100%25"\r\nX: y ', datacontenttype="a/b", data_base64="AP8K"),
    event(3, subject=" é😀 %41", traceparent="", datacontenttype="text/plain", data="é\n"),
    event(4, datacontenttype="a/b", data_base64=base64.b64encode(bytes(300_000)).decode()),
    event(5),
]


def kinds(*names):
    group = pytest.mark.xdist_group("rabbit")
    each = [pytest.param(name, marks=[group] if name == "amqp" else []) for name in names]
    return pytest.mark.parametrize("bus", each, indirect=True)


@pytest.fixture
def bus(request):
    """A port that receives what it sends."""
    fixture, settings = KINDS[request.param]
    broker, topic = request.getfixturevalue(fixture), secrets.token_hex(4)
    url = f"tbus://127.0.0.1:{broker.plain_port}" if request.param == "tbus" else broker.url
    if request.param == "jetstream":
        in_loop(add_stream)(url=url, subject=topic)
    return {"url": url, "subscribe": topic, "publish": topic, **settings}


async def add_stream(url, subject, **settings):
    async with await nats_client.connect(url) as client:
        await client.jetstream(timeout=60).add_stream(name=subject, subjects=[subject], **settings)


@kinds(*KINDS)
@in_loop
async def test_structured_events_arrive_byte_for_byte_and_in_order(tmp_path, bus):
    async with running(tmp_path, {"bus": bus}, THROUGH) as rig:
        rig["a"].offer(*HARD)
        await until(lambda: len(rig["b"].got) == len(rig["a"].outcomes) == len(HARD))
        assert [each.structured for each in rig["b"].got] == HARD
        assert set(rig["a"].outcomes) == {Outcome.DELIVERED}


@kinds("mqtt5", "amqp", "jetstream")
@in_loop
async def test_binary_events_keep_their_attributes_and_data(tmp_path, bus):
    async with running(tmp_path, {"bus": bus | {"mode": "binary"}}, THROUGH) as rig:
        rig["a"].offer(*HARD[1:])
        await until(lambda: len(rig["b"].got) == len(HARD[1:]))
        for got, sent in zip(rig["b"].got, map(from_json, HARD[1:]), strict=True):
            assert (got.attributes, got.data) == (sent.attributes, sent.data)
        assert not any(each.structured for each in rig["b"].got[1:])


@kinds("mqtt5", "mqtt3", "retcp", "amqp", "jetstream")
@in_loop
async def test_the_next_run_gets_what_no_destination_has_confirmed(tmp_path, bus, monkeypatch):
    monkeypatch.setattr("tbus.router.ports.nats._ACK_WAIT_SECONDS", 6)
    ports = {"bus": bus}
    async with running(tmp_path, ports, THROUGH, limits={"max_pending": 3}) as rig:
        rig["a"].offer(event("done"))
        await until(lambda: rig["b"].got)
        rig["b"].is_held = True
        rig["a"].offer(*map(event, range(10)))
        await until(lambda: len(rig["a"].outcomes) == 11 and rig.link("bus").pending >= 3)
        assert rig.link("bus").pending == 3
    async with running(tmp_path, ports, THROUGH) as rig:
        await until(lambda: set(rig["b"].ids) >= set(map(str, range(10))))
        assert "done" not in rig["b"].ids and not rig.letters()


@kinds("mqtt5", "mqtt3", "retcp")
@in_loop
async def test_a_session_forgets_a_filter_that_has_left_the_file(tmp_path, bus):
    new = secrets.token_hex(4)
    ports = {"bus": bus, "new": bus | {"publish": new}}
    routes = [("a", "bus"), ("c", "new"), ("bus", "b")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path))
        async with running(tmp_path, ports, routes):
            pass
        async with running(tmp_path, ports, [("a", "bus")]) as rig:
            rig["a"].offer(*(event(number, data="x" * 500_000) for number in range(6)))
            await until(lambda: len(rig["a"].outcomes) == 6)
        async with running(tmp_path, ports | {"bus": bus | {"subscribe": new}}, routes) as rig:
            rig["a"].offer(event("stray"))
            await until(lambda: rig["a"].outcomes)
            rig["c"].offer(event("marker"))
            await until(lambda: {"5", "marker"} <= set(rig["b"].ids))
            assert sorted(rig["b"].ids) == [*"012345", "marker"]


@kinds("retcp", "jetstream")
@in_loop
async def test_an_event_over_the_brokers_limit_is_a_dead_letter(tmp_path, bus):
    async with running(tmp_path, {"bus": bus}, THROUGH) as rig:
        rig["a"].offer(event(1, data="x" * (5 << 20)), event(2))
        await until(lambda: len(rig["a"].outcomes) == 2 and rig["b"].got)
        assert rig["b"].ids == ["2"] and rig.letters()[0]["reason"].startswith("rejected")


@in_loop
async def test_a_full_stream_is_tried_again_and_holds_each_event_once(tmp_path, nats):
    subject = secrets.token_hex(4)
    await add_stream(nats.url, subject, max_msgs=2, discard="new")
    async with (
        running(tmp_path, {"b": {"url": nats.url, "publish": subject}}) as rig,
        await nats_client.connect(nats.url) as client,
    ):
        rig["a"].offer(event(1), event(1), event(1, data="other"), event(2))
        await until(lambda: rig.retries() and len(rig["a"].outcomes) == 3)
        await client.jetstream(timeout=60).purge_stream(subject)
        await until(lambda: len(rig["a"].outcomes) == 4)
        last = await client.jetstream(timeout=60).get_last_msg(subject, subject)
        assert (last.seq, last.data) == (3, event(2))


@pytest.mark.parametrize("kind", ["nats", "retcp"])
@in_loop
async def test_tls(tmp_path, certificates, enter, monkeypatch, kind):
    monkeypatch.setenv("BUS_TOKEN", "hunter2")
    certificate, key = certificates.server_cert, certificates.server_key
    bus = {"subscribe": "t", "publish": "t", "tls": {"cafile": str(certificates.ca)}}
    if kind == "nats":
        flags = "--tls", "--tlscert", certificate, "--tlskey", key, "--auth", "hunter2"
        bus |= KINDS["nats"][1] | {"token": {"env": "BUS_TOKEN"}}
        bus["url"] = enter(Nats(tmp_path / "broker", *flags)).url
    else:
        bus["url"] = enter(TBus(tmp_path / "b", "--certfile", certificate, "--keyfile", key)).url
    async with running(tmp_path, {"bus": bus}, THROUGH) as rig:
        rig["a"].offer(event(1))
        await until(lambda: rig["b"].ids == ["1"])


@pytest.mark.parametrize("kind", [Mosquitto, TBus, Nats])
@in_loop
async def test_what_a_frozen_broker_has_not_confirmed_follows_a_reload(tmp_path, enter, kind):
    broker = enter(kind(tmp_path / "broker"))
    if kind is Nats:
        await add_stream(broker.url, "t")
    async with running(tmp_path, {"b": {"url": broker.url, "publish": "t"}}) as rig:
        suspend(broker.process)
        rig["a"].offer(event(1), event(2))
        await until(lambda: rig.link("b").waiting == 2)
        await rig.reload({"a": HAND, "b": HAND}, [("a", "b")])
        await until(lambda: len(rig["a"].outcomes) == 2)
        assert sorted(rig["b"].ids) == ["1", "2"]


@in_loop
async def test_what_a_tbus_broker_refuses_is_a_dead_letter(tmp_path, enter):
    (secret := tmp_path / "secret").write_text(secrets.token_hex(32))
    (tmp_path / "token").write_text(jwt.encode({"sub": "me", "exp": 1 << 32}, secret.read_text()))
    (rights := tmp_path / "rights.toml").write_text(
        'version = 2\n[identity.me]\npublish = ["open"]\nids = ["tbusroute*"]'
    )
    flags = "--extension", "auth", "--auth-secret", secret, "--auth-rights", rights
    port = {"url": enter(TBus(tmp_path / "broker", *flags)).url, "token": {"file": "token"}}
    ports = {name: port | {"publish": name} for name in ("open", "closed")}
    async with running(tmp_path, ports, [("a", ["open", "closed"])]) as rig:
        rig["a"].offer(event(1), event(2))
        await until(lambda: len(rig["a"].outcomes) == 2)
        assert [(each["to"], each["reason"][:8]) for each in rig.letters()] == [
            ("closed", "rejected")
        ] * 2
