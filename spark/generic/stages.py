"""What executors run after the shuffle by flow."""

import pickle
from collections.abc import Iterable, Iterator
from functools import partial

from ..capture.receiver import Receiver
from ..common.shuffle import TOTALS, Chunk, note
from ..job.keeping import Output
from ..job.runner import Stage
from .bucket import Bucket, Plan
from .tally import Tally


def of(plan: Plan, output: Output) -> list[Stage]:
    return [Stage(plan.flow_buckets, partial(follow, plan, output))]


def follow(plan: Plan, output: Output, number: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """From a bucket of flows to `packets` and `connections`, and a tally for the driver."""
    receiver, bucket, tally = Receiver(chunks, plan.ports), Bucket(plan), Tally()
    parts = output.open(number)
    for segments, is_last in plan.batches(receiver.segments()):
        batch = bucket.feed(segments, is_last)
        for table in ("packets", "connections"):
            yield from parts.write(table, getattr(batch, table))
        tally.add(batch)
    tally.parts.update(parts.close())
    tally.stats = receiver.stats()
    yield note(0, TOTALS, pickle.dumps(tally))
