import pytest

from tests.reference_broker.processes import Process
from tests.reference_broker.rig import Rig


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def start():
    """Starts brokers, none of which may write to standard error."""
    started = []

    def start(*flags, **options):
        started.append(Process(*flags, **options))
        return started[-1]

    yield start
    assert not "".join([broker.kill() for broker in started])
