"""The `tbus-gen` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.common.text import printable
from tbus.common.textfile import nearest
from tbus.spec.protocols.tbus.flags import DialectOption, read_dialect, read_extensions

from . import manifest, output
from .targets import READERS, TARGETS, generate

_CHOICES = ", ".join(f"{name} ({what})" for name, (what, _) in TARGETS.items())


def gen(
    target: Annotated[str, Argument(metavar="TARGET", help=f"One of: {_CHOICES}.")],
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write into.")],
    check: Annotated[
        bool, Option("--check", help="Write nothing; exit 1 if DIR is not up to date.")
    ] = False,
    extension: Annotated[
        list[str] | None,
        Option(
            "--extension",
            metavar="NAME",
            help=f"For {' and '.join(READERS)}: read this extension's bytes too. Repeatable.",
        ),
    ] = None,
    dialect: DialectOption = None,
    version: cli.VersionOption = False,
) -> int:
    """Generate TBus code from the schema. A file that tbus-gen did not write is never replaced."""
    from tbus.spec.protocols.tbus.protocol import tbus

    if target not in TARGETS:
        raise CannotDo(
            f"there is no target {target!r}; the nearest is {nearest(target, TARGETS)!r}, "
            f"of {', '.join(TARGETS)}"
        )
    extensions = read_extensions(extension)
    if extensions and target not in READERS:
        raise CannotDo(f"--extension is only for the targets {' and '.join(READERS)}")
    protocol = tbus(read_dialect(dialect), extensions)
    if target == "site":
        from .tbus.site import build

        built = build(protocol)
        if check:
            return _check(out, manifest.compare(out, built))
        changed, total = manifest.write(out, target, built), len(built)
    else:
        files = generate(target, protocol)
        if check:
            return _check(out, output.compare(out, target, files))
        changed, total = output.write(out, target, files), len(files)
    what, next_step = TARGETS[target]
    print(printable(f"{out} holds {what}: {len(changed)} of {total} files written."))
    print(printable(f"Next: {next_step.format(out=shlex.quote(str(out.absolute())))}"))
    for layer in protocol.carriers:
        names = ", ".join(name for name in files if name.startswith(layer.name))
        print(f"For {layer.title}, on port {layer.port}, load {names} as well.")
    return cli.Exit.FINE


def _check(out: Path, states: dict[str, output.State]) -> int:
    differing = {name: state for name, state in states.items() if state is not output.State.CURRENT}
    for name, state in differing.items():
        print(printable(f"{out / name}: {state}"))
    if not differing:
        print(printable(f"{out} is up to date."))
    return cli.Exit.AT_FAULT if differing else cli.Exit.FINE


def main() -> None:
    cli.run("tbus-gen", gen)
