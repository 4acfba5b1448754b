"""From the paths that a user gives to the list of files to read."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from .locations import InputError, local_path, locate, shown, unusable

__all__ = ["STDIN", "Input", "InputError", "find_inputs", "locate"]

STDIN = "-"
# These mean something else in every process, whatever kind of file they lead to.
_DESCRIPTOR = re.compile(r"/dev/stdin|/(?:dev|proc/self)/fd/\d+")
_WILDCARD = re.compile(r"[*?[]")
_CHOICE = re.compile(r"\{([^{}]*)\}")  # as in Hadoop's globs: {a,b}


@dataclass(frozen=True)
class Input:
    index: int
    path: str  # for people to read
    size: int
    name: str  # as its file system spells it
    origin: str | None = None  # a URI on its file system, unless that is the local one
    is_pipe: bool = False  # or the copy of one

    def open(self) -> BinaryIO:
        if self.origin is not None:
            return cast(BinaryIO, locate(self.origin)[0].open_input_file(self.name))
        mode = os.stat(self.name).st_mode
        if stat.S_ISDIR(mode):
            raise OSError("it is a folder that cannot be listed")
        if not stat.S_ISREG(mode):
            raise OSError("it is a pipe, a socket or a device")
        return open(self.name, "rb")


def find_inputs(paths: Sequence[str | Input], exclude: str | None = None) -> list[Input]:
    """Each file once, sorted. Folders and wildcards do not lead into the folder `exclude`."""
    found: dict[str, Input] = {}
    for path in paths:
        if isinstance(path, Input):
            found[path.path] = path
            continue
        if not path or "\0" in path:
            raise InputError(f"{path!r} is not a path.")
        for identity, file in _pipe_named(path) or _files_named(path, exclude):
            if identity not in found or file.path < found[identity].path:
                found[identity] = file
    ordered = sorted(found.values(), key=lambda file: file.path)
    return [replace(file, index=index) for index, file in enumerate(ordered)]


class _Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int


class _LocalTree:
    origin: str | None = None

    def __init__(self, root: str) -> None:
        self.root = root

    def entry(self, name: str) -> _Entry | None:
        try:
            status = os.stat(name)
        except OSError:
            return _Entry(name, False, 0) if os.path.lexists(name) else None
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        return _Entry(name, stat.S_ISDIR(status.st_mode), size)

    def children(self, folder: str) -> list[_Entry] | None:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            return None
        return [entry for name in names if (entry := self.entry(os.path.join(folder, name)))]

    def identity(self, name: str) -> str:
        return os.path.realpath(name)

    def path(self, name: str) -> str:
        return shown(name)


class _RemoteTree:
    def __init__(self, uri: str) -> None:
        self.origin = uri
        self._filesystem, root = locate(uri)
        self.root = root.rstrip("/") or root
        # A URI and its inner path end alike, and each scheme begins them in its own way.
        address = unquote(shown(uri)).rstrip("/")
        pairs = zip(reversed(address), reversed(root.rstrip("/")), strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        self._prefix = address[: len(address) - shared]
        self._hidden = len(root.rstrip("/")) - shared

    def entry(self, name: str) -> _Entry | None:
        info = self._filesystem.get_file_info(name)
        return None if info.type == fs.FileType.NotFound else self._entry_of(info)

    def children(self, folder: str) -> list[_Entry] | None:
        return sorted(map(self._entry_of, self._filesystem.get_file_info(fs.FileSelector(folder))))

    def identity(self, name: str) -> str:
        return self.path(name)

    def path(self, name: str) -> str:
        return self._prefix + name[self._hidden :]

    @staticmethod
    def _entry_of(info: fs.FileInfo) -> _Entry:
        return _Entry(info.path.rstrip("/"), info.type == fs.FileType.Directory, info.size or 0)


class _Search:
    def __init__(self, tree: _LocalTree | _RemoteTree, exclude: str | None) -> None:
        self._tree = tree
        self._excluded = None
        if exclude is not None:
            local = local_path(exclude)
            self._excluded = os.path.realpath(local) if local else unquote(shown(exclude))
            self._excluded = self._excluded.rstrip("/")

    def matches(self, pattern: str) -> list[_Entry]:
        """What exists under that very name, or else what its wildcards match."""
        if entry := self._tree.entry(pattern):
            return [entry]
        if choice := _CHOICE.search(pattern):
            before, after = pattern[: choice.start()], pattern[choice.end() :]
            choices = choice[1].split(",")
            return [entry for each in choices for entry in self.matches(before + each + after)]
        if not _WILDCARD.search(pattern):
            return []
        parent, slash, last = pattern.rpartition("/")
        folders = [entry for entry in self.matches(parent or slash) if entry.is_folder]
        if last == "**":
            seen: set[str] = set()
            return [entry for folder in folders for entry in self.descend(folder, seen)]
        return [
            child
            for folder in folders
            for child in self._children(folder) or ()
            if _is_match(child.name.rpartition("/")[2], last)
        ]

    def descend(self, top: _Entry, seen: set[str]) -> Iterator[_Entry]:
        """`top` and all below it. A folder that cannot be listed is given as a file."""
        waiting = [top]
        while waiting:
            entry = waiting.pop()
            if not entry.is_folder:
                yield entry
            elif (identity := self._tree.identity(entry.name)) not in seen:
                seen.add(identity)
                children = self._children(entry)
                yield entry._replace(is_folder=children is not None)
                waiting += reversed(children or [])

    def _children(self, folder: _Entry) -> list[_Entry] | None:
        children = self._tree.children(folder.name)
        return children and [
            child
            for child in children
            if not child.is_folder or self._tree.identity(child.name) != self._excluded
        ]


def _is_match(name: str, pattern: str) -> bool:
    is_hidden = name.startswith(".") and not pattern.startswith(".")
    return name == pattern or (not is_hidden and fnmatchcase(name, pattern))


def _pipe_named(path: str) -> list[tuple[str, Input]]:
    """Only a pipe that is named is waited for: one in a folder may never get a writer."""
    name = local_path(path) or ""
    if path == STDIN or name == "/dev/stdin":
        return [(os.path.realpath("/dev/stdin"), Input(0, "stdin", 0, STDIN, is_pipe=True))]
    if os.path.exists(name) and (_DESCRIPTOR.fullmatch(name) or Path(name).is_fifo()):
        return [(os.path.realpath(name), Input(0, shown(name), 0, name, is_pipe=True))]
    return []


def _files_named(path: str, exclude: str | None) -> list[tuple[str, Input]]:
    try:
        local = local_path(path)
        tree = _RemoteTree(path) if local is None else _LocalTree(local)
        search = _Search(tree, exclude)
        matches = search.matches(tree.root)
        seen: set[str] = set()
        entries = [entry for match in matches for entry in search.descend(match, seen)]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise unusable(path, error) from error
    files = [
        (tree.identity(name), Input(0, tree.path(name), size, name, tree.origin))
        for name, is_folder, size in entries
        if not is_folder
    ]
    if files:
        return files
    if matches:
        raise InputError(f"There are no files in {shown(path)}.")
    if _WILDCARD.search(shown(path)):
        raise InputError(f"No file matches {shown(path)}.")
    raise InputError(f"{shown(path)} does not exist.")
