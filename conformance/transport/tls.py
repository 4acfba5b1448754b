"""The user's TLS flags."""

import ssl
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from tbus.common.tls import client_context


@dataclass(frozen=True)
class Tls:
    cafile: Path | None = None
    certfile: Path | None = None
    keyfile: Path | None = None

    @cached_property
    def context(self) -> ssl.SSLContext:
        return client_context(self.cafile, self.certfile, self.keyfile)

    @property
    def flags(self) -> list[str]:
        given = {name: path for name, path in asdict(self).items() if path is not None}
        return [word for name, path in given.items() for word in (f"--{name}", str(path))]
