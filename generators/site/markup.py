"""Keeps names and documentation from being read as Markdown or HTML."""

import re

# What has a meaning anywhere in a line, and what begins a list or an admonition.
_MARKUP = re.compile(r"""[&<>"\\`*_\[\]{}|#~]|^[-+!]|^\d(?=\d*\.)""")
_CODE_SPAN = re.compile(r"(?<![`\\])(`[^`]+`)(?!`)")


def text(value: object) -> str:
    """Shown as it is, on one line."""
    return _escape(_one_line(str(value)))


def prose(value: str) -> str:
    """Like `text`, except that code spans stay."""
    parts = _CODE_SPAN.split(_one_line(value))
    return "".join(part if index % 2 else _escape(part) for index, part in enumerate(parts))


def _one_line(value: str) -> str:
    return re.sub(r"[\x00-\x1f]", " ", value).strip()


def _escape(line: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line)
