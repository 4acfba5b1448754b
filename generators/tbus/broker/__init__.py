"""The broker target: a standalone copy of the reference broker, with one dialect built in."""

from tbus.codec.render import wire_source
from tbus.common.version import VERSION
from tbus.generators.standalone import Standalone
from tbus.spec.model import Model

_PACKAGE = "tbus.reference_broker"
_COMMAND = f"{_PACKAGE}.standalone"
_INIT = f'''\
"""A TBus broker that needs only Python 3.11 or later: `python -m tbus_broker --help`.

It runs on uvloop where that is installed.
"""

__version__ = "{VERSION}"
__all__: list[str] = []
'''


def render(model: Model) -> dict[str, str]:
    copy = Standalone(
        _PACKAGE,
        "tbus_broker",
        replaced={_PACKAGE: _INIT, "tbus.codec.wire": wire_source(model)},
        moved={
            _COMMAND: "__main__",
            "tbus.codec.wire": "wire",
            "tbus.codec.runtime": "runtime",
        },
    )
    return copy.files([_COMMAND])
