"""Other people's text, made safe to show."""

import re
import unicodedata
from collections.abc import Iterable

# Emoji, with those that are newer than this Python, and the scripts whose spelling has joiners.
_EMOJI = "\u2190-\u27ff\u2900-\u2bff\U0001f000-\U0001faff"
_JOINING = "\u0600-\u0dff\u1000-\u109f\u1780-\u18af\ufb50-\ufdff\ufe70-\ufefc"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
# Letters and marks that show nothing.
_BLANKS = "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0"
_IN_ITS_PLACE = re.compile(
    rf"""
      (?<=[{_EMOJI}\ufe0f]) \u200d (?=[{_EMOJI}])
    | (?<=[{_JOINING}]) [\u200c\u200d]
    | (?<=\U0001f3f4) [\U000e0061-\U000e007a]{{5}} \U000e007f  # the flag of a region
    | (?<=[^\x00-\xa8\xaa-\xad\xaf-\u07ff{_SELECTORS}]) [{_SELECTORS}]
    | (?<=[0-9\#*]) \ufe0f (?=\u20e3)
    | [\u3000\u0600-\u0605\u06dd{_EMOJI}]
    """,
    re.VERBOSE,
)
_INVISIBLE = re.compile(f"[{_SELECTORS}{_BLANKS}]")
# What `printable` keeps, though two names that differ only in it may look the same. A non-joiner
# shows between Arabic letters, unless the first never joins the next.
_ARABIC = "\u0620-\u064a\u066e-\u06d3"
_UNJOINED = "\u0622-\u0625\u0627\u0629\u062f-\u0632\u0648\u0688-\u0699"
_UNSEEN = re.compile(
    rf"""
      (?<![{_ARABIC}]) \u200c | (?<=[{_UNJOINED}]) \u200c | \u200c (?![{_ARABIC}])
    | \u200d (?![{_EMOJI}])
    | [{_SELECTORS}\U000e0020-\U000e007f]
    | (?<=[ ]) [ ]
    """,
    re.VERBOSE,
)


def printable(text: str, limit: int | None = None) -> str:
    """`text` with all that can mislead spelled out: controls, and what is invisible or blank.

    Over `limit` characters, it loses its middle, since names often differ only at the end.
    """
    if limit is not None and len(text) > limit:
        tail = limit // 3
        start, end = text[: limit - tail], text[len(text) - tail :]
        return f"{printable(start)}...{printable(end)} ({len(text)} characters)"
    if text.isprintable() and not _INVISIBLE.search(text):
        return text
    kept = {at for match in _IN_ITS_PLACE.finditer(text) for at in range(*match.span())}
    return "".join(
        char
        if at in kept or (char.isprintable() and not _INVISIBLE.match(char))
        else ascii(char)[1:-1]
        for at, char in enumerate(text)
    )


def quote(value: str | bytes, limit: int = 56) -> str:
    """`value` in quotes, shortened and safe to show."""
    if isinstance(value, str):
        return f"'{printable(value, limit)}'"
    shown = ascii(value[: limit // 2])[1:]
    return shown if len(value) <= limit // 2 else f"{shown}... ({len(value)} bytes)"


def told_apart(names: Iterable[str]) -> dict[str, str]:
    """Each name as `printable` shows it. Names that would look the same spell out what differs."""
    shown = {name: printable(name) for name in names}
    by_look: dict[str, list[str]] = {}
    for name, text in shown.items():
        look = unicodedata.normalize("NFC", _UNSEEN.sub("", text).strip())
        by_look.setdefault(look, []).append(name)
    for alike in (each for each in by_look.values() if len(each) > 1):
        start = _agreeing(alike)
        same_end = _agreeing([name[start:][::-1] for name in alike])
        for name in alike:
            end = len(name) - same_end
            spelled = name[start:end].encode("unicode_escape").decode().replace(" ", r"\x20")
            shown[name] = printable(name[:start]) + spelled + printable(name[end:])
    return shown


def _agreeing(texts: list[str]) -> int:
    """For how many characters they start alike."""
    places = enumerate(zip(*texts, strict=False))
    return next((at for at, chars in places if len(set(chars)) > 1), min(map(len, texts)))
