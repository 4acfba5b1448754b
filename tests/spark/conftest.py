import pytest

from tbus.spark.protocols.tbus.sample.corpus import write_sample


@pytest.fixture(scope="session")
def night(tmp_path_factory):
    """A thinned sample corpus: its folder, and the truth about it."""
    folder = tmp_path_factory.mktemp("night") / "captures"
    return folder, write_sample(folder, pace=0.15)
