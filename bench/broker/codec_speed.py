"""The rendered codec beside the Construct schema that it is rendered from."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bench.broker.results import Row, Target
from bench.broker.run import BenchError, Run
from tbus.codec import wire
from tbus.codec.loading import load
from tbus.spec.loading import load_protocol
from tbus.spec.protocols.tbus.packets import PUBLISH

_PAYLOAD = bytes(64)
_PACKETS = [
    wire.Publish(topic="bench/out", payload=_PAYLOAD),
    wire.Publish(request=True, topic="bench/out", packet_id=2, timeout=5, payload=_PAYLOAD),
    wire.Publish(response=True, response_destination="asker", packet_id=2, payload=_PAYLOAD),
]


def codec(run: Run) -> None:
    frames = [wire.CODEC.encode(packet) for packet in _PACKETS]
    parsed = [PUBLISH.parse(frame) for frame in frames]
    if list(map(PUBLISH.build, parsed)) != frames or [*map(wire.CODEC.decode, frames)] != _PACKETS:
        raise BenchError("the codec and Construct disagree")
    _compare(run, "codec", wire.CODEC, PUBLISH, frames, times=30)


def schema_codec(run: Run) -> None:
    """The tutorial's schema, with one packet of each kind."""
    protocol = load_protocol(Path(__file__).parents[2] / "examples/sensor/sensor.py")
    bodies = {"hello": {"name": "hall"}, "data": {"values": [*range(8)]}, "mean": {"value": 21}}
    frames = [protocol.packets[0].build({"kind": kind, "body": it}) for kind, it in bodies.items()]
    _compare(run, "a schema file's codec", load(protocol).CODEC, protocol.packets[0], frames, 20)


def _compare(run: Run, title: str, ours: Any, struct: Any, frames: list[bytes], times: int) -> None:
    jobs = {
        "decode": ((ours.decode, frames), (struct.parse, frames)),
        "encode": (
            (ours.encode, [*map(ours.decode, frames)]),
            (struct.build, [*map(struct.parse, frames)]),
        ),
    }
    for name, (own, theirs) in jobs.items():
        timed = partial(_calls_per_second, run.seconds / 2)
        rates = run.medians(name, {"ours": partial(timed, *own), "peer": partial(timed, *theirs)})
        target = Target(">=", times)
        run.report(Row(f"{title}, {name}", "/s", rates["ours"], "Construct", rates["peer"], target))


def _calls_per_second(
    seconds: float, function: Callable[[Any], object], inputs: Sequence[object]
) -> float:
    batch, calls, start = list(inputs) * 50, 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for item in batch:
            function(item)
        calls += len(batch)
    return calls / elapsed
