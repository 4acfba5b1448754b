"""The C++ client's JSON against Python's json module."""

import json
import math
import random
import struct

from tests.generators.cpp import building
from tests.generators.cpp.running import command

VALID = {
    "int": ["0", "-0", " 21\r\n", "2147483647", "-2147483648"],
    "u8": ["255", "-0"],
    "u64": ["18446744073709551615"],
    "double": [
        *("2.0", "-0.0", "0.1", "1234.5", "1e15", "1E+16", "0.0001", "1e-5", "5e-324", "1e-400"),
        *("1.7976931348623157e308", "-1e-99999999999999999999", f"0.{'0' * 400}1", "0e999"),
    ],
    "float": ["0.1", "16777216.0"],
    "bool": ["true", " false"],
    "string": ['""', f'"{"a" * 33}"', r'"\"\\\/\b\f\n\r\t\u0000\u00E9\ud83d\ude00"', '"é€😀\x7f"'],
    "flags": ["[]", "[ true , false ]"],
    "names": ["{}", '{"{": "["}', '{"a": "first", "a": "last"}'],
    "nested": ['{"-1": [], "2": [1, null]}'],
}
INVALID = {
    "int": [
        *("", '"21"', "true", "null", "2.0", "2.5", "1e2", "2147483648", "-2147483649", "9" * 999),
        *("+1", "01", "-", "1 2", "1,000", "0x10", "[1]", "1\0", "\x0221"),
    ],
    "u8": ["256", "-1"],
    "u64": ["18446744073709551616", "-1"],
    "double": [
        "NaN",
        "Infinity",
        "-inf",
        "1e309",
        "9" * 400,
        ".5",
        "5.",
        "1e",
        "1,5",
        "true",
        '"1"',
    ],
    "float": ["1e39"],
    "bool": ["1", '"true"', "True", "truer"],
    "string": [
        *("21", "a", '"a', '"a""', '"\n"', r'"\x"', '"\\', r'"\u12"', r'"\u+123"', r'"\ud83d"'),
        *(r'"\ude00"', r'"\ud83d\u0041"', b'"\xff"', b'"\xed\xa0\x80"', '"a"'.encode("utf-16")),
    ],
    "flags": ["[true,]", "[,]", "[true", "[1]", "{}", "[" * 100_000],
    "names": ['{"a"}', '{"a": 1}', '{a: "b"}', '{"a": "b",}', "[]"],
    "nested": ['{"a": []}', '{"01": []}', '{"1.0": []}', '{"": []}', "{1: []}", '{"1": null}'],
}


def written(value):
    return json.dumps(value, separators=(",", ":"))


def test_values_are_read_strictly_and_written_as_python_writes_them():
    chance = random.Random(1)
    reals = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(300)]
    reals += [round(chance.random(), n % 17) * 10.0 ** (n % 25 - 6) for n in range(300)]
    expected = {
        (kind, text): written(json.loads(text)) for kind, texts in VALID.items() for text in texts
    }
    expected |= {("double", repr(each)): written(each) for each in reals if math.isfinite(each)}
    expected |= {("double", "3"): "3.0", ("double", "1" + "0" * 30): "1e+30"}
    expected["int", "\N{BYTE ORDER MARK}1"] = "1"
    expected |= {(kind, text): "invalid" for kind, texts in INVALID.items() for text in texts}

    payloads = [
        (kind, each if isinstance(each, bytes) else each.encode()) for kind, each in expected
    ]
    lines = "".join(f"{kind} 0x{payload.hex()}\n" for kind, payload in payloads)
    *found, _ = building.run(*command("json", ":0"), input=lines).splitlines()
    assert dict(zip(expected, found, strict=True)) == expected
