"""Spelling a schema's names as identifiers."""

import re
import unicodedata
from collections.abc import Container


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def pascal_case(name: str) -> str:
    return "".join(word.capitalize() for word in snake_case(name).split("_"))


def identifier(text: str, fallback: str = "field") -> str:
    """ASCII letters, digits and single underscores, beginning with a letter."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[A-Za-z0-9]+", letters))
    return f"{fallback}_{name}" if name[:1].isdigit() else name or fallback


def unused(name: str, taken: set[str], separator: str = "_") -> str:
    """`name`, numbered if need be, which is then taken. Case does not tell names apart."""
    found, number = name, 1
    while found.lower() in taken:
        number += 1
        found = f"{name}{separator}{number}"
    taken.add(found.lower())
    return found


def escaped(name: str, reserved: Container[str]) -> str:
    """No identifier of the model ends in an underscore, so the result clashes with none."""
    return name + "_" if name in reserved else name
