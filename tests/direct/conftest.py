import contextlib

import pytest

from tbus.client import TBusError
from tbus.client.direct import Node
from tests.direct.rig import Directory


@pytest.fixture
def directory(tmp_path):
    with Directory(unix_path=str(tmp_path / "d")) as running:
        yield running


@pytest.fixture
def node(directory):
    """Makes connected nodes."""
    made = []

    def connect(address=None, **options):
        made.append(Node(address or directory.address, **{"timeout": 30} | options))
        made[-1].connect()
        return made[-1]

    yield connect
    for each in made:
        with contextlib.suppress(TBusError):
            each.close(timeout=0.01)
