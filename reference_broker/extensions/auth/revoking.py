"""Adding a token to the revoked ones of a rights file."""

import json
from pathlib import Path

from tbus.common.textfile import read_lines

from .rights_file import parse_rights
from .tokens import Claims

NOTICE_SECONDS = 1  # within which a running broker reads a new entry


def revoke(fingerprint: str, path: Path) -> None:
    """Keeps the file's comments, encoding and line ends. Raises ValueError with a sentence."""
    text = "\n".join(read_lines(path))
    if parse_rights(text, path).revokes(Claims("", 0, fingerprint)):
        return
    entry = f'\n[[revoked]]\nfingerprint = "{fingerprint}"\n'
    parse_rights(text + entry, path)
    try:
        with path.open("r+b") as file:
            data = file.read()
            saved = data.decode(encoding := json.detect_encoding(data))
            newline = "\r\n" if "\r\n" in saved else "\n"
            file.seek(0)
            file.write((saved + entry.replace("\n", newline)).encode(encoding))
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
