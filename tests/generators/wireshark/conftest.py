import pytest

from tbus.spec.walker import model_for
from tests.dialects import DEFAULT
from tests.generators.wireshark.probe import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(model_for(DEFAULT), tmp_path)
