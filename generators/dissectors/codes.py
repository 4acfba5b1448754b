"""The names that a dissector shows for numbers."""

from tbus.codec.compiler.source import one_line
from tbus.spec.schema.model import Code, CodeTable, Schema


def names_in(table: CodeTable) -> dict[int, str]:
    """By value, as the schema spells them."""
    return {code.value: one_line(code.label) or code.name for code in table.codes}


def type_names(schema: Schema) -> CodeTable:
    """The names of the messages, by tag."""
    return CodeTable("Types", "", tuple(Code(each.tag or 0, each.name) for each in schema.messages))
