"""A protocol as one value. Generic code is handed one, and never imports it."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from .lifecycle import Lifecycle
from .schema.build import build_schema, build_type
from .schema.expressions import Value
from .schema.model import Schema, Type
from .schema.names import identifier

Sender = Literal["client", "server"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Protocol:
    """A title, a port and the packets are enough for every back end that works on the wire."""

    title: str
    port: int
    packets: tuple[Any, ...]  # a named Construct Struct for each message
    doc: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)  # the keywords for Construct's `parse`
    inline: tuple[str, ...] = ()  # records whose fields become members of the class around them
    # Constructs that a codec reads and writes by themselves too, as `encode_NAME`, `decode_NAME`.
    types: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Value] = field(default_factory=dict)  # become attributes of the codec
    constants: Mapping[str, Value | float] = field(default_factory=dict)
    lifecycles: tuple[Lifecycle, ...] = ()
    # By message and member: bytes that are whole packets of another protocol.
    carries: Mapping[tuple[str, str], "Protocol"] = field(default_factory=dict)
    base: "Protocol | None" = None  # the protocol to which this one only adds
    folder: Path | None = None  # where its `examples.toml` is
    source: Path | None = None  # the user's file that it was read from
    handshake: tuple[bytes, ...] = ()  # what a client must send before a server takes more
    # For one that uses ports besides its own: how the first packet of a connection may begin, as
    # the values that each of its first bytes may have. Readers of captures find it by these.
    openings: tuple[tuple[bytes, ...], ...] = ()
    # A protocol whose two sides or whose versions differ has a variant for each. They share a title
    # and a port, and the first stands for the protocol. See `codec.conversation`.
    variant: str = ""  # an identifier, such as "from_client" or "v5"
    sender: Sender | None = None  # the only side that sends these packets
    other_variants: tuple["Protocol", ...] = ()

    @property
    def name(self) -> str:
        """For files, namespaces and filters."""
        return identifier(self.title, "protocol").lower()

    @property
    def variants(self) -> tuple["Protocol", ...]:
        return (self, *self.other_variants)

    @cached_property
    def schema(self) -> Schema:
        return build_schema(self.packets, self.params, self.inline)

    @cached_property
    def named_types(self) -> dict[str, Type]:
        return {name: build_type(name, node, self.params) for name, node in self.types.items()}

    @cached_property
    def examples(self) -> dict[str, Any]:
        """By message: who sends it (`sent_by`), `notes` and `examples`."""
        if self.folder is None:
            return {}
        return tomllib.loads((self.folder / "examples.toml").read_text("utf-8"))


def constants_of(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name.isupper()}
