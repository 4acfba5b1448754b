"""From a path or a URI to the file system that holds it."""

import importlib
import os
import re
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from ..errors import AnalysisError

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_FILE_URI = re.compile(r"file:(?://(?:localhost)?)?(?=/(?!/))", re.IGNORECASE)
# Any other question mark is a wildcard.
_OPTIONS = re.compile(r"\?\w+=.*")
_PASSWORD = re.compile(r"(?<=://)[^/@:]*:[^/@]*@")


class InputError(AnalysisError):
    """A path cannot be used. The message is one sentence for the user."""


def local_path(path_or_uri: str) -> str | None:
    """The absolute path, if this machine's own file system is meant."""
    if prefix := _FILE_URI.match(path_or_uri):
        path_or_uri = unquote(path_or_uri[prefix.end() :], errors="surrogateescape")
    elif _URI.match(path_or_uri):
        return None
    # After a symbolic link, only the file system knows where ".." leads.
    climbs = os.pardir in path_or_uri.split(os.sep)
    return os.path.realpath(path_or_uri) if climbs else os.path.abspath(path_or_uri)


def locate(path_or_uri: str) -> tuple[fs.FileSystem, str]:
    """The file system, and the path inside it."""
    if (path := local_path(path_or_uri)) is not None:
        return fs.LocalFileSystem(), path
    address = _OPTIONS.sub("", path_or_uri)
    try:
        escaped = quote(address, safe="/:@%+=") + path_or_uri[len(address) :]
        filesystem, inner = fs.FileSystem.from_uri(escaped)
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        if "Unrecognized filesystem" in str(error) or isinstance(error, NotImplementedError):
            return _locate_with_fsspec(path_or_uri)
        raise unusable(path_or_uri, error) from error
    return filesystem, inner


def shown(path_or_uri: str) -> str:
    """Valid Unicode, without the password and the options that a URI may carry."""
    if _URI.match(path_or_uri):
        path_or_uri = _PASSWORD.sub("", _OPTIONS.sub("", path_or_uri))
    return os.fsencode(path_or_uri).decode(errors="backslashreplace")


def reason(error: Exception) -> str:
    """What went wrong, as the end of a sentence."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return shown(_PASSWORD.sub("", text.splitlines()[0])).rstrip(".")


def unusable(uri: str, error: Exception) -> InputError:
    return InputError(f"Cannot use {shown(uri)}: {reason(error)}.")


def _locate_with_fsspec(uri: str) -> tuple[fs.FileSystem, str]:
    try:
        fsspec = importlib.import_module("fsspec")
    except ImportError:
        scheme = uri.partition(":")[0]
        raise InputError(
            f"Cannot use {shown(uri)}: PyArrow does not read {scheme}://, "
            "and fsspec is not installed."
        ) from None
    try:
        filesystem, inner = fsspec.core.url_to_fs(uri)
    except Exception as error:  # each fsspec back end raises errors of its own
        raise unusable(uri, error) from error
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), inner
