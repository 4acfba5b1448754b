"""The `tbus-gen` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.common.text import printable
from tbus.common.textfile import nearest
from tbus.spec.protocols.tbus.flags import (
    DialectOption,
    ProtocolOption,
    extension_option,
    read_protocol,
)

from . import manifest, output
from .targets import TARGETS, build, carriers, generate, with_services

_CHOICES = ", ".join(f"{name} ({target.what})" for name, target in TARGETS.items())


def gen(
    target: Annotated[
        str,
        Argument(metavar="TARGET", help=f"One of: {_CHOICES}.", autocompletion=lambda: [*TARGETS]),
    ],
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write into.")],
    protocol: ProtocolOption = None,
    check: Annotated[
        bool, Option("--check", help="Write nothing; exit 1 if DIR is not up to date.")
    ] = False,
    extension: Annotated[
        list[str] | None, extension_option("Include what this extension adds to TBus.")
    ] = None,
    dialect: DialectOption = None,
    services: Annotated[
        list[Path] | None,
        Option(
            "--services",
            metavar="FILE.py",
            help="Add stubs or fields for the topics and services that this file declares. "
            "It is run as Python. Repeatable.",
        ),
    ] = None,
    version: cli.VersionOption = False,
) -> int:
    """Generate code from a schema. A file that this command did not write is never replaced."""
    from tbus.spec.protocols.tbus.protocol import TBus
    from tbus.spec.schema import SchemaError

    if target not in TARGETS:
        raise CannotDo(
            f"there is no target {target!r}; the nearest is {nearest(target, TARGETS)!r}, "
            f"of {', '.join(TARGETS)}"
        )
    chosen = with_services(target, read_protocol(protocol, dialect, extension), services or ())
    row = TARGETS[target]
    try:
        built = build(target, chosen) if row.is_built else {}
        files = {} if row.is_built else generate(target, chosen)
    except SchemaError as error:
        raise CannotDo(f"cannot generate {target} for {chosen.title}: {error}") from None
    if row.is_built:
        if check:
            return _check(out, manifest.compare(out, target, built))
        changed, total = manifest.write(out, target, built), len(built)
    else:
        if check:
            return _check(out, output.compare(out, target, files))
        changed, total = output.write(out, target, files), len(files)
    next_step = row.next_step.format(out=shlex.quote(str(out.absolute())), name=chosen.name)
    print(printable(f"{out} holds {row.what}: {len(changed)} of {total} files written."))
    print(printable(f"Next: {next_step}"))
    for each in chosen.service_files if isinstance(chosen, TBus) else ():
        print(row.services_note.format(name=each.name))
    if protocol and row.note:
        print(row.note.format(name=chosen.name))
    for carrier in carriers(target, chosen):
        names = ", ".join(name for name in files if name.startswith(carrier.name))
        print(f"For {carrier.title}, on port {carrier.port}, load {names} as well.")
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
