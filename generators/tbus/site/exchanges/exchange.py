"""An exchange of the site: a script, whose docstring is the text above its diagram."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from markdown.extensions.toc import slugify

from tbus.spec import Dialect

from .recorder import Recorder

Script = Callable[[Recorder], None]


@dataclass(frozen=True)
class Exchange:
    title: str
    actors: list[str]
    shows: tuple[str, ...]  # rows of the life cycles, each as "life-cycle state event"
    extensions: tuple[str, ...]
    script: Script

    @property
    def anchor(self) -> str:
        return slugify(self.title, "-")

    @property
    def about(self) -> str:
        return inspect.getdoc(self.script) or ""

    def record(self, dialect: Dialect) -> Recorder:
        recorder = Recorder(dialect, self.actors, self.extensions)
        self.script(recorder)
        return recorder


class Section:
    def __init__(self, title: str, *extensions: str) -> None:
        self.title, self._extensions = title, extensions
        self.exchanges: list[Exchange] = []

    def exchange(self, title: str, actors: str, *shows: str) -> Callable[[Script], None]:
        def add(script: Script) -> None:
            self.exchanges.append(Exchange(title, actors.split(), shows, self._extensions, script))

        return add
