"""The broker target: a standalone copy of the reference broker, with one dialect built in."""

from tbus.codec.compiler import module_source
from tbus.common.errors import CannotDo
from tbus.common.version import VERSION
from tbus.generators.standalone import Standalone
from tbus.spec.protocols.tbus.protocol import TBus

_PACKAGE = "tbus.reference_broker"
_COMMAND = f"{_PACKAGE}.standalone"
_INIT = f'''\
"""A TBus broker that needs only Python 3.11 or later: `python -m tbus_broker --help`.

It runs on uvloop where that is installed.
"""

__version__ = "{VERSION}"
__all__: list[str] = []
'''


def render(protocol: TBus) -> dict[str, str]:
    if protocol.extensions:
        raise CannotDo("the standalone broker has no extensions")
    copy = Standalone(
        _PACKAGE,
        "tbus_broker",
        replaced={_PACKAGE: _INIT, "tbus.codec.wire": module_source(protocol)},
        moved={
            _COMMAND: "__main__",
            "tbus.codec.wire": "wire",
            "tbus.codec.runtime": "runtime",
        },
    )
    return copy.files([_COMMAND])
