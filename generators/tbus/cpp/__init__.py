"""The cpp target: a header-only C++17 client, on the codec that the generic back end renders."""

from dataclasses import replace
from pathlib import Path

from tbus.generators import rendering
from tbus.generators.codecs import cpp as codec
from tbus.generators.codecs.cpp import names
from tbus.generators.codecs.cpp.spelling import literal
from tbus.generators.tbus.stubs import cpp as stubs
from tbus.sessions import schema as store
from tbus.spec.protocols.retcp.constants import DEFAULT_PORT as SESSION_PORT
from tbus.spec.protocols.retcp.constants import URL_SCHEME as SESSION_SCHEME
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC, load, local
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX, RESUME_PREFIX, syntax
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX
from tbus.spec.protocols.tbus.overlay import extended
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.protocols.tbus.urls import UNIX_SCHEME
from tbus.spec.schema.names import pascal_case

_RUNTIME = Path(__file__).with_name("runtime")
_HEADERS = "include/tbus/"
_ON_THE_WIRE = ("auth", "errors")  # the client's extensions that add to packets
_EXTENSION_CONSTANTS = {
    "CAPABILITIES_TOPIC": CAPABILITIES_TOPIC,
    "ERRORS_TOPIC": ERRORS_TOPIC,
    "NO_RESULT_PREFIX": NO_RESULT_PREFIX,
    "RESUME_PREFIX": RESUME_PREFIX,
    "SHARE_PREFIX": SHARE_PREFIX,
    "ONE_LEVEL": syntax.ONE_LEVEL,
    "SESSION_SCHEME": SESSION_SCHEME,
    "SESSION_PORT": SESSION_PORT,
    "UNIX_SCHEME": UNIX_SCHEME,
    "LOCAL_TOPIC": local.LOCAL_TOPIC,
    "OFFER_PREFIX": local.OFFER_PREFIX,
    "CHANNEL_SUFFIX": local.CHANNEL_SUFFIX,
    "TICKET_BYTES": local.TICKET_BYTES,
    "ENVELOPE_BYTES": local.ENVELOPE.size,
    "SMALLEST_SHARED_BYTES": local.SMALLEST_SHARED_BYTES,
    "MOST_SKIPPED_DESCRIPTORS": local.MOST_SKIPPED_DESCRIPTORS,
}


def render(protocol: TBus) -> dict[str, str]:
    """What vendors add is part of `wire`. The built-in extensions are in `wire::extended`."""
    plain, given = protocol.plain, protocol
    protocol = plain.with_extensions(each.reference for each in protocol.vendors)
    frames = retcp(plain)
    templates = rendering.templates(__file__, constant=_constant, literal=literal)
    templates.globals.update(
        protocol=protocol, texts=_EXTENSION_CONSTANTS, operator_names=sorted(syntax.NAMES)
    )
    whole, changed = _with_extensions(protocol)
    headers = {
        **codec.headers(protocol.name, protocol),
        **codec.layer_headers(protocol.name, whole, "extended", changed),
        **codec.companion_headers(protocol.name, frames, "retcp"),
        **rendering.sources(_RUNTIME / _HEADERS),
        "additions.hpp": templates.get_template("additions.hpp.j2").render(_added(plain, protocol)),
        "detail/constants.hpp": templates.get_template("constants.hpp.j2").render(),
        "extensions/constants.hpp": templates.get_template("extension_constants.hpp.j2").render(),
        "extensions/resilient/constants.hpp": templates.get_template(
            "resilient_constants.hpp.j2"
        ).render(frames=frames, store=store),
    }
    return {
        **rendering.sources(_RUNTIME),
        **codec.as_library(protocol.name, headers, protocol.schema, whole.schema, frames.schema),
        **stubs.render(given),
        "CMakeLists.txt": templates.get_template("CMakeLists.txt.j2").render(
            service_files=given.service_files
        ),
    }


def _added(plain: TBus, protocol: TBus) -> dict[str, list[str]]:
    old, new = (
        names.member_names(each.schema.message("PUBLISH").struct) for each in (plain, protocol)
    )
    packets = protocol.schema.messages[len(plain.schema.messages) :]
    return {
        "added_members": [spelled for name, spelled in new.items() if name not in old],
        "added_packets": [names.type_name(each.struct.name) for each in packets],
    }


def _with_extensions(protocol: TBus) -> tuple[TBus, set[str]]:
    """The protocol with the client's extensions, and the packets that gain a field from them.

    Only those get a second struct, since each costs every user time to compile.
    """
    overlays = {name: overlay for name in _ON_THE_WIRE if (overlay := load(name).overlay)}
    changed = {
        packet
        for each in overlays.values()
        for packet in (*each.flags, *each.fields, *each.properties)
    }
    return replace(protocol, packets=extended(protocol.packets, overlays.values())), changed


def _constant(name: str, value: str | float) -> str:
    identifier = f"k{pascal_case(name)}"
    if isinstance(value, str):
        return f"std::string_view {identifier} = {literal(value)}"
    if name.endswith("_SECONDS"):
        milliseconds = round(value * 1000)
        return (
            f"std::chrono::milliseconds {identifier.removesuffix('Seconds')}Time{{{milliseconds}}}"
        )
    return f"{'double' if isinstance(value, float) else 'std::uint32_t'} {identifier} = {value}"
