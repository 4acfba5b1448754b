"""What executors run after the shuffle by flow."""

import pickle
from collections.abc import Iterable, Iterator

import pyarrow as pa

from ..capture.receiver import Receiver
from ..common.shuffle import Chunk, note
from ..job.result import Draft, Part
from .bucket import Bucket, Plan
from .tally import Tally


def follow(plan: Plan, draft: Draft, number: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """From a bucket of flows to `packets` and `connections`, and a tally for the driver."""
    receiver, bucket, tally = Receiver(chunks, plan.ports), Bucket(plan), Tally()
    parts = {name: Part(draft, name, number) for name in ("packets", "connections")}
    for segments, is_last in plan.batches(receiver.segments()):
        batch = bucket.feed(segments, is_last)
        for name, part in parts.items():
            part.write(getattr(batch, name))
        tally.add(batch)
    tally.parts.update(name for name, part in parts.items() if part.close())
    tally.stats = receiver.stats()
    yield note(0, "tally", pickle.dumps(tally))


def packets_only(plan: Plan, chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
    bucket = Bucket(plan)
    for segments, is_last in plan.batches(Receiver(chunks, plan.ports).segments()):
        yield bucket.feed(segments, is_last).packets
