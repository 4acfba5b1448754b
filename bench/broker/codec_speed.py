"""The rendered codec beside the Construct schema that it is rendered from."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from bench.broker.protocols import encode, payload
from bench.broker.results import Row, Target
from bench.broker.run import BenchError, Run
from tbus.codec import wire
from tbus.spec.protocols.tbus.packets import PUBLISH

_PACKETS = [
    wire.Publish(topic="bench/out", payload=payload(1)),
    wire.Publish(request=True, topic="bench/out", packet_id=2, timeout=5, payload=payload(2)),
    wire.Publish(response=True, response_destination="asker", packet_id=2, payload=payload(3)),
]


def codec(run: Run) -> None:
    frames = [encode(packet) for packet in _PACKETS]
    parsed = [PUBLISH.parse(frame) for frame in frames]
    if list(map(PUBLISH.build, parsed)) != frames or [*map(wire.CODEC.decode, frames)] != _PACKETS:
        raise BenchError("the codec and Construct disagree")
    jobs = {
        "decode": ((wire.CODEC.decode, frames), (PUBLISH.parse, frames)),
        "encode": ((encode, _PACKETS), (PUBLISH.build, parsed)),
    }
    for name, (ours, theirs) in jobs.items():
        timed = partial(_calls_per_second, run.seconds / 2)
        rates = run.medians(name, {"ours": partial(timed, *ours), "peer": partial(timed, *theirs)})
        target = Target(">=", 30)
        run.report(Row(f"codec, {name}", "/s", rates["ours"], "Construct", rates["peer"], target))


def _calls_per_second(
    seconds: float, function: Callable[[Any], object], inputs: Sequence[object]
) -> float:
    batch, calls, start = list(inputs) * 50, 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for item in batch:
            function(item)
        calls += len(batch)
    return calls / elapsed
