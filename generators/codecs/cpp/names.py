"""A schema's names as C++ identifiers. One that C++ or the codec has taken gets an underscore."""

from collections.abc import Callable, Container, Iterable
from itertools import chain, count

from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import CodeTable, Record
from tbus.spec.schema.names import escaped, pascal_case

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq
"""
# Those of the compiler and the C library, which a program cannot do without.
_MACROS = """
    EOF I NULL alloca assert be16toh be32toh be64toh complex defined errno htobe16 htobe32 htobe64
    htole16 htole32 htole64 i386 imaginary le16toh le32toh le64toh linux mips noreturn offsetof
    setjmp sparc stderr stdin stdout sun unix
"""
_CODEC_NAMES = """
    Bytes Error Fault Framer InvalidArgument MalformedPacket Packet Reader Writer
    kName kType
"""
_TAKEN = frozenset(f"{_KEYWORDS} {_MACROS} {_CODEC_NAMES}".split())
# What X11, curses, complex.h and Apple's headers define, and we or the standard library use.
_FOREIGN_MACROS = """
    BadLength BadValue I Time Window
    check clear complex erase index max min move refresh require timeout
"""


def type_name(name: str) -> str:
    return escaped(name, _TAKEN)


def camel_case(name: str) -> str:
    return pascal_case(name)[:1].lower() + pascal_case(name)[1:]


def member_names(record: Record) -> dict[str, str]:
    """By the name in the model."""
    return _distinct((member.name for member in members(record)), camel_case, _TAKEN)


def code_names(table: CodeTable) -> dict[str, str]:
    """By the name in the model."""
    taken = {"EOF", "I", "NULL", type_name(table.name)}
    return _distinct((code.name for code in table.codes), pascal_case, taken)


def macro_names(records: Iterable[Record], tables: Iterable[CodeTable]) -> list[str]:
    """The names that a program may have defined as macros before it includes a header."""
    names = set(_FOREIGN_MACROS.split())
    for record in records:
        names.update([type_name(record.name)], member_names(record).values())
    for table in tables:
        names.update([type_name(table.name)], code_names(table).values())
    return sorted(names)


def _distinct(
    names: Iterable[str], spell: Callable[[str], str], taken: Container[str]
) -> dict[str, str]:
    """Spelling drops underscores, so two names of the model can come out the same."""
    chosen: dict[str, str] = {}  # by the C++ name
    for name in names:
        wanted = spell(name)
        candidates = chain((wanted, f"{wanted}_"), (f"{wanted}_{number}" for number in count(2)))
        chosen[next(each for each in candidates if each not in taken and each not in chosen)] = name
    return {name: spelled for spelled, name in chosen.items()}
