"""Adding a token to the revoked ones of a rights file."""

import codecs
from pathlib import Path

from tbus.common.textfile import read_lines

from .rights_file import parse_rights
from .tokens import Claims

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def revoke(fingerprint: str, path: Path) -> None:
    """It appends, so the owner's comments and encoding stay. Raises ValueError with a sentence."""
    text = "\n".join(read_lines(path))
    if parse_rights(text, path).revokes(Claims("", 0, fingerprint)):
        return
    entry = f'\n[[revoked]]\nfingerprint = "{fingerprint}"\n'
    parse_rights(text + entry, path)
    try:
        with path.open("r+b") as file:
            data = file.read()
            encoding = _ENCODINGS.get(data[:2], "utf-8")
            newline = "\r\n" if "\r\n" in data.decode(encoding) else "\n"
            file.write(entry.replace("\n", newline).encode(encoding))
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
