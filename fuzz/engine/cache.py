"""Where Hypothesis keeps its tables, which would otherwise be the working directory."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis.configuration import set_hypothesis_home_dir


def move_hypothesis_cache() -> None:
    """The tables are slow to make, so use the user's cache, or else a temporary folder."""
    if os.environ.get("HYPOTHESIS_STORAGE_DIRECTORY"):
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tbus/hypothesis")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # no home, or one that cannot be written to
        folder = Path(tempfile.mkdtemp(prefix="tbus-fuzz-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    set_hypothesis_home_dir(folder)
