"""Secrets and TLS settings, as a configuration file names them."""

import os
import ssl
from pathlib import Path

from msgspec import Struct

from tbus.common.textfile import read_lines
from tbus.common.tls import client_context

from .tables import BadSetting


class Secret(Struct, frozen=True, forbid_unknown_fields=True):
    """`{ env = "NAME" }` or `{ file = "path" }`."""

    env: str | None = None
    file: str | None = None

    def read(self, folder: Path) -> str:
        if self.file is not None and self.env is None:
            try:
                text = "\n".join(read_lines(folder / self.file)).strip()
            except ValueError as error:
                raise BadSetting(str(error)) from None
        elif self.env is not None and self.file is None:
            text = os.environ.get(self.env, "").strip()
        else:
            raise BadSetting('write either { env = "NAME" } or { file = "path" }')
        if not text:
            what = "the file is" if self.file else "the environment variable is not set, or is"
            raise BadSetting(f"{what} empty")
        if "\n" in text or "\r" in text:
            raise BadSetting("the secret has more than one line")
        return text


class Tls(Struct, frozen=True, forbid_unknown_fields=True):
    cafile: str | None = None
    certfile: str | None = None
    keyfile: str | None = None

    def files(self, folder: Path) -> list[Path | None]:
        return [
            folder / name if name else None for name in (self.cafile, self.certfile, self.keyfile)
        ]

    def for_client(self, folder: Path) -> ssl.SSLContext:
        try:
            return client_context(*self.files(folder))
        except ValueError as error:
            raise BadSetting(str(error), "tls") from None

    def for_server(self, folder: Path) -> ssl.SSLContext:
        """With a `cafile`, every client needs a certificate. `for_client` has tried the files."""
        cafile, certfile, keyfile = self.files(folder)
        if certfile is None:
            raise BadSetting("a port that listens with TLS needs a certfile", "tls")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cafile)
        context.load_cert_chain(certfile, keyfile)
        context.verify_mode = ssl.CERT_REQUIRED if cafile else ssl.CERT_NONE
        return context
