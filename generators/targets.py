"""The targets by name.

Each is a package in `tbus/` with `render(protocol)`, which gives text by path. The site
alone has `build(protocol)`, which gives bytes.
"""

import importlib
from typing import TYPE_CHECKING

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
    module = importlib.import_module(f"{__package__}.tbus.{target}")
    files = module.render(protocol)
    if target in READERS:
        generic = importlib.import_module(f"{__package__}.dissectors.{target}")
        for carrier in protocol.carriers:
            files |= generic.render(carrier)
    return output.stamped(target, files)
