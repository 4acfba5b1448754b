"""The registry, and the class decorators that fill it."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    rule: str | None
    needs_timer: bool
    summary: str
    broker: type = field(repr=False)


CATALOG: dict[str, Entry] = {}


def register(kind, rule, needs_timer):
    def decorate(broker):
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[a-z])(?=[0-9])", "-", broker.__name__).lower()
        if name in CATALOG:
            raise ValueError(f"two brokers are named {name}")
        CATALOG[name] = Entry(name, kind, rule, needs_timer, broker.__doc__, broker)
        return broker

    return decorate


correct = register("correct", None, False)
lax = register("lax", None, False)


def fault(rule, *, needs_timer=False):
    return register("fault", rule, needs_timer)


def subtle(rule, *, needs_timer=False):
    return register("subtle", rule, needs_timer)


def variant(rule, *, needs_timer=False):
    return register("variant", rule, needs_timer)
