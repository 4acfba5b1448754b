"""One event a line, for files and Unix sockets."""

from pathlib import Path
from urllib.parse import unquote

from ..port import BadSetting, Event, Port, Rejected


def path_of(port: Port) -> Path:
    """`scheme:name`, `scheme:/path` or `scheme:///path`."""
    url = port.url
    if url.netloc or url.query or url.fragment or not url.path or "%00" in url.path:
        raise BadSetting(
            f"write {url.scheme}:relative/path or {url.scheme}:///absolute/path", "url"
        )
    return port.context.folder / unquote(url.path, errors="surrogateescape")


def line_of(port: Port, event: Event) -> bytes:
    body = port.encode(event).body
    if not port.settings.unwrap:
        return body.replace(b"\r", b" ").replace(b"\n", b" ")  # in JSON they are only white space
    if b"\n" in body:
        raise Rejected("its data is more than one line")
    return body
