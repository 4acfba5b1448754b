"""The python target: a standalone copy of `tbus.client`, which needs only the standard library."""

from tbus.codec.framing import framing_source
from tbus.codec.render import extended_wire_source, wire_source
from tbus.generators import extended
from tbus.generators.rendering import templates
from tbus.generators.standalone import Standalone
from tbus.spec.model import Model
from tbus.spec.protocols.tbus.extensions import names

_PACKAGE = "tbus.client"
_NAME = "tbus_client"
# The extended BULK narrows the list of the plain one, which a type checker takes for a mistake.
_PRAGMA = '# mypy: disable-error-code="assignment, unused-ignore"\n'


def render(model: Model) -> dict[str, str]:
    environment = templates(__file__)

    def rendered(file_name: str) -> str:
        template = environment.get_template(f"{file_name}.j2")
        return template.render(name=_NAME, extensions=names(), byte_order=model.dialect.byte_order)

    copy = Standalone(
        _PACKAGE,
        _NAME,
        replaced={
            f"{_PACKAGE}.package": rendered("package.py"),
            f"{_PACKAGE}.wire_format": rendered("wire_format.py"),
            "tbus.codec.wire": wire_source(model),
            "tbus.codec.extended_wire": _PRAGMA
            + extended_wire_source(extended.with_overlays(model)),
            "tbus.codec.retcp_wire": framing_source("resilient", model.dialect),
        },
        moved={"tbus.codec.wire": "wire", "tbus.codec.runtime": "runtime"},
    )
    entry_modules = [f"{_PACKAGE}.__main__", f"{_PACKAGE}.driver"]
    return {"pyproject.toml": rendered("pyproject.toml"), **copy.files(entry_modules)}
