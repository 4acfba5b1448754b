"""What every run of pytest loads. It imports nothing of the toolkit until that is needed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .broker import Broker


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tbus", "TBus")
    group.addoption(
        "--tbus-conform",
        metavar="ADDRESS|'CMD {port}'",
        help="Also run the conformance suite and your @case functions, on the broker that is at "
        "this address or that this command starts.",
    )
    group.addoption(
        "--tbus-options",
        metavar="FLAGS",
        default="",
        help="More flags of `tbus conform`, as in --tbus-options='--strict --profile core'.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "tbus_broker(*flags): start the fixture's broker with these flags"
    )
    config.addinivalue_line("markers", "tbus_case: a conformance case, set by the plug-in")
    target, flags = config.getoption("tbus_conform"), config.getoption("tbus_options")
    if (target is not None or flags) and not config.getoption("help"):
        from .conformance import Conformance

        config.pluginmanager.register(Conformance(target, flags), "tbus-conformance")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Collector, name: str, obj: object
) -> list[pytest.Item] | None:
    if "tbus.conformance.suites.tbus.registry" not in sys.modules:  # so there is no @case
        return None
    from .items import own_items

    return own_items(collector, name, obj)


@pytest.fixture
def tbus_broker(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Broker]:
    """A fresh reference broker on loopback, with its `address`, `host` and `port`."""
    from .broker import Broker

    marker = request.node.get_closest_marker("tbus_broker")
    broker = Broker(marker.args if marker else (), tmp_path_factory.mktemp("tbus-broker"))
    try:
        broker.start()
        yield broker
    finally:
        broker.stop()
        print(broker.log, end="")  # which pytest shows if the test has failed
