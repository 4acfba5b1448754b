"""The names in a generated module. One that Python, Scapy or the fixed code uses gets a `_`."""

import ast
import builtins
import keyword
from collections.abc import Iterable, Iterator

from tbus.spec.protocol import Protocol
from tbus.spec.schema.model import CodeTable, Record
from tbus.spec.schema.names import escaped, identifier, pascal_case, snake_case

# A field is an attribute of its layer, and a keyword of the layer's constructor.
# fmt: off
_ATTRIBUTES = {
    *keyword.kwlist, "self", "cls", "post_transform", "load",
    # Of our layers.
    "LAYOUT", "MADE_ANEW", "VARIANT", "malformed", "dispatch_hook", "tcp_reassemble",
    # Of Scapy's Packet.
    "add_parent", "add_payload", "add_underlayer", "aliastypes", "answers", "build", "build_done",
    "build_padding", "build_ps", "canvas_dump", "class_default_fields", "class_default_fields_ref",
    "class_dont_cache", "class_fieldtype", "class_packetfields", "clear_cache", "clone_with",
    "command", "comment", "comments", "copy", "copy_field_value", "copy_fields_dict",
    "decode_payload_as", "default_fields", "default_payload_class", "delfieldval",
    "deprecated_fields", "direction", "display", "dissect", "dissection_done", "do_build",
    "do_build_payload", "do_build_ps", "do_dissect", "do_dissect_payload", "do_init_cached_fields",
    "do_init_fields", "explicit", "extract_padding", "fields", "fields_desc", "fieldtype",
    "firstlayer", "fragment", "from_hexcap", "get_field", "getfield_and_val", "getfieldval",
    "getlayer", "guess_payload_class", "hashret", "haslayer", "hide_defaults", "init_fields",
    "iterpayloads", "json", "lastlayer", "layers", "lower_bonds", "match_subclass", "mysummary",
    "name", "original", "overload_fields", "overloaded_fields", "packetfields", "parent",
    "payload_guess", "pdfdump", "post_build", "post_dissect", "post_dissection", "post_transforms",
    "pre_dissect", "prepare_cached_fields", "process_information", "psdump", "raw_packet_cache",
    "raw_packet_cache_fields", "remove_parent", "remove_payload", "remove_underlayer", "route",
    "self_build", "sent_time", "setfieldval", "show", "show2", "show_indent", "show_summary",
    "sniffed_on", "sprintf", "stop_dissection_after", "summary", "svgdump", "time", "underlayer",
    "upper_bonds", "wirelen",
}
# fmt: on
# What the template imports or defines for itself.
_IN_TEMPLATE = ("Ether", "Final", "bind_top_down", "TYPE_NAMES")


def field_name(name: str) -> str:
    if name == "payload":
        return "load"  # as in Raw; to Scapy, the payload is the next layer
    return escaped(name, _ATTRIBUTES)


def _class_prefix(protocol: Protocol) -> str:
    title = identifier(protocol.title, "protocol")
    return title if title.isalnum() and title[0].isupper() else pascal_case(title)


class ModuleNames:
    def __init__(self, protocol: Protocol, runtime: Iterable[str]) -> None:
        self._taken = {*keyword.kwlist, *dir(builtins), *_IN_TEMPLATE, "carried_packets"}
        self._taken.update(name for source in runtime for name in _defined_in(source))
        self._prefix = _class_prefix(protocol)
        self._given: dict[object, str] = {}
        self.base, self.batch, self.error, self.malformed = (
            self._new(self._prefix + suffix) for suffix in ("", "Batch", "Error", "Malformed")
        )
        self.port = self._new(f"{protocol.name.upper()}_PORT")
        self.bind = self._new(f"bind_{protocol.name}")
        self.packets = self._new(f"{protocol.name}_packets")

    def of_record(self, variant: Protocol, record: Record) -> str:
        """A schema with one message tends to name it, and so its records, after the protocol."""
        own = record.name.removeprefix(self._prefix)
        own = own or "Packet" if not own[:1].islower() else record.name
        kind = pascal_case(variant.variant)
        wanted = self._prefix + kind + own.removeprefix(kind)
        return self._of((variant.variant, record.name), wanted)

    def of_types(self, variant: Protocol) -> str:
        """The table with the names of its messages."""
        if not variant.variant:
            return "TYPE_NAMES"
        return self._of((variant.variant, None), f"{variant.variant.upper()}_TYPE_NAMES")

    def of_codes(self, codes: CodeTable) -> str:
        return self._of(codes, f"{snake_case(codes.name).upper()}_CODES")

    def _of(self, thing: object, wanted: str) -> str:
        if thing not in self._given:
            self._given[thing] = self._new(wanted)
        return self._given[thing]

    def _new(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _defined_in(source: str) -> Iterator[str]:
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                yield name
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                yield from (alias.name for alias in aliases)
