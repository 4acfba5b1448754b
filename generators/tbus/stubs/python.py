"""The package `NAME_stubs` for each service file."""

import keyword
from pathlib import Path

from tbus.codec import runtime
from tbus.codec.compiler import payloads_source
from tbus.codec.compiler.classes import annotation
from tbus.codec.compiler.source import class_name, docstring, literal
from tbus.generators.rendering import templates
from tbus.spec.protocols.tbus import constants
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.protocols.tbus.services import ServiceFile
from tbus.spec.schema.analysis import has_value
from tbus.spec.schema.names import escaped

_OWN_NAMES = ("AsyncServices", "AsyncStub", "Route", "Services", "Stub")
_OWN_ARGUMENTS = {
    *keyword.kwlist,
    "handler",
    "priority",
    "request",
    "self",
    "store",
    "timeout",
    "value",
}


def render(protocol: TBus, client: str = "tbus.client") -> dict[str, str]:
    """`client` is the package that the stubs import."""
    return {
        f"{each.name}_stubs/{path}": text
        for each in protocol.service_files
        for path, text in _package(each, client).items()
    }


def _package(file: ServiceFile, client: str) -> dict[str, str]:
    environment = templates(
        __file__,
        annotation=lambda payload: annotation(payload.type, scope="payloads."),
        argument=lambda name: escaped(name, _OWN_ARGUMENTS),
        docstring=docstring,
        literal=literal,
    )
    environment.tests["valued"] = lambda payload: has_value(payload.type)
    classes = [class_name(each.name) for each in (*file.schema.code_tables, *file.schema.records)]
    environment.globals.update(
        file=file,
        client=client,
        constants=constants,
        share_prefix=SHARE_PREFIX,
        own_names=_OWN_NAMES,
        classes=sorted(set(classes) - set(_OWN_NAMES)),
    )
    return {
        "__init__.py": environment.get_template("package.py.j2").render(),
        "client.py": environment.get_template("client.py.j2").render(),
        "stubs.py": environment.get_template("stubs.py.j2").render(),
        "payloads.py": payloads_source(
            f"The payloads of {file.name}, and their codecs.", file.schema, file.payloads
        ),
        "routes.py": (Path(__file__).with_name("runtime") / "routes.py").read_text("utf-8"),
        "runtime.py": Path(runtime.__file__).read_text("utf-8"),
        "py.typed": "",
    }
