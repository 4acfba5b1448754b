import re
import sys
from pathlib import Path

import pytest

from bench.router.routers import toml
from tbus.common.errors import CannotDo
from tbus.router import config, filters, service
from tbus.router.cli import route
from tests.router.rig import HAND, event, load

EXAMPLE = """\
version = 1
[ports.field]
url = "mqtt://127.0.0.1:1883"
subscribe = "events/#"
[ports.office]
url = "mqtt://127.0.0.1:1884"
publish = "routed"
[[routes]]
from = "field"
to = ["office"]
filter = { prefix = { type = "org.example.alarm" } }
"""
FIELD = '"mqtt://127.0.0.1:1883"'


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version = 1", "version = 2", "line 1: version: this release"),
        ("subscribe", "subscirbe", "line 4: ports.field.subscirbe: there is no such key (the near"),
        ('"events/#"', "5", "line 4: ports.field.subscribe: expected string or array, got int"),
        ("events/#", "events/#/a", "line 4: ports.field.subscribe: + and #"),
        ('publish = "routed"', "", "line 5: ports.office.publish: a destination needs"),
        ('"routed"', '"routed', "line 7: this is not TOML"),
        ('["office"]', '[\n"ofice",\n]', "line 10: routes[0].to: no port is called 'ofice'"),
        ("prefix", "prefx", "line 11: routes[0].filter.prefx: there is no such dialect"),
        ('"org.example.alarm"', '""', "line 11: routes[0].filter.prefix.type: expected a string"),
        (
            '{ prefix = { type = "org.example.alarm" } }',
            '{ any = [\n{ exact = { id = "1" } },\n{ all = [] },\n] }',
            "line 13: routes[0].filter.any[1].all: expected an array",
        ),
        (
            'alarm" } }',
            'alarm" } }\n[[routes]]\nto = "office"',
            "line 12: routes[1].from: this key",
        ),
        ('alarm" } }', 'alarm" } }\n[limits]\nmax_age = nan', "line 13: limits.max_age: expected"),
        (FIELD, '"kafka://h"', "line 3: ports.field.url: its scheme must be one of amqp,"),
        (FIELD, '"tbus://h"', "line 2: ports.field.delivery: as a source, this port cannot conf"),
        (FIELD, '"nats://h"\njetstream = false', 'accept that with delivery = "best-effort"'),
        (FIELD, f'{FIELD}\nprotocol = "3.1.1"\nmode = "binary"', "line 5: ports.field.mode: this"),
        (FIELD, f'{FIELD}\ntls = {{ cafile = "none" }}', "line 4: ports.field.tls: cannot use"),
        (FIELD, f'{FIELD}\npassword = {{ env = "UNSET_" }}', "ports.field.password: the environ"),
        (FIELD, f'{FIELD}\npassword = "hunter2"', "line 4: ports.field.password: a secret is"),
        (FIELD, f"{FIELD}\nprotocol = 5", 'line 4: ports.field.protocol: expected "5" or "3.1.1"'),
        (FIELD, f'{FIELD}\nmode = "Binary"', 'mode: expected "structured" or "binary"'),
        (FIELD, '"mqtt://h:0"', "line 3: ports.field.url: write mqtt://host:port"),
        (FIELD, '"mqtt://me:hunter2/x@h"', "line 3: ports.field.url: write mqtt://host:port"),
        (FIELD, '"me:hunter2@h"', "line 3: ports.field.url: its scheme"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_key(tmp_path, old, new, said):
    with pytest.raises(CannotDo, match=re.escape(said)) as refusal:
        load(tmp_path, EXAMPLE.replace(old, new))
    assert "hunter2" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(tmp_path, encoding):
    loaded = load(tmp_path, EXAMPLE.replace("\n", "\r\n").encode(encoding))
    assert [each.name for each in loaded.routes] == ["field->office"]


@pytest.mark.parametrize(
    ("table", "is_match"),
    [
        ({"exact": {"type": "org.a", "n": "7"}}, True),
        ({"exact": {"type": "org.a", "n": "8"}}, False),
        ({"exact": {"type": "org.A"}}, False),
        ({"prefix": {"type": "org."}}, True),
        ({"prefix": {"type": ".a"}}, False),
        ({"suffix": {"type": ".a"}}, True),
        ({"suffix": {"type": "org"}}, False),
        ({"contains": {"type": "g."}}, True),
        ({"contains": {"subject": "x"}}, False),
        ({"not": {"contains": {"subject": "x"}}}, True),
        ({"any": [{"exact": {"n": "8"}}, {"exact": {"n": "7"}}]}, True),
        ({"all": [{"exact": {"n": "8"}}, {"exact": {"n": "7"}}]}, False),
    ],
)
def test_dialects(table, is_match):
    assert filters.parse(table).matches({"type": "org.a", "n": "7"}) is is_match


@pytest.mark.parametrize(
    ("source", "subscribe", "destination", "publish", "is_loop"),
    [
        ("mqtt://localhost", "a/+/#", "MQTT://127.0.0.1:1883/", "a/b", True),
        ("mqtt://[::1]", "$share/g/a", "mqtt://127.1", "a", True),
        ("mqtt://localhost", "a/#", "mqtt://localhost:1884", "a/b", False),
        ("mqtt://localhost", "a/#", "mqtt://localhost", "ab", False),
        ("retcp://localhost", "$share/g/a/#", "retcp://127.0.0.1:5045", "a/b", True),
        ("amqp://localhost/%2F", "q", "amqp://guest:guest@127.0.0.1:5672", "q", True),
        ("amqp://localhost/other", "q", "amqp://localhost", "q", False),
        ("nats://localhost", "a.*.>", "nats://127.0.0.1", "a.b.c.d", True),
        ("nats://localhost", "a.*", "nats://127.0.0.1", "a.b.c", False),
        ("http://0.0.0.0:80", None, "http://localhost/?a", None, True),
    ],
)
def test_a_loop_however_it_is_spelt(tmp_path, source, subscribe, destination, publish, is_loop):
    a, b = {"url": source}, {"url": destination}
    if subscribe:
        a["subscribe"], b["publish"] = subscribe, publish
    assert would_loop(tmp_path, {"a": a, "b": b}, [("a", "b")]) is is_loop


ALARM, MINE = {"prefix": {"type": "alarm"}}, {"suffix": {"source": "/me"}}


@pytest.mark.parametrize(
    ("there", "back", "is_loop"),
    [
        (ALARM, MINE, True),
        (ALARM, {"prefix": {"type": "alarm.fire"}}, True),
        (ALARM, {"prefix": {"type": "order"}}, False),
        (ALARM, {"exact": {"type": "alar"}}, False),
        (MINE, {"not": MINE}, False),
        (ALARM, {"not": {"contains": {"type": "lar"}}}, False),
        (ALARM, {"not": {"exact": {"type": "alarm"}}}, True),
        ({"any": [ALARM, MINE]}, {"not": ALARM}, True),
        ({"all": [ALARM, MINE]}, {"not": {"any": [ALARM, MINE]}}, False),
    ],
)
def test_a_bridge_loops_only_if_an_event_passes_both_ways(tmp_path, there, back, is_loop):
    ports = {
        name: {"url": f"mqtt://127.0.0.1:{port}", "subscribe": "#", "publish": "a"}
        for name, port in (("a", 1883), ("b", 1884))
    }
    assert would_loop(tmp_path, ports, [("a", "b", there), ("b", "a", back)]) is is_loop


def would_loop(folder, ports, routes):
    try:
        load(folder, toml(ports, routes))
    except CannotDo as error:
        assert re.search(r"line 2: routes\[\d].to: this route would loop", str(error))
        return True
    return False


def test_sessions_belong_to_one_port_of_one_router(tmp_path):
    port = {"url": "mqtt://127.0.0.1", "subscribe": "a"}
    routes = [("a", "c"), ("b", "c")]

    def identities(folder, **more):
        folder.mkdir(exist_ok=True)
        loaded = load(folder, toml({"a": port, "b": port, "c": HAND}, routes, **more))
        return {each.context.identity for each in loaded.in_role("source").values()}

    assert identities(tmp_path) == identities(tmp_path)
    assert len(identities(tmp_path) | identities(tmp_path / "other")) == 4
    assert identities(tmp_path, name="x") == identities(tmp_path / "other", name="x")
    port["client_id"] = "same"
    with pytest.raises(CannotDo, match=r"ports\.b: a has this session"):
        identities(tmp_path)


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (event(1, type="org.example.alarm.fire"), "from field: to office (by field->office)"),
        (event(1), "from field: nowhere, as no route matches"),
        (b"21.5", "from field: to dead-letter, as it is not a CloudEvent"),
    ],
)
def test_check_shows_where_an_event_would_go(tmp_path, capsys, message, said):
    (tmp_path / "r.toml").write_text(EXAMPLE)
    (tmp_path / "event").write_bytes(message)
    assert route(tmp_path / "r.toml", check=True, event=tmp_path / "event") == 0
    assert said in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"r.toml", "event"}


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "tbus.router.config")
    monkeypatch.setitem(sys.modules, "msgspec", None)
    with pytest.raises(CannotDo, match=re.escape("pip install '.[router]'")):
        route(tmp_path / "r.toml")


def test_every_path_to_a_file_and_a_link_that_moves_on_keep_the_name(tmp_path, monkeypatch):
    for version in ("one", "two"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "r.toml").write_text(EXAMPLE)
    (link := tmp_path / "current").symlink_to("one")
    (tmp_path / "link.toml").symlink_to("one/r.toml")
    monkeypatch.chdir(tmp_path / "two")
    paths = [link / "r.toml", tmp_path / "one/r.toml", Path("../link.toml"), Path("../one/r.toml")]
    first = config.load(paths[0])
    assert {config.load(path).name for path in paths} == {first.name}
    with service._alone(first, paths[0]):
        link.unlink()
        link.symlink_to("two")
    assert config.load(paths[0]).name == first.name != config.load(Path("r.toml")).name


def test_a_reload_does_not_rename_a_source_away_from_its_session(tmp_path):
    def renamed(text, old, new):
        return service._renamed(load(tmp_path, text), load(tmp_path, text.replace(old, new)))

    assert renamed(EXAMPLE, "field", "yard") == "ports.yard"
    assert renamed(EXAMPLE, "office", "desk") is None
    assert renamed(EXAMPLE.replace("subscribe", 'client_id = "x"\nsubscribe'), "field", "a") is None
