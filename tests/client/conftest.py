import contextlib
import itertools
import os

import pytest

import tbus.client
from tests.conformance.running import REFERENCE, serving
from tests.generators.python.generated import folder_for


@pytest.fixture(scope="session")
def environment():
    """For a child process that imports the generated client."""
    return os.environ | {"PYTHONPATH": str(folder_for())}


@pytest.fixture(scope="module")
def port():
    with serving(REFERENCE) as address:
        yield int(address.rpartition(":")[2])


@pytest.fixture
def connect(request):
    """Makes connected clients, of the reference broker unless a port is given."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def connected(port=None, **options):
            client_id = f"{request.node.name}-{next(numbers)}"
            port = port or request.getfixturevalue("port")
            return stack.enter_context(
                tbus.client.TBusClient(client_id, "127.0.0.1", port, **options)
            )

        yield connected
