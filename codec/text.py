"""Other people's text, made safe to show."""

import re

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
