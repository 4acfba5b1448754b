"""Dialects to test in."""

from hypothesis import strategies as st

from tbus.spec import Dialect, format_dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tbus.spec.protocols.tbus.protocol import tbus

DEFAULT_IDS = {each.field.title: each.id for each in tbus().schema.entries}

DEFAULT = Dialect()
LITTLE_ENDIAN = Dialect(byte_order="little", connect_properties=True)
# Every id is another property's default, so that a hard-coded one is misread, not just unknown.
ROTATED_IDS = dict(zip([*DEFAULT_IDS][1:] + [*DEFAULT_IDS][:1], DEFAULT_IDS.values(), strict=True))
ALL_DIFFERENT = dialect_from(
    {
        "byte_order": "little",
        "varint_order": "high-first",
        "connect_properties": True,
        "subscribe_properties": True,
        "destination_separator": "|",
        "property_ids": ROTATED_IDS,
    }
)
# 0 is false, and the ids from 0x80 look like the start of a longer varint.
EDGE_IDS = dialect_from(
    {
        "varint_order": "high-first",
        "property_ids": {"PacketId": 0, "Timeout": 0xFF, "Topic": 0x80, "ReasonString": 0x7F},
    }
)

DIALECTS = {
    "default": DEFAULT,
    "little-endian": LITTLE_ENDIAN,
    "all-different": ALL_DIFFERENT,
    "edge-ids": EDGE_IDS,
}


def dialects():
    """A Hypothesis strategy for any valid dialect."""
    count = len(DEFAULT_IDS)
    ids = st.lists(st.integers(0, 0xFF), min_size=count, max_size=count, unique=True)
    keys = {
        "byte_order": st.sampled_from(["big", "little"]),
        "varint_order": st.sampled_from(["low-first", "high-first"]),
        "connect_properties": st.booleans(),
        "subscribe_properties": st.booleans(),
        "destination_separator": st.text(
            "/|:#\"'\\{ \n\0\x7f\xa0\u2028é🚌", min_size=1, max_size=3
        ),
        "property_ids": ids.map(lambda drawn: dict(zip(DEFAULT_IDS, drawn, strict=True))),
    }
    return st.fixed_dictionaries(keys).map(dialect_from)


def write_dialect(dialect, folder):
    """The path of a new dialect file in `folder`."""
    path = folder / "dialect.toml"
    path.write_text(format_dialect(dialect), encoding="utf-8")
    return path
