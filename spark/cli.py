"""tbus-analyze"""

import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tbus.common.cli import Exit, VersionOption, run
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.flags import (
    DialectOption,
    ProtocolOption,
    extension_option,
    read_dialect,
    read_extensions,
    read_protocol,
)

from .common.errors import AnalysisError

if TYPE_CHECKING:
    from pyspark import SparkContext

    from tbus.spec import Dialect
    from tbus.spec.protocol import Protocol

    from .capture.inputs import Input
    from .report.wording import Json

    _Analysis = tuple[Callable[..., Json], Callable[[Json, str], None]]


def _show_script(asked: bool) -> None:
    if asked:
        print(Path(__file__).with_name("submit") / "tbus_analyze.py")
        raise typer.Exit


def _text(name: str, metavar: str, help_text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, metavar=metavar, help=help_text)
    return option


def _terminate(*_: object) -> None:
    raise KeyboardInterrupt(signal.SIGTERM)


def _without_pipes(inputs: "list[Input]", temp_dir: Path | None, stack: ExitStack) -> "list[Input]":
    from .capture.inputs import STDIN
    from .capture.pipes import copy_pipes
    from .job.progress import announce
    from .job.session import is_submitted, scratch_folder

    if not any(each.is_pipe for each in inputs):
        return inputs
    if is_submitted() and any(each.name == STDIN for each in inputs):
        raise CannotDo("spark-submit does not pass stdin on: name a file or a named pipe")
    return copy_pipes(
        inputs,
        stack.enter_context(scratch_folder(temp_dir)),
        lambda size: announce(f"Reading until the pipe ends, or Ctrl-C: {size / 1e6:,.1f} MB"),
    )


def _analysis(
    name: str | None, dialect: Path | None, extension: list[str] | None, fail_on_violation: bool
) -> "Callable[[], _Analysis]":
    """Checks the flags. Gives what loads the functions that analyse and print the summary."""
    from tbus.spec.protocols.tbus.protocol import TBus

    if name is None or isinstance(protocol := read_protocol(name, dialect, extension), TBus):
        return partial(_load_tbus, read_dialect(dialect), read_extensions(extension))
    if fail_on_violation:
        raise CannotDo(
            "--fail-on-violation is only for TBus, whose rules are checked;"
            " summary.json has the count of malformed_packets"
        )
    return partial(_load_generic, protocol)


def _load_tbus(dialect: "Dialect", extensions: tuple[str, ...]) -> "_Analysis":
    from .protocols.tbus.analysis import analyze
    from .protocols.tbus.summary.terminal import print_summary

    return partial(analyze, dialect=dialect, extensions=extensions), print_summary


def _load_generic(protocol: "Protocol") -> "_Analysis":
    from .generic.analysis import analyze
    from .generic.report import print_summary

    return partial(analyze, protocol=protocol), print_summary


def analyze_command(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="Files, folders, globs, URIs, pipes, or - for stdin."
        ),
    ],
    out: Annotated[str, _text("--out", "DIR", "Where the tables, summary and report go.")],
    protocol: ProtocolOption = None,
    port: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N",
            min=1,
            max=65535,
            help="Read only this server's port; repeatable."
            " [default: the schema's PORT, or all that carry TBus or Direct]",
        ),
    ] = None,
    since: Annotated[
        str | None, _text("--since", "TIME", "Leave out what came before, as '2026-03-12 22:30'.")
    ] = None,
    until: Annotated[
        str | None, _text("--until", "TIME", "Leave out what came from then on.")
    ] = None,
    timezone: Annotated[
        str | None,
        _text("--timezone", "ZONE", "Of those times and the report. [default: this machine's]"),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier result.")
    ] = False,
    fail_on_violation: Annotated[
        bool, typer.Option("--fail-on-violation", help="Exit 1 if a rule of TBus was broken.")
    ] = False,
    master: Annotated[
        str | None, _text("--master", "URL", "The Spark master. [default: local[*]]")
    ] = None,
    conf: Annotated[
        list[str] | None, _text("--conf", "K=V", "A Spark setting; repeatable.")
    ] = None,
    split_size: Annotated[
        str, _text("--split-size", "BYTES", "How much of a file one task reads.")
    ] = "64M",
    temp_dir: Annotated[
        Path | None, _text("--temp-dir", "DIR", "Where Spark spills, and pipes are copied to.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Spark's log.")] = False,
    script: Annotated[
        bool,
        typer.Option(
            "--script", callback=_show_script, is_eager=True, help="Show the file for spark-submit."
        ),
    ] = False,
    extension: Annotated[
        list[str] | None,
        extension_option("Take this extension to be on, whatever the traffic shows."),
    ] = None,
    dialect: DialectOption = None,
    version: VersionOption = False,
) -> int:
    """Turn captured traffic into Parquet tables and a report; for TBus, with broken rules.

    Reads pcap and pcapng, plain or in gzip, zstd, xz, bzip2 or lz4.
    `tbus sample --out captures` writes some to try it on.
    """
    if not all(map(find_spec, ("pyspark", "pyarrow", "numpy", "matplotlib"))):
        raise CannotDo("this command needs the spark extra: pip install '.[spark]' in the project")
    from . import arguments
    from .capture.locations import is_s3a, shown
    from .job.hadoop import with_s3a_settings
    from .job.progress import announce, showing_progress
    from .job.result import check_replaceable
    from .job.session import check_java, start_session
    from .job.sources import check_readable, find_captures

    signal.signal(signal.SIGTERM, _terminate)
    try:
        zone = arguments.read_zone(timezone)
        start, end = arguments.read_period(since, until, zone)
        size = arguments.read_size("--split-size", split_size)
        settings = arguments.read_settings(conf or [])
        load = _analysis(protocol, dialect, extension, fail_on_violation)
        if not out:
            raise CannotDo("--out needs the name of a folder")
        with ExitStack() as stack:

            @cache
            def spark() -> "SparkContext":
                announce("Starting Spark ...")
                return stack.enter_context(start_session(master, settings, temp_dir, verbose))

            # Spark takes seconds to start, so mistakes are looked for first, but where an
            # s3a:// URI leads only Spark's settings tell.
            out, *paths = (
                with_s3a_settings(spark(), each) if is_s3a(each) else each for each in (out, *paths)
            )
            inputs = find_captures(paths, out)
            check_replaceable(out, overwrite)
            check_java()
            inputs = _without_pipes(inputs, temp_dir, stack)
            check_readable(inputs)
            with ThreadPoolExecutor() as meanwhile:  # Java starts on one core
                loading = meanwhile.submit(load)
                stack.enter_context(showing_progress(spark()))
            analyze, print_summary = loading.result()
            summary = analyze(
                spark(),
                inputs,
                out,
                overwrite=overwrite,
                ports=port,
                split_size=size,
                since=start,
                until=end,
                zone=zone,
            )
            for stop in (signal.SIGINT, signal.SIGTERM):  # too late: the result is in place
                signal.signal(stop, signal.SIG_IGN)
    except AnalysisError as error:
        raise CannotDo(str(error)) from error
    except KeyboardInterrupt:
        raise CannotDo(f"interrupted; {shown(out)} is as it was") from None
    print_summary(summary, shown(out))
    return Exit.AT_FAULT if fail_on_violation and summary["violations"] else Exit.FINE


def main() -> None:
    run("tbus-analyze", analyze_command)
