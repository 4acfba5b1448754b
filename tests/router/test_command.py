"""`tbus route` as a process."""

import itertools
import json
import signal

import pytest

from bench.broker.run import BenchError
from bench.router import load
from bench.router.brokers import Mosquitto, Nats
from bench.router.routers import Router, toml
from tbus.conformance.transport.spawn import free_port
from tests.router.rig import PATIENCE, event, peer
from tests.router.test_config import EXAMPLE


def alarm(number):
    return event(number, type="org.example.alarm.fire")


def test_two_default_mosquittos_a_kill_reloads_and_a_stop(tmp_path, enter):
    field, office = (enter(Mosquitto(tmp_path / name, "")) for name in ("field", "office"))
    config = EXAMPLE.replace(":1883", f":{field.port}").replace(":1884", f":{office.port}")
    router = enter(Router(tmp_path / "router", config))
    router.await_health()
    (sender, _), (_, got) = enter(peer(field)), enter(peer(office, "routed"))

    def send(*payloads):
        for each in payloads:
            sender.publish("events/a", each, 1).wait_for_publish(PATIENCE)

    def await_log(text, count=1):
        router.wait(lambda: router.log.read_text().count(text) >= count, text)

    router.kill()
    send(event(1), b"junk", alarm(2))
    router.start()
    assert got.get(timeout=PATIENCE) == alarm(2)
    router.wait(lambda: router.count("messages_total") == 3, "all three")
    assert router.count("delivered_total", route="field->office") == 1
    assert router.count("messages_total", outcome="invalid") == 1

    router.config.write_text(config.replace("prefix", "prefx"))
    await_log("line 11: routes[0].filter.prefx")
    send(event(3), alarm(4))
    assert got.get(timeout=PATIENCE) == alarm(4)
    assert "line 11" in json.loads(router.get("/health")[1])["reload_refused"]
    router.config.write_text(config.replace("org.example.alarm", "org.example"))
    await_log("reloaded")
    router.process.send_signal(signal.SIGHUP)
    await_log("reloaded", 2)
    send(event(5))
    assert got.get(timeout=PATIENCE) == event(5)

    with (
        pytest.raises(BenchError, match="is running already"),
        Router(router.folder, router.config.read_text()),
    ):
        pass
    office.kill()
    router.wait(lambda: router.get("/health")[0] == 503, "the alarm")
    states = {name: port["status"] for name, port in router.ports().items()}
    assert states == {"field": "up", "office": "down", "dead-letter": "up"}
    assert router.end(signal.SIGTERM) == 0


def test_no_secret_reaches_the_log_the_status_or_a_dead_letter(tmp_path, enter):
    password = enter(Nats(tmp_path / "nats", "--user", "me", "--pass", "other"))
    ports = {
        "in": {"url": "generator:", "count": 1},
        "nats": {"url": f"nats://me:hunter2@127.0.0.1:{password.port}", "publish": "a"},
        "amqp": {"url": f"amqp://me:hunter2@127.0.0.1:{password.port}", "publish": "a"},
        "mqtt": {"url": {"env": "MQTT_URL"}, "publish": "a"},
        "http": {"url": f"http://me:hunter2@127.0.0.1:{password.port}/hunter2?key=hunter2"},
    }
    config = toml(ports, [("in", [*ports][1:])], limits={"max_age": 0.5})
    url = f"mqtt://me:hunter2@127.0.0.1:{free_port()}"
    router = enter(Router(tmp_path / "router", config, MQTT_URL=url))
    router.wait(lambda: router.count("dead_lettered_total"), "the dead letters")
    letters = (router.folder / "router.dead-letters.jsonl").read_text()
    shown = router.get("/health")[1] + router.get("/metrics")[1]
    assert router.end(signal.SIGTERM) == 0 and letters.count("\n") == 4
    assert "hunter2" not in letters + shown + router.log.read_text()


@pytest.mark.xdist_group("rabbit")
@pytest.mark.parametrize("victim", ["router", "destination"])
def test_a_small_load_loses_nothing_between_any_pair(tmp_path, tbus, mosquitto, rabbit, victim):
    """A broker that is killed is the source of three pairs, too."""
    pairs = list(itertools.product([tbus, mosquitto, rabbit], repeat=2))
    result = load.run(
        tmp_path,
        pairs,
        victim,
        events=600,
        rate=120,
        period=0.3,
        most_kills=1 + (victim == "router"),
    )
    assert result.kills and not result.lost
