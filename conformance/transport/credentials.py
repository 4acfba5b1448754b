"""The user's tokens, and keeping them out of all that is shown or saved."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from tbus.common.tokens import JWT, JWT_IN_TEXT, read_token

TOKEN_VARIABLE = "TBUS_TOKEN"
PLAIN_FLAG = "--allow-plain-token"
MASK = "*"
_PIECE = 8  # so an excerpt of 15 characters is always recognised
_LARGEST_SEARCHED_BY_PIECES = 1 << 17
# Of every token that this process has read: a server may repeat one anywhere.
_known: set[bytes] = set()


@dataclass(frozen=True)
class Secret:
    text: str = field(repr=False)


@dataclass(frozen=True)
class Credentials:
    main: Secret | None = None
    restricted: Secret | None = None
    flags: tuple[str, ...] = ()  # that give the same again
    allows_plain: bool = False

    @classmethod
    def read(
        cls,
        main_file: Path | None,
        restricted_file: Path | None = None,
        *,
        allows_plain: bool = False,
    ) -> "Credentials":
        """Raises ValueError with a sentence."""
        files = {"--token-file": main_file, "--restricted-token-file": restricted_file}
        main, restricted = (_from_file(flag, it) if it else None for flag, it in files.items())
        if main is None and (text := os.environ.get(TOKEN_VARIABLE, "").strip()):
            main = _secret(text, TOKEN_VARIABLE)
        if restricted and main in (None, restricted):
            raise ValueError("--restricted-token-file needs --token-file with another token")
        flags = (word for flag, path in files.items() if path for word in (flag, str(path)))
        return cls(main, restricted, (*flags, *[PLAIN_FLAG] * allows_plain), allows_plain)


def _from_file(flag: str, path: Path) -> Secret:
    return _secret(read_token(flag, path), str(path))


def _secret(text: str, source: str) -> Secret:
    if not JWT.fullmatch(text):
        raise ValueError(f"{source} does not hold a token: a JWT is three parts joined by dots")
    _known.add(text.encode())
    return Secret(text)


def conceal(data: bytes) -> bytes:
    """`data` at the same length, without the user's tokens or excerpts of them."""
    for token in _known:
        is_large = len(data) > _LARGEST_SEARCHED_BY_PIECES
        data = _masked(data, token, len(token) if is_large else _PIECE)
    return data


def conceal_text(text: str) -> str:
    """Also without hex dumps of them, or the tokens of others, such as a server's own."""
    if not _known:
        return text
    data = text.encode(errors="surrogateescape")
    for token in _known:
        data = _masked(data, token, _PIECE)
        for dump in (token.hex(), token.hex(" "), token.hex(":")):
            for form in (dump, dump.upper()):
                data = _masked(data, form.encode(), _PIECE * (len(form) + 1) // len(token))
    return JWT_IN_TEXT.sub(
        lambda found: MASK * len(found[0]), data.decode(errors="surrogateescape")
    )


def _masked(data: bytes, secret: bytes, piece: int) -> bytes:
    """Each place that holds a piece of `secret` is masked as far as it goes on matching."""
    result = None
    for offset in range(0, len(secret) - piece + 1, piece):
        found = data.find(secret[offset : offset + piece])
        while found >= 0:
            start, end, shift = found, found + piece, offset - found
            while min(start, start + shift) > 0 and data[start - 1] == secret[start - 1 + shift]:
                start -= 1
            while end < min(len(data), len(secret) - shift) and data[end] == secret[end + shift]:
                end += 1
            result = result or bytearray(data)
            result[start:end] = MASK.encode() * (end - start)
            found = data.find(secret[offset : offset + piece], end)
    return data if result is None else bytes(result)
