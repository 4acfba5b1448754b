"""The reference broker with faults patched in, by the rule that each breaks.

python -m tests.extensions.shared.faulty RULE,RULE --port PORT
"""

import sys
from unittest import mock

from tbus.reference_broker import cli
from tbus.reference_broker.core.clients import Clients
from tbus.reference_broker.core.requests import Requests
from tbus.reference_broker.core.topics import FilterIndex
from tbus.reference_broker.extensions.errors import extension as errors
from tbus.reference_broker.extensions.errors.reporter import Reporter
from tbus.reference_broker.extensions.shared import extension as shared
from tbus.reference_broker.extensions.shared import planner
from tbus.reference_broker.extensions.shared.groups import Group, Subscribers
from tbus.reference_broker.extensions.shared.peers import Peers
from tbus.reference_broker.extensions.shared.planner import GroupPlanner
from tbus.reference_broker.extensions.shared.redelivery import Redelivery


def nothing(*_, **__):
    return None


def all_members(real, self, sender, packet, subscribers):
    if plan := real(self, sender, packet, subscribers):
        plan.clients = self._subscribers.match(packet.topic)
    return plan


def group_takes_it_from_the_rest(real, self, sender, packet, subscribers):
    if plan := real(self, sender, packet, subscribers):
        plan.clients = plan.clients[-1:]
    return plan


def always_the_first(_, self, accepts, load_of):
    return min(self.members, key=lambda each: each.since, default=None)


def unsuback_overtakes(real, self, client, packet, frame):
    send_control = type(client).send_control
    with mock.patch.object(
        type(client), "send_control", lambda it, data, _=True: send_control(it, data)
    ):
        real(self, client, packet, frame)


def never_says_skip(real, self, *notes):
    return real(self, *(each for each in notes if each.verb != "skip" or not each.group))


def members_miss_cancels(_, self, topic):
    return FilterIndex.match(self, topic)


def neighbors_hear_the_whole_filter(real, self, broker, flags):
    real(self, broker, flags)

    def wrapper(proceed):
        def subscribe(client, packet, frame):
            if packet.topic_filter.startswith("$share/"):
                for neighbor in broker.context.neighbors.values():
                    neighbor.send_control(frame)
            return proceed(client, packet, frame)

        return subscribe

    broker.lifecycle.wrap("subscribe", wrapper)


def late_greeting(_, self, proceed, client, packet, frame):
    proceed(client, packet, frame)
    if packet.topic_filter == errors.ERRORS_TOPIC:
        client.send_control(self._greeting)


def tells_every_client(real, self, request):
    return real(self, request) or self._context.clients.get(request.origin)


def first_failure_decides(real, self, request, client, reason):
    if client in request.recipients:
        for recipient in request.recipients:
            real(self, request, recipient, reason)


def anyone_can_fail_it(real, self, request, client, reason):
    if request.recipients:
        real(self, request, request.recipients[0], reason)


def no_no_responder(real, self, request):
    return self._of(request).state != self.no_responder and real(self, request)


def tells_every_neighbor(real, self, request):
    return real(self, request) or self._context.neighbors.get(request.origin)


# What is replaced, and by what. The replacement is given the real one first.
FAULTS = {
    "SHARE-1": (GroupPlanner, "plan", all_members),
    "SHARE-2": (shared, "why_invalid", nothing),
    "SHARE-3": (GroupPlanner, "plan", group_takes_it_from_the_rest),
    "SHARE-4": (Group, "_least_busy", always_the_first),
    "SHARE-5": (Group, "member_among", nothing),
    "SHARE-6": (shared.Shared, "_joined", nothing),
    "SHARE-7": (Subscribers, "match", members_miss_cancels),
    "SHARE-8": (Redelivery, "delivered", nothing),
    "SHARE-9": (Requests, "reopen", lambda _, self, request, packet: self.end(request)),
    "SHARE-10": (shared.Shared, "__init__", neighbors_hear_the_whole_filter),
    "SHARE-11": (Clients, "unsubscribe", unsuback_overtakes),
    "SHARE-12": (Peers, "_advertise", nothing),
    "SHARE-13": (Peers, "encode", never_says_skip),
    "SHARE-14": (Peers, "hand_back", nothing),
    "SHARE-15": (GroupPlanner, "prefix_for", lambda *_, **__: b""),
    "SHARE-17": (planner, "wants_labels", nothing),
    "ERR-1": (errors.Errors, "_subscribe", late_greeting),
    "ERR-2": (errors.Errors, "_publish", lambda _, self, proceed, *rest: proceed(*rest)),
    "ERR-3": (Reporter, "_peer_to_notify", tells_every_client),
    "ERR-4": (Reporter, "failed", lambda real, self, it, client, _: real(self, it, client, None)),
    "ERR-5": (Reporter, "released", nothing),
    "ERR-6": (Reporter, "_notify", no_no_responder),
    "ERR-7": (Reporter, "failed", first_failure_decides),
    "ERR-8": (Reporter, "failed", anyone_can_fail_it),
    "ERR-9": (Reporter, "opted_in", nothing),
    "ERR-10": (Reporter, "_peer_to_notify", tells_every_neighbor),
    "ERR-11": (Reporter, "_awaits_silent_neighbors", nothing),
}


def patch(owner, name, fault):
    real = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: fault(real, *arguments, **named))


if __name__ == "__main__":
    for rule in filter(None, sys.argv.pop(1).split(",")):
        patch(*FAULTS[rule])
    cli.main()
