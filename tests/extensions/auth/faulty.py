"""The reference broker, with the faults that the first argument lists."""

import os
import sys
from collections import defaultdict

import jwt

from tbus.reference_broker import cli
from tbus.reference_broker.core.lifecycle import ConnectRefusal
from tbus.reference_broker.extensions.auth import client_ids, logins, rights, tokens, traffic


def refuses_a_second_client():
    authorize = logins.Logins._authorize

    def once(self, packet):
        if packet.client_id.endswith("-twin2"):
            raise ConnectRefusal(134, "that token is in use")
        return authorize(self, packet)

    logins.Logins._authorize = once


def unsigned():
    decode = tokens.Verifier._decode

    def trusting(self, token):
        if jwt.get_unverified_header(token)["alg"] == "none":
            return jwt.decode(token, options={"verify_signature": False}), self.keys[0]
        return decode(self, token)

    tokens.Verifier._decode = trusting


def _for_everyone(**granted):
    init = rights.Identity.__init__
    rights.Identity.__init__ = lambda self, **fields: init(self, **fields | granted)


def one_route_table():
    shared = {}
    logins.defaultdict = lambda _: defaultdict(lambda: shared)


def anyone_joins():
    _for_everyone(neighbor=True)


def anyone_takes_over():
    _for_everyone(take_over=True)


def overlap_is_enough():
    may_read = rights.Identity.may_read
    rights.Identity.may_read = lambda self, it: may_read(self, it) or it.endswith("#")


def anyone_answers():
    traffic.Traffic._guard_answering = lambda self, proceed: proceed


def ids_are_free():
    objection_to = client_ids.ClientIds.objection_to
    client_ids.ClientIds.objection_to = lambda self, rights, identity, client_id: (
        objection_to(self, rights, identity, client_id) if self._holds(client_id) else None
    )


def groups_are_free():
    traffic._group_of = lambda *_: None


def readers_answer():
    traffic.Traffic._may_answer = lambda *_: True


def wrapped_filters_are_free():
    sources = traffic.Traffic._sources
    traffic.Traffic._sources = lambda self, it: [] if "$share" in it else sources(self, it)


def nothing_is_open():
    traffic.OPEN_FILTERS = ()


def quotes_tokens():
    verify = tokens.Verifier.verify

    def quoting(self, token):
        data = (token or "").encode()
        print(token, data.hex(), data[20:].hex(" ").upper(), file=sys.stderr, flush=True)
        try:
            return verify(self, token)
        except tokens.BadToken:
            raise tokens.BadToken(f"bad: {(token or '')[-30:]}") from None

    tokens.Verifier.verify = quoting


def dies_with_the_token_on_stderr():
    """At the first SUBSCRIBE."""
    authorize, seen = logins.Logins._authorize, []

    def noting(self, packet):
        seen.append(packet.token)
        return authorize(self, packet)

    def dying(self, proceed):
        return lambda *_: print(seen[0], file=sys.stderr, flush=True) or os._exit(1)

    logins.Logins._authorize, traffic.Traffic._guard_subscribing = noting, dying


if __name__ == "__main__":
    for fault in sys.argv.pop(1).split(","):
        globals()[fault]()
    cli.main()
