"""The python target: a standalone copy of `tbus.client`, which needs only the standard library."""

from tbus.codec.compiler import module_source
from tbus.codec.compiler.source import literal
from tbus.generators.rendering import templates
from tbus.generators.standalone import Standalone
from tbus.generators.tbus.stubs import python as stubs
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.protocol import TBus

_PACKAGE = "tbus.client"
_NAME = "tbus_client"
# The extended BULK narrows the list of the plain one, which a type checker takes for a mistake.
_PRAGMA = '# mypy: disable-error-code="assignment, unused-ignore"\n'


def render(protocol: TBus) -> dict[str, str]:
    """Like the installed client by default, the copy may use every built-in extension."""
    plain, extended = protocol.plain, protocol.with_extensions(extensions.names())
    environment = templates(__file__, literal=literal)
    environment.globals.update(
        extension_names=sorted(extensions.load(each).name for each in extended.extensions),
        has_additions=any(each.overlay for each in protocol.vendors),
    )

    def rendered(file_name: str) -> str:
        return environment.get_template(f"{file_name}.j2").render(name=_NAME, protocol=extended)

    copy = Standalone(
        _PACKAGE,
        _NAME,
        replaced={
            f"{_PACKAGE}.package": rendered("package.py"),
            f"{_PACKAGE}.wire_format": rendered("wire_format.py"),
            "tbus.codec.wire": module_source(plain),
            "tbus.codec.extended_wire": _PRAGMA + module_source(extended),
            "tbus.codec.retcp_wire": module_source(retcp(plain)),
        },
        moved={"tbus.codec.wire": "wire", "tbus.codec.runtime": "runtime"},
    )
    entry_modules = [f"{_PACKAGE}.__main__", f"{_PACKAGE}.driver"]
    files = {"pyproject.toml": rendered("pyproject.toml"), **copy.files(entry_modules)}
    return files | stubs.render(protocol, _NAME)
