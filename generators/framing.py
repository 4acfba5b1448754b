"""An extension's frames, for the targets that read them with the code that reads TBus."""

from dataclasses import dataclass

import jinja2

from tbus.spec import Dialect
from tbus.spec.model import Model
from tbus.spec.protocols.tbus.extensions import load


@dataclass(frozen=True)
class Framing:
    extension: str
    title: str
    port: int
    model: Model

    @property
    def name(self) -> str:
        return self.title.lower()

    def renamed(self, source: str) -> str:
        """Code that reads any schema, with this protocol's name where it has that of TBus."""
        for old, new in (("TBus", self.title), ("TBUS", self.name.upper()), ("tbus", self.name)):
            source = source.replace(old, new)
        return source

    def render_shared(self, environment: jinja2.Environment, name: str, **values: object) -> str:
        """The template is renamed, not its result: the schema's own texts may speak of TBus."""
        assert environment.loader
        source, _, _ = environment.loader.get_source(environment, name)
        return environment.from_string(self.renamed(source)).render(model=self.model, **values)


def framings(extensions: tuple[str, ...], dialect: Dialect) -> list[Framing]:
    return [
        Framing(each.name, each.constants["PROTOCOL_NAME"], each.constants["DEFAULT_PORT"], model)
        for each in map(load, extensions)
        if (model := each.framing_model(dialect))
    ]
