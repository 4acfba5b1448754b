"""The model of a schema: what its messages look like on the wire. Back ends read nothing else.

Reading always happens inside a *container*: the stream, or the bytes that a `Sized` marks out.
`Bytes`, `Text`, `Tagged` and a list that runs `ToEnd` take the rest of theirs.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from .expressions import FALSE, Expr, Path, Ref, Value
from .names import pascal_case


@dataclass(frozen=True)
class Code:
    value: int
    name: str  # an identifier, unique in its table
    doc: str = ""
    label: str = ""  # the schema's own name for it, if it is one of Construct's Enum


@dataclass(frozen=True)
class CodeTable:
    """Names for some values of a number. Other values are legal too."""

    name: str
    doc: str
    codes: tuple[Code, ...]

    def name_of(self, value: int) -> str | None:
        return next((code.name for code in self.codes if code.value == value), None)

    def value_of(self, name: str) -> int:
        return next(code.value for code in self.codes if code.name == name)


@dataclass(frozen=True)
class Int:
    bits: int  # at most 64; whole bytes, except inside `Bits`
    signed: bool = False
    little: bool = False
    codes: CodeTable | None = None

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1


@dataclass(frozen=True)
class VarInt:
    """Seven bits a byte; the top bit says that another byte follows. At most 64 bits in all."""

    max_bytes: int = 10
    high_first: bool = False
    shortest_only: bool = False
    signed: bool = False  # by zigzag: 0, -1, 1, -2 and so on
    codes: CodeTable | None = None

    @property
    def bits(self) -> int:
        return min(7 * self.max_bytes, 64)

    @property
    def lowest(self) -> int:
        return Int(self.bits, self.signed).lowest

    @property
    def highest(self) -> int:
        return Int(self.bits, self.signed).highest


@dataclass(frozen=True)
class Bool:
    bits: int  # true unless all are zero


@dataclass(frozen=True)
class Float:
    bits: int  # 16, 32 or 64, IEEE 754
    little: bool = False


@dataclass(frozen=True)
class Bytes:
    pass


# Plain "utf-16" and "utf-32" may begin with a byte order mark, and are little-endian without one.
# They are written little-endian, with the mark unless the text is empty.
Encoding = Literal[
    "utf-8",
    "ascii",
    "latin-1",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
]


@dataclass(frozen=True)
class Text:
    encoding: Encoding = "utf-8"
    strip: bool = False  # NUL characters at the end are padding


@dataclass(frozen=True)
class Formula:
    """A number that Construct computes: Python, with `{}` in the place of each operand.

    An operand that is a path stands for the value of a float, a string or a list.
    """

    text: str
    operands: tuple[Expr | Path, ...]
    is_float: bool


@dataclass(frozen=True)
class Nothing:
    """No bytes and no value. Tables show its `formula`, and codecs ignore that."""

    formula: Formula | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Computed:
    """No bytes, and a value that later expressions use."""

    value: Expr


@dataclass(frozen=True)
class Given:
    """A size or a count that is fixed, or follows from earlier fields. Below 0 is malformed."""

    amount: Expr


@dataclass(frozen=True)
class Prefixed:
    """A size or a count that stands right before what it measures."""

    type: Int | VarInt
    counts_itself: bool = False  # only for the size in an Int
    name: str = ""  # in errors and filters, if it has one of its own
    title: str = ""
    # The first bytes of a record that its size, an unsigned Int, does not count. They are whole
    # fields, as in a header that has the length of the body in front of the type.
    leaves_out: int = 0

    @property
    def surplus(self) -> int:
        """By how much it is more than the size of what follows."""
        return self.type.bits // 8 * self.counts_itself - self.leaves_out


@dataclass(frozen=True)
class Terminated:
    """Up to a terminator, which is looked for at multiples of its own length, and is skipped."""

    terminator: bytes


@dataclass(frozen=True)
class Aligned:
    """As much as the content takes, then padding up to a multiple. It makes no container."""

    modulus: int


@dataclass(frozen=True)
class Until:
    """Up to and including the first item for which `last` holds."""

    last: Expr


@dataclass(frozen=True)
class ToEnd:
    pass


@dataclass(frozen=True)
class Sized:
    extent: Given | Prefixed | Terminated | Aligned
    content: "Type"
    # The byte that fills what the content leaves, and is not checked. None: it must leave nothing.
    # Behind a prefix, what is left is skipped and nothing is filled.
    padding: int | None = None


@dataclass(frozen=True)
class List:
    """An item that takes no bytes is malformed, so that a count cannot ask for endless work."""

    item: "Type"
    repeat: Given | Prefixed | Until | ToEnd


@dataclass(frozen=True)
class Case:
    values: tuple[Value, ...]  # none: the default, which comes last
    name: str
    type: "Type"


@dataclass(frozen=True)
class Switch:
    """A value of `on` that no case takes is malformed."""

    on: Expr
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Complaint:
    """How every back end words a broken `const` or `check`."""

    field: str
    why: str  # when reading
    refusal: str = ""  # when writing


@dataclass(frozen=True)
class Field:
    name: str  # an identifier, unique in its class; it may be a keyword of some language
    type: "Type"
    doc: str = ""
    label: str = ""  # the schema's own name for it, which is any text; empty if it has none
    when: Expr | None = None  # it is on the wire exactly when this holds
    check: Expr | None = None  # must hold once the field is read; it may use the field's own value
    const: Value | None = None  # its only legal value
    rebuild: Expr | None = None  # what is written; any value is read
    default: Value | None = None
    inline: bool = False  # its own fields are members of the class around it
    hidden: bool = False  # padding: read without a look, and written as zeros or as its `padding`
    complaint: Complaint | None = None
    # Each legal value with what Construct's Mapping, or its Enum of strings, makes of it.
    mapping: tuple[tuple[Value, Value | float | None], ...] = field(default=(), compare=False)

    @property
    def title(self) -> str:
        return pascal_case(self.name)


@dataclass(frozen=True)
class Struct:
    # Of its class; empty where it is inline. Records of one name have the same members, but their
    # expressions have the paths of the places where they stand.
    name: str
    fields: tuple[Field, ...]
    # Construct does not give a dict for every record, but a list of the values, or the value of
    # the one field with this label.
    is_sequence: bool = False
    value_of: str = ""


@dataclass(frozen=True)
class Bits:
    """Ints and Bools, from the highest bit to the lowest of one number of 1 to 8 bytes."""

    name: str
    fields: tuple[Field, ...]
    little: bool = False
    is_sequence: bool = False  # these two as in a Struct
    value_of: str = ""


@dataclass(frozen=True)
class Entry:
    id: int
    field: Field
    required: Expr = FALSE


@dataclass(frozen=True)
class Tagged:
    """Properties: (id, value) pairs in any order, each id at most once. Its field is inline."""

    key: Int
    entries: tuple[Entry, ...]  # by id, which is the order in which they are written


@dataclass(frozen=True)
class AnyMessage:
    """A whole message of the same schema. One that holds messages is among the `excluded`."""

    excluded: tuple[str, ...]


Record = Struct | Bits
Scalar = Int | VarInt | Bool | Float | Bytes | Text
Type = Scalar | Record | Nothing | Computed | Sized | List | Switch | Tagged | AnyMessage


@dataclass(frozen=True)
class Message:
    name: str
    doc: str
    tag: int | None  # its value of `Frame.tag`; None if the schema has no other message
    struct: Struct  # all of it, the frame's header included


@dataclass(frozen=True)
class Frame:
    """How a stream is cut: read `header`, and `size` more bytes follow.

    The header is flat, and has only what `size` and `tag` need; the rest of it is hidden. Without
    a `size`, only reading the whole message shows where it ends.
    """

    header: Struct
    size: Expr | None
    tag: Ref | None


@dataclass(frozen=True)
class Payload:
    """A value with no frame of its own: it is all of the bytes that something else carries."""

    name: str  # in Pascal case, and unique among the payloads of its schema
    type: Type


@dataclass(frozen=True, eq=False)
class Schema:
    frame: Frame
    messages: tuple[Message, ...]
    records: tuple[Record, ...]  # the classes below the messages, each before those that use it
    code_tables: tuple[CodeTable, ...]
    entries: tuple[Entry, ...]  # every property of any message, once, by id

    @cached_property
    def _by_name(self) -> dict[str, Message]:
        return {message.name: message for message in self.messages}

    def message(self, name: str) -> Message:
        return self._by_name[name]

    def code_table(self, name: str) -> CodeTable:
        return next(table for table in self.code_tables if table.name == name)
