import pytest

pytest.register_assert_rewrite("tests.spark.streams.scene")

from tests.spark.streams.scene import Scene  # noqa: E402


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
