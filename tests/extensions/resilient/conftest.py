import pytest

import tbus.client
from tests.extensions.resilient.running import NUMBERS, start


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    broker = start(
        tmp_path_factory.mktemp("broker") / "db", "--extension", "errors,shared,operators"
    )
    yield broker
    assert broker.kill() == ""


@pytest.fixture
def topic():
    return f"t{next(NUMBERS)}"


@pytest.fixture
def run(broker, topic, tmp_path):
    """Each call is one run of the same program."""

    def client(url=broker.url, kind="TBusClient", **options):
        return getattr(tbus.client, kind)(topic, url, session_store=tmp_path / "db", **options)

    return client
