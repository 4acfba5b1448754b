"""The targets by name. Each is a package here with `render(model)`, which gives text by path.

The site alone has `build(model)`, which gives bytes. Those that read traffic also have
`render_framing(framing)`, for an extension that carries TBus in frames of its own.
"""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import output

if TYPE_CHECKING:
    from tbus.spec.model import Model

    from .framing import Framing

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


def generate(target: str, model: "Model", framings: "Iterable[Framing]" = ()) -> dict[str, str]:
    module = importlib.import_module(
        f"{__package__}.{'dissectors' if target in READERS else 'tbus'}.{target}"
    )
    files = module.render(model)
    for framing in framings:
        files |= module.render_framing(framing)
    return output.stamped(target, files)
