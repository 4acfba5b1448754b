"""Where a store is kept when its user names no file."""

import hashlib
import os
import re
import sys
from pathlib import Path

_SHOWN_CHARACTERS = 48


def default_path(role: str, *identity: object) -> Path:
    """The hash keeps apart names that differ only in case, or in what a file name cannot hold."""
    shown = re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(map(str, identity)))[:_SHOWN_CHARACTERS]
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
    return _state_folder() / "tbus" / f"{role}-{shown}-{digest}.db"


def _state_folder() -> Path:
    """It is relative, beginning with `~`, if the user has no home."""
    if os.path.isabs(chosen := os.environ.get("XDG_STATE_HOME", "")):
        return Path(chosen)
    usual = {
        "darwin": "~/Library/Application Support",
        "win32": os.environ.get("LOCALAPPDATA") or "~/AppData/Local",
    }
    return Path(os.path.expanduser(usual.get(sys.platform, "~/.local/state")))
