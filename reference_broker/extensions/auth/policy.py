"""The keys and rights in force, which a reload replaces together."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from .keys import Key, read_public_keys, read_secret
from .rights import Rights
from .rights_file import read_rights
from .tokens import Claims, Verifier

_T = TypeVar("_T")


class Policy:
    """Making and reloading it raise ValueError with a sentence."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self._piped: dict[tuple[object, str], object] = {}
        self._stamp: tuple[int, int, int] | None = None
        keys, self.rights = self._read()
        self.verifier = Verifier(keys, flags["auth_issuer"], flags["auth_audience"])

    def reload(self) -> None:
        self.verifier.keys, self.rights = self._read()

    def read_revocations(self) -> bool:
        """Take in the tokens that the rights file has revoked since. Says whether there are any.

        All other changes wait for a reload, since the file may be in the middle of an edit.
        """
        path = Path(self._flags["auth_rights"])
        with contextlib.suppress(OSError, ValueError):
            status = path.stat()
            stamp = status.st_ino, status.st_ctime_ns, status.st_size
            if stamp != self._stamp and path.is_file():
                self._stamp = stamp
                new = read_rights(path).revoked - self.rights.revoked
                self.rights.revoked |= new
                return bool(new)
        return False

    def objection_to(self, claims: Claims) -> str | None:
        """Why a token that was verified does not count, or no longer does (AUTH-2)."""
        if claims.seconds_left <= 0:
            return "the token has expired"
        if self.rights.revokes(claims):
            return "the token is revoked"
        if claims.key and all(claims.key != key.fingerprint for key in self.verifier.keys):
            return "the token's key is no longer in use"
        return None

    def _read(self) -> tuple[list[Key], Rights]:
        keys = [self._load(read_secret, name) for name in self._flags["auth_secret"] or ()]
        for name in self._flags["auth_key"] or ():
            keys += self._load(read_public_keys, name)
        return keys, self._load(read_rights, self._flags["auth_rights"])

    def _load(self, read: Callable[[Path], _T], name: str) -> _T:
        """A pipe is read only once: the next time it would be empty, or block the broker."""
        if (read, name) in self._piped:
            return cast(_T, self._piped[read, name])
        is_pipe, found = not Path(name).is_file(), read(Path(name))
        if is_pipe:
            self._piped[read, name] = found
        return found
