"""Copying a package out of the toolkit, tried on a small toolkit of the test's own."""

import subprocess
import sys

import pytest

from tbus.generators import standalone
from tbus.generators.standalone import Standalone

TOOLKIT = {
    "app/__init__.py": "",
    "app/main.py": (
        "from tbus.lib import numbers, words as text  # é\n"
        "from .deep.late import late\n"
        "print(numbers.ONE, text.HELLO, late(), 'from tbus.lib import words')\n"
    ),
    "app/deep/__init__.py": "",
    "app/deep/late.py": (
        "def late():\n    from tbus.lib.numbers import (\n        ONE,\n    )\n    return ONE + 1\n"
    ),
    "app/deep/static/page.html": "<p>",
    "app/unused/__init__.py": "import heavy",
    "app/unused/data.txt": "",
    "lib/__init__.py": "import heavy",
    "lib/numbers.py": "import heavy",
    "lib/words.py": "from .numbers import ONE\nHELLO = 'hello' * ONE\n",
}
REPLACED = {"tbus.lib.numbers": "ONE = 1\n"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


@pytest.fixture(autouse=True)
def toolkit(tmp_path, monkeypatch):
    write(tmp_path / "toolkit", TOOLKIT)
    monkeypatch.setattr(standalone, "_ROOT", tmp_path / "toolkit")


def test_copy_holds_what_its_entry_can_reach_and_runs_alone(tmp_path):
    copy = Standalone("tbus.app", "alone", REPLACED, moved={"tbus.lib.numbers": "figures"})
    files = copy.files(["tbus.app.main"])
    assert sorted(name.removeprefix("alone/") for name in files) == [
        "__init__.py",
        "_toolkit/__init__.py",
        "_toolkit/lib/__init__.py",
        "_toolkit/lib/words.py",
        "deep/__init__.py",
        "deep/late.py",
        "deep/static/page.html",
        "figures.py",
        "main.py",
    ]
    write(tmp_path / "vendored", files)
    command = [sys.executable, "-SE", "-m", "vendored.alone.main"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed == "1 hello 2 from tbus.lib import words\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"replaced": {"tbus.app.main": "import tbus.lib.words"}}, "with `from`"),
        ({"replaced": REPLACED, "moved": {"tbus.lib.words": "main"}}, "both be copied"),
    ],
)
def test_copy_that_would_not_work_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Standalone("tbus.app", "alone", **options).files(["tbus.app.main"])
