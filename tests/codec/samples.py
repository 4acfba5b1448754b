"""Valid packets of any model, as plain data in the shape of the vectors."""

from functools import cache

from hypothesis import strategies as st

from tbus.spec.model import Kind, Property

# Lengths on both sides of where a varint grows.
_TEXT = st.text("at/#$ \0é€🚌", max_size=5) | st.sampled_from(["x" * 127, "é" * 64, "x" * 300])
_BYTES = st.binary(max_size=6) | st.sampled_from([124, 125, 16384]).map(bytes)


def legal_headers(layout):
    masks = sum(flag.mask for flag in layout.flags)
    headers = (layout.header | bits for bits in range(masks + 1) if not bits & ~masks)
    return [header for header in headers if not layout.forbidden.holds(header)]


def is_required(field, header):
    return (field.required if isinstance(field, Property) else field.when).holds(header)


def examples(model, excluded=()):
    """For each packet type and legal choice of flags, one packet with every value it may have."""

    def value(field):
        if field.kind is Kind.PACKETS:
            return [*examples(model, field.excluded)][1::4]
        return {Kind.UINT: 0x01020304 % 256**field.size, Kind.STRING: "té"}.get(field.kind, "00ff")

    for layout in model.packets:
        for header in legal_headers(layout) if layout.name not in excluded else ():
            fields = (field for field in layout.values if field.when.holds(header))
            yield _head(layout, header) | {field.name: value(field) for field in fields}


@cache
def packets(model, excluded=()):
    """A Hypothesis strategy for every valid packet."""
    return st.one_of(
        _packet(model, layout, header)
        for layout in model.packets
        if layout.name not in excluded
        for header in legal_headers(layout)
    )


def _head(layout, header):
    return {"type": layout.name} | {flag.name: bool(header & flag.mask) for flag in layout.flags}


def _packet(model, layout, header):
    required, optional = {}, {}
    for field in layout.values:
        if field.when.holds(header):
            (required if is_required(field, header) else optional)[field.name] = _value(
                model, field
            )
    head = _head(layout, header)
    return st.fixed_dictionaries(required, optional=optional).map(lambda values: head | values)


def _value(model, field):
    if field.kind is Kind.UINT:
        numbers = st.integers(0, 256**field.size - 1)
        codes = [code.value for code in field.codes.codes] if field.codes else [0, 1]
        return numbers | st.sampled_from([*codes, 256**field.size - 1])
    if field.kind is Kind.PACKETS:
        return st.lists(packets(model, field.excluded), max_size=3)
    return _TEXT if field.kind is Kind.STRING else _BYTES.map(bytes.hex)
