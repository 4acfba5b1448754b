"""The reference broker with faults patched in, by the rule that each breaks.

python -m tests.extensions.local.faulty RULE,RULE --port PORT
"""

import fcntl
import os
import sys

from tbus.common import memory
from tbus.reference_broker import cli
from tbus.reference_broker.core.connection import Connection
from tbus.reference_broker.extensions.local import channels, extension
from tbus.reference_broker.extensions.local.reception import Reception
from tests.extensions.shared.faulty import patch

KEPT = []


def offers_another_user(real, self, client):
    return str(self._offer._replace(user=os.geteuid() + 1))


def takes_any_ticket(real, self, ticket):
    return real(self, ticket) or self._accept() or next(iter(self._unclaimed), None)


def delivers_the_topic(real, self, sender, packet):
    if packet.payload == b"not a ticket":
        return packet, self._encode(packet)
    return real(self, sender, packet)


def sends_no_payload(real, self, connection):
    return real(self, connection) if connection in self._channels.open else self._bare


def envelopes_overtake(real, self, data, priority):
    real(self, data, priority or isinstance(data, channels.Frame))


def ignores_the_write_seal(real, self, payload):
    if fcntl.fcntl(payload.descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE:
        real(self, payload)


def trusts_the_size(real, self, payload):
    try:
        real(self, payload)
    except memory.BadMemory as error:
        if "bytes that it states" not in str(error):
            raise


def skips_nothing(real, self, sock, spare, most_skipped):
    real(self, sock, spare, 0)


def forgets_the_failure(real, self, client, payload):
    try:
        return real(self, client, payload)
    except ConnectionError:
        return 0


def keeps_the_channel(real, self, client):
    KEPT.append(self.open.pop(client, None))


FAULTS = {
    "LOCAL-1": (extension.Local, "_offer_for", offers_another_user),
    "LOCAL-2": (Reception, "claim", takes_any_ticket),
    "LOCAL-3": (extension.Local, "_receive", delivers_the_topic),
    "LOCAL-4": (channels.Frame, "bytes_for", sends_no_payload),
    "LOCAL-5": (extension.Local, "needs_payload", lambda *_: True),
    "LOCAL-6": (Connection, "send", envelopes_overtake),
    "LOCAL-7": (memory.Channel, "_check", ignores_the_write_seal),
    "LOCAL-8": (memory.Channel, "_check", trusts_the_size),
    "LOCAL-9": (memory.Channel, "__init__", skips_nothing),
    "LOCAL-10": (channels.Channels, "send", forgets_the_failure),
    "LOCAL-11": (channels.Channels, "remove", keeps_the_channel),
}

if __name__ == "__main__":
    for rule in filter(None, sys.argv.pop(1).split(",")):
        patch(*FAULTS[rule])
    cli.main()
