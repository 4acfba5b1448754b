import contextlib

import pytest

from bench.router.brokers import Mosquitto, Nats, RabbitMq, TBus
from tests.certificates import make_certificates


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        yield broker


@pytest.fixture(scope="package")
def tbus(tmp_path_factory):
    with TBus(tmp_path_factory.mktemp("tbus"), "--max-packet", "4M") as broker:
        yield broker


@pytest.fixture(scope="package")
def nats(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as broker:
        yield broker


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    """Its tests are in the xdist group of this name, so that only one worker starts it."""
    with RabbitMq(tmp_path_factory.mktemp("rabbit"), "max_message_size = 1000000") as broker:
        yield broker


@pytest.fixture
def enter():
    """Enters a context for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
