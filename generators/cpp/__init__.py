"""The cpp target: a header-only C++17 codec and client."""

from pathlib import Path

from tbus.generators import rendering
from tbus.spec.model import Model

from . import spelling

_RENDERED = (
    "CMakeLists.txt",
    "include/tbus/codec.hpp",
    "include/tbus/packets.hpp",
    "include/tbus/detail/constants.hpp",
)


def render(model: Model) -> dict[str, str]:
    templates = rendering.templates(__file__, **spelling.filters(model))
    rendered = {
        path: templates.get_template(f"{Path(path).name}.j2").render(model=model)
        for path in _RENDERED
    }
    return rendering.sources(Path(__file__).with_name("runtime")) | rendered
