"""The broker target: a standalone copy of the reference broker, with one dialect built in."""

from keyword import kwlist
from pathlib import Path
from typing import NamedTuple

from tbus.codec.compiler import module_source
from tbus.codec.compiler.source import literal
from tbus.common.errors import CannotDo
from tbus.common.version import VERSION
from tbus.generators.rendering import templates
from tbus.generators.standalone import Standalone
from tbus.reference_broker.extensions import extension_flags, flags_of, kind_of
from tbus.reference_broker.shell.extension import Extension
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.schema.names import escaped, identifier, unused

_PACKAGE = "tbus.reference_broker"
_COMMAND = f"{_PACKAGE}.standalone"
_EXTEND = Path(__file__).parents[3] / "extend" / "broker.py"
_INIT = f'''\
"""A TBus broker that needs only Python 3.11 or later: `python -m tbus_broker --help`.

It runs on uvloop where that is installed.
"""

__version__ = "{VERSION}"
__all__: list[str] = []
'''


class _Vendor(NamedTuple):
    name: str
    package: str  # that its folder stands for
    has_behaviour: bool
    has_flags: bool


def render(protocol: TBus) -> dict[str, str]:
    """A vendor's overlay, `extension.py` and `flags.py` are built in."""
    if len(protocol.vendors) < len(protocol.extensions):
        raise CannotDo("the standalone broker has no built-in extensions; tbus broker has them")
    extension_flags(protocol.extensions)  # refuses a flag that is taken
    taken: set[str] = set()
    vendors = [
        _Vendor(
            each.name,
            "tbus.extensions." + escaped(unused(identifier(each.name, "vendor"), taken), kwlist),
            has_behaviour=kind_of(each.reference) is not Extension,
            has_flags=bool(flags_of(each.reference)),
        )
        for each in protocol.vendors
    ]
    replaced = {_PACKAGE: _INIT, "tbus.codec.wire": module_source(protocol.plain)}
    if vendors:
        parts = templates(__file__, literal=literal).get_template("parts.py.j2")
        replaced |= {
            f"{_PACKAGE}.standalone_parts": parts.render(protocol=protocol, vendors=vendors),
            "tbus.codec.extended_wire": module_source(protocol),
            "tbus.extend": _EXTEND.read_text("utf-8"),
        }
    copy = Standalone(
        _PACKAGE,
        "tbus_broker",
        replaced=replaced,
        moved={
            _COMMAND: "__main__",
            "tbus.codec.wire": "wire",
            "tbus.codec.runtime": "runtime",
        },
        mounted={it.package: each.path for it, each in zip(vendors, protocol.vendors, strict=True)},
    )
    try:
        files = copy.files([_COMMAND])
    except ValueError as error:
        raise CannotDo(f"cannot copy an extension into the broker: {error}") from None
    for it, each in zip(vendors, protocol.vendors, strict=True):
        if f"tbus_broker/_toolkit/extensions/{it.package.rpartition('.')[2]}/overlay.py" in files:
            why = "a standalone broker cannot import overlay.py; move constants to __init__.py"
            raise each.error("extension.py", why, r"import.*overlay|overlay.*import")
    return files
