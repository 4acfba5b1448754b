"""The publication's two ports for tests: one numbers events from 1, and one finds each number."""

import asyncio
from collections.abc import Mapping
from time import monotonic
from typing import Annotated

from msgspec import Meta, json

from ..binding import STRUCTURED_TYPE
from ..links import log
from ..port import Context, Event, Inlet, Link, Message, Port, Rejected, Settings
from ._shared import Name

Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class GeneratorSettings(Settings, kw_only=True, frozen=True):
    count: Count | None = None
    rate: Annotated[float, Meta(gt=0)] | None = None
    size: Annotated[int, Meta(ge=0, le=1 << 24)] = 0
    type: Name = "tbus.router.sequence"
    source: Name = "/tbus/router/generator"


class Generator(Port):
    SETTINGS = GeneratorSettings
    settings: GeneratorSettings
    _made = 0

    def details(self) -> Mapping[str, object]:
        return {"generated": self._made}

    async def receive(self, inlet: Inlet) -> None:
        settings, due = self.settings, monotonic()
        rate = settings.rate or (None if settings.count else 1.0)
        event = {"specversion": "1.0", "source": settings.source, "type": settings.type}
        if settings.size:
            event["data"] = "x" * settings.size
        inlet.up()
        while self._made != settings.count:
            if rate:
                await asyncio.sleep(due - monotonic())
                due = max(due, monotonic() - 1) + 1 / rate
            await inlet.room()
            self._made += 1
            body = json.encode(event | {"id": str(self._made)})
            inlet.take(Message(body, STRUCTURED_TYPE), lambda _: None)  # a restart makes it again
        await asyncio.Future()


class ValidatorSettings(Settings, kw_only=True, frozen=True):
    count: Count
    stop: bool = False


class Validator(Port):
    SETTINGS = ValidatorSettings
    settings: ValidatorSettings

    def __init__(self, settings: ValidatorSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._seen = bytearray(settings.count // 8 + 1)
        self._missing, self._duplicates = settings.count, 0

    def details(self) -> Mapping[str, object]:
        return {"missing": self._missing, "duplicates": self._duplicates}

    async def connect(self, link: Link) -> None:
        self._link = link
        try:
            await super().connect(link)
        finally:
            if self._missing:
                log.warning("%s: %d events are missing", self.name, self._missing)

    async def send(self, event: Event) -> None:
        text, count = event.attributes["id"], self.settings.count
        if not (text.isdecimal() and len(text) <= 10 and 1 <= int(text) <= count):
            raise Rejected(f"its id is not a number from 1 to {count}")
        place, bit = divmod(int(text), 8)
        if self._seen[place] & 1 << bit:
            self._duplicates += 1
            return
        self._seen[place] |= 1 << bit
        self._missing -= 1
        if not self._missing:
            print(
                f"{self.name}: all {count} events arrived, {self._duplicates} duplicates",
                flush=True,
            )
            if self.settings.stop:
                self._link.stop_router()
