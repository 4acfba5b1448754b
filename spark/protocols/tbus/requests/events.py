"""The packets of a batch that begin or end a request, as columns of numbers."""

import re
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa

from tbus.spark.common.arrays import Ints, Mask
from tbus.spark.common.keys import combined, text_keys
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.framing import Packets
from tbus.spark.decode.wire import WireFormat
from tbus.spec.protocols.tbus import codes

from ..plan import Plan
from ..rules.session import Session
from ..rules.subscriptions import unlabelled

_CANCELED = codes.REQUEST_STATE.value_of("Canceled")
_EVICTED = codes.REQUEST_STATE.value_of("DeletedFromStorage")


class Event(IntEnum):
    ASK = 0
    DELIVER = 1
    ANSWER = 2
    REPLY = 3
    CANCEL = 4
    EVICT = 5


@dataclass(frozen=True)
class Events:
    """Those of one connection are in order."""

    kind: Ints
    key: Ints  # the same for a beginning and its ending
    serial: Ints
    time: Ints
    file: Ints
    frame: Ints
    packet_id: Ints
    priority: Ints
    timeout: Ints
    failure: Ints  # the RequestState of an ending that is one, or 0
    topic_key: Ints
    destination_key: Ints
    payload_key: Ints
    topic: pa.Array

    def __len__(self) -> int:
        return len(self.kind)

    def take(self, rows: Ints) -> Self:
        taken = {field.name: getattr(self, field.name).take(rows) for field in fields(self)}
        return replace(self, **taken)

    def after(self, earlier: Self) -> Self:
        joined = {
            field.name: np.append(getattr(earlier, field.name), getattr(self, field.name))
            for field in fields(self)[:-1]
        }
        return replace(self, **joined, topic=pa.concat_arrays([earlier.topic, self.topic]))


class Requesters:
    """Takes the origin broker off the front of a forwarded ResponseDestination (MESH-7)."""

    def __init__(self, wire: WireFormat) -> None:
        separator = re.escape(wire.codec.destination_separator)
        self._origin = re.compile(rf"(\[[^]]+]|[\w.-]+):\d{{1,5}}{separator}")

    def is_forwarded(self, destination: str) -> bool:
        return self._origin.match(destination) is not None

    def bare(self, destination: str) -> str:
        while found := self._origin.match(destination):
            destination = destination[found.end() :]
        return destination


def events_of(plan: Plan, packets: Packets[Columns], sessions: list[Session]) -> Events:
    columns, pieces, requesters = packets.columns, packets.pieces, Requesters(plan.wire)
    is_request, is_response = columns.number("request") == 1, columns.number("response") == 1
    # Who gets a request without ResponseDestination only listens, and is no responder (SUB-11).
    is_request &= packets.from_client | (columns.text("response_destination")[0] >= 0)
    state = columns.number("request_state")
    is_failure = np.isin(state, list(plan.failures))
    is_response |= is_failure  # it takes the same way
    is_ending = (state == _CANCELED) & packets.from_client
    is_ending |= (state == _EVICTED) & ~packets.from_client
    rows = np.flatnonzero(is_request | is_response | is_ending)
    rows = rows[np.argsort(pieces.row[packets.piece[rows]], kind="stable")]
    is_request, is_response, state = is_request[rows], is_response[rows], state[rows]
    slot, from_client, piece = (
        packets.stream_id[rows] >> 1,
        packets.from_client[rows],
        packets.piece[rows],
    )

    destination, destinations = _used(*columns.text("response_destination"), rows)
    topic, topics = _used(*columns.text("topic"), rows)
    is_forwarded = np.array([*map(requesters.is_forwarded, destinations), False])[destination]
    # Without its CONNECT, a neighbour shows by forwarding a request. A response does not tell:
    # it may reach the requester with the origin still in front.
    for each in np.unique(slot[is_forwarded & from_client & is_request]).tolist():
        sessions[each].has_forwarded = True
    is_likely = np.array([not each.connect and each.has_forwarded for each in sessions], bool)[slot]
    is_neighbour = np.array([bool(each.is_neighbour) for each in sessions], bool)[slot]
    is_relayed: Mask = is_neighbour | is_likely & is_forwarded & (from_client == is_request)
    is_passed_on = is_request & (is_relayed | ~from_client)
    is_reply = is_response & (is_relayed | from_client)
    kind = np.select(
        [is_passed_on, is_request, is_reply, is_response, state == _CANCELED],
        [Event.DELIVER, Event.ASK, Event.REPLY, Event.ANSWER, Event.CANCEL],
        Event.EVICT,
    )
    serial = np.array([each.connection.serial for each in sessions], np.int64)[slot]
    packet_id = columns.number("packet_id")[rows]
    # A reply travels against its delivery; neighbours deliver in both directions.
    delivery = text_keys([*destinations, None])[destination] + 1 + (from_client ^ is_reply)
    starts, ends = (places[rows] for places in columns.span("payload"))
    return Events(
        kind=kind,
        key=combined(serial, packet_id, delivery * (is_passed_on | is_reply)),
        serial=serial,
        time=packets.time[rows],
        file=pieces.file[piece],
        frame=pieces.frame[piece],
        packet_id=packet_id,
        priority=columns.number("priority")[rows] == 1,
        timeout=columns.number("timeout")[rows],
        failure=state * is_failure[rows],
        topic_key=text_keys([*map(unlabelled, topics), None])[topic],
        destination_key=text_keys([*map(requesters.bare, destinations), None])[destination],
        payload_key=_payload_keys(pieces.data, starts, ends),
        topic=pa.array([*topics, None], pa.string()).take(topic),
    )


def _used(indices: Ints, values: pa.Array, rows: Ints) -> tuple[Ints, list[str]]:
    """Only the texts of `rows`. No text has the index after the last."""
    indices = indices[rows]
    is_used = np.zeros(len(values) + 1, bool)
    is_used[indices], is_used[-1] = True, True
    texts: list[str] = values.filter(is_used[:-1]).to_pylist()
    return np.cumsum(is_used)[indices] - 1, texts


def _payload_keys(data: bytes, starts: Ints, ends: Ints) -> Ints:
    """From the size and the words at either end and in the middle."""
    if len(data) < 8:
        data += bytes(8)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    sizes = ends - starts
    spare_bits = (8 * (8 - np.clip(sizes, 1, 8))).astype(np.uint64)
    samples = []
    for end in (np.minimum(starts + 8, ends), np.minimum(starts + 8 + sizes // 2, ends), ends):
        # A word that ends before the eighth byte of the data is the first one, shifted.
        early_bits = (8 * np.clip(8 - end, 0, 7)).astype(np.uint64)
        word = words[np.maximum(end - 8, 0)] << early_bits >> spare_bits
        samples.append(word.view(np.int64) * (sizes > 0))
    return combined(sizes, *samples)
