"""Publish, subscribe, request and serve from the shell."""

import argparse
import json
import logging
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tbus.codec.wire import DEFAULT_PORT, DEFAULT_REQUEST_TIMEOUT
from tbus.common.text import printable
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX
from tbus.spec.protocols.tbus.urls import parse_url

from . import (
    HandlerFailed,
    Message,
    RequestEvicted,
    RequestFailed,
    TBusClient,
    TBusError,
    TimedOut,
    __version__,
    package,
)
from .core.topics import check_filter, check_topic
from .extensions.capabilities import DEFAULT_SECONDS
from .shell.destination import without_session_scheme
from .wire_format import WireFormat

_FINE, _UNANSWERED, _CANNOT_DO, _INTERRUPTED = 0, 1, 2, 130
_TOKEN_VARIABLE = "TBUS_TOKEN"
_LONGEST_TOKEN_FILE = 1 << 20
_TLS_FILES = {
    "--cafile": "and trust these authorities in place of the system's",
    "--certfile": "and show this client certificate",
    "--keyfile": "with this key for --certfile",
}


def _complain(problem: object) -> None:
    print(f"{package.NAME}: {printable(str(problem))}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message} (see --help)")
        sys.exit(_CANNOT_DO)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=f"python -m {package.NAME}", description=__doc__)
    parser.add_argument("--version", action="version", version=f"{package.NAME} {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., int], topic: str | None) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        each.set_defaults(run=run, reconnect=False, error_replies=False, watch=False)
        each.set_defaults(dialect=None, extension=None)
        each.add_argument(
            "address",
            metavar="ADDRESS",
            help="host, host:port, tbus://host:port, tbuss://host:port for TLS, "
            "or retcp://host:port for a session",
        )
        if topic:
            each.add_argument("topic", metavar=topic)
        if not package.IS_STANDALONE:
            each.add_argument("--dialect", metavar="FILE", help="the broker's dialect file")
            each.add_argument(
                "--extension",
                metavar="NAME|PATH",
                action="append",
                help="a vendor's extension; repeatable",
            )
        each.add_argument("--id", help="the client id (default: a random one)")
        each.add_argument(
            "--session-store",
            metavar="FILE",
            help="for a retcp:// address (default: with --id, a file in the user's state folder; "
            "without, :memory:)",
        )
        for flag, what in _TLS_FILES.items():
            each.add_argument(flag, metavar="FILE", help=f"use TLS, {what}")
        each.add_argument(
            "--token-file",
            metavar="FILE",
            help=f"log in with the token in this file (default: ${_TOKEN_VARIABLE}, if it is set)",
        )
        each.add_argument(
            "--allow-plain-token",
            action="store_true",
            help="send the token without TLS to another machine too",
        )
        return each

    pub, sub = command("pub", _pub, "TOPIC"), command("sub", _sub, "FILTER")
    request, serve = command("request", _request, "TOPIC"), command("serve", _serve, "FILTER")
    for each, timeout in (
        (pub, "seconds for which the broker keeps it if nobody takes it"),
        (request, f"seconds to wait (default: {DEFAULT_REQUEST_TIMEOUT})"),
    ):
        each.add_argument("payload", metavar="PAYLOAD", help="text, or - to read stdin")
        each.add_argument("--priority", action="store_true", help="set the Priority flag")
        each.add_argument("--timeout", type=float, default=0, metavar="S", help=timeout)
        # --token-file would make this short form ambiguous.
        each.add_argument("--t", type=float, default=0, dest="timeout", help=argparse.SUPPRESS)
    request.add_argument("--no-store", action="store_true", help="do not wait for a subscriber")
    for each, effect in (
        (request, "fail at once if the broker reports that no response will come"),
        (serve, "tell the requester when COMMAND fails"),
    ):
        each.add_argument("--error-replies", action="store_true", help=effect)
    command("capabilities", _capabilities, None).add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_SECONDS,
        metavar="S",
        help="seconds after which silence means a plain broker (default: %(default)g)",
    )
    failed = command("failed", _failed, None)
    choice = failed.add_mutually_exclusive_group()
    for flag, effect in (("--replay", "try again at the next connection"), ("--discard", "delete")):
        choice.add_argument(
            flag, type=_count, nargs="*", metavar="N", help=f"{effect} these, or all"
        )
    choice.add_argument(
        "--json", action="store_true", help="print JSON lines, with payloads in hex"
    )
    for each in (sub, serve):
        each.add_argument("--count", type=_count, metavar="N", help="exit after this many")
        # This short form is in use, and --cafile would make it ambiguous.
        each.add_argument("--c", type=_count, dest="count", help=argparse.SUPPRESS)
        each.add_argument("--reconnect", action="store_true", help="outlive a lost connection")
    sub.add_argument("--json", action="store_true", help="print JSON lines, with payloads in hex")
    sub.add_argument(
        "--watch", action="store_true", help="take nothing: what is shown is still stored"
    )
    serve.add_argument(
        "command",
        metavar="COMMAND",
        nargs="*",
        help="after --: gets the payload on stdin and $TBUS_TOPIC, and prints the response "
        "(default: echo the payload)",
    )
    return parser


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"must be a number from 1, not {text!r}")
    return int(text)


def _payload(options: argparse.Namespace) -> bytes:
    return sys.stdin.buffer.read() if options.payload == "-" else os.fsencode(options.payload)


def _token(options: argparse.Namespace) -> str | Callable[[], str] | None:
    """Never an argument, which `ps` would show, and not inherited by the command of `serve`."""
    inherited = os.environ.pop(_TOKEN_VARIABLE, "").strip()
    if options.token_file is None:
        return inherited or None

    def read() -> str:
        with open(options.token_file, "rb") as file:
            data = file.read(_LONGEST_TOKEN_FILE)
        return data.decode(json.detect_encoding(data), "replace").strip()

    try:
        first = read()
    except OSError as error:  # without the name: it may be the token itself, by mistake
        raise ValueError(f"cannot read the --token-file: {error.strerror}") from None
    if not (first and first.isprintable()):
        raise ValueError("the --token-file must hold a token on one line")
    return read if os.path.isfile(options.token_file) else first  # a pipe can be read only once


def _shown(payload: bytes) -> str:
    return printable(payload.decode(errors="backslashreplace"))


def _pub(client: TBusClient, options: argparse.Namespace) -> int:
    """publish a message"""
    check_topic(options.topic)
    payload = _payload(options)
    with client:
        client.publish_message(options.topic, payload, options.priority, options.timeout)
        client.flush()
    return _FINE


def _request(client: TBusClient, options: argparse.Namespace) -> int:
    """send a request, and print the response"""
    check_topic(options.topic)
    payload = _payload(options)
    with client:
        try:
            response = client.request(
                options.topic,
                payload,
                priority=options.priority,
                timeout=options.timeout,
                store=not options.no_store,
            )
        except (TimedOut, RequestEvicted, RequestFailed) as error:
            _complain(error)
            return _UNANSWERED
    if sys.stdout.isatty():
        print(*map(_shown, response.removesuffix(b"\n").split(b"\n")), sep="\n")
    else:
        sys.stdout.buffer.write(response)
    sys.stdout.flush()
    return _FINE


def _capabilities(client: TBusClient, options: argparse.Namespace) -> int:
    """print the broker's extensions, as JSON"""
    with client:
        print(json.dumps(client.capabilities(options.timeout)), flush=True)
    return _FINE


def _failed(client: TBusClient, options: argparse.Namespace) -> int:
    """list, replay or discard the failed messages of a session whose program is not running"""
    if not options.id:
        raise ValueError("failed needs the --id of the client whose messages they are")
    if options.replay is not None:
        print(f"{client.replay_failed(options.replay or None)} will be replayed")
    elif options.discard is not None:
        print(f"{client.discard_failed(options.discard or None)} discarded")
    else:
        for each in client.failed_messages():
            reason = "will be replayed" if each.is_replayed else printable(each.reason)
            line = f"{each.id}\t{printable(each.topic)}\t{_shown(each.payload)}\t{reason}"
            fields = vars(each) | {"payload": each.payload.hex()}
            print(json.dumps(fields) if options.json else line, flush=True)
    return _FINE


def _sub(client: TBusClient, options: argparse.Namespace) -> int:
    """print matching messages, one a line"""

    def show(message: Message) -> None:
        if options.json:
            line = json.dumps({"topic": message.topic, "payload": message.payload.hex()})
        else:
            line = f"{printable(message.topic)}\t{_shown(message.payload)}"
        print(line, flush=True)

    return _handle(client, options, show, requests_only=False)


def _serve(client: TBusClient, options: argparse.Namespace) -> int:
    """answer matching requests"""

    def answer(message: Message) -> bytes | None:
        if not options.command:
            return message.payload
        # A requester chooses the topic, and must not be able to end the service with it.
        environment = os.environ | {"TBUS_TOPIC": printable(message.topic, 4096)}
        done = subprocess.run(
            options.command, input=message.payload, stdout=subprocess.PIPE, env=environment
        )
        if done.returncode:
            _complain(f"{options.command[0]} exited with {done.returncode}: no response sent")
            if options.error_replies:
                raise HandlerFailed(f"the command exited with {done.returncode}")
            return None
        return done.stdout

    return _handle(client, options, answer, requests_only=True)


def _handle(
    client: TBusClient,
    options: argparse.Namespace,
    handler: Callable[[Message], bytes | None],
    *,
    requests_only: bool,
) -> int:
    """Run `handler` until the count is reached, it fails, or the connection ends."""
    check_filter(options.topic)
    ending: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
    handled = 0

    def counted(message: Message) -> bytes | None:
        nonlocal handled
        # Nobody else gets the messages that a group has given to this member.
        is_owed = options.topic.startswith(SHARE_PREFIX) and not message.is_request
        is_surplus = options.count and handled >= options.count and not is_owed
        if is_surplus or (requests_only and not message.is_request):
            return None
        handled += 1
        try:
            return handler(message)
        except HandlerFailed:
            raise
        except Exception as error:
            ending.put(error)
            return None
        finally:
            if handled == options.count:
                ending.put(None)

    with client:
        if options.watch:
            client.watch(options.topic, counted)
        else:
            client._engine.block(client._engine.subscribe(options.topic, counted, requests_only))
        if sys.stderr.isatty():
            _complain(f"subscribed to {options.topic}; Ctrl-C stops")
        try:
            while ending.empty():
                client.wait_closed(0.05)
        except KeyboardInterrupt:
            return _FINE
        if error := ending.get():
            raise error
    return _FINE


def _main() -> int:
    words = sys.argv[1:]
    # argparse loses a trailing list that follows an option.
    split = words.index("--") if words[:1] == ["serve"] and "--" in words else len(words)
    options = _parser().parse_args(words[:split])
    options.command = getattr(options, "command", []) + words[split + 1 :]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not options.reconnect:
        logging.disable()  # the error is raised too, and is told once
    try:
        host, port, is_tls = options.address, DEFAULT_PORT, False
        store = options.session_store
        if not without_session_scheme(host, port)[2]:
            (host, port), is_tls = parse_url(options.address)
        elif not (options.id or store):
            store = ":memory:"  # no later run could know the random id
        client_id = options.id or f"shell-{os.urandom(6).hex()}"
        extensions: Any = options.extension and [*WireFormat().extensions, *options.extension]
        client = TBusClient(
            client_id,
            host,
            port,
            dialect=options.dialect,
            extensions=extensions,
            reconnect=options.reconnect,
            tls=is_tls or None,
            cafile=options.cafile,
            certfile=options.certfile,
            keyfile=options.keyfile,
            error_replies=options.error_replies,
            token=_token(options),
            session_store=store,
            allow_plain_token=options.allow_plain_token,
        )
        return int(options.run(client, options))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FINE
    except (TBusError, ValueError, OSError) as error:
        _complain(error)
        return _CANNOT_DO
    except KeyboardInterrupt:
        return _INTERRUPTED


if __name__ == "__main__":
    sys.exit(_main())
