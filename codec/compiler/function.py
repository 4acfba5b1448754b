"""What the functions that read and write a message have in common: their local variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tbus.spec.schema.analysis import (
    fixed_size,
    float_format,
    is_member,
    value_type,
    variables,
    walk,
)
from tbus.spec.schema.expressions import ITEM, ZERO, Expr, Length, Literal, Path, Ref, spell
from tbus.spec.schema.model import (
    AnyMessage,
    Bool,
    Case,
    Field,
    Float,
    Int,
    Prefixed,
    Record,
    Sized,
    Switch,
    Type,
    VarInt,
)
from tbus.spec.schema.names import unused

from .source import GLOBALS, Source, literal

_FIXED_LOCALS = {"at", "data", "end", "error", "missing", "packet", "start", "self", "excluded"}


@dataclass(frozen=True)
class Place:
    path: Path = ()
    label: str = ""  # names the field in errors
    prefix: str = ""  # of the labels of the fields here
    end: str = "end"  # the variable with the end of the container

    def of(self, field: Field) -> "Place":
        label = self.prefix + field.name
        prefix = self.prefix if field.inline else label + "."
        return replace(self, path=(*self.path, field.name), label=label, prefix=prefix)

    def of_prefix(self, prefix: Prefixed) -> "Place":
        label = self.prefix + prefix.name if prefix.name else self.label
        return replace(self, path=(*self.path, ""), label=label)

    @property
    def name(self) -> str:
        """After which variables here are called."""
        return next((name for name in reversed(self.path) if name not in ("", ITEM)), "value")

    @property
    def quoted(self) -> str:
        return literal(self.label)


class Function:
    def __init__(self, source: Source, root: Type, more: tuple[Ref, ...] = ()) -> None:
        self.source = source
        classes = (each.name for _, each in walk(root) if isinstance(each, Record))
        self._taken = {name.lower() for name in classes} | _FIXED_LOCALS
        self._taken |= {name for name in GLOBALS if name.islower()}
        self.variables = {
            ref: self.local(Place(ref.path).name)
            for ref in dict.fromkeys((*variables(root), *more))
        }

    def local(self, name: str) -> str:
        return unused(name.lower(), self._taken)

    def variable(self, type_: Type, place: Place) -> str | None:
        """The one that remembers this value, if an expression uses it."""
        kind = value_type(type_)
        return self.variables.get(Ref(place.path, kind)) if kind else None

    def reset(self, below: Path, annotation: str = "") -> None:
        for ref, name in self.variables.items():
            if ref.path[: len(below)] == below:
                self.source(f"{name}{annotation} = {literal(ZERO[ref.type])}")

    def python(self, expr: Expr) -> str:
        return spell(expr, self.leaf, {"int": "(1 if {} else 0)"})

    def operand(self, expr: Expr) -> str:
        return self.python(expr) if isinstance(expr, Literal | Ref) else f"({self.python(expr)})"

    def leaf(self, leaf: Literal | Ref | Length) -> str:
        assert not isinstance(leaf, Length)
        return literal(leaf.value) if isinstance(leaf, Literal) else self.variables[leaf]

    def case_head(self, switch: Switch, case: Case) -> str:
        is_first = case is switch.cases[0]
        if not case.values:
            return "if True" if is_first else "else"
        on = self.operand(switch.on)
        if switch.on.type == "bool" and len(case.values) == 1:
            test = on if case.values[0] else f"not {on}"
        elif len(case.values) == 1:
            test = f"{on} == {literal(case.values[0])}"
        else:
            test = f"{on} in {literal(case.values)}"
        return f"{'if' if is_first else 'elif'} {test}"


def varint_name(type_: VarInt) -> str:
    """Of the module's `VarInt` object for this kind."""
    traits = {"HIGH_FIRST": type_.high_first, "STRICT": type_.shortest_only, "ZIGZAG": type_.signed}
    return "_".join([f"_VARINT_{type_.max_bytes}", *(name for name, has in traits.items() if has)])


def plus(number: int) -> str:
    """What adds it to the expression before."""
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""


def is_plain_varint(prefix: object) -> bool:
    return (
        isinstance(prefix, Prefixed) and isinstance(prefix.type, VarInt) and not prefix.type.signed
    )


def struct_format(type_: Type) -> str | None:
    """As Python's `struct` writes it, if it can. One byte has no byte order."""
    match type_:
        case Float():
            return float_format(type_)
        case Bool(8):
            return "?"
        case Int(8 | 16 | 32 | 64 as bits, signed, little):
            letter = {8: "b", 16: "h", 32: "i", 64: "q"}[bits]
            order = "" if bits == 8 else "<" if little else ">"
            return order + (letter if signed else letter.upper())
    return None


def joint_format(types: Iterable[Type]) -> str | None:
    """One format for them all, if there is one."""
    formats = [struct_format(each) or "!!" for each in types]
    orders = {each[:-1] for each in formats} - {""} or {">"}
    is_one = orders in ({"<"}, {">"})
    return literal(orders.pop() + "".join(each[-1] for each in formats)) if is_one else None


def runs(fields: Sequence[Field]) -> list[list[Field]]:
    """Neighbours that `struct` can take in one call go together."""
    found: list[list[Field]] = []
    for field in fields:
        run = [*found[-1], field] if found else []
        is_plain = all(is_member(each) and not (each.when or each.check) for each in run)
        if run and is_plain and joint_format(each.type for each in run):
            found[-1] = run
        else:
            found.append([field])
    return found


def byte_order(little: bool) -> str:
    return literal("little" if little else "big")


def may_be_empty(item: Type) -> bool:
    has_prefix = isinstance(item, Sized) and isinstance(item.extent, Prefixed)
    return not (fixed_size(item) or has_prefix or isinstance(item, AnyMessage | VarInt))
