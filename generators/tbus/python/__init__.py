"""The python target: the package `tbus_client`, which needs only the standard library."""

from importlib.resources import files
from pathlib import Path

from tbus.codec.framing import framing_source
from tbus.codec.render import extended_wire_source, wire_files
from tbus.generators import extended
from tbus.generators.rendering import sources, templates
from tbus.spec.model import Model
from tbus.spec.protocols.retcp import constants as resilient

_PACKAGE = "tbus_client"


def render(model: Model) -> dict[str, str]:
    environment = templates(__file__)
    environment.globals["extension_constants"] = extended.constants(model) | {
        "SESSION_SCHEME": f"{resilient.URL_SCHEME}://",
        "SESSION_PORT": resilient.DEFAULT_PORT,
    }

    def rendered(name: str) -> str:
        return environment.get_template(f"{name}.j2").render(model=model)

    return {
        "pyproject.toml": rendered("pyproject.toml"),
        f"{_PACKAGE}/py.typed": "",
        f"{_PACKAGE}/_version.py": rendered("_version.py"),
        f"{_PACKAGE}/messaging.py": rendered("messaging.py"),
        f"{_PACKAGE}/_address.py": _borrowed("address.py"),
        f"{_PACKAGE}/_urls.py": files("tbus.spec.protocols.tbus")
        .joinpath("urls.py")
        .read_text("utf-8")
        .replace("tbus.common.address", "._address")
        .replace(".constants", ".wire"),
        f"{_PACKAGE}/_text.py": _borrowed("text.py"),
        f"{_PACKAGE}/_tls.py": _borrowed("tls.py"),
        f"{_PACKAGE}/_extended_wire.py": _extended_wire(model),
        f"{_PACKAGE}/_extensions/constants.py": rendered("constants.py"),
        f"{_PACKAGE}/_extensions/operator_syntax.py": _operator_syntax(),
        **_session_files(model),
        **wire_files(model, _PACKAGE),
        **sources(Path(__file__).with_name("runtime"), f"{_PACKAGE}/"),
    }


def _borrowed(name: str) -> str:
    """A module of the toolkit, so that the client reads and shows text as the commands do."""
    source = files("tbus.common").joinpath(name).read_text("utf-8")
    return source


def _extended_wire(model: Model) -> str:
    # Its BULK narrows the list of the plain one, which a type checker takes for a mistake.
    pragma = '# mypy: disable-error-code="assignment, unused-ignore"\n'
    return pragma + extended_wire_source(extended.with_overlays(model))


def _session_files(model: Model) -> dict[str, str]:
    """The session and its store as the broker has them, and the codec of their frames."""
    folder, shared = f"{_PACKAGE}/_extensions/resilient", files("tbus.sessions")
    frames = framing_source("resilient", model.dialect).replace("from .runtime", "from ...runtime")
    names = (
        "packets.py",
        "places.py",
        "schema.py",
        "session.py",
        "store.py",
        "tally.py",
        "timer.py",
    )
    copies = {f"{folder}/{name}": shared.joinpath(name).read_text("utf-8") for name in names}
    return {f"{folder}/frames.py": frames, **copies}


def _operator_syntax() -> str:
    return (
        files("tbus.spec.protocols.tbus.extensions.operators")
        .joinpath("syntax.py")
        .read_text("utf-8")
    )
