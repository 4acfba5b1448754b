"""tbus-sample: captures to try tbus-analyze on."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.flags import DialectOption, read_dialect

from .truth import Truth


def sample(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the captures.")],
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Varies the traffic, not what is planted.")
    ] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the files of an earlier sample.")
    ] = False,
    dialect: DialectOption = None,
    version: cli.VersionOption = False,
) -> None:
    """Write made-up captures of a night in a test lab, with slow requests and broken rules."""
    from .corpus import write_sample  # renders the wire module, which `--help` must not wait for

    try:
        truth = write_sample(out, seed=seed, dialect=read_dialect(dialect), overwrite=overwrite)
    except FileExistsError as error:
        raise CannotDo(f"{error.filename or error} exists: add --overwrite to replace it") from None
    except OSError as error:
        raise CannotDo(f"cannot write to {out}: {error.strerror or error}") from None
    print(*_describe(out, truth), sep="\n")
    folder = out.resolve()
    result = f"{out}-result" if out.name not in ("", "..") else f"{folder}-result"
    command = ["tbus", "analyze", str(out), "--out", result]
    print("\nNext:", shlex.join(command + ["--dialect", str(dialect)] * bool(dialect)))


def _describe(out: Path, truth: Truth) -> Iterator[str]:
    yield (
        f"{out} holds {len(truth.files)} captures of a made-up test lab, "
        f"{truth.start:%Y-%m-%d %H:%M} to {truth.end:%H:%M} UTC:"
    )
    yield (
        f"{truth.frames:,} frames, {truth.connections} TBus connections, "
        f"{sum(truth.packets.values()):,} packets, {sum(truth.requests.values()):,} requests."
    )
    yield "\nRequests are slow three times:"
    for incident in truth.incidents:
        seconds = (incident.end - incident.start).total_seconds()
        who = f" ({incident.client_id})" if incident.client_id else ""
        yield f"  {incident.start:%H:%M:%S}  {incident.cause}{who}, for {seconds:g} s"
    yield "Rules are broken three times:"
    for breach in truth.breaches:
        yield f"  {breach.rule}  {breach.client_id} {breach.what}"


def main() -> None:
    cli.run("tbus-sample", sample)
