"""TBus's two suites. Each is loaded when it is first asked for, because that takes a while."""

from tbus.conformance.engine.case import Case
from tbus.conformance.engine.suite import Suite
from tbus.spec import Rule


def suite_for(role: str) -> Suite:
    if role == "client":
        from .client_suite import CLIENT_SUITE

        return CLIENT_SUITE
    from .broker_suite import BROKER_SUITE

    return BROKER_SUITE


def cases_of(rule: Rule) -> dict[str, list[Case]]:
    return suite_for(rule.role).cases_of(rule)
