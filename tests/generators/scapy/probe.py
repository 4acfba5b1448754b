"""The generated Scapy module, imported."""

from contextlib import contextmanager
from types import ModuleType

from scapy.layers.inet import TCP
from scapy.packet import Packet

from tbus.generators.dissectors import scapy
from tbus.generators.targets import generate
from tbus.spec.protocols.tbus.protocol import TBus


def source_of(protocol):
    files = generate("scapy", protocol) if isinstance(protocol, TBus) else scapy.render(protocol)
    return files[f"{protocol.name}_scapy.py"]


@contextmanager
def imported(protocol):
    """The module's binding to its port ends with the block."""
    module, bindings = ModuleType(f"{protocol.name}_scapy"), TCP.payload_guess[:]
    try:
        exec(compile(source_of(protocol), module.__name__, "exec"), vars(module))
        yield module
    finally:
        TCP.payload_guess = bindings


def roundtrip(protocol, packets):
    """Each as `to_plain` gives it and built anew from its values, or None if it is malformed."""
    with imported(protocol) as module:
        return [_roundtrip(data, module) for data in packets]


def _roundtrip(data, module):
    layer = module.ANY_LAYER(data)
    assert bytes(layer) == data
    assert bool(layer.malformed) == isinstance(layer, module.MALFORMED_LAYER)
    if layer.malformed or layer.payload:
        return None
    return plain_of(layer, module), bytes(_built(layer, module))


def _members(layer, module):
    """The fields that are no constants and no lengths."""
    fields = (getattr(field, "fld", field) for field in layer.fields_desc)
    names = [field.name for field in fields if type(field) in (module.Value, module.Layers)]
    return {name: getattr(layer, name) for name in names if getattr(layer, name) is not None}


def plain_of(value, module):
    if isinstance(value, list):
        return [plain_of(item, module) for item in value]
    if not isinstance(value, Packet):
        return value.hex() if isinstance(value, bytes) else value
    plain = {}
    if isinstance(value, module.Message) and len(value.VARIANT.layers) > 1:
        plain["type"] = value.name.split()[-1]
    for name, member in _members(value, module).items():
        plain["payload" if name == "load" else name.removesuffix("_")] = plain_of(member, module)
    return plain


def _built(value, module):
    if isinstance(value, list):
        return [_built(item, module) for item in value]
    if not isinstance(value, Packet):
        return value
    members = _members(value, module)
    return type(value)(**{name: _built(member, module) for name, member in members.items()})
