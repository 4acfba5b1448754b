"""The generated Scapy layer, imported."""

from contextlib import contextmanager
from types import ModuleType

from scapy.layers.inet import TCP

from tbus.generators.dissectors.scapy.names import field_name
from tbus.generators.targets import generate
from tbus.spec.model import Kind


@contextmanager
def imported(model):
    """The module of a model. Its binding to the port ends with the block."""
    module, bindings = ModuleType("tbus_scapy"), TCP.payload_guess[:]
    source = generate("scapy", model)["tbus_scapy.py"]
    try:
        exec(compile(source, "tbus_scapy.py", "exec"), vars(module))
        yield module
    finally:
        TCP.payload_guess = bindings


def roundtrip(model, packets):
    """Each in the shape of the vectors and built anew from that, or None if it is malformed."""
    with imported(model) as module:
        return [_roundtrip(data, module, model) for data in packets]


def _roundtrip(data, module, model):
    layer = module.TBus(data)
    assert bytes(layer) == data
    assert bool(layer.malformed) == isinstance(layer, module.TBusMalformed)
    if layer.malformed or layer.payload:
        return None
    plain = _plain(layer, model)
    return plain, bytes(_built(plain, module, model))


def _plain(layer, model):
    [layout] = [each for each in model.packets if each.type == layer.type]
    plain = {"type": layout.name}
    plain |= {flag.name: bool(getattr(layer, field_name(flag.name))) for flag in layout.flags}
    for field in layout.values:
        value = getattr(layer, field_name(field.name))
        if field.kind is Kind.PACKETS:
            plain[field.name] = [_plain(inner, model) for inner in value]
        elif value is not None:
            plain[field.name] = value.hex() if field.kind is Kind.BYTES else value
    return plain


def _built(plain, module, model):
    layout = model.packet(plain["type"])
    values = {name: value for name, value in plain.items() if name != "type"}
    for field in layout.values:
        if field.kind is Kind.PACKETS:
            values[field.name] = [_built(inner, module, model) for inner in plain[field.name]]
        elif field.kind is Kind.BYTES:
            values[field.name] = bytes.fromhex(plain[field.name])
    layer = getattr(module, f"TBus{layout.class_name}")
    return layer(**{field_name(name): value for name, value in values.items()})
