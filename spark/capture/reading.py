"""Reading one split of a capture file."""

import pickle
from collections import deque
from collections.abc import Iterator

from ..common.shuffle import Chunk, note
from .dispatch import STATS, Dispatch
from .inputs import Input
from .links import link_types
from .pcap import Pcap
from .ports import Detector
from .records import Contents, Frames
from .splits import Split
from .stats import CaptureStats, FileFacts
from .walking import READ_ERRORS, NotACapture, Source, Walk, describe


def read_split(
    split: Split, ports: frozenset[int], buckets: int, detector: Detector | None = None
) -> Iterator[Chunk]:
    """What is wrong with the file ends up in the statistics, and is never raised."""
    dispatch = Dispatch(ports, buckets, detector=detector)
    facts = dispatch.stats.files[split.input.index]
    for frames in _frames(split, facts):
        yield from dispatch.send(frames)
    yield from dispatch.flush()
    yield note(0, STATS, pickle.dumps(dispatch.stats))


def refusal(file: Input) -> str | None:
    """Why the file does not even begin like a capture."""
    try:
        with file.open() as opened:
            Source(opened, file.size).identify()
    except NotACapture as sentence:
        return str(sentence)
    except READ_ERRORS as error:
        return f"The file {describe(error)}."
    return None


def survey_split(detector: Detector | None, split: Split) -> CaptureStats:
    """Reads it only for the statistics."""
    dispatch = Dispatch(frozenset(), 1, detector=detector)
    for frames in _frames(split, dispatch.stats.files[split.input.index]):
        deque(dispatch.send(frames), maxlen=0)
    return dispatch.stats


def _frames(split: Split, facts: FileFacts) -> Iterator[Frames]:
    try:
        with split.input.open() as file:
            walk = Walk.begin(Source(file, split.input.size), split.format, split.start, split.stop)
            yield from _walk_frames(walk, split, facts)
    except NotACapture as sentence:
        facts.failure = split.start, str(sentence)
    except READ_ERRORS as error:
        facts.failure = split.start, f"The file {describe(error)}."


def _walk_frames(walk: Walk, split: Split, facts: FileFacts) -> Iterator[Frames]:
    index, numbered, interfaces = split.input.index, split.frames_before, list(split.interfaces)
    if isinstance(walk.format, Pcap):
        facts.links.add(walk.format.link)
    for data, starts in walk:
        if isinstance(walk.format, Pcap):
            contents = walk.format.contents(data, starts, index, numbered)
        else:
            contents = walk.format.contents(data, starts, index, numbered, interfaces)
        numbered += contents.numbered
        facts.merge(_facts_of(contents))
        yield contents.frames
    facts.is_capture = walk.position > 0
    if walk.fault is not None:
        place = f"after frame {numbered}" if numbered else "before its first frame"
        facts.failure = split.start, f"The file {walk.fault}, {place}."
    elif split.stop is not None and walk.position != split.stop:
        facts.failure = split.start, "The file changed while it was being read."


def _facts_of(contents: Contents) -> FileFacts:
    times = contents.times
    return FileFacts(
        frames=len(contents.frames.start),
        span=(int(times.min()), int(times.max())) if len(times) else None,
        links=link_types(contents.frames),
        first_damaged=contents.first_damaged,
    )
