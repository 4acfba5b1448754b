"""The reference broker with faults: `python faulty.py NAME,NAME --port N`."""

import operator
import re
import sys
from decimal import Decimal

from tbus.reference_broker import cli
from tbus.reference_broker.extensions.operators import (
    buffers,
    computation,
    extension,
    payloads,
    registry,
    repeats,
    result_topics,
    subscribers,
)
from tbus.spec.protocols.tbus.extensions.operators import expression, syntax

FAULTS = {}


def fault(rule, owner, name):
    """The function gets the original first."""

    def register(function):
        def install():
            original = getattr(owner, name)
            setattr(owner, name, lambda *given, **named: function(original, *given, **named))

        FAULTS[function.__name__] = rule, install

    return register


@fault("OP-1", extension, "is_operator_filter")
def names_ignore_case(original, text):
    return original(text.upper())


@fault("OP-2", expression.Expression, "matches")
def deeper_topics_match(original, self, levels):
    return original(self, levels) or original(self, levels[:-1])


@fault("OP-3", syntax, "read_operation")
def surplus_argument_is_ignored(original, piece):
    return original("AVG" if piece.startswith("AVG;") else piece)


@fault("OP-4", registry.Registry, "leave")
def unsubscribing_ends_nothing(original, self, client, topic_filter, has_unsubscribed):
    if not has_unsubscribed:
        original(self, client, topic_filter, has_unsubscribed=False)


@fault("OP-5", payloads, "read_number")
def comma_is_not_read(original, text):
    return original(text.partition(",")[0])


FAULTS["gte_is_strict"] = "OP-6", lambda: computation._TESTS.update(GTE=operator.gt)


@fault("OP-7", buffers.LastValues, "_take_out")
def replaced_extreme_is_kept(original, self, topic):
    counts = self._counts.copy()
    original(self, topic)
    self._counts = counts


@fault("OP-8", buffers.Window, "_result")
def window_counts_one(original, self):
    return Decimal(1) if self._statistic == "COUNT" else original(self)


@fault("OP-9", computation.PeriodicStatistic, "take")
def period_ends_at_each_reading(original, self, topic, value):
    original(self, topic, value)
    self._conclude(self.buffer.close())


@fault("OP-10", syntax, "split")
def chain_runs_from_the_left(original, topic_filter):
    pieces, levels = original(topic_filter)
    return pieces[::-1] if "SUM" in pieces else pieces, levels


@fault("OP-11", buffers.LastValues, "remove")
def failed_reading_leaves_the_last_value(original, self, topic):
    pass


@fault("OP-12", expression, "_append")
def second_period_is_taken(original, parsed, operation, given):
    return original(parsed, operation, given) or (given if given == expression._SET else None)


@fault("OP-13", result_topics.ResultTopics, "topic")
def keyword_is_misspelt(original, *given):
    return original(*given).replace("/$A", "/$ALL")


@fault("OP-14", extension.Operators, "_guarding")
def results_can_be_forged(original, self, proceed):
    return proceed


@fault("OP-15", extension.Operators, "__init__")
def requests_are_inputs(original, self, broker, flags):
    original(self, broker, flags)
    broker.lifecycle.wrap("open_request", self._feeding)


@fault("OP-16", repeats.Repeats, "is_repeat")
def offers_count_again(original, *given):
    return False


@fault("OP-18", extension.Operators, "capabilities")
def lists_an_extractor_that_it_lacks(original, self):
    return original(self) | {"extractors": [*self.extraction.extractors, "COUNTMALE"]}


@fault("OP-19", subscribers.Subscribers, "explain")
def unreadable_payloads_are_skipped_silently(original, self, why):
    pass


FAULTS["thousands_are_decimals"] = "OP-20", lambda: setattr(syntax, "_GROUPED", re.compile("x"))


@fault("OP-21", payloads.Payload, "_field")
def first_field_is_taken(original, self, path):
    return original(self, ("u",) if path == ("t",) else path)


@fault("OP-22", subscribers, "_overlapping_filter")
def overlap_goes_unnoticed(original, subscription, topic):
    return None


@fault("OP-23", registry.Registry, "__init__")
def statistic_ends_with_the_connection(original, self, environment, inputs, absence_seconds):
    original(self, environment, inputs, 0)


if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        FAULTS[name][1]()
    sys.argv += ["--extension", "operators"]
    cli.main()
