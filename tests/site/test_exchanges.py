"""No ending of a life cycle is without an exchange, and each exchange shows what it claims."""

import re

import pytest

from tbus.codec import wire
from tbus.generators.tbus.site.exchanges import SECTIONS
from tbus.generators.tbus.site.exchanges.recorder import Note, Pause, Sent
from tbus.reference_broker.core.log import Log
from tbus.reference_broker.core.requests import Requests
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.lifecycles import MESSAGE, REQUEST
from tests.shared_files import CHECKOUT

EXCHANGES = {each.title: each for section in SECTIONS for each in section.exchanges}

# No broker runs the table of a message, so a row is told by what one broker logs, in this order.
MESSAGE_LOGS = {
    "new subscriber": "message received, message delivered",
    "new no_subscriber": "message received, message stored",
    "new no_subscriber_no_timeout": "message received(?!, message (delivered|stored))",
    "new from_neighbor": "message received(?!, message (delivered|stored))",
    "new invalid_topic": "refused",
    "new memory_limit": "memory limit set",
    "stored subscriber": "message stored.*message restored",
    "stored neighbor_delivered": "message stored.*message acknowledged",
    "stored evicted": "message stored.*message evicted",
    "stored expired": "message stored.*message expired",
    "queued written": "message delivered(?!.*backlog discarded)",
    "queued subscriber_gone": "message delivered.*backlog discarded",
}


def rows_of(lifecycle, only_into=None):
    rows = [row for row in lifecycle.transitions if only_into in (None, row.next_state)]
    return {f"{lifecycle.name} {state} {row.event}" for row in rows for state in row.states}


@pytest.fixture
def rows_taken(monkeypatch):
    """Records an exchange, and gives the rows that its brokers took."""
    taken, logs, fire, emit = set(), {}, Requests._fire, Log.emit

    def spy_on_requests(self, request, event, cause=None):
        row = f"request {request and request.state} {event}"
        if has_row := fire(self, request, event, cause):
            taken.add(row)
        return has_row

    def spy_on_log(self, level, event, fields):
        logs.setdefault(self, []).append(event)
        emit(self, level, event, fields)

    def record(exchange):
        taken.clear()
        logs.clear()
        exchange.record(Dialect())
        return taken | {
            f"message {row}"
            for row, pattern in MESSAGE_LOGS.items()
            if any(re.search(pattern, ", ".join(events)) for events in logs.values())
        }

    monkeypatch.setattr(Requests, "_fire", spy_on_requests)
    monkeypatch.setattr(Log, "emit", spy_on_log)
    return record


@pytest.mark.parametrize("lifecycle", [MESSAGE, REQUEST], ids=lambda each: each.name)
def test_every_ending_has_an_exchange(lifecycle):
    shown = {row for each in EXCHANGES.values() for row in each.shows}
    assert rows_of(lifecycle, only_into="ended") - shown == set()


def test_every_row_of_both_tables_is_taken_where_it_is_claimed(rows_taken):
    everywhere = set()
    for each in EXCHANGES.values():
        taken = rows_taken(each)
        assert set(each.shows) - taken == set(), each.title
        everywhere |= taken
    assert everywhere == rows_of(MESSAGE) | rows_of(REQUEST)


def test_the_table_of_a_message_has_all_that_the_broker_logs_of_one():
    source = (CHECKOUT / "reference_broker/core/messages.py").read_text("utf-8")
    logged = set(re.findall(r'"(message \w+)"', source))
    assert logged == set(re.findall(r"message \w+", " ".join(MESSAGE_LOGS.values())))


def test_a_request_that_nobody_answers_gets_no_packet_back():
    steps = EXCHANGES["A request that nobody answers"].record(Dialect()).steps
    assert [step[:2] if isinstance(step, Sent) else step for step in steps] == [
        ("asker", "broker"),
        ("broker", "adder"),
        Pause(5),
        Note("broker", "request expired"),
        Note("asker", "its own timer ends the wait"),
        ("adder", "broker"),
        Note("broker", "response dropped"),
    ]


@pytest.mark.parametrize(
    ("title", "state"),
    [
        ("A stored request is evicted", 10),
        ("Too many open requests", 10),
        ("A handler fails", 128),
        ("A responder is gone", 129),
        ("There is no responder", 130),
    ],
)
def test_the_requester_is_told(title, state):
    last = EXCHANGES[title].record(Dialect()).steps[-1]
    assert (last.receiver, last.packet.NAME, last.packet.request_state) == (
        "asker",
        "REQACK",
        state,
    )


@pytest.mark.parametrize(
    ("title", "reason"),
    [
        ("A message with an invalid topic", 128),
        ("A subscriber that stops reading", 128),
        ("A publisher without the right", 135),
        ("The broker stops", 0),
    ],
)
def test_the_connection_ends(title, reason):
    *_, farewell, close = EXCHANGES[title].record(Dialect()).steps
    assert (farewell.packet.NAME, farewell.packet.reason, close.packet) == (
        "DISCONNECT",
        reason,
        None,
    )


@pytest.mark.parametrize(
    ("title", "topics", "stored"),
    [("Watching", ["$watch/lab/heat", "$watch/sum"], 2), ("Listening", ["lab/heat", "sum"], 1)],
)
def test_a_watcher_or_a_listener_cannot_answer(title, topics, stored):
    recorder = EXCHANGES[title].record(Dialect())
    sent = [step for step in recorder.steps if isinstance(step, Sent) and step.sender == "broker"]
    got = [step.packet for step in sent if isinstance(step.packet, wire.Publish)]
    assert [(each.topic, each.response_destination) for each in got] == [(t, None) for t in topics]
    assert len(recorder.brokers["broker"].context.store) == stored
