"""`tbus bench`: the flags, and what is done with the figures."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.common.text import printable, quote
from tbus.conformance.engine.command_line import (
    AllowPlainTokenOption,
    CafileOption,
    CertfileOption,
    KeyfileOption,
    TokenFileOption,
    check_above_zero,
    check_writable,
    flag,
    read_credentials,
    run_interruptibly,
)
from tbus.conformance.suites.tbus.flags import ADDRESS_HELP, read_address, read_tls
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.tbus.constants import LEVEL_SEPARATOR, WILDCARD
from tbus.spec.protocols.tbus.flags import DialectOption, read_dialect

from .clients import PREFIX, TIMEOUT, Broker
from .shapes import DEFAULT_SHAPES, SHAPES

_SECONDS, _MOST_SECONDS = 2.5, 600
_RATE = 1000


def bench(
    address: Annotated[str | None, Argument(metavar="ADDRESS", help=ADDRESS_HELP)] = None,
    spawn: Annotated[
        str | None, flag("--spawn", "Start and stop the broker with this command.", "'CMD {port}'")
    ] = None,
    shape: Annotated[
        list[str] | None,
        flag(
            "--shape",
            f"One of {', '.join(SHAPES)} (default: the first {len(DEFAULT_SHAPES)}). Repeatable.",
            "NAME",
        ),
    ] = None,
    seconds: Annotated[
        float, flag("--seconds", f"For each broker and shape (default {_SECONDS}).", "S")
    ] = _SECONDS,
    rate: Annotated[
        int, flag("--rate", f"Measure latency at so many a second (default {_RATE}).", "N")
    ] = _RATE,
    timeout: Annotated[
        float, flag("--timeout", f"How long the broker may be silent (default {TIMEOUT}).", "S")
    ] = TIMEOUT,
    topic_prefix: Annotated[
        str, flag("--topic-prefix", f"Use only topics below it (default {PREFIX}).", "TOPIC")
    ] = PREFIX,
    id_prefix: Annotated[
        str, flag("--id-prefix", f"Begin each client id with it (default {PREFIX}).", "TEXT")
    ] = PREFIX,
    json: Annotated[Path | None, flag("--json", "Write the results as JSON.", "FILE")] = None,
    plot: Annotated[Path | None, flag("--plot", "Draw the results.", "FILE.svg")] = None,
    dialect: DialectOption = None,
    cafile: CafileOption = None,
    certfile: CertfileOption = None,
    keyfile: KeyfileOption = None,
    token_file: TokenFileOption = None,
    allow_plain_token: AllowPlainTokenOption = False,
) -> int:
    """Measure a broker's throughput and latency beside the reference broker, checking every byte.

    Exit 0: it was measured. Exit 1: it lost, repeated, reordered or damaged something, or stopped.
    Exit 2: it could not be measured.
    """
    # These render the wire module, which `--help` must not wait for.
    from .report import Report
    from .session import measure
    from .tbus_speaker import TBusSpeaker

    target = read_address(address, spawn) or str(spawn)
    shapes = _read_shapes(shape)
    check_above_zero({"--seconds": seconds, "--rate": rate, "--timeout": timeout})
    if max(seconds, timeout) > _MOST_SECONDS:
        raise CannotDo(f"--seconds and --timeout must be at most {_MOST_SECONDS}")
    if plot and plot.suffix.lower() != ".svg":
        raise CannotDo(f"--plot draws SVG, so its file must end in .svg, unlike {plot}")
    token = read_credentials(token_file, allows_plain=allow_plain_token).main
    broker_at = partial(
        Broker,
        speaker=TBusSpeaker(read_dialect(dialect), token),
        tls=read_tls(address, Tls(cafile, certfile, keyfile)),
        is_private=token is not None and not allow_plain_token,
        topic_prefix=_read_prefix(topic_prefix),
        id_prefix=printable(id_prefix),
        timeout=timeout,
    )
    for path in filter(None, (json, plot)):
        check_writable(path)

    report = Report(str(target), seconds)
    run_interruptibly(measure(broker_at, target, report, shapes, rate))
    if json:
        json.write_text(report.as_json(), encoding="utf-8")
    if report.fault:
        print(f"FAULT: {printable(report.fault)}.\nA broker at fault gets no figures.")
        return Exit.AT_FAULT
    if plot:
        plot.write_text(report.as_svg(), encoding="utf-8")
    report.show()
    return Exit.FINE


def _read_shapes(given: list[str] | None) -> list[str]:
    names = [name.strip() for each in given or DEFAULT_SHAPES for name in each.split(",")]
    for name in names:
        if name not in SHAPES:
            raise CannotDo(f"--shape must be one of {', '.join(SHAPES)}, not {quote(name)}")
    return list(dict.fromkeys(names))


def _read_prefix(text: str) -> str:
    prefix = text.removesuffix(LEVEL_SEPARATOR)
    if not prefix or WILDCARD in prefix or not prefix.isprintable():
        raise CannotDo(f"--topic-prefix must be a topic without {WILDCARD}, not {quote(text)}")
    return prefix
