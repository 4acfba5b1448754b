"""The story of the sample: who is in the lab, and what goes wrong when."""

from datetime import UTC, datetime, timedelta
from functools import partial

from tbus.codec import wire

from . import bystanders, roles
from .client import Client
from .clock import Script
from .lab import Lab
from .tcp import Loss
from .truth import Breach, Cause, Incident

START = datetime(2025, 3, 12, 2, 0, tzinfo=UTC)
SECONDS = 900

_SLOW_START, _SLOW_END, _SLOWDOWN = 180, 240, 30
_STALL_START, _STALL_SECONDS = 430, 1.7
_LOSS = Loss(start=640, end=700, share=0.2)
_SENSORS = (  # client id, topic, usual value, seconds between readings
    ("thermo-1", "lab/chamber-1/temperature", 85, 0.5),
    ("thermo-2", "lab/chamber-2/temperature", 40, 0.5),
    ("hygro-1", "lab/chamber-1/humidity", 60, 2),
    ("meter-a", "lab/rack-a/power", 1200, 0.25),
    ("meter-b", "lab/rack-b/power", 900, 0.4),
)
_DASHBOARDS = {
    "wall-display": ["lab/chamber-1/#", "lab/chamber-2/#", "alarms/#"],
    "recorder": ["lab/#", "tests/#"],
    "pager": ["alarms/#"],
}


def moment(seconds: float) -> datetime:
    return START + timedelta(seconds=seconds)


INCIDENTS = (
    Incident(Cause.SLOW_SERVICE, roles.RESULTS.client_id, moment(_SLOW_START), moment(_SLOW_END)),
    Incident(Cause.BROKER_STALL, None, moment(_STALL_START), moment(_STALL_START + _STALL_SECONDS)),
    Incident(Cause.LOSSY_LINK, roles.CAMERA.client_id, moment(_LOSS.start), moment(_LOSS.end)),
)
_MALFORMED = Breach("CLI-1", "old-logger", "sends a topic that is not UTF-8")
_STRAY = Breach("MSG-1", "pager", "is sent a message that matches none of its filters")
_SILENT = Breach("CLI-2", "door-sensor", "stops pinging, and is dropped on time")
BREACHES = _MALFORMED, _STRAY, _SILENT
FOREIGN_CONNECTIONS = 1


def stage(lab: Lab) -> None:
    _add_services(lab)
    _add_residents(lab)
    _add_visitors(lab)
    _add_breaches(lab)
    lab.clock.at(_STALL_START, lab.broker.stall, _STALL_SECONDS)
    lab.clock.start(bystanders.scrape_metrics(lab, host=200))
    lab.clock.at(95, bystanders.probe_with_http, lab, 200)


def _add_services(lab: Lab) -> None:
    def slowdown(service: roles.Service) -> float:
        is_slow = service is roles.RESULTS and _SLOW_START <= lab.clock.now < _SLOW_END
        return _SLOWDOWN if is_slow else 1

    for number, service in enumerate(roles.SERVICES):
        lab.join(
            0.2 * number,
            service.client_id,
            10 + number,
            partial(roles.serve, lab, service, partial(slowdown, service)),
            ipv6=service is roles.INVENTORY,
            keep_alive=30,
            loss=_LOSS if service is roles.CAMERA else None,
        )


def _add_residents(lab: Lab) -> None:
    for number, (client_id, filters) in enumerate(_DASHBOARDS.items()):
        lab.join(1 + 0.3 * number, client_id, 20 + number, partial(roles.watch, filters))
    for number, (client_id, topic, level, seconds) in enumerate(_SENSORS):
        sensor = partial(roles.measure, lab, topic, level, seconds)
        lab.join(2 + 0.37 * number, client_id, 30 + number, sensor, ipv6=number % 2 == 1)
    lab.join(4, "shaker", 39, partial(roles.measure_in_bursts, lab, "lab/shaker/acceleration"))
    for number in range(1, 4):
        runner = partial(roles.run_tests, lab)
        lab.join(4 + 0.7 * number, f"runner-{number}", 50 + number, runner, ipv6=number == 3)
    lab.join(8, "reporter", 60, partial(roles.give_up_on_exports, lab))


def _add_visitors(lab: Lab) -> None:
    for number, time in enumerate(range(40, SECONDS - 60, 70)):
        job = partial(roles.run_job, lab)
        lab.join(time + lab.random.uniform(0, 20), f"ci-{number % 2 + 1}", 70 + number % 2, job)
    for time in (110, 520):
        laptop = partial(roles.look_in, ["lab/rack-a/#", "lab/rack-b/power"], 100)
        lab.join(time, "laptop", 80, laptop, ipv6=True)
    lab.join(330, "maintenance", 81, partial(roles.overfill_the_store, lab))
    lab.join(SECONDS - 20, "maintenance", 81, roles.wait_for_the_flasher)


def _add_breaches(lab: Lab) -> None:
    lab.join(280, _MALFORMED.client_id, 90, partial(_publish_in_latin_1, lab))
    stray = wire.Publish(topic="lab/rack-a/power", payload=b'{"n":0,"value":1187.5}')
    lab.clock.at(565, lab.broker.misdeliver, _STRAY.client_id, stray)
    lab.join(730, _SILENT.client_id, 91, _hang, keep_alive=20)


def _publish_in_latin_1(lab: Lab, client: Client) -> Script:
    for _ in range(5):
        client.publish("lab/oven/state", b"heating")
        yield 2
    sound = lab.codec.encode(wire.Publish(topic="lab/oven/?C", payload=b"180"))
    client.channel.socket.send(sound.replace(b"?C", "°C".encode("latin-1")))


def _hang(client: Client) -> Script:
    for state in (b"open", b"closed", b"open"):
        yield 11
        client.publish("lab/door/state", state)
    client.hang()
