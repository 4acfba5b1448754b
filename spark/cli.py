"""tbus-analyze"""

import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tbus.codec.cli import (
    CannotDo,
    DialectOption,
    Exit,
    VersionOption,
    read_dialect,
    read_extensions,
    run,
)
from tbus.spec.constants import DEFAULT_PORT

from .errors import AnalysisError


def _show_script(asked: bool) -> None:
    if asked:
        print(Path(__file__).with_name("submit") / "tbus_analyze.py")
        raise typer.Exit


def _text(name: str, metavar: str, help_text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, metavar=metavar, help=help_text)
    return option


def analyze_command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Capture files, folders, globs or URIs."),
    ],
    out: Annotated[str, _text("--out", "DIR", "Where the tables, summary and report go.")],
    port: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N",
            min=1,
            max=65535,
            help=f"A broker's port; repeatable. [default: {DEFAULT_PORT}]",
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
        bool, typer.Option("--fail-on-violation", help="Exit 1 if a rule was broken.")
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
    temp_dir: Annotated[Path | None, _text("--temp-dir", "DIR", "Where Spark spills.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Spark's log.")] = False,
    script: Annotated[
        bool,
        typer.Option(
            "--script", callback=_show_script, is_eager=True, help="Show the file for spark-submit."
        ),
    ] = False,
    extension: Annotated[
        list[str] | None, _text("--extension", "NAME", "One that the broker had on; repeatable.")
    ] = None,
    dialect: DialectOption = None,
    version: VersionOption = False,
) -> int:
    """Turn captured traffic into Parquet tables, broken rules and a report.

    Reads pcap and pcapng, also gzipped. `tbus-sample --out captures` writes some to try it on.
    """
    if not all(map(find_spec, ("pyspark", "pyarrow", "numpy"))):
        raise CannotDo("this command needs the spark extra: pip install '.[spark]' in the project")
    from . import arguments
    from .analysis import analyze, find_captures
    from .progress import announce, showing_progress
    from .result import check_replaceable
    from .session import start_session
    from .summary.terminal import print_summary

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        zone = arguments.read_zone(timezone)
        start = arguments.read_time("--since", since, zone)
        end = arguments.read_time("--until", until, zone)
        if start is not None and end is not None and start >= end:
            raise CannotDo("--since must come before --until")
        size = arguments.read_size("--split-size", split_size)
        settings, chosen = arguments.read_settings(conf or []), read_dialect(dialect)
        extensions = read_extensions(extension)
        if not out:
            raise CannotDo("--out needs the name of a folder")
        # Spark takes seconds to start, so mistakes are looked for first.
        find_captures(paths, out)
        check_replaceable(out, overwrite)
        announce("Starting Spark ...")
        with start_session(master, settings, temp_dir, verbose) as spark, showing_progress(spark):
            summary = analyze(
                spark,
                paths,
                out,
                overwrite=overwrite,
                ports=port or [DEFAULT_PORT],
                dialect=chosen,
                extensions=extensions,
                split_size=size,
                since=start,
                until=end,
                zone=zone,
            )
    except AnalysisError as error:
        raise CannotDo(str(error)) from error
    except KeyboardInterrupt:
        raise CannotDo(f"interrupted; {out} is as it was") from None
    print_summary(summary, out)
    return Exit.AT_FAULT if fail_on_violation and summary["violations"] else Exit.FINE


def main() -> None:
    run("tbus-analyze", analyze_command)
