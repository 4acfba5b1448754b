import atexit
import gc
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.shared_files import CHECKOUT, unavailable

pytest.register_assert_rewrite("tests.spark.streams.scene")

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
# pytest --hypothesis-profile=thorough
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False, print_blob=True
)
settings.load_profile("quick")

# A script's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Session stores lie here by default, also those of the programs that tests start.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="tbus-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)


@pytest.fixture(scope="session")
def public_captures():
    """Other people's captures, which a clone is without."""
    if not (folder := CHECKOUT.parent / "shared/captures/public").exists():
        unavailable("../shared/captures/public is missing")
    return folder


def pytest_itemcollected(item):
    if "public_captures" in item.fixturenames:
        item.add_marker("public_captures")


def pytest_collection_modifyitems(items):
    # Left to the end, this long test would run beside idle workers.
    items.sort(key=lambda item: item.path.name != "test_packaging.py")
    gc.freeze()  # each worker has imported everything, which no collection need walk again
