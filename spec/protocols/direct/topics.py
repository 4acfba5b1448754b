"""Topics: as people write them, as the wire has them, and which of them match (§3.1, §3.2)."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .constants import MAX_ELEMENT_BYTES, MAX_TOPIC_BYTES, MAX_TOPIC_ELEMENTS

WILDCARD = "*"
_ELEMENT = re.compile(rf"[A-Za-z0-9_]{{1,{MAX_ELEMENT_BYTES}}}")


class Topic(NamedTuple):
    key: tuple[str, ...]  # the elements, without a `*`
    wild: bool = False  # it stands for everything below the key too

    @classmethod
    def parse(cls, text: str) -> "Topic":
        """From `a.b` or `a.b.*`. Raises ValueError with a sentence."""
        return cls.from_wire([*text.split("."), ""])

    @classmethod
    def from_wire(cls, elements: Sequence[str]) -> "Topic":
        """The last of the `elements` is the empty one that ends them."""
        if len(elements) - 1 > MAX_TOPIC_ELEMENTS:
            raise ValueError(f"a topic has at most {MAX_TOPIC_ELEMENTS} elements")
        if len(text := ".".join(key := tuple(elements[:-1]))) > MAX_TOPIC_BYTES:
            raise ValueError(f"a topic has at most {MAX_TOPIC_BYTES} characters")
        topic = cls(key[:-1], True) if key[-1:] == (WILDCARD,) else cls(key)
        if not (key and all(map(is_identifier, topic.key))):
            raise ValueError(
                f"{text!a} is not a topic: write words of up to {MAX_ELEMENT_BYTES} letters, "
                "digits and _, joined by dots, as in a.b or, to subscribe, a.*"
            )
        return topic

    def to_wire(self) -> list[str]:
        return [*self.key, *[WILDCARD] * self.wild, ""]

    def covers(self, other: "Topic") -> bool:
        """Whether it matches every topic that `other` does."""
        return other.key[: len(self.key)] == self.key if self.wild else self == other

    def __str__(self) -> str:
        return ".".join(self.to_wire()[:-1])


def is_identifier(text: str) -> bool:
    return bool(_ELEMENT.fullmatch(text))
