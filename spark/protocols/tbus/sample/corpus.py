"""Plays the night and writes what the broker's host would have captured."""

import os
from pathlib import Path

from tbus.codec import codec_for
from tbus.spec import Dialect

from . import night
from .formats import FILES
from .lab import Lab
from .tcp import Frame
from .truth import Truth


def write_sample(
    out: Path | str,
    *,
    seed: int = 0,
    dialect: Dialect | None = None,
    overwrite: bool = False,
    pace: float = 1.0,
) -> Truth:
    """Write the captures into the folder `out`. The same arguments give the same frames.

    A `pace` below 1 thins the routine traffic and keeps all that is planted. Without `overwrite`,
    raises FileExistsError before anything is written if one of the files is there.
    """
    paths = [Path(out, name) for name in FILES]
    for path in paths:
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(path)
    if Path(out).is_file():
        raise NotADirectoryError("it is a file, not a folder")
    Path(out).mkdir(parents=True, exist_ok=True)

    lab = Lab(codec_for(dialect), seed, night.SECONDS, pace)
    night.stage(lab)
    lab.run()

    frames = lab.network.frames
    files = dict(zip(paths, _rotate(frames, len(paths)), strict=True))
    for path, records in files.items():
        _write_whole(path, FILES[path.name](records))
    return Truth(
        files={path: len(records) for path, records in files.items()},
        start=night.moment(frames[0].time),
        end=night.moment(frames[-1].time),
        tcp_connections=lab.network.connections,
        connections=lab.tally.connections,
        foreign_connections=night.FOREIGN_CONNECTIONS,
        packets=dict(lab.tally.packets),
        packets_in_bulk=lab.tally.packets_in_bulk,
        requests=dict(lab.tally.outcomes),
        incidents=night.INCIDENTS,
        breaches=night.BREACHES,
    )


def _rotate(frames: list[Frame], count: int) -> list[list[tuple[int, bytes]]]:
    start = round(night.START.timestamp()) * 1_000_000
    parts: list[list[tuple[int, bytes]]] = [[] for _ in range(count)]
    for time, data in frames:
        number = min(int(time / night.SECONDS * count), count - 1)
        parts[number].append((start + round(time * 1_000_000), data))
    return parts


def _write_whole(path: Path, data: bytes) -> None:
    """By renaming, which leaves no half file and does not write through a link."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
