"""A client's silences, against the keep-alive that it asked for (CONN-8, CLI-2)."""

import numpy as np

from tbus.spark.common.times import EARLIEST, SECOND
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.framing import Packets
from tbus.spark.tcp.connection import FrameRef
from tbus.spec.protocols.tbus import codes
from tbus.spec.protocols.tbus.constants import KEEP_ALIVE_FACTOR, KEEP_ALIVE_GRACE_SECONDS

from .session import Session

_TIMED_OUT = codes.DISCONNECT_REASON.value_of("KeepAliveTimeout")
_IN_FLIGHT = SECOND // 4  # by which the capture's view of a packet may differ from the broker's


def check_batch(
    session: Session, packets: Packets[Columns], stream_id: int, first_row: int, stop: int
) -> None:
    """`stream_id` is the client's, and its packets are the rows from `first_row` up to `stop`."""
    if not session.connect or session.is_neighbour or not session.connect.keep_alive:
        return
    pieces, keep_alive = packets.pieces, session.connect.keep_alive * SECOND
    first, last = pieces.stream_edges[stream_id : stream_id + 2].tolist()
    if first < last:
        if session.silent_since:
            _check_silence(session, session.silent_since, pieces.time.item(first))
        if pieces.time.item(last - 1) - pieces.time.item(first) > keep_alive:
            times = pieces.time[first:last]
            for index in np.flatnonzero(np.diff(times) > keep_alive).tolist():
                _check_silence(session, pieces.stamp(first + index), times.item(index + 1))
        session.silent_since = pieces.stamp(last - 1)
    if dropped := _dropped_at(session):
        stop = first_row + int(packets.time[first_row:stop].searchsorted(dropped.time - _IN_FLIGHT))
    if first_row < stop:
        session.last_client_packet = packets.time.item(stop - 1)


def check_end(session: Session) -> None:
    if not session.silent_since:
        return
    _check_silence(session, session.silent_since, session.connection.last.time)
    dropped, heard = _dropped_at(session), session.last_client_packet
    keep_alive = session.connect.keep_alive
    if not dropped or heard == EARLIEST or session.connection.stalled.touches(heard, dropped.time):
        return
    if _IN_FLIGHT <= dropped.time - heard < keep_alive * SECOND - _IN_FLIGHT:
        detail = (
            f"DISCONNECT {_TIMED_OUT} only {(dropped.time - heard) / SECOND:.1f} s after a packet"
            f" of the client, whose keep-alive is {keep_alive} s"
        )
        session.findings.add("CONN-8", dropped, detail, *session.both(heard, dropped.time))


def _check_silence(session: Session, since: FrameRef, until: int) -> None:
    keep_alive, connection = session.connect.keep_alive, session.connection
    start, end = max(since.time, session.accepted_at), min(until, session.ended_at)
    dropped = _dropped_at(session)
    tolerance = -_IN_FLIGHT if dropped and dropped.time == end else _IN_FLIGHT
    unproven = connection.unproven(start, end)
    if end - start - unproven <= keep_alive * SECOND + tolerance:
        return
    silence = f"silent for {(end - start) / SECOND:.1f} s with a keep-alive of {keep_alive} s"
    if not connection.stalled.touches(start, end):
        detail = f"the client was {silence}"
        session.findings.add("CLI-2", since, detail, *session.both(start, end), by_client=True)
    limit = int((keep_alive * KEEP_ALIVE_FACTOR + KEEP_ALIVE_GRACE_SECONDS) * SECOND)
    deadline = start + unproven + limit + _IN_FLIGHT // 2
    was_open = min(end, connection.server.last_time) > deadline
    if was_open and not connection.stalled.touches(start, end):
        detail = f"the broker kept a client that was {silence}"
        session.findings.add("CONN-8", since, detail, *session.both(start, end))


def _dropped_at(session: Session) -> FrameRef | None:
    if session.closing_packet:
        packet, from_client, stamp = session.closing_packet
        if not from_client and packet.NAME == "DISCONNECT" and packet.reason == _TIMED_OUT:
            return stamp
    return None
