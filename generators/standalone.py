"""A copy of one of the toolkit's packages that runs without the toolkit.

The copy starts from the package's entry modules and follows their imports, including those inside
functions, so it holds exactly the modules that they can reach. The package's own modules keep
their place, and those from elsewhere in the toolkit go below `_toolkit/`. Every import among them
becomes a relative one, so the copy also works under another name. Imports of anything but the
toolkit are left alone.

Some modules cannot be copied, because they compile the schema when they are imported. The caller
gives the source that replaces each of them.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

_TOOLKIT = "tbus"
_ROOT = Path(__file__).parents[1]
_LINE_LENGTH = 100


@dataclass(frozen=True)
class Standalone:
    """How to copy `package` under the new `name`. Modules are given by their name in the toolkit.

    `replaced` has the source to use in place of a module's file, and may add modules. `moved` has
    the name inside the copy of each module that should not go to its usual place. `mounted` has
    folders outside the toolkit, by the package that each stands for.
    """

    package: str
    name: str
    replaced: Mapping[str, str] = field(default_factory=dict)
    moved: Mapping[str, str] = field(default_factory=dict)
    mounted: Mapping[str, Path] = field(default_factory=dict)

    def files(self, entry_modules: Iterable[str]) -> dict[str, str]:
        """The text of each file of the copy, by its path."""
        files: dict[str, str] = {}
        for module in sorted(self._reachable(entry_modules)):
            path = self._path(module)
            if path.as_posix() in files:
                raise ValueError(f"{module} and another module would both be copied to {path}")
            files[path.as_posix()] = self._rewritten(module)
            if self._is_package(module) and self._is_own(module):
                for each in _data_files(self._location(module)):
                    place = path.parent / each.relative_to(self._location(module))
                    files[place.as_posix()] = each.read_text("utf-8")
        for name in [name for name in files if name.endswith(".py")]:
            for folder in Path(name).parents[:-1]:
                files.setdefault(f"{folder.as_posix()}/__init__.py", "")
        return files

    def _reachable(self, entry_modules: Iterable[str]) -> set[str]:
        found: set[str] = set()
        waiting = list(entry_modules)
        while waiting:
            if (module := waiting.pop()) in found:
                continue
            found.add(module)
            # A package of the toolkit at large is left out unless a name is taken from it.
            if self._is_own(parent := module.rpartition(".")[0]):
                waiting.append(parent)
            for node, origin in self._imports(module):
                waiting += (self._submodule(origin, alias.name) or origin for alias in node.names)
        return found

    def _imports(self, module: str) -> Iterator[tuple[ast.ImportFrom, str]]:
        """Each import from the toolkit in a module, with the full name of what it imports from."""
        package = module.split(".") if self._is_package(module) else module.split(".")[:-1]
        for node in ast.walk(ast.parse(self._source(module))):
            if isinstance(node, ast.ImportFrom):
                parts = package[: len(package) + 1 - node.level] if node.level else []
                parts += node.module.split(".") if node.module else []
                if parts[0] == _TOOLKIT:
                    yield node, ".".join(parts)
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    if alias.name.partition(".")[0] == _TOOLKIT:
                        raise ValueError(f"{module} must import {alias.name} with `from`")

    def _rewritten(self, module: str) -> str:
        lines = self._source(module).encode().splitlines(keepends=True)  # ast counts bytes
        package = list(self._path(module).parent.parts)
        # From the last to the first, so that the line numbers of the rest stay right.
        for node, origin in sorted(self._imports(module), key=lambda each: -each[0].lineno):
            names_by_origin: dict[str, list[str]] = {}
            for alias in node.names:
                if submodule := self._submodule(origin, alias.name):
                    *place, name = self._place(submodule)
                else:
                    place, name = self._place(origin), alias.name
                local_name = alias.asname or (alias.name if alias.name != name else None)
                names = names_by_origin.setdefault(_relative(place, package), [])
                names.append(f"{name} as {local_name}" if local_name else name)
            indent = " " * node.col_offset
            statements = (_statement(*each, indent) for each in names_by_origin.items())
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
            lines[first : last + 1] = [before + f"\n{indent}".join(statements).encode() + after]
        return b"".join(lines).decode()

    def _source(self, module: str) -> str:
        return self.replaced.get(module) or self._file(module).read_text("utf-8")

    def _submodule(self, package: str, name: str) -> str | None:
        module = f"{package}.{name}"
        if module in self.replaced:
            return module
        # Where file names ignore case, a class `Store` must not be taken for store.py.
        return module if name.islower() and self._file(module).is_file() else None

    def _is_own(self, module: str) -> bool:
        return f"{module}.".startswith(f"{self.package}.")

    def _place(self, module: str) -> list[str]:
        """The parts of its name in the copy."""
        if module in self.moved:
            return [self.name, *self.moved[module].split(".")]
        if self._is_own(module):
            return [self.name, *module.removeprefix(self.package).split(".")[1:]]
        return [self.name, "_toolkit", *module.split(".")[1:]]

    def _path(self, module: str) -> Path:
        path = Path(*self._place(module))
        return path / "__init__.py" if self._is_package(module) else path.with_suffix(".py")

    def _location(self, module: str) -> Path:
        """Found without importing it, which would run it."""
        for package, folder in self.mounted.items():
            if f"{module}.".startswith(f"{package}."):
                return folder.joinpath(*module.removeprefix(package).split(".")[1:])
        return _ROOT.joinpath(*module.split(".")[1:])

    def _is_package(self, module: str) -> bool:
        return (self._location(module) / "__init__.py").is_file()

    def _file(self, module: str) -> Path:
        location = self._location(module)
        return location / "__init__.py" if self._is_package(module) else location.with_suffix(".py")


def _data_files(folder: Path) -> Iterator[Path]:
    """What a package holds besides its modules and subpackages."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__")) or (path / "__init__.py").is_file():
            continue
        if path.is_dir():
            yield from _data_files(path)
        elif path.suffix not in (".py", ".pyi", ".so", ".pyd"):
            yield path


def _relative(target: list[str], package: list[str]) -> str:
    shared = max(n for n in range(len(package) + 1) if target[:n] == package[:n])
    return "." * (len(package) - shared + 1) + ".".join(target[shared:])


def _statement(origin: str, names: list[str], indent: str) -> str:
    line = f"from {origin} import {', '.join(names)}"
    if len(indent + line) <= _LINE_LENGTH:
        return line
    listed = "".join(f"{indent}    {name},\n" for name in names)
    return f"from {origin} import (\n{listed}{indent})"
