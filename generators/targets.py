"""The targets by name. Each is a package here with `render(protocol)`, which gives text by path.

The site alone has `build(protocol)`, which gives bytes.
"""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from . import output

if TYPE_CHECKING:
    from tbus.spec.protocols.tbus.protocol import TBus

# What each makes, and the next step for its user.
TARGETS = {
    "python": ("a Python client", "pip install {out}"),
    "cpp": ("a header-only C++17 client", "cmake -S {out} -B build"),
    "broker": ("a standalone broker", "cd {out} && python -m tbus_broker"),
    "wireshark": ("a Wireshark dissector", "wireshark -X lua_script:{out}/tbus.lua"),
    "scapy": ("a Scapy layer", "cd {out} && python -i -c 'from tbus_scapy import *'"),
    "site": ("the specification and the manual", "open {out}/index.html in a browser"),
}
READERS = ("wireshark", "scapy")


def generate(target: str, protocol: "TBus") -> dict[str, str]:
    """Those that read traffic get files for the protocols that carry this one, too."""
    protocol = getattr(protocol, "protocol", protocol)
    module = importlib.import_module(f"{__package__}.tbus.{target}")
    files = module.render(as_wanted(module.render, protocol))
    if target in READERS:
        generic = importlib.import_module(f"{__package__}.dissectors.{target}")
        for carrier in protocol.carriers:
            files |= generic.render(carrier)
    return output.stamped(target, files)


def as_wanted(function: Any, protocol: "TBus") -> Any:
    """The old model, for a target that is not ported yet."""
    from tbus.spec.walker import model_for

    if "model" in inspect.signature(function).parameters:
        return model_for(protocol.dialect, protocol.extensions)
    return protocol
