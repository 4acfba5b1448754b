"""The field types of MQTT that stock Construct lacks."""

from dataclasses import replace
from typing import Any

import construct

from tbus.spec.schema import model
from tbus.spec.schema.lowering import lower_type
from tbus.spec.schema.site import Site

_VARINT_BYTES = 4


class _VarInt(construct.Construct):  # type: ignore[misc]
    """Construct's VarInt, of up to four bytes."""

    def _parse(self, stream: Any, context: Any, path: str) -> Any:
        start = stream.tell()
        value = construct.VarInt._parse(stream, context, path)
        if stream.tell() - start > _VARINT_BYTES:
            raise construct.IntegerError("varint has too many bytes", path=path)
        return value

    def _build(self, value: Any, stream: Any, context: Any, path: str) -> Any:
        return construct.VarInt._build(value, stream, context, path)

    def describe(self, site: Site) -> model.VarInt:
        return model.VarInt(_VARINT_BYTES)


VarInt = _VarInt()


class Coded(construct.Subconstruct):  # type: ignore[misc]
    """A byte that stays a number, and has names for some values."""

    def __init__(self, codes: model.CodeTable) -> None:
        super().__init__(construct.Int8ub)
        self.codes = codes

    def describe(self, site: Site) -> model.Int:
        return model.Int(8, codes=self.codes)


class Remaining(construct.Prefixed):  # type: ignore[misc]
    """The Remaining Length, and fields that use it up."""

    def __init__(self, *fields: Any) -> None:
        super().__init__(VarInt, construct.Struct(*fields, construct.Terminated))

    def describe(self, site: Site) -> model.Sized:
        length = model.Prefixed(VarInt.describe(site), name="length", title="Remaining Length")
        struct = lower_type(self.subcon, site)
        assert isinstance(struct, model.Struct)
        return model.Sized(length, replace(struct, fields=struct.fields[:-1]))
