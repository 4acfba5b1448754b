"""The `tbus-fuzz` command."""

import gc
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.conformance.engine.command_line import (
    AllowPlainTokenOption,
    CafileOption,
    CertfileOption,
    KeyfileOption,
    TokenFileOption,
    check_above_zero,
    check_writable,
    flag,
    program_name,
    read_credentials,
    run_interruptibly,
)
from tbus.conformance.suites.tbus.flags import (
    ADDRESS_HELP,
    MayStoreOption,
    ProfileOption,
    read_address,
    read_tls,
)
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.tbus.constants import REPLY_SECONDS
from tbus.spec.protocols.tbus.extensions import vendors
from tbus.spec.protocols.tbus.flags import (
    DialectOption,
    ProtocolOption,
    extension_option,
    read_dialect,
    read_extensions,
)
from tbus.spec.protocols.tbus.rules import Profile


def fuzz(
    address: Annotated[str | None, Argument(metavar="ADDRESS", help=ADDRESS_HELP)] = None,
    protocol_name: ProtocolOption = None,
    spawn: Annotated[
        str | None,
        flag(
            "--spawn",
            "Start the server, and restart it after a crash. Implies --disruptive.",
            "'CMD {port}'",
        ),
    ] = None,
    seconds: Annotated[float, flag("--seconds", "How long to search (default 60).", "N")] = 60,
    seed: Annotated[
        int | None, flag("--seed", "Repeat the scripts of an earlier run.", "N")
    ] = None,
    out: Annotated[Path, flag("--out", "Where findings go (default fuzz-results).", "DIR")] = Path(
        "fuzz-results"
    ),
    replay: Annotated[
        Path | None, flag("--replay", "Play one finding again: exit 1 if it still fails.", "FILE")
    ] = None,
    against: Annotated[
        str | None,
        flag("--against", "Play each script on this broker too, and compare.", "ADDRESS"),
    ] = None,
    disruptive: Annotated[
        bool,
        flag("--disruptive", "Nobody else uses the broker: also flood it, fill it and join it."),
    ] = False,
    profile: ProfileOption = "full",
    may_store: MayStoreOption = False,
    strict: Annotated[
        bool, flag("--strict", "A breach of a SHOULD rule is a finding too.")
    ] = False,
    wait: Annotated[float, flag("--wait", "Wait this long for the server to listen.", "S")] = 0,
    timeout: Annotated[
        float, flag("--timeout", f"How long a reply may take (default {REPLY_SECONDS}).", "S")
    ] = REPLY_SECONDS,
    extension: Annotated[
        list[str] | None, extension_option("Send what a vendor's extension adds, too.")
    ] = None,
    dialect: DialectOption = None,
    version: cli.VersionOption = False,
    cafile: CafileOption = None,
    certfile: CertfileOption = None,
    keyfile: KeyfileOption = None,
    token_file: TokenFileOption = None,
    allow_plain_token: AllowPlainTokenOption = False,
) -> int:
    """Search a TBus broker for wrong answers, crashes and hangs, and shrink each to a few steps.

    With --protocol, search a server of that protocol for crashes and hangs.

    Exit 0: nothing was found. Exit 1: there is a finding. Exit 2: it could not be searched.
    """
    from tbus.spec.loading import load_protocol
    from tbus.spec.protocols.tbus.protocol import TBus

    from .engine.cache import move_hypothesis_cache

    move_hypothesis_cache()  # before any strategy is made
    from .generic import finding_file as generic_file

    check_above_zero({"--seconds": seconds, "--timeout": timeout, "--wait": wait or None})
    files = Tls(cafile, certfile, keyfile)
    chosen_seed = secrets.randbelow(10**6) if seed is None else seed
    protocol = None if protocol_name is None else load_protocol(protocol_name)
    other = generic_file.load(replay) if replay else None
    if other or not isinstance(protocol, TBus | None):
        from tbus.spec.protocols.direct.protocol import default as direct

        from .direct.adapter import DirectAdapter
        from .generic.adapter import GenericAdapter
        from .generic.command import Request

        is_direct = other.adapter == DirectAdapter.name if other else protocol is direct()
        only_for_tbus = {
            "--against": against,
            "--profile": profile != "full",
            "--may-store": may_store,
            "--strict": strict,
            "--dialect": dialect,
            "--extension": extension,
            "--token-file": token_file,
            "--allow-plain-token": allow_plain_token,
        }
        request = Request(
            adapter=DirectAdapter() if is_direct else GenericAdapter(),
            program=program_name("fuzz"),
            address=address,
            spawn=spawn,
            files=files,
            disruptive=disruptive,
            wait=wait,
            timeout=timeout,
            meaningless=[name for name, given in only_for_tbus.items() if given],
        )
        if replay:
            return request.replay(replay, other, protocol)
        assert protocol
        return request.search(protocol, seconds, chosen_seed, out)

    from tbus.conformance.suites.tbus.settings import TBusSettings

    from .tbus import finding_file, jobs

    gc.freeze()  # or each collection during a workload would walk through all the libraries
    stored = finding_file.load(replay) if replay else None
    first = TBusSettings(
        address=read_address(address, spawn),
        tls=read_tls(address, files),
        credentials=read_credentials(token_file, allows_plain=allow_plain_token),
        spawn=spawn,
        dialect=stored.dialect if stored and not dialect else read_dialect(dialect),
        dialect_path=dialect,
        vendors=vendors(read_extensions(extension)),
        # --spawn says nothing about who else uses the second broker.
        disruptive=disruptive or (spawn is not None and against is None),
        profile=Profile(profile),
        may_store=may_store,
        strict=strict,
        wait=wait,
        timeout=timeout,
        program=program_name("fuzz"),
    )
    brokers = [first]
    if against is not None:
        second = read_address(against, None)
        brokers.append(replace(first, address=second, tls=read_tls(against, files), spawn=None))
    if stored is None:
        check_writable(out / "report.json")
        return run_interruptibly(jobs.run_campaign(brokers, seconds, chosen_seed, out))
    if missing := sorted({*stored.extensions} - {each.name for each in first.vendors}):
        raise CannotDo(f"{replay} was found with {missing[0]!r}; name that with --extension")
    if stored.script.is_disruptive and not first.disruptive:
        raise CannotDo(f"{replay} would disturb a broker's other users; add --disruptive")
    if stored.script.needs_spawn and spawn is None:
        raise CannotDo(f"{replay} starts brokers of its own; use --spawn")
    if first.profile is Profile.CORE and any(step.needs_mesh for step in stored.script.all_steps):
        raise CannotDo(f"{replay} needs the mesh, which --profile core leaves out")
    if stored.is_difference and against is None:
        raise CannotDo(f"{replay} is a difference between two brokers; add --against ADDRESS")
    return run_interruptibly(jobs.replay(brokers, stored))


def main() -> None:
    cli.run("tbus-fuzz", fuzz)
