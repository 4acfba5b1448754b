"""Direct's messages, written from the publication. It shares no code with the toolkit."""

import socket
import struct
from io import BytesIO
from types import SimpleNamespace

KIND = "exclusive no_subtopic request"
# By type, from 1: the name, the flags from the lowest bit up, and the fields.
LAYOUTS = [
    ("ClientHello", "", "version:H self_id:word"),
    ("SetID", "", "version:H client_id:topic"),
    ("Listen", "ip4 ip6 tcp udp unix", "port:H own:address"),
    ("ReverseRelay", "", "address:address relay_id:Q"),
    ("RelayHello", "", "client_id:topic relay_id:Q"),
    ("Subscribe", f"{KIND} everywhere subsub", "topic:topic sub_id:I priority:h timeout:I"),
    ("SubAck", "resumed", "sub_id:I"),
    ("SubErr", "conflict subtopic no_listen server_fail", "sub_id:I text:string"),
    ("Unsubscribe", "", "topic:topic sub_id:I timeout:I"),
    ("Lookup", "", "topic:topic"),
    ("RplSub", KIND, "topic:topic sub_id:I priority:h expire:I remote:address"),
    ("RplUnsub", "", "topic:topic sub_id:I remote:address"),
    ("Cache", "", "topic:topic expire:I"),
    ("LookupExact", "signal request many", "corr_id:I topic:topic timeout:I max:H"),
    ("ReplyExact", "", "topic:topic expire:I corr_id:I matches:matches"),
    ("Error", "", "text:string"),
    ("Signal", "", "topic:topic sub_id:I body:rest"),
    ("Request", "_ multi", "topic:topic sub_id:I corr_id:I timeout:I body:rest"),
    ("Reply", "_ _ last", "corr_id:I body:rest"),
    ("NoReply", "_ _ no_sub error", "corr_id:I"),
]
TYPES = {name: number for number, (name, _, _) in enumerate(LAYOUTS, 1)}
MATCH = "prefix_n:B sub_id:I priority:h remote:address"


class Malformed(Exception):
    pass


def message(name, like=None, **values):
    """A topic is a tuple of words, and an address is (host, port). Unset flags are false."""
    flags = dict.fromkeys(LAYOUTS[TYPES[name] - 1][1].split(), False)
    return SimpleNamespace(**{**flags, **vars(like or SimpleNamespace()), **values, "name": name})


def covers(pattern, topic):
    return topic[: len(pattern) - 1] == pattern[:-1] if pattern[-1] == "*" else pattern == topic


def stem(topic):
    return topic[:-1] if topic[-1] == "*" else topic


def encode(it):
    _, flags, fields = LAYOUTS[TYPES[it.name] - 1]
    content = _write_all(it, fields)
    return struct.pack(">IBB", len(content), TYPES[it.name], _bits(it, flags)) + content


def _bits(it, flags):
    return sum(bool(getattr(it, flag, False)) << bit for bit, flag in enumerate(flags.split()))


def _write_all(it, fields):
    pairs = (field.split(":") for field in fields.split())
    return b"".join(_write(getattr(it, name), form) for name, form in pairs)


def _write(value, form):
    match form:
        case "word":
            return bytes([len(value)]) + value.encode()
        case "topic":
            return b"".join(_write(word, "word") for word in (*value, ""))
        case "string":
            return _write(len(value), "H") + value.encode()
        case "address":
            return b"\x09" + _write(value[1], "H") + socket.inet_aton(value[0])
        case "matches":
            each = (bytes([_bits(it, KIND)]) + _write_all(it, MATCH) for it in value)
            return _write(len(value), "H") + b"".join(each)
    return value if form == "rest" else struct.pack(f">{form}", value)


async def receive(reader):
    length, number, bits = struct.unpack(">IBB", await reader.readexactly(6))
    if length > 2 << 20:
        raise Malformed("too long")
    stream = BytesIO(await reader.readexactly(length))
    if not 0 < number <= len(LAYOUTS):
        raise Malformed("unknown type")
    name, flags, fields = LAYOUTS[number - 1]
    try:
        values = _read_all(stream, bits, flags, fields)
    except (struct.error, ValueError) as error:
        raise Malformed("bad field") from error
    if stream.read(1):
        raise Malformed("bytes left over")
    return message(name, spare=bits >> len(flags.split()), **values)


def _read_all(stream, bits, flags, fields):
    values = {flag: bool(bits >> bit & 1) for bit, flag in enumerate(flags.split())}
    pairs = (field.split(":") for field in fields.split())
    return values | {name: _read(stream, form) for name, form in pairs}


def _read(stream, form):
    match form:
        case "word":
            return _read(stream, f"{_read(stream, 'B')}s").decode("ascii")
        case "topic":
            return tuple(iter(lambda: _read(stream, "word"), ""))
        case "string":
            return _read(stream, f"{_read(stream, 'H')}s").decode()
        case "address":
            bits, port = _read(stream, "B"), _read(stream, "H")
            host = socket.inet_ntoa(_read(stream, "4s")) if bits & 1 else ""
            _read(stream, "16s" if bits & 2 else "0s")
            _read(stream, "string" if bits & 4 else "0s")
            return host, port
        case "matches":
            each = range(_read(stream, "H"))
            return [
                SimpleNamespace(**_read_all(stream, _read(stream, "B"), KIND, MATCH)) for _ in each
            ]
        case "rest":
            return stream.read()
    return struct.unpack(f">{form}", stream.read(struct.calcsize(f">{form}")))[0]
