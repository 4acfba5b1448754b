import pytest

from tests.spark.streams.scene import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
