"""The fenced blocks of the README and the manual."""

import re
import textwrap
from dataclasses import dataclass

from tests.shared_files import CHECKOUT

DOCS = CHECKOUT / "site" / "docs"
PAGES = [CHECKOUT / "README.md", DOCS / "index.md", *sorted(DOCS.glob("manual/*.md"))]
_FENCED = re.compile(r"^ *(```+|~~~+) *(\S*)[^\n]*\n(.*?)^ *\1$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str

    def commands(self):
        """Each command of an `sh` or `console` block, with its output if the block shows it."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            assert text.startswith("$ "), text
            return [tuple(part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", text)[1:]]
        lines = (re.sub(r"(^|\s+)# .*", "", line) for line in text.splitlines())
        return [(line, None) for line in lines if line]


def blocks_of(page):
    found = _FENCED.findall(page.read_text("utf-8"))
    return [Block(page.name, language, textwrap.dedent(text)) for _, language, text in found]
