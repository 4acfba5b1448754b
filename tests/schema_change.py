"""A change to the schema: one more property, and a packet with a flag-dependent field."""

ADDITIONS = """
HopCount = Property(0x05, "HopCount", U8, "How many brokers passed it on.")
PROBE = "PROBE" / Struct(
    Header(7, "labeled" / Flag * "A label follows."),
    Body(
        "label" / If(flags.labeled, String) * "Names the probe.",
        "properties" / Properties(HopCount.required_if(~flags.labeled)) * "Its way so far.",
        "payload" / GreedyBytes * "Anything.",
    ),
) * "Measures the mesh."
"""
NEW_PACKETS = {
    "7104017000ff": {"type": "PROBE", "labeled": True, "label": "p", "payload": "ff"},
    "7003020509": {"type": "PROBE", "labeled": False, "hop_count": 9, "payload": ""},
    "e0050000020503": {"type": "DISCONNECT", "reason": 0, "hop_count": 3},
}


def with_additions(text):
    """The source of `spec/packets.py`, changed."""
    for old, new in (
        ("\nCONNECT = ", ADDITIONS + "\nCONNECT = "),
        ('ReasonString) * "Details of the reason', 'ReasonString, HopCount) * "Details'),
        ("PINGRESP, DISCONNECT,", "PINGRESP, DISCONNECT, PROBE,"),
    ):
        assert text.count(old) == 1
        text = text.replace(old, new)
    return text
