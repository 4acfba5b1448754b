"""What each tool does."""

import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterable
from importlib import import_module
from itertools import islice, repeat

from tbus.client.errors import InvalidPayload, TBusError
from tbus.common.errors import CannotDo
from tbus.common.text import printable, quote

from . import streams
from .brokered import Brokered, client_for
from .bus import Bus, Handler, Received, Role, Unanswered
from .streams import Output, complain, shown
from .waiting import Backlog, Ending

_FINE, _UNANSWERED = 0, 1
_LONGEST_TOPIC_VARIABLE = 4096


def run(tool: str, options: Namespace) -> int:
    on_any_bus = {"pub": _pub, "request": _request, "sub": _sub, "watch": _sub, "serve": _serve}
    try:
        if tool in on_any_bus:
            on_any_bus[tool](_bus(options), options)
        else:
            {"capabilities": _capabilities, "failed": _failed}[tool](options)
    except Unanswered as error:
        complain(options.program, error)
        return _UNANSWERED
    except TBusError as error:
        raise CannotDo(str(error).replace("set max_packet", "give --max-packet")) from None
    return _FINE


def _bus(options: Namespace) -> Bus:
    has_scheme = options.address.lower().startswith("direct://")
    if options.protocol == "direct" or (has_scheme and not options.protocol):
        try:  # by name, so that the generated client does without it
            bus: Bus = import_module(".direct", __package__).Direct(options)
        except ModuleNotFoundError:
            raise CannotDo("this client is for TBus; the command tbus speaks Direct") from None
        return bus
    if options.listen:
        raise CannotDo("--listen needs --protocol direct")
    return Brokered(options)


def _hint(options: Namespace, text: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        complain(options.program, text)


def _payloads(options: Namespace) -> Iterable[bytes]:
    if options.payload is None:
        if sys.stdin and sys.stdin.isatty():
            _hint(options, "each line that you type is sent; Ctrl-D ends")
        return islice(streams.read_lines(is_raw=options.raw), options.count)
    payload = streams.read_all() if options.payload == "-" else os.fsencode(options.payload)
    return repeat(payload, options.count or 1)


def _pub(bus: Bus, options: Namespace) -> None:
    payloads = _payloads(options)

    def publish_all() -> None:
        for number, payload in enumerate(payloads, 1):
            try:
                bus.publish(payload)
            except InvalidPayload as error:
                where = f"stopped at line {number}: " if options.payload is None else ""
                raise InvalidPayload(f"{where}{error}") from None

    with bus:
        if options.payload is None:  # stdin may be silent for long, while the broker refuses
            ending = Ending()
            ending.after(publish_all)
            ending.wait(bus)
            ending.raise_any()
        else:
            publish_all()
        bus.finish()


def _request(bus: Bus, options: Namespace) -> None:
    payloads, output = _payloads(options), Output()
    is_single = options.payload is not None and options.count is None
    with bus:
        for payload in payloads:
            response = bus.request(payload)
            if options.json:
                output.record(options.topic, response)
            else:
                output.payload(response, b"" if is_single or response.endswith(b"\n") else b"\n")


def _record(output: Output, message: Received) -> None:
    output.record(message.topic, message.payload, request=message.is_request, time=message.time)


def _sub(bus: Bus, options: Namespace) -> None:
    output = Output()

    def show(message: Received) -> None:
        if options.json:
            _record(output, message)
        elif options.raw:
            output.payload(message.payload, b"\n")
        else:
            output.line(f"{printable(message.topic)}\t{shown(message.payload)}")

    _receive(bus, options, Role.WATCH if options.watch else Role.SUBSCRIBE, show, output)


def _serve(bus: Bus, options: Namespace) -> None:
    command, output = options.command, Output() if options.json else None
    if command and not shutil.which(command[0]):
        raise CannotDo(f"cannot run {quote(command[0])}: there is no such program")

    def answer(message: Received) -> bytes:
        if output:
            _record(output, message)
        if not command:
            return message.payload
        # A requester chooses the topic, and must not be able to end the service with it.
        environment = os.environ | {"TBUS_TOPIC": printable(message.topic, _LONGEST_TOPIC_VARIABLE)}
        done = subprocess.run(
            command, input=message.payload, stdout=subprocess.PIPE, env=environment
        )
        if done.returncode:
            why = f"exited with {done.returncode}"
            complain(options.program, f"{command[0]} {why}: no response sent")
            raise Unanswered(f"the command {why}")
        return done.stdout

    _receive(bus, options, Role.SERVE, answer, output)


def _receive(
    bus: Bus, options: Namespace, role: Role, handler: Handler, output: Output | None
) -> None:
    """Run `handler` until the count or the timeout is reached, it fails, or the connection ends."""
    ending, handled = Ending(), 0

    def counted(message: Received) -> bytes | None:
        nonlocal handled
        is_surplus = options.count and handled >= options.count and not message.is_owed
        if is_surplus or (role is Role.SERVE and not message.is_request):
            return None
        handled += 1
        try:
            return handler(message)
        except Unanswered:
            raise
        except Exception as error:
            ending.reach(error)
            return None
        finally:
            if handled == options.count:
                ending.reach()

    def tell_of_drops(total: int) -> None:
        complain(options.program, f"the output is too slow, so {total} messages were left out")

    backlog = Backlog(counted, tell_of_drops) if role is Role.WATCH else None
    with bus:
        bus.receive(role, backlog.add if backlog else counted, lambda: not ending.is_reached)
        _hint(options, f"waiting on {', '.join(options.filters)}; Ctrl-C stops")
        try:
            ending.wait(bus, options.timeout, output.check_reader if output else lambda: None)
        except KeyboardInterrupt:
            return
        if not ending.is_reached:
            bus.finish()
            if backlog:
                backlog.finish()
        ending.raise_any()
    if options.count and handled < options.count:
        raise Unanswered(f"{handled} of {options.count} came in {options.timeout:g} s")


def _capabilities(options: Namespace) -> None:
    output = Output()
    with client_for(options) as client:
        output.line(json.dumps(client.capabilities(options.timeout)))


def _failed(options: Namespace) -> None:
    if not options.id:
        raise CannotDo("failed needs the --id of the client whose messages they are")
    output, client = Output(), client_for(options)
    if options.replay is not None:
        output.line(f"{client.replay_failed(options.replay or None)} will be replayed")
    elif options.discard is not None:
        output.line(f"{client.discard_failed(options.discard or None)} discarded")
    else:
        for each in client.failed_messages():
            reason = "will be replayed" if each.is_replayed else printable(each.reason)
            line = f"{each.id}\t{printable(each.topic)}\t{shown(each.payload)}\t{reason}"
            fields = vars(each) | {"payload": each.payload.hex()}
            output.line(json.dumps(fields) if options.json else line)
