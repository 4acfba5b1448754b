"""`tbus/__init__.py` of the archive that is sent to Spark, which unpacks the archive beside itself.

The specification reads its own files by path, and Python keeps no bytecode for a zip file.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

if __name__ == "tbus":
    archive = Path(__file__).absolute().parents[1]
    folder = archive.with_suffix("")
    if not folder.exists():
        shutil.unpack_archive(archive, draft := tempfile.mkdtemp(dir=folder.parent))
        with contextlib.suppress(OSError):  # another worker was first
            Path(draft).rename(folder)
    __path__ = [str(folder / "tbus")]
