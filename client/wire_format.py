"""The codecs for a client's dialect and extensions, compiled from the specification.

The standalone copy has its own version of this module, in which they are built in.
"""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

from tbus import spec
from tbus.codec import codec_for
from tbus.codec.loading import load
from tbus.codec.tbus.layered import layered
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.extensions import Choice, chosen, names, vendors
from tbus.spec.protocols.tbus.protocol import tbus

DialectChoice: TypeAlias = spec.Dialect | str | os.PathLike[str] | None
ExtensionChoice: TypeAlias = Iterable[Choice] | Choice | None


class WireFormat:
    def __init__(self, dialect: DialectChoice = None, extensions: ExtensionChoice = None) -> None:
        if dialect is not None and not isinstance(dialect, spec.Dialect):
            dialect = spec.load_dialect(os.fspath(dialect))
        if isinstance(extensions, str | os.PathLike):
            extensions = [extensions]
        self._dialect = dialect or spec.Dialect()
        self.extensions = names() if extensions is None else chosen(extensions)
        self.byte_order = self._dialect.byte_order
        self.codec = codec_for(self._dialect)
        if any(each.overlay for each in vendors(self.extensions)):
            self.codec = layered(self.codec, self.extended)

    @cached_property
    def extended(self) -> Any:
        """A module like `wire`, with the packets and codes that extensions add.

        It always has those of `auth` and `errors`, so that their codes can be named in errors.
        """
        return load(tbus(self._dialect, ("auth", "errors", *self.extensions)))

    @cached_property
    def retcp(self) -> Any:
        """A module like `wire`, with the frames of ReTCP."""
        return load(retcp(tbus(self._dialect)))
