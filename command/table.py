"""The subcommands of `tbus`. Each is imported only when it runs, so that `--help` is quick."""

from typing import NamedTuple

from .messaging import TOOLS


class Subcommand(NamedTuple):
    function: str  # module:name of a function with typer's annotations, or of a Typer
    summary: str
    manual: str | None = None  # the name of its page in site/docs/manual
    start: str | None = None  # module:name of an entry point of its own, given the command's name


def _messaging(tool: str, summary: str) -> Subcommand:
    start = "tbus.command.messaging.main:main"
    return Subcommand(f"tbus.command.described:{tool}", summary, "shell", start)


SUBCOMMANDS = {
    **{tool: _messaging(tool, summary) for tool, summary in TOOLS.items()},
    "conform": Subcommand(
        "tbus.conformance.cli:conform",
        "Judge a broker or a client by the protocol's rules.",
        "check-a-broker",
        start="tbus.conformance.start:main",
    ),
    "fuzz": Subcommand("tbus.fuzz.cli:fuzz", "Search a broker or a server for faults.", "fuzz"),
    "bench": Subcommand(
        "tbus.benchmark.cli:bench", "Measure a broker's throughput and latency.", "bench"
    ),
    "broker": Subcommand(
        "tbus.reference_broker.command:broker",
        "Run the reference broker.",
        "run-a-broker",
        start="tbus.reference_broker.cli:main",
    ),
    "token": Subcommand(
        "tbus.reference_broker.extensions.auth.command:app",
        "Make keys, and issue, inspect and revoke tokens.",
        "auth",
    ),
    "directory": Subcommand(
        "tbus.reference_broker.directory.cli:directory",
        "Run the directory of the peer-to-peer bus.",
        "direct",
    ),
    "gen": Subcommand(
        "tbus.generators.cli:gen", "Generate codecs, clients, a dissector or a site.", "generate"
    ),
    "decode": Subcommand("tbus.codec.decode.cli:decode", "Turn hex into JSON.", "decode"),
    "analyze": Subcommand(
        "tbus.spark.cli:analyze_command", "Turn captures into tables and a report.", "analyze"
    ),
    "sample": Subcommand(
        "tbus.spark.protocols.tbus.sample.cli:sample", "Write captures to analyse.", "analyze"
    ),
    "route": Subcommand(
        "tbus.router.cli:route", "Route CloudEvents between TBus and other systems.", "route"
    ),
    "completion": Subcommand(
        "tbus.command.completion:completion", "Print the completion script for a shell."
    ),
}
