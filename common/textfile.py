"""Settings files as editors really save them."""

import codecs
import difflib
from collections.abc import Iterable
from pathlib import Path

_ODD_SPACES = "\t \N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"


def encoding_of(head: bytes) -> str:
    """UTF-8, unless the text begins with the mark of UTF-16, which PowerShell's `>` writes."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_lines(path: Path) -> list[str]:
    """The file's lines, without BOM or outer spaces. Raises ValueError with a sentence."""
    try:
        data = path.read_bytes()
        text = data.decode(encoding_of(data))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (see byte {error.start})") from None
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [line.strip(_ODD_SPACES) for line in lines]


def nearest(word: str, known: Iterable[str]) -> str:
    """The known name that a mistyped one most likely meant."""
    by_folded = {name.casefold(): name for name in known}
    return by_folded[difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0)[0]]
