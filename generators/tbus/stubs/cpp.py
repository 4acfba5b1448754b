"""The headers `NAME_stubs/` for each service file, which go beside those of the C++ client."""

from pathlib import Path

from tbus.generators.codecs import cpp as codec
from tbus.generators.codecs.cpp import names, spelling
from tbus.generators.rendering import templates
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.protocols.tbus.services import ServiceFile
from tbus.spec.schema.analysis import has_value
from tbus.spec.schema.names import pascal_case


def render(protocol: TBus) -> dict[str, str]:
    files: dict[str, str] = {}
    for each in protocol.service_files:
        files |= _library(each, protocol.name)
        routes = Path(__file__).with_name("runtime") / "routes.hpp"
        files[f"include/{protocol.name}/routes.hpp"] = routes.read_text("utf-8")
    return files


def _library(file: ServiceFile, client: str) -> dict[str, str]:
    library = f"{file.name}_stubs"
    environment = templates(
        __file__,
        argument=lambda name: f"{names.camel_case(name)}Level",  # no keyword or macro ends so
        comment=spelling.comment,
        literal=spelling.literal,
        pascal=pascal_case,
        type=lambda payload: spelling.value_type(payload.type, "payloads::"),
    )
    environment.tests["valued"] = lambda payload: has_value(payload.type)
    headers = {
        "payloads.hpp": codec.payloads_header(library, client, file.schema, file.payloads),
        "stubs.hpp": environment.get_template("stubs.hpp.j2").render(file=file, library=library),
    }
    return codec.as_library(library, headers, file.schema)
