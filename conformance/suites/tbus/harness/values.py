"""What languages, encodings, containers and buffers treat specially, and TBus does not.

The suite and the fuzzer take their strings, numbers and sizes from here. Users keep the names of
the families in case ids, so add values freely, but never rename a family.
"""

import random
import zlib
from collections.abc import Iterable

from tbus.codec import wire


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def around(numbers: Iterable[int], least: int, most: int) -> tuple[int, ...]:
    """Each number with the one before and the one after it."""
    near = {number + step for number in numbers for step in (-1, 0, 1)}
    return tuple(sorted(each for each in near if least <= each <= most))


def _powers_of_two(first: int, last: int) -> list[int]:
    return [1 << power for power in range(first, last + 1)]


# Each is a valid level of a topic, so none holds `/` or `#`. Words that a careless comparison takes
# for the same stand next to each other.
WORDS: dict[str, tuple[str, ...]] = {
    "member-names": _words(
        "constructor __proto__ prototype toString valueOf hasOwnProperty length size then keys "
        "get __class__ __dict__ __index self children subscribers _ default"
    ),
    "literals": _words("null NULL nil <nil> None undefined NaN Infinity true false [] {} '' \"\""),
    "numerals": _words(
        "0 00 -0 1 01 1.0 +1 -1 1000 1e3 16 0x10 4294967297 9007199254740992 9007199254740993 "
        "18446744073709551616 \N{ARABIC-INDIC DIGIT ONE}"
    ),
    "patterns": _words(r"a.c abc a?c a*c a%c a_c a+ aa . .. * ** .* + > ( ) [ [a-z] \ \d ^a$ a|b"),
    "templates": _words(
        r"%s%s%s%s%s%s %n %d 100% %41 A %2F %23 %00 {0} {a} ${a} $& $1 \n \u0041 &amp; & <a> ' `"
    ),
    "separators": (
        *_words("a:1 a:1:2 : 127.0.0.1:1 a;b ; a,b , a=b a@b a-b a.b"),
        *("a", "a ", " a", " ", "a b", "a+b", "a\tb", "a\n", "a\r\n", "\n", "a\x1fb"),
    ),
    "reserved-levels": _words("$ $$ $SYS $sys $share $queue $memoryLimit memoryLimit a$ ~ -"),
    "control-characters": (
        *("\0", "\0\0", "z", "z\0", "z\0a", "z\0b", "\0z", "\x01", "\x08", "\x1a", "\x1b[0m"),
        *("\x7f", "\x80", "\x85", "\x9f"),
    ),
    "unicode-edges": (
        *("\xa0", "\xff", "\u0100", "\u07ff", "\u0800", "\u2028", "\u202e", "\ud7ff", "\ue000"),
        *("b", "\ufeffb", "\ufeff", "?", "\ufffd", "\ufdd0", "\ufffe", "\uffff", "\U00010000"),
        *("\U0001f68c", "\U0001f68d", "\U0010ffff"),
        # Cut to one byte, or normalised, these are `#` and `/`.
        *("\u0123", "\u012f", "\uff03", "\uff0f"),
    ),
    "look-alikes": (
        *("\xe9", "e\u0301", "e", "E", "\xdf", "ss", "\u0130", "i", "\u0131", "I", "\u212a", "K"),
        *("\ufb01", "fi", "\uff41", "a", "a\u200b", "\u010d", "\u020d", "\u017e", "\u017d"),
    ),
    # Pairs with one sum of bytes, Java hash, djb2, CRC-32 and, twice, FNV-1a.
    "equal-hashes": _words(
        "ab ba Aa BB Ez FY plumless buckeroo costarring liquid declinate macallums"
    ),
}
# What a broker might join levels with, or turn `/` into.
SEPARATORS = (*".:_|\\ \0", "%2F")
ALL_WORDS = tuple(dict.fromkeys(word for family in WORDS.values() for word in family))

# PacketId 0 is a FREE choice (REQ-10). Others here read as NUL, CR LF, `#`, `/` or a surrogate.
PACKET_IDS = (*around(_powers_of_two(1, 16), 1, 0xFFFF), 0x0D0A, 0x2323, 0x2F2F, 0xD800, 0xFF00)
# Long enough never to run out in a test. Some overflow in milliseconds, or times 1.5.
KEEP_ALIVES = around([*_powers_of_two(6, 16), 2148, 4295, 21846, 43691], 30, 0xFFFF)
TIMEOUTS = around(
    [*_powers_of_two(6, 32), 2148, 4295, 3600, 86400, 2_147_484, 4_294_968], 30, 0xFFFF_FFFF
)
MEMORY_LIMITS = around(
    [*_powers_of_two(7, 8), *_powers_of_two(15, 16), 1 << 31, 1 << 32], 1, 1 << 33
)

# Of strings, in bytes, and of topics, in levels.
LENGTHS = around([*_powers_of_two(6, 16), 100, 1000], 1, 1 << 17)
DEPTHS = (*around(_powers_of_two(3, 8), 1, 1 << 9), 201, 1025, 10_001, 20_001)
# Of buffers, in bytes: the usual sizes, and what one Ethernet segment holds.
SIZES = around([*_powers_of_two(6, 17), 1000, 1448, 1460, 1500], 1, 1 << 18)
BUFFER_SIZES = tuple(_powers_of_two(9, 16))
LARGE_SIZES = around(_powers_of_two(18, 21), 1, wire.GUARANTEED_PACKET_BYTES)
# Of anything that a table, a counter or a queue holds.
COUNTS = tuple(_powers_of_two(4, 16))

PAYLOADS: dict[str, tuple[bytes, ...]] = {
    "nothing": (b"",),
    "text": tuple(word.encode() for word in ALL_WORDS),
    "single-bytes": tuple(bytes([byte]) for byte in range(256)),
    "formats": (
        *(b'{"a": 1.0,  "a": 2}', b'{"__proto__": {}}', b'{"type":"Buffer","data":[1]}', b"[1,"),
        *(b"AAAA", b"YQ==", b"0x00", b"<a>", b"\r\n\r\n", b"a\r\n.\r\n", b"\xff\xfea\0"),
        *(b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"a\xe2\x82", b"\xef\xbb\xbf"),
        *(b"\x1f\x8b\x08\0", zlib.compress(b"a"), b"\xac\xed\0\5", b"\x83d\0\2ok", b"\x80\x04N."),
        *(b"\xff" * 4, b"\xff" * 300, b"\0" * 300, b"\x80" * 5, b"\xe0\0", b"\xc0\0", b"\x011"),
    ),
}

# Its length is prime, so a slice that is lost, repeated or moved by a power of two shows.
_NOISE = random.Random(0).randbytes(65_521)


def filler(size: int, seed: int = 0) -> bytes:
    """That many bytes, unlike those of a nearby seed."""
    start = seed * 257 % len(_NOISE)
    if start + size <= len(_NOISE):
        return _NOISE[start : start + size]
    return (_NOISE * (size // len(_NOISE) + 2))[start : start + size]
