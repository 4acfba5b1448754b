"""tbus-conform: the flags, and what is done with the report."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.conformance.engine.signals import unblock_signals
from tbus.conformance.suites.mqtt import flags as mqtt_flags
from tbus.conformance.suites.tbus.flags import (
    ADDRESS_HELP,
    MayStoreOption,
    ProfileOption,
    read_address,
    read_tls,
)
from tbus.spec.protocols.tbus.constants import REPLY_SECONDS
from tbus.spec.protocols.tbus.extensions import names, vendors
from tbus.spec.protocols.tbus.flags import (
    DialectOption,
    extension_option,
    read_dialect,
    read_extensions,
)

from .engine.command_line import (
    AllowPlainTokenOption,
    CafileOption,
    CertfileOption,
    KeyfileOption,
    TokenFileOption,
    check_above_zero,
    flag,
    program_name,
    read_credentials,
    run_interruptibly,
)
from .engine.pace import DEPTH_SECONDS
from .transport.credentials import PLAIN_FLAG, Credentials
from .transport.tls import Tls

if TYPE_CHECKING:
    from tbus.conformance.suites.tbus.settings import TBusSettings

    from .engine.case import Case
    from .engine.settings import Settings
    from .engine.suite import Suite
    from .reports.outputs import Outputs


def conform(
    context: Context,
    address: Annotated[
        str | None,
        Argument(metavar="ADDRESS", help=ADDRESS_HELP),
    ] = None,
    protocol: Annotated[
        str,
        Option(
            metavar="tbus|mqtt",
            help="mqtt checks an MQTT 3.1.1 broker, by default on port 1883.",
            show_default=False,
            autocompletion=lambda: ["tbus", "mqtt"],
        ),
    ] = "tbus",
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
    profile: ProfileOption = "full",
    may_store: MayStoreOption = False,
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
    """Check a TBus broker or client, or an MQTT broker, against the protocol's rules.

    Exit 0: it conforms. Exit 1: it is at fault. Exit 2: it could not be checked.
    """
    from .engine import selection
    from .reports.outputs import Outputs

    check: Callable[..., int] = context.obj or _check  # the pytest plug-in runs the cases later
    paths = {"json_report": json, "junit": junit, "html": html, "pcap": pcap}
    numbers = {"--timeout": timeout, "--depth-seconds": depth_seconds, "--jobs": jobs}
    positive = {**numbers, "--client-limit": client_limit, "--wait": wait or None}
    # The settings that mean the same for every protocol.
    shared: dict[str, Any] = {
        "spawn": spawn,
        "disruptive": disruptive or spawn is not None,
        "client_limit": client_limit,
        "strict": strict,
        "require_all": require_all,
        "wait": wait,
        "jobs": jobs,
        "timeout": timeout,
        "keep_exchanges": pcap is not None,
        "program": program_name("conform"),
    }
    if _is_mqtt(protocol):
        from tbus.spec.protocols.mqtt.urls import parse_url

        from .engine.outcome import Details
        from .suites.mqtt.settings import Access, MqttSettings
        from .suites.mqtt.suite import SUITE

        mqtt, target = SUITE.specification, spawn or address or ""
        written = {} if list_cases or explain is not None else paths
        with Outputs(written, mqtt, role=SUITE.role, target=target, details=Details()) as outputs:
            for_tbus = {
                "--client": client,
                "--profile": profile != "full",
                "--may-store": may_store,
                "--extension": extension,
                "--published-only": published_only,
                "--depth-seconds": depth_seconds != DEPTH_SECONDS,
                "--detect-dialect": detect_dialect,
                "--dialect": dialect,
                "--token-file": token_file,
                PLAIN_FLAG: allow_plain_token,
                "--restricted-token-file": restricted_token_file,
            }
            _refuse(for_tbus, "cannot go with --protocol mqtt")
            if explain is not None:
                from .reports.explain import explanation

                print(*explanation(explain, mqtt, lambda role: SUITE), sep="\n")
                return cli.Exit.FINE
            chosen = selection.select(SUITE, only=only or (), skip=skip or (), after=after or ())
            if list_cases:
                _list([case for case in chosen.selected if case not in chosen.skipped])
                return cli.Exit.FINE
            check_above_zero(positive)
            known = selection.known_failures(SUITE, known_failures) if known_failures else {}
            asked = MqttSettings(
                address=read_address(address, spawn, parse=parse_url),
                tls=read_tls(address, Tls(cafile, certfile, keyfile), parse_url),
                access=Access.read(
                    user, password_file, topic_prefix, allows_plain=allow_plain_password
                ),
                known_failures=known,
                **vars(chosen),
                **shared,
            )
            return check(SUITE, asked, outputs)

    for_mqtt = {"--user": user, "--password-file": password_file, "--topic-prefix": topic_prefix}
    _refuse({**for_mqtt, mqtt_flags.PLAIN_FLAG: allow_plain_password}, "needs --protocol mqtt")

    from tbus.conformance.suites.tbus.settings import TBusSettings

    from .suites.tbus.catalog import suite_for
    from .suites.tbus.specification import TBusDetails, specification_for

    extensions = read_extensions(extension)
    built_in = [each for each in extensions if each in names()]
    specification = specification_for(extensions)
    if explain is not None:
        from .reports.explain import explanation

        print(
            *explanation(explain, specification, partial(suite_for, extensions=extensions)),
            sep="\n",
        )
        return cli.Exit.FINE

    from tbus.spec.protocols.tbus.rules import Profile

    if detect_dialect and any(paths.values()):
        raise CannotDo("--detect-dialect runs no case, so it has no report to write")
    subject = client or spawn or address or ""
    role = "broker" if client is None else "client"
    written = {} if list_cases else paths
    with Outputs(
        written, specification, role=role, target=subject, details=TBusDetails()
    ) as outputs:
        if client is not None:
            for_brokers = {"ADDRESS": address, "--spawn": spawn, "--client-limit": client_limit}
            for_brokers |= {"--extension": ", ".join(built_in) or None}
            switches: dict[str, object] = {
                "--disruptive": disruptive or None,
                "--detect-dialect": detect_dialect or None,
            }
            switches |= {
                "--profile": profile if profile != "full" else None,
                "--after": after or None,
            }
            switches |= {"--may-store": may_store or None, PLAIN_FLAG: allow_plain_token or None}
            files = {"--cafile": cafile, "--certfile": certfile, "--keyfile": keyfile}
            files |= {"--token-file": token_file, "--restricted-token-file": restricted_token_file}
            _check_client(client, {**for_brokers, **switches, **files})
        listed = [name for argument in only or [] for name in argument.split(",") if list_cases]
        lists_client = {*map(specification.role_of, listed)} == {"client"}
        suite = suite_for("client" if lists_client else role, extensions)
        chosen = selection.select(
            suite,
            only=only or (),
            skip=skip or (),
            after=after or (),
            extensions=built_in,
            also=[each.name for each in vendors(extensions)],
        )
        chosen_dialect = read_dialect(dialect)
        if list_cases:
            _list([case for case in chosen.selected if case not in chosen.skipped])
            return cli.Exit.FINE

        check_above_zero(positive)
        settings = TBusSettings(
            address=None if client else read_address(address, spawn, ", or else --client"),
            tls=read_tls(address, Tls(cafile, certfile, keyfile)),
            credentials=(
                Credentials()
                if client
                else read_credentials(
                    token_file, restricted_token_file, allows_plain=allow_plain_token
                )
            ),
            client=client,
            dialect=chosen_dialect,
            dialect_path=dialect,
            vendors=vendors(extensions),
            **vars(chosen),
            profile=Profile(profile),
            may_store=may_store,
            depth_seconds=depth_seconds,
            known_failures=selection.known_failures(suite, known_failures)
            if known_failures
            else {},
            published_only=published_only,
            **shared,
        )
        if detect_dialect:
            print(run_interruptibly(_detect(settings)), end="")
            return cli.Exit.FINE
        return check(suite, settings, outputs)


def _is_mqtt(protocol: str) -> bool:
    name = protocol.strip().lower()
    if name not in ("tbus", "mqtt"):
        raise CannotDo(
            f"--protocol must be tbus or mqtt, not {protocol!r}: a suite needs rules and cases, "
            "which a schema does not give. To test a server from a schema alone, use tbus fuzz"
        )
    return name == "mqtt"


def _refuse(flags: Mapping[str, object], why: str) -> None:
    for name, value in flags.items():
        if value:
            raise CannotDo(f"{name} {why}")


def _check_client(command: str, for_brokers: dict[str, object]) -> None:
    for name, value in for_brokers.items():
        if value is not None:
            raise CannotDo(f"{name} is for checking a broker, and cannot go with --client")
    if "{port}" not in command:
        raise CannotDo("the --client command must contain {port}, where the suite's port goes")


def _list(cases: "list[Case]") -> None:
    unblock_signals()
    for case in cases:
        needs = "--spawn" if case.own_server else "--disruptive" if case.disruptive else ""
        level = case.rule.level + "‡" * case.inferred
        print(f"{case.id}\t{level}\t{case.title}" + (f" [{needs}]" if needs else ""))


async def _detect(settings: "TBusSettings") -> str:
    from .suites.tbus.detection import detect_dialect
    from .suites.tbus.harness.target import TBusTarget

    async with TBusTarget.open(settings) as target:
        return await detect_dialect(target, 0 if target.launcher else settings.wait)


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
