"""The types that the messages of Direct are made of."""

from dataclasses import replace
from io import BytesIO
from typing import Any

import construct
from construct import (
    BitStruct,
    Bytes,
    Flag,
    If,
    Int8ub,
    Int16ub,
    Int32ub,
    Padding,
    PascalString,
    RepeatUntil,
    Struct,
    obj_,
    this,
)

from tbus.spec.schema import model
from tbus.spec.schema.lowering import lower_type
from tbus.spec.schema.site import Site

_TYPE_AND_FLAGS = 2  # bytes


class Framed(construct.Subconstruct):  # type: ignore[misc]
    """The Length, and fields that use it up. It leaves out the Type and the Flags."""

    def __init__(self, *fields: Any) -> None:
        super().__init__(Struct(*fields, construct.Terminated))

    def _parse(self, stream: Any, context: Any, path: str) -> Any:
        size = Int32ub._parse(stream, context, path) + _TYPE_AND_FLAGS
        content = construct.stream_read(stream, size, path)
        return self.subcon._parsereport(BytesIO(content), context, path)

    def _build(self, value: Any, stream: Any, context: Any, path: str) -> Any:
        built = self.subcon._build(value, content := BytesIO(), context, path)
        Int32ub._build(content.tell() - _TYPE_AND_FLAGS, stream, context, path)
        stream.write(content.getvalue())
        return built

    def describe(self, site: Site) -> model.Sized:
        length = model.Prefixed(
            model.Int(32), name="length", title="Length", leaves_out=_TYPE_AND_FLAGS
        )
        struct = lower_type(self.subcon, site)
        assert isinstance(struct, model.Struct)
        return model.Sized(length, replace(struct, fields=struct.fields[:-1]))


class Named(construct.Subconstruct):  # type: ignore[misc]
    """A record whose class has this name, rather than that of the first field which holds it."""

    def __init__(self, class_name: str, *fields: Any) -> None:
        super().__init__(Struct(*fields))
        self.class_name = class_name

    def describe(self, site: Site) -> model.Type:
        return lower_type(self.subcon, replace(site, class_name=self.class_name))


def flag_byte(*numbered: Any) -> tuple[Any, ...]:
    """Eight bits. The flags are given from number 1, the lowest bit; None is a spare one."""
    high_to_low = (flag or Padding(1) for flag in reversed(numbered))
    return (Padding(8 - len(numbered)), *high_to_low)


ShortString = PascalString(Int16ub, "utf8")
Identifier = PascalString(Int8ub, "ascii")
Topic = RepeatUntil(obj_ == "", Identifier)

# fmt: off
Address = Named(
    "Address",
    "flags" / BitStruct(*flag_byte(
        "has_ipv4" / Flag * "`F_IP4`: an IPv4 address follows.",
        "has_ipv6" / Flag * "`F_IP6`: an IPv6 address follows.",
        "has_unix" / Flag * "`F_UNIX`: the path of a Unix socket follows.",
        "tcp" / Flag * "`F_TCP`: the port takes TCP.",
        "udp" / Flag * "`F_UDP`: the port takes UDP.",
    )),
    "port" / Int16ub * "Always there; 0 if there is no IP address.",
    "ipv4" / If(this.flags.has_ipv4, Bytes(4)) * "In network order.",
    "ipv6" / If(this.flags.has_ipv6, Bytes(16)) * "In network order.",
    "unix_path" / If(this.flags.has_unix, ShortString) * "Of use only on the same machine.",
)
# fmt: on
