"""Writing a built folder, whose files cannot carry a stamp. A list says which are ours.

Each target has its own list, so that none takes the files of another for its own old ones.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tbus.common.errors import CannotDo

from .output import State, refuse_obstacles, replace_file

_FORMAT_VERSION = 1


def compare(folder: Path, target: str, files: Mapping[str, bytes]) -> dict[str, State]:
    """With those of an earlier build that are no longer wanted, unless they were edited."""
    listed = _read(_manifest(folder, target))
    states = {}
    for name in sorted({*files, *listed}):
        try:
            digest = _digest((folder / name).read_bytes())
        except FileNotFoundError:
            if name in files:
                states[name] = State.FOREIGN if (folder / name).is_symlink() else State.MISSING
            continue
        except OSError as error:
            raise CannotDo(f"cannot use {folder / name}: {error.strerror}") from None
        if name in files and digest == _digest(files[name]):
            states[name] = State.CURRENT
        elif digest in listed.get(name, ()):
            states[name] = State.OUTDATED
        elif name in files:
            states[name] = State.EDITED if name in listed else State.FOREIGN
    return states


def write(folder: Path, target: str, files: Mapping[str, bytes]) -> list[str]:
    states = compare(folder, target, files)
    refuse_obstacles(folder, target, states)
    digests = {name: [_digest(content)] for name, content in files.items()}
    # Both builds are listed meanwhile, so that a write that is cut short can be run again.
    listed = _read(manifest := _manifest(folder, target))
    _write(manifest, {name: listed.get(name, []) + digests.get(name, []) for name in states})
    changed = [name for name, state in states.items() if state is not State.CURRENT]
    for name in changed:
        if name in files:
            replace_file(folder / name, files[name])
        else:
            with contextlib.suppress(OSError):
                (folder / name).unlink()
    _write(manifest, digests)
    return [name for name in changed if name in files]


def _manifest(folder: Path, target: str) -> Path:
    return folder / (".tbus-gen.json" if target == "site" else f".tbus-gen-{target}.json")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read(manifest: Path) -> dict[str, list[str]]:
    try:
        document = json.loads(manifest.read_bytes())
        if document["format_version"] != _FORMAT_VERSION:
            raise ValueError
        listed = {name: list(digests) for name, digests in document["files"].items()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise CannotDo(f"cannot use {manifest.parent}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CannotDo(f"{manifest} is damaged, or from a later release") from None
    return {name: digests for name, digests in listed.items() if _is_inside(name)}


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _write(manifest: Path, digests: dict[str, list[str]]) -> None:
    document = {"format_version": _FORMAT_VERSION, "files": digests}
    replace_file(manifest, json.dumps(document, indent=1).encode())
