"""From a path or a URI to the file system that holds it."""

import importlib
import os
import re
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

import pyarrow as pa
from pyarrow import fs

from ..common.errors import AnalysisError

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|hdfs:/")
_HDFS = re.compile(r"(hdfs|viewfs):(?://([^/]*))?(.*)", re.IGNORECASE | re.DOTALL)
_S3A = re.compile(r"s3[an]://(?:([^/@:]*):([^/@]*)@)?(.*)", re.IGNORECASE | re.DOTALL)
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
    address, options = split_options(path_or_uri)
    try:
        if hdfs := _HDFS.fullmatch(address):
            return _hdfs(hdfs[1].lower(), hdfs[2], options), unquote(hdfs[3]) or "/"
        if s3a := _S3A.fullmatch(address):
            keys = {"access_key": unquote(s3a[1]), "secret_key": unquote(s3a[2])} if s3a[1] else {}
            return _s3a(unquote(s3a[3]), dict(parse_qsl(options)) | keys)
        escaped = quote(address, safe="/:@%+=") + path_or_uri[len(address) :]
        filesystem, inner = fs.FileSystem.from_uri(escaped)
    except (pa.ArrowException, OSError, ValueError, TypeError, ImportError) as error:
        if "Unrecognized filesystem" in str(error) or isinstance(error, NotImplementedError):
            return _locate_with_fsspec(path_or_uri)
        if "Unable to load libhdfs" in str(error):
            error.args = ("libhdfs is not in HADOOP_HOME/lib/native or ARROW_LIBHDFS_DIR",)
        raise unusable(path_or_uri, error) from error
    return filesystem, inner


def split_options(uri: str) -> tuple[str, str]:
    address = _OPTIONS.sub("", uri)
    return address, uri[len(address) + 1 :]


def is_s3a(path_or_uri: str) -> bool:
    return bool(_S3A.match(path_or_uri))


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


@cache  # which also keeps it connected: its open files do not
def _hdfs(scheme: str, host: str | None, options: str) -> fs.FileSystem:
    """Without a host, that of `fs.defaultFS` is meant, which libhdfs calls "default"."""
    _prepare_libhdfs()
    if host:
        return fs.HadoopFileSystem.from_uri(f"{scheme}://{host}/?{options}".rstrip("?"))
    extra = dict(parse_qsl(options))
    named = {key: extra.pop(key) for key in ("user", "kerb_ticket") if key in extra}
    sizes = ("replication", "buffer_size", "default_block_size")
    numbers = {key: int(extra.pop(key)) for key in sizes if key in extra}
    return fs.HadoopFileSystem("default", 0, **named, **numbers, extra_conf=extra or None)


def _prepare_libhdfs() -> None:
    """It starts a Java of its own, and finds that and Hadoop only through these variables."""
    java_home = Path(shutil.which("java") or "/").resolve().parent.parent
    if (java_home / "lib/server").is_dir():
        os.environ.setdefault("JAVA_HOME", str(java_home))
    home = os.environ.get("HADOOP_HOME")
    hadoop = shutil.which("hadoop", path=home and os.path.join(home, "bin"))
    if hadoop and "hadoop" not in (before := os.environ.get("CLASSPATH", "")):
        jars = subprocess.run([hadoop, "classpath", "--glob"], capture_output=True, text=True)
        os.environ["CLASSPATH"] = os.pathsep.join(filter(None, [jars.stdout.strip(), before]))


def _s3a(path: str, options: dict[str, str]) -> tuple[fs.FileSystem, str]:
    """`s3a` is Hadoop's name for S3. The options are arguments of PyArrow's S3FileSystem."""
    if "endpoint_override" not in options and find_spec("s3fs"):  # it has settings of its own
        names = {"access_key": "key", "secret_key": "secret", "session_token": "token"}
        keys = {names[name]: value for name, value in options.items() if name in names}
        return _locate_with_fsspec(f"s3a://{path}", **keys)
    for option, variables in (
        ("endpoint_override", ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")),
        ("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
    ):
        for value in filter(None, map(os.environ.get, variables)):
            options.setdefault(option, value)
    if "endpoint_override" not in options:
        options["region"] = fs.resolve_s3_region(path.partition("/")[0])
    scheme, _, host = options.get("endpoint_override", "").rpartition("://")
    if scheme:
        options |= {"scheme": scheme, "endpoint_override": host.rstrip("/")}
    flags = {name: value == "true" for name, value in options.items() if value in ("true", "false")}
    return fs.S3FileSystem(**{**options, **flags}), path.rstrip("/")


def _locate_with_fsspec(uri: str, **options: str) -> tuple[fs.FileSystem, str]:
    try:
        fsspec = importlib.import_module("fsspec")
    except ImportError:
        scheme = uri.partition(":")[0]
        raise InputError(
            f"Cannot use {shown(uri)}: PyArrow does not read {scheme}://, "
            "and fsspec is not installed."
        ) from None
    try:
        # A cached listing would hide what executors have written since.
        filesystem, inner = fsspec.core.url_to_fs(uri, use_listings_cache=False, **options)
    except Exception as error:  # each fsspec back end raises errors of its own
        raise unusable(uri, error) from error
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), inner
