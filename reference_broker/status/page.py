"""The status page. It holds no data: its script fills it from `status.json`.

The style sheet and the script are put into the HTML, so that the page takes one request.
"""

import base64
import hashlib
from importlib import resources


def _read(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


def _hash(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = _read("status.css"), _read("status.js")

HTML = (
    _read("index.html")
    .replace('<link rel="stylesheet" href="status.css">', f"<style>{_STYLE}</style>")
    .replace(' src="status.js"></script>', f">{_SCRIPT}</script>")
)

POLICY = (
    f"default-src 'none'; script-src {_hash(_SCRIPT)}; style-src {_hash(_STYLE)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
