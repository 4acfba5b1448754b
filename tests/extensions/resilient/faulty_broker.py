"""The reference broker with faults patched into its ReTCP: `faulty_broker.py FAULT,... FLAGS`."""

import sys

from tbus.reference_broker.extensions.resilient.clients import Clients
from tbus.reference_broker.extensions.resilient.endpoint import Endpoint
from tbus.reference_broker.extensions.resilient.items import Items
from tbus.reference_broker.extensions.resilient.links import Links
from tbus.reference_broker.extensions.resilient.sessions import Sessions
from tbus.sessions.packets import packets_in
from tbus.sessions.session import LinkFault, Session
from tbus.sessions.timer import Estimator

FAULTS = {}


def fault(owner, method):
    """The function stands in for the method, and is given the real one first."""

    def register(faulty):
        FAULTS[faulty.__name__] = owner, method, faulty

    return register


@fault(Sessions, "grant")
def grants_more_than_asked(real, sessions, endpoint, validity):
    real(sessions, endpoint, validity + 1 if validity == 5 else validity)


@fault(Links, "_greet")
def takes_short_names(real, links, link, conn):
    conn.peer_name = conn.peer_name.ljust(16)
    real(links, link, conn)


@fault(Session, "receive")
def bad_frame_ends_the_session(real, session, frame, now):
    try:
        real(session, frame, now)
    except LinkFault:
        session.discard()
        raise


@fault(Session, "attach")
def skips_a_frame_on_resuming(real, session, window, now, ack_number=None):
    real(session, window, now, ack_number)
    if session.sent - session.acked > 1:
        session._acknowledge(session.acked + 1, now)


@fault(Sessions, "begin")
def resumes_unasked(real, sessions, key, first):
    return sessions.by_key.get(key) or real(sessions, key, first)


@fault(Links, "_reset")
def closes_without_rset(real, links, link, conn, reason, why=""):
    if reason.name == "UNKNOWN_SESSION":
        return links.refuse(link, "unknown", links._timers.now)
    real(links, link, conn, reason)


@fault(Links, "_reset")
def gives_one_reason_for_all(real, links, link, conn, reason, why=""):
    real(links, link, conn, type(reason).BAD_HANDSHAKE)


@fault(Sessions, "_expire")
def never_expires(real, sessions, endpoint):
    pass


@fault(Sessions, "start_expiry")
def expires_early(real, sessions, endpoint, seconds):
    real(sessions, endpoint, seconds / 4)


@fault(Session, "output")
def closes_before_the_acks(real, session, now):
    if session.peer_is_closing:
        session._acknowledge(session.sent, now)
    return real(session, now)


@fault(Endpoint, "feed")
def handles_one_packet_a_frame(real, endpoint, payload, now):
    packets = list(packets_in(endpoint._codec, payload))
    real(endpoint, packets[0] if len(packets) == 5 else payload, now)


@fault(Session, "_hold")
def is_silent_on_duplicates(real, session, distance, payload):
    if distance:
        real(session, distance, payload)


@fault(Session, "receive")
def ignores_acks_on_data(real, session, frame, now):
    if frame.NAME == "DATA":
        frame.ack = False
    real(session, frame, now)


@fault(Session, "_hold")
def handles_duplicates(real, session, distance, payload):
    session.received -= distance == 0
    real(session, distance or 1, payload)


@fault(Session, "_hold")
def jumps_gaps(real, session, distance, payload):
    real(session, 1 if distance == 2 else distance, payload)


@fault(Session, "_ahead")
def does_not_wrap(real, session, wrapped, of):
    return 0 if wrapped < of % 0x10000 else real(session, wrapped, of)


@fault(Session, "attach")
def ignores_the_window(real, session, window, now, ack_number=None):
    real(session, 256, now, ack_number)


@fault(Session, "_hold")
def keeps_frames_beyond_its_window(real, session, distance, payload):
    if distance == 257:
        session._held[session.received + distance] = payload
    real(session, distance, payload)


@fault(Estimator, "timeout")
def retransmits_hastily(real, estimator, size):
    return 0.2


@fault(Endpoint, "write")
def drops_during_a_break(real, endpoint, data):
    if endpoint.expiry is None:
        real(endpoint, data)


@fault(Clients, "restore")
def forgets_subscriptions(real, clients, endpoint):
    clients._store.write("DELETE FROM filters")
    clients._store.commit()
    real(clients, endpoint)


@fault(Items, "_on_discarded")
def revives_delivered_items(real, items, item):
    pass


@fault(Links, "_answer")
def states_no_limits(real, links, conn, **fields):
    conn.extended = False
    return real(links, conn, **{name: fields[name] for name in fields if "max_" not in name})


@fault(Links, "_greet")
def has_no_extended_sessions(real, links, link, conn):
    if getattr(conn, "extended", False):
        raise LinkFault("a reserved flag")
    real(links, link, conn)


@fault(Endpoint, "return_refused")
def returns_half_a_packet(real, endpoint, packet, why, code):
    real(endpoint, packet[:5], why, code)


@fault(Links, "_attach")
def bad_token_ends_the_session(real, links, link, endpoint, conn):
    real(links, link, endpoint, conn)
    if conn.token:
        links._sessions.forget(endpoint)


def install(owner, method, faulty):
    real = getattr(owner, method)
    setattr(owner, method, lambda *arguments, **named: faulty(real, *arguments, **named))


if __name__ == "__main__":
    from tbus.reference_broker.cli import main

    for name in sys.argv.pop(1).split(","):
        install(*FAULTS[name])
    main()
