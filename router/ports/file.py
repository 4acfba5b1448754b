"""A file of JSON lines, which is the default place for dead letters."""

import asyncio
import os

from .. import journal
from ..port import Context, Event, Link, Port, Settings
from ._batches import Batches
from ._lines import line_of, path_of


class FilePort(Port):
    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._path = path_of(self)
        self._batches = Batches(lambda lines: asyncio.to_thread(journal.append, self._path, lines))

    async def connect(self, link: Link) -> None:
        """The file is made with its first line, but /health says at once if that will fail."""
        path = self._path
        is_fit = path.is_file() if path.exists() else path.parent.is_dir()
        if not (is_fit and os.access(path if path.exists() else path.parent, os.W_OK)):
            raise OSError(f"cannot write to {path}")
        await super().connect(link)

    async def send(self, event: Event) -> None:
        await self._batches.add(line_of(self, event))
