"""Bytes that are no message, for directories and nodes alike."""

from .messages import frame, wire

MALFORMED = {
    "type-0": frame(0),
    "type-21": frame(21, b"abc"),
    "type-255": frame(255, flags=0xFF),
    "no-fields": frame(wire.Subscribe.TYPE),
    "field-cut-short": frame(wire.Request.TYPE, b"\1a\0\0\0"),
    "topic-without-end": frame(wire.Lookup.TYPE, b"\1a\1b"),
    "element-past-the-end": frame(wire.Signal.TYPE, b"\xc8ab\0"),
    "element-not-ascii": frame(wire.Lookup.TYPE, b"\2\xff\xfe\0"),
    "bytes-after-the-fields": frame(wire.Lookup.TYPE, b"\1a\0more"),
    "string-not-utf-8": frame(wire.Listen.TYPE, b"\0\2\xc3\x28", flags=0x10),
}
UNFINISHED = {
    "no-byte": b"",
    "half-a-length": b"\0\0",
    "half-a-message": frame(wire.Signal.TYPE, b"\1a\0" + bytes(40))[:20],
    "length-of-4-gib": b"\xff\xff\xff\xff\x11\0\1a\0",
    "http": b"GET / HTTP/1.1\r\nHost: x\r\n\r\n",
}
