"""The subcommands of `tbus`. Each is imported only when it runs, so that `--help` is quick."""

from typing import NamedTuple


class Subcommand(NamedTuple):
    function: str  # module:name of a function with typer's annotations
    summary: str


SUBCOMMANDS = {
    "decode": Subcommand("tbus.codec.decode.cli:decode", "Turn hex into JSON."),
}
