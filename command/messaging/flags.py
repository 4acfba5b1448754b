"""The arguments of each tool."""

import math
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any, NoReturn

from tbus.common.errors import CannotDo
from tbus.common.version import VERSION
from tbus.spec.protocols.tbus.constants import DEFAULT_REQUEST_TIMEOUT

from . import TOOLS

TOKEN_VARIABLE = "TBUS_TOKEN"
_POSITIONAL = "\0"  # marks the words after `--`; no real argument can hold it


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CannotDo(f"{message.replace(_POSITIONAL, '')} (see {self.prog} --help)")


def parse(tool: str, program: str, words: list[str], *, is_standalone: bool) -> Namespace:
    # argparse mishandles `--` among intermixed arguments.
    split = words.index("--") if "--" in words else len(words)
    words, rest = words[:split], words[split + 1 :]
    if tool != "serve":
        words, rest = words + [_POSITIONAL + each for each in rest], []
    parser = parser_of(tool, program, is_standalone=is_standalone)
    # It would also take -hello for -h, and exit with 0.
    surplus = [each for each in words if each.startswith("-h") and each != "-h"]
    if not surplus:
        options, surplus = parser.parse_known_intermixed_args(words)
    if surplus:
        parser.error(f"unrecognized arguments: {' '.join(surplus)}{_advice(tool, surplus[0])}")
    options.command = rest
    return options


def _advice(tool: str, surplus: str) -> str:
    if tool in ("pub", "request") and not surplus.startswith("-"):
        return "; put a TEXT with spaces in quotes"
    if tool in ("pub", "request"):
        return "; write -- before a TEXT that begins with a dash"
    return "; write -- before the COMMAND" if tool == "serve" else ""


def parser_of(tool: str, program: str, *, is_standalone: bool = False) -> ArgumentParser:
    parser = Parser(program, description=TOOLS[tool])
    parser.set_defaults(reconnect=False, error_replies=False, watch=tool == "watch", raw=False)
    parser.set_defaults(dialect=None, extension=None, session_store=None, max_packet=None)
    parser.set_defaults(protocol=None, listen=None)
    parser.add_argument(
        "address",
        metavar="ADDRESS",
        type=_word,
        help="host, host:port, tbus://host:port, tbuss://host:port for TLS, "
        "tbus+unix:///path, or retcp://host:port for a session. "
        "Join several by commas to fail over.",
    )
    if tool in ("pub", "request"):
        _add_sending(parser, tool)
    elif tool in ("sub", "watch", "serve"):
        _add_receiving(parser, tool)
    elif tool == "failed":
        _add_failed(parser)
    else:
        _add_timeout(parser, "Seconds after which silence means a plain broker (default 1).", 1)
    if tool in ("pub", "sub", "watch", "serve"):
        _add_switch(parser, "--reconnect", "Outlive a lost connection.")
    meaning = "Keep trying this long to make the first connection."
    parser.add_argument("--wait", type=_seconds, default=0, metavar="S", help=meaning)
    if not is_standalone:
        parser.add_argument("--dialect", metavar="FILE", help="The broker's dialect file.")
        parser.add_argument(
            "--extension",
            metavar="NAME|PATH",
            action="append",
            help="A vendor's extension, which is run as Python. Repeatable.",
        )
        if tool in ("pub", "sub", "request", "serve"):
            _add_protocol(parser, tool)
    _add_identity(parser, tool)
    parser.add_argument(
        "--version", action="version", version=f"tbus {VERSION}", help="Show the version."
    )
    return parser


def _add_sending(parser: ArgumentParser, tool: str) -> None:
    parser.add_argument("topic", metavar="TOPIC", type=_word, help="Where to send it.")
    parser.add_argument(
        "payload",
        metavar="TEXT",
        type=_word,
        nargs="?",
        help="The payload, or - for all of stdin. Without it, each line of stdin is one.",
    )
    _add_count(parser, "Send TEXT this many times, or at most this many lines.")
    _add_switch(parser, "--raw", "Cut stdin at LF only, and keep a CR or a BOM.")
    _add_switch(parser, "--priority", "Set the Priority flag.")
    meaning = "The largest packet that the broker takes, if it does not say."
    parser.add_argument("--max-packet", type=_count, metavar="BYTES", help=meaning)
    if tool == "pub":
        _add_timeout(parser, "Seconds for which the broker keeps a message that nobody takes.", 0)
        return
    _add_timeout(parser, f"Seconds to wait for a response (default {DEFAULT_REQUEST_TIMEOUT}).", 0)
    _add_switch(parser, "--json", "Print each response as a line of JSON.")
    _add_switch(parser, "--no-store", "Do not wait for a subscriber to appear.")
    _add_switch(parser, "--error-replies", "Fail at once if the broker says no response will come.")


def _add_receiving(parser: ArgumentParser, tool: str) -> None:
    parser.add_argument(
        "filters",
        metavar="FILTER",
        type=_word,
        nargs="+",
        help="A topic, or a prefix such as 'sensors/#'. Repeatable.",
    )
    _add_count(parser, "Exit after this many.")
    _add_timeout(parser, "Exit after this many seconds; with 1 if --count was not reached.", None)
    _add_switch(parser, "--literal", "Accept filters that look as if they could never match.")
    if tool == "serve":
        parser.usage = "%(prog)s [FLAGS] ADDRESS FILTER... [-- COMMAND...]"
        parser.description = (
            "Answer matching requests. A COMMAND after `--` gets the payload on stdin and the "
            "topic in $TBUS_TOPIC, and prints the response. Without one, the payload is echoed."
        )
        _add_switch(parser, "--json", "Print each request as a line of JSON.")
        _add_switch(parser, "--error-replies", "Tell the requester when COMMAND fails.")
        return
    form = parser.add_mutually_exclusive_group()
    _add_switch(form, "--json", "Print each message as a line of JSON.")
    _add_switch(form, "--raw", "Print only the payloads, unescaped unless to a terminal.")
    if tool == "sub":
        _add_switch(parser, "--watch", "The same as the command watch.")


def _add_protocol(parser: ArgumentParser, tool: str) -> None:
    parser.add_argument(
        "--protocol",
        choices=("tbus", "direct"),
        help="With direct, ADDRESS is a directory's, or - for $TBUS_DIRECTORY, and topics are "
        "written as in 'sensors.*'.",
    )
    if tool in ("sub", "serve"):
        parser.add_argument(
            "--listen",
            metavar="ADDRESS",
            action="append",
            help="For --protocol direct: host, host:port, unix:PATH or relay (default: loopback).",
        )


def _add_failed(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    for flag, effect in (("--replay", "Try again at the next connection"), ("--discard", "Delete")):
        choice.add_argument(
            flag, type=_count, nargs="*", metavar="N", help=f"{effect}: these, or all."
        )
    _add_switch(choice, "--json", "Print JSON lines, with payloads in hex.")


def _add_identity(parser: ArgumentParser, tool: str) -> None:
    is_watch = tool == "watch"
    meaning = "How the random client id begins." if is_watch else "The client id (default: random)."
    parser.add_argument("--id", metavar="ID", help=meaning)
    files = {
        "--cafile": "Use TLS, and trust these authorities, not the system's.",
        "--certfile": "Use TLS, and show this client certificate.",
        "--keyfile": "The key of --certfile.",
        "--token-file": f"Log in with the token in it, or else in {TOKEN_VARIABLE}.",
    }
    if not is_watch:
        files["--session-store"] = (
            "For a retcp:// address. By default, with --id, a file in the user's state folder."
        )
    for flag, meaning in files.items():
        parser.add_argument(flag, metavar="FILE", help=meaning)
    _add_switch(parser, "--allow-plain-token", "Send the token to another machine without TLS too.")


def _add_switch(parser: Any, flag: str, meaning: str) -> None:
    parser.add_argument(flag, action="store_true", help=meaning)


def _add_count(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("--count", type=_count, metavar="N", help=meaning)
    # Here and below, the short form is in use, and other flags would make it ambiguous.
    parser.add_argument("--c", type=_count, dest="count", help=SUPPRESS)


def _add_timeout(parser: ArgumentParser, meaning: str, default: float | None) -> None:
    parser.add_argument("--timeout", type=_seconds, default=default, metavar="S", help=meaning)
    parser.add_argument("--t", type=_seconds, default=default, dest="timeout", help=SUPPRESS)


def _word(text: str) -> str:
    return text.removeprefix(_POSITIONAL)


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19 and int(text)):
        raise ArgumentTypeError(f"must be a number from 1, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"must be a number of seconds from 0, not {text!r}")
