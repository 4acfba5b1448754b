"""The properties of REQACK that a client can learn by canceling: RequestState and Topic."""

from tbus.codec import wire

from .findings import DESTINATION, PACKET_ID, STATE, TOPIC
from .prober import CannotProceed, Prober, Session
from .publish_ids import new_requests, number_of
from .scan import Experiment, find_id, is_effective

_STATES = {bytes([each]) for each in wire.RequestState}


async def find_cancel_ids(prober: Prober) -> None:
    findings = prober.findings
    if not findings.has(PACKET_ID):
        raise CannotProceed
    if not (findings.has(STATE) and findings.has(TOPIC)):
        await _is_honoured(prober)
    if not (findings.was_seen(STATE) and findings.was_seen(TOPIC)):
        await _provoke_reqacks(prober)
    # REQ-9 lets a cancel go without a Topic, but only as a SHOULD.
    for with_topic in (True,) if findings.has(TOPIC) else (False, True):
        if not findings.was_seen(STATE):
            await find_id(prober, _canceling(prober, STATE, with_topic))
    if not findings.was_seen(TOPIC):
        await find_id(prober, _canceling(prober, TOPIC, with_topic=True))
    differing = [name for name in (STATE, TOPIC) if findings.differs(name)]
    if differing and not await _is_honoured(prober, with_topic=findings.has(TOPIC)):
        for name in differing:
            findings.doubt(name)


def read_reqacks(prober: Prober, session: Session) -> None:
    """Record the ids in each REQACK that `session` got about a request to the watcher."""
    topic = prober.topic.encode()
    plausible = {
        PACKET_ID: prober.is_number,
        STATE: _STATES.__contains__,
        TOPIC: topic.__eq__,
        DESTINATION: lambda value: value and value != topic,
    }
    for reqack in session.all(wire.Reqack):
        for name, entry in prober.codec.read(reqack.block, plausible, PACKET_ID, STATE).items():
            if name in (STATE, TOPIC):
                prober.findings.see(name, entry.id)


async def _is_honoured(prober: Prober, with_topic: bool = True) -> bool:
    """Whether a cancel works with the ids as they stand."""
    experiment = _canceling(prober, STATE, with_topic)
    return await is_effective(prober, experiment, prober.findings.ids()[STATE])


async def _provoke_reqacks(prober: Prober) -> None:
    """By REQ-10, a broker may cancel a request whose number returns, or at a CleanStart."""
    async with prober.client() as requester:
        data = b"".join(map(prober.encode, new_requests(prober)))
        await prober.settle(requester, data)
        await prober.settle(requester, data)
    for session in (requester, prober.watcher):
        read_reqacks(prober, session)
    if not prober.findings.was_seen(STATE):
        async with prober.client(requester.id) as returned:
            await prober.settle(returned)
        read_reqacks(prober, prober.watcher)


def _canceling(prober: Prober, name: str, with_topic: bool) -> Experiment:
    """REQ-4: the watcher is told of a cancel that the broker understood."""
    effective: set[int] = set()

    def cancel(sender: Session, request: wire.Publish, candidate: int) -> bytes:
        packet = wire.Reqack(
            packet_id=number_of(request),
            request_state=wire.RequestState.CANCELED,
            response_destination=sender.id if prober.findings.has(DESTINATION) else None,
            topic=prober.topic if with_topic else None,
        )
        return prober.encode(packet, **{name: candidate})

    async def run(sender: Session, candidates: list[int]) -> None:
        tries = [(each, request) for each in candidates for request in new_requests(prober)]
        # MSG-8: a cancel could overtake a request that is sent with it.
        if not await prober.settle(sender, b"".join(prober.encode(each) for _, each in tries)):
            return
        since = len(prober.watcher.packets)
        cancels = b"".join(cancel(sender, request, each) for each, request in tries)
        if await prober.settle(sender, cancels):
            notices = prober.watcher.all(wire.Reqack, since)
            for candidate, request in tries:
                entry = bytes([prober.findings[PACKET_ID]]) + prober.written(number_of(request))
                if any(entry in notice.block for notice in notices):
                    effective.add(candidate)
            if notices:
                read_reqacks(prober, prober.watcher)

    return Experiment(
        name=name, run=run, effective=lambda: effective, effect_is_proof=name == STATE
    )
