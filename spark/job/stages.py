"""What executors run for any protocol. A shuffle by flow lies between the two stages."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from ..capture.reading import read_split
from ..capture.receiver import Receiver
from ..capture.splits import Split
from ..common.shuffle import Chunk
from ..decode.framing import frame_packets
from ..decode.parser import Parser
from ..decode.rows import packet_rows
from ..tcp.reassembly import Reassembler
from .plan import Plan


def read(plan: Plan, splits: Sequence[Split]) -> Iterator[Chunk]:
    """From a share of the files to TCP segments, by flow."""
    for split in splits:
        yield from read_split(split, plan.ports, plan.flow_buckets, plan.detector)


def decode(plan: Plan, chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
    """From a bucket of flows to rows of `packets`."""
    parser, reassembler = Parser(plan.wire), Reassembler(plan.ports)
    for segments, is_last in plan.batches(Receiver(chunks, plan.ports).segments()):
        packets = frame_packets(parser, reassembler.feed(segments, is_last))
        yield packet_rows(plan.wire, packets, plan.paths)
