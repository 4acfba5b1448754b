"""tbus-conform: the flags, and what is done with the report."""

import contextlib
import importlib
import inspect
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.constants import REPLY_SECONDS
from tbus.spec.protocols.tbus.flags import DialectOption, extension_option

from .engine.command_line import (
    AllowPlainTokenOption,
    CafileOption,
    CertfileOption,
    KeyfileOption,
    TokenFileOption,
    check_above_zero,
    flag,
    program_name,
    run_interruptibly,
)
from .engine.pace import DEPTH_SECONDS
from .engine.signals import unblock_signals
from .suites.direct import flags as direct_flags
from .suites.mqtt import flags as mqtt_flags
from .suites.tbus import flags as tbus_flags

if TYPE_CHECKING:
    from .engine.case import Case
    from .engine.front import Front
    from .engine.settings import Settings
    from .engine.suite import Suite
    from .reports.outputs import Outputs

# Each is a package in `suites`, whose `front.py` has a `FRONT`.
_PROTOCOLS = {"tbus": tbus_flags.TAKES, "mqtt": mqtt_flags.TAKES, "direct": direct_flags.TAKES}
_DEFAULT = "tbus"
_FOR_SERVERS = "ADDRESS", "--spawn", "--client-limit", "--disruptive", "--after"


def conform(
    context: Context,
    address: Annotated[
        str | None,
        Argument(metavar="ADDRESS", help=tbus_flags.ADDRESS_HELP),
    ] = None,
    protocol: Annotated[
        str,
        Option(
            metavar="|".join(_PROTOCOLS),
            help="mqtt checks an MQTT 3.1.1 broker, by default on port 1883. direct checks a "
            "directory, by default on port 5055, or with --client a node.",
            show_default=False,
            autocompletion=lambda: [*_PROTOCOLS],
        ),
    ] = _DEFAULT,
    spawn: Annotated[
        str | None,
        flag(
            "--spawn",
            "Start and stop the broker with this command. Implies --disruptive.",
            "'CMD {port}'",
        ),
    ] = None,
    client: Annotated[
        str | None,
        flag(
            "--client",
            "Check a client, through the driver that this starts.",
            "'CMD {host} {port}'",
        ),
    ] = None,
    disruptive: Annotated[
        bool,
        flag(
            "--disruptive",
            "Nobody else uses the broker: also test the mesh, the store's limit and overload.",
        ),
    ] = False,
    profile: tbus_flags.ProfileOption = "full",
    may_store: tbus_flags.MayStoreOption = False,
    client_limit: Annotated[
        int | None,
        flag("--client-limit", "The client limit that the broker was started with.", "N"),
    ] = None,
    only: Annotated[
        list[str] | None,
        flag("--only", "Run only this rule, group (MESH) or case. Repeatable.", "ID"),
    ] = None,
    skip: Annotated[
        list[str] | None, flag("--skip", "Leave out this rule, group or case. Repeatable.", "ID")
    ] = None,
    after: Annotated[
        list[str] | None,
        flag(
            "--after",
            "Run this case before the selected ones, and do not judge it. Repeatable.",
            "ID",
        ),
    ] = None,
    extension: Annotated[
        list[str] | None,
        extension_option("Test this extension, even if the broker does not list it."),
    ] = None,
    list_cases: Annotated[bool, flag("--list", "List the selected cases, and run none.")] = False,
    explain: Annotated[
        str | None,
        flag("--explain", "Print a rule, its reason and its cases, and run none.", "RULE"),
    ] = None,
    strict: Annotated[bool, flag("--strict", "A warning fails the run.")] = False,
    published_only: Annotated[
        bool, flag("--published-only", "Only warn about what the publication does not print (‡).")
    ] = False,
    require_all: Annotated[
        bool, flag("--require-all", "A skip that --skip did not ask for fails the run.")
    ] = False,
    known_failures: Annotated[
        Path | None, flag("--known-failures", "Rules or cases that may fail, one a line.", "FILE")
    ] = None,
    wait: Annotated[
        float,
        flag("--wait", "Wait this long for the broker to listen, or a driver to greet.", "S"),
    ] = 0,
    timeout: Annotated[
        float, flag("--timeout", f"How long a reply may take (default {REPLY_SECONDS}).", "S")
    ] = REPLY_SECONDS,
    depth_seconds: Annotated[
        float,
        flag(
            "--depth-seconds",
            f"How long a case may wait for a slow broker to get through many items (default "
            f"{DEPTH_SECONDS}). More goes deeper.",
            "S",
        ),
    ] = DEPTH_SECONDS,
    jobs: Annotated[int | None, flag("--jobs", "Run at most this many cases at once.", "N")] = None,
    json: Annotated[Path | None, flag("--json", "Write the results as JSON.", "FILE")] = None,
    junit: Annotated[
        Path | None, flag("--junit", "Write the results as JUnit XML.", "FILE")
    ] = None,
    html: Annotated[
        Path | None, flag("--html", "Write the results as one web page.", "FILE")
    ] = None,
    pcap: Annotated[
        Path | None, flag("--pcap", "Write the run's exchanges for Wireshark.", "FILE")
    ] = None,
    detect_dialect: Annotated[
        bool, flag("--detect-dialect", "Print the broker's dialect file, and run no case.")
    ] = False,
    dialect: DialectOption = None,
    version: cli.VersionOption = False,
    cafile: CafileOption = None,
    certfile: CertfileOption = None,
    keyfile: KeyfileOption = None,
    token_file: TokenFileOption = None,
    allow_plain_token: AllowPlainTokenOption = False,
    restricted_token_file: Annotated[
        Path | None,
        flag("--restricted-token-file", "A token with few rights, to test refusals.", "FILE"),
    ] = None,
    user: mqtt_flags.UserOption = None,
    password_file: mqtt_flags.PasswordFileOption = None,
    allow_plain_password: mqtt_flags.AllowPlainPasswordOption = False,
    topic_prefix: mqtt_flags.TopicPrefixOption = None,
) -> int:
    """Check a broker, a directory or a client against its protocol's rules.

    Exit 0: it conforms. Exit 1: it is at fault. Exit 2: it could not be checked.
    """
    flags = SimpleNamespace(**locals())
    from .engine import selection
    from .reports.explain import explanation
    from .reports.outputs import Outputs

    front = _front_for(protocol := protocol.strip().lower())(flags)
    specification = front.specification
    role = front.server_role if client is None else specification.client_role
    paths = {"json_report": json, "junit": junit, "html": html, "pcap": pcap}
    written = {} if list_cases or explain is not None else paths
    target = client or spawn or address or ""
    with Outputs(written, specification, role=role, target=target, details=front.details) as out:
        _refuse_flags(flags, protocol, front.server_role)
        if explain is not None:
            print(*explanation(explain, specification, front.suite), sep="\n")
            return cli.Exit.FINE
        listed = [name for argument in only or [] for name in argument.split(",") if list_cases]
        lists_client = {*map(specification.role_of, listed)} == {specification.client_role}
        suite = front.suite(specification.client_role if lists_client else role)
        chosen = front.select(suite, only=only or (), skip=skip or (), after=after or ())
        if list_cases:
            _list([case for case in chosen.selected if case not in chosen.skipped])
            return cli.Exit.FINE

        numbers = {"--timeout": timeout, "--depth-seconds": depth_seconds, "--jobs": jobs}
        check_above_zero({**numbers, "--client-limit": client_limit, "--wait": wait or None})
        known = selection.known_failures(suite, known_failures) if known_failures else {}
        settings = front.settings(
            **vars(chosen),
            program=program_name("conform"),
            spawn=spawn,
            client=client,
            disruptive=disruptive or spawn is not None,
            client_limit=client_limit,
            known_failures=known,
            strict=strict,
            published_only=published_only,
            require_all=require_all,
            wait=wait,
            jobs=jobs,
            timeout=timeout,
            keep_exchanges=pcap is not None,
        )
        if (text := front.other_job(settings)) is not None:
            print(text, end="")
            return cli.Exit.FINE
        check: Callable[..., int] = context.obj or _check  # the pytest plug-in runs the cases later
        return check(suite, settings, out)


def _front_for(protocol: str) -> "type[Front]":
    if protocol not in _PROTOCOLS:
        raise CannotDo(
            f"--protocol must be {' or '.join(_PROTOCOLS)}, not {protocol!r}: a suite needs rules "
            "and cases, which a schema does not give. To test a server from a schema alone, use "
            "tbus fuzz"
        )
    front: type[Front] = importlib.import_module(f"{__package__}.suites.{protocol}.front").FRONT
    return front


def _refuse_flags(flags: SimpleNamespace, protocol: str, server_role: str) -> None:
    """Those that are for another protocol, or for a server when a client is checked."""
    given = [
        "ADDRESS" if name == "address" else f"--{name.replace('_', '-')}"
        for name, parameter in inspect.signature(conform).parameters.items()
        if getattr(flags, name) not in (parameter.default, [])
    ]
    for name in given:
        takers = [each for each, takes in _PROTOCOLS.items() if name in takes.flags]
        if takers and protocol not in takers:
            needs = f"needs --protocol {' or '.join(takers)}"
            why = needs if protocol == _DEFAULT else f"cannot go with --protocol {protocol}"
            raise CannotDo(f"{name} {why}")
    for name in given if flags.client is not None else ():
        if name in (*_FOR_SERVERS, *_PROTOCOLS[protocol].for_servers):
            raise CannotDo(f"{name} is for checking a {server_role}, and cannot go with --client")
    if flags.client is not None and "{port}" not in flags.client:
        raise CannotDo("the --client command must contain {port}, where the suite's port goes")


def _list(cases: "list[Case]") -> None:
    unblock_signals()
    for case in cases:
        needs = "--spawn" if case.own_server else "--disruptive" if case.disruptive else ""
        level = case.rule.level + "‡" * case.inferred
        print(f"{case.id}\t{level}\t{case.title}" + (f" [{needs}]" if needs else ""))


def _check(suite: "Suite", settings: "Settings", outputs: "Outputs") -> int:
    from .engine.split_run import SplitRun
    from .reports import terminal

    with contextlib.closing(SplitRun(suite, settings)) as run, terminal.progress_bar() as progress:
        report = run_interruptibly(run.check(progress))
    try:
        outputs.write(report)
    finally:
        terminal.show(report, outputs.paths)
    if report.exit_code == cli.Exit.NOT_DONE:
        raise CannotDo(report.unfinished)
    return report.exit_code


def main(name: str = "tbus-conform") -> None:
    cli.run(name, conform)
