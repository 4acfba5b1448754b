"""The scanner in C, held to the one in Python on any bytes."""

from functools import cache

from tbus.codec import codec_for
from tbus.reference_broker.core.limits import Limits
from tbus.reference_broker.core.routes import Regions
from tbus.reference_broker.core.scanner import Scanner, native_scanner
from tests.shared_files import unavailable

FILTERS = "a", "a/#", "a/b", "a/b/#", "/#", "a//#", "é/#", "$SYS/#", "t"


@cache
def scanners(dialect):
    codec, regions = codec_for(dialect), Regions(Limits(max_topic_length=150))
    for each in FILTERS:
        regions.set(each, True)
    native = native_scanner(codec, regions)
    if native is None:
        unavailable("_speedups.c is not built: it needs a C compiler and Python's headers")
    return Scanner(codec, regions), native


def findings(scanner, data, max_packet, destination):
    """All that a scanner says of `data`, whatever pieces it gives the packets without a key in."""
    found, stop, before = [], 0, None
    while before != stop:
        before = stop
        for key, start, stop in scanner.runs(data, before, max_packet):
            if key is None and found and found[-1][0] is None:
                start = found.pop()[1]
            found.append([key, start, stop])
    for run in (each for each in found if each[0]):
        (head, region), *span = run
        by_topic = {}
        if not region:
            run.append(scanner.responses(data, *span))
            continue
        run += scanner.tally(data, *span, by_topic), by_topic
        if len(head) == 1:
            run.append(scanner.requests(data, *span, destination))
    return found


def check_agreement(dialect, data, max_packet=1 << 20, destination="broker/client"):
    python, native = (findings(each, data, max_packet, destination) for each in scanners(dialect))
    assert native == python
    return python
