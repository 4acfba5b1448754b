"""The targets by name.

A target's package has `render(protocol)`, which gives text by path. Where the files cannot carry a
stamp, it has `build(protocol)`, which gives bytes.
"""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from tbus.common.errors import CannotDo

from . import output

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol


@dataclass(frozen=True)
class Target:
    what: str
    next_step: str  # for its user, with the folder `{out}` and the protocol's `{name}`
    generic: str = ""  # its package for any protocol
    tbus: str = ""  # its package for TBus, if TBus has one of its own
    instead: str = ""  # the target to suggest for another protocol, if it has no `generic`
    is_built: bool = False
    services_note: str = ""  # for each service file's `{name}`, if the target takes them
    note: str = ""  # for a user who has named a protocol, with its `{name}`


_PYTHON_STUBS = "The stubs are the package {name}_stubs."
TARGETS = {
    "python": Target(
        "a Python client",
        "pip install {out}",
        tbus="tbus.python",
        instead="python-codec",
        services_note=_PYTHON_STUBS,
    ),
    "python-stubs": Target(
        "service stubs for the toolkit's own client",
        "add {out} to PYTHONPATH, or write the stubs beside your program",
        tbus="tbus.stubs.python",
        instead="python-codec",
        services_note=_PYTHON_STUBS,
    ),
    "cpp": Target(
        "a header-only C++17 client",
        "cmake -S {out} -B build",
        tbus="tbus.cpp",
        instead="cpp-codec",
        services_note="The stubs are in <{name}_stubs/stubs.hpp>.",
    ),
    "broker": Target(
        "a standalone broker",
        "cd {out} && python -m tbus_broker",
        tbus="tbus.broker",
        instead="python-codec",
    ),
    "python-codec": Target(
        "a Python codec",
        "cd {out} && python -i -c 'from {name}_codec import *'",
        generic="codecs.python",
    ),
    "cpp-codec": Target(
        "a header-only C++17 codec",
        "#include <{name}_codec/codec.hpp>, and compile with -std=c++17 -I {out}/include",
        generic="codecs.cpp",
    ),
    "wireshark": Target(
        "a Wireshark dissector",
        "wireshark -X lua_script:{out}/{name}.lua",
        generic="dissectors.wireshark",
        tbus="tbus.wireshark",
        services_note="Filters for the payloads begin with tbus.{name}.",
        note="Filters begin with {name}, or with {name}_lua if Wireshark reserves that name.",
    ),
    "scapy": Target(
        "a Scapy layer",
        "cd {out} && python -i -c 'from {name}_scapy import *'",
        generic="dissectors.scapy",
        tbus="tbus.scapy",
    ),
    "site": Target(
        "a documentation site",
        "open {out}/index.html in a browser",
        generic="site",
        tbus="tbus.site",
        is_built=True,
    ),
    "vectors": Target(
        "test vectors",
        "give your decoder the `hex` of each line of {out}/vectors.jsonl",
        generic="vectors",
        is_built=True,
    ),
}
READERS = ("wireshark", "scapy")


def with_services(target: str, protocol: "Protocol", paths: Sequence[Path]) -> "Protocol":
    from tbus.spec.protocols.tbus.protocol import TBus
    from tbus.spec.protocols.tbus.services import load_services

    if not paths:
        if target == "python-stubs":
            raise CannotDo(f"the target {target} needs a service file: add --services FILE.py")
        return protocol
    if not (TARGETS[target].services_note and isinstance(protocol, TBus)):
        names = ", ".join(name for name, row in TARGETS.items() if row.services_note)
        raise CannotDo(f"--services is only for TBus, and for the targets {names}")
    return replace(protocol, service_files=load_services(paths))


def generate(target: str, protocol: "Protocol") -> dict[str, str]:
    files = _package(target, protocol).render(protocol)
    for carrier in carriers(target, protocol):
        files |= _package(target, carrier).render(carrier)
    return output.stamped(target, files)


def build(target: str, protocol: "Protocol") -> dict[str, bytes]:
    files: dict[str, bytes] = _package(target, protocol).build(protocol)
    return files


def carriers(target: str, protocol: "Protocol") -> tuple["Protocol", ...]:
    """A target that reads traffic has files for the protocols that carry this one, too."""
    from tbus.spec.protocols.tbus.protocol import TBus

    return protocol.carriers if target in READERS and isinstance(protocol, TBus) else ()


def _package(target: str, protocol: "Protocol") -> ModuleType:
    from tbus.spec.protocols.tbus.protocol import TBus

    row = TARGETS[target]
    name = row.tbus if row.tbus and isinstance(protocol, TBus) else row.generic
    if not name:
        raise CannotDo(
            f"the target {target} is {row.what} for TBus alone; "
            f"for {protocol.title}, use the target {row.instead}"
        )
    return importlib.import_module(f".{name}", __package__)
