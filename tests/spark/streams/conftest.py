import pytest

from tbus.spark.protocols.tbus import analysis

pytest.register_assert_rewrite("tests.spark.streams.scene")

from tests.spark.streams.scene import Scene  # noqa: E402


@pytest.fixture(autouse=True)
def without_report(monkeypatch):
    """The page would take most of each test's time, and none of them reads it."""
    monkeypatch.setattr(analysis, "render_report", lambda *_args, **_options: "")


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
