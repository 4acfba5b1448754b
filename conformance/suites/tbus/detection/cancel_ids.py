"""The properties of REQACK that a client can learn by canceling: RequestState and Topic."""

from tbus.codec import wire

from .bench import Bench, Session, Stuck
from .findings import DESTINATION, PACKET_ID, STATE, TOPIC
from .publish_ids import new_requests, number_of
from .scan import Experiment, find_id, is_effective

_STATES = {bytes([each]) for each in wire.RequestState}


async def find_cancel_ids(bench: Bench) -> None:
    findings = bench.findings
    if not findings.has(PACKET_ID):
        raise Stuck
    if not (findings.has(STATE) and findings.has(TOPIC)):
        await _is_honoured(bench)
    if not (findings.was_seen(STATE) and findings.was_seen(TOPIC)):
        await _provoke_reqacks(bench)
    # REQ-9 lets a cancel go without a Topic, but only as a SHOULD.
    for with_topic in (True,) if findings.has(TOPIC) else (False, True):
        if not findings.was_seen(STATE):
            await find_id(bench, _canceling(bench, STATE, with_topic))
    if not findings.was_seen(TOPIC):
        await find_id(bench, _canceling(bench, TOPIC, with_topic=True))
    differing = [name for name in (STATE, TOPIC) if findings.differs(name)]
    if differing and not await _is_honoured(bench, with_topic=findings.has(TOPIC)):
        for name in differing:
            findings.doubt(name)


def read_reqacks(bench: Bench, session: Session) -> None:
    """Record the ids in each REQACK that `session` got about a request to the watcher."""
    topic = bench.topic.encode()
    plausible = {
        PACKET_ID: bench.is_number,
        STATE: _STATES.__contains__,
        TOPIC: topic.__eq__,
        DESTINATION: lambda value: value and value != topic,
    }
    for reqack in session.all(wire.Reqack):
        for name, entry in bench.framing.read(reqack.block, plausible, PACKET_ID, STATE).items():
            if name in (STATE, TOPIC):
                bench.findings.see(name, entry.id)


async def _is_honoured(bench: Bench, with_topic: bool = True) -> bool:
    """Whether a cancel works with the ids as they stand."""
    experiment = _canceling(bench, STATE, with_topic)
    return await is_effective(bench, experiment, bench.findings.ids()[STATE])


async def _provoke_reqacks(bench: Bench) -> None:
    """By REQ-10, a broker may cancel a request whose number returns, or at a CleanStart."""
    async with bench.client() as requester:
        data = b"".join(map(bench.encode, new_requests(bench)))
        await bench.settle(requester, data)
        await bench.settle(requester, data)
    for session in (requester, bench.watcher):
        read_reqacks(bench, session)
    if not bench.findings.was_seen(STATE):
        async with bench.client(requester.id) as returned:
            await bench.settle(returned)
        read_reqacks(bench, bench.watcher)


def _canceling(bench: Bench, name: str, with_topic: bool) -> Experiment:
    """REQ-4: the watcher is told of a cancel that the broker understood."""
    effective: set[int] = set()

    def cancel(sender: Session, request: wire.Publish, candidate: int) -> bytes:
        packet = wire.Reqack(
            packet_id=number_of(request),
            request_state=wire.RequestState.CANCELED,
            response_destination=sender.id if bench.findings.has(DESTINATION) else None,
            topic=bench.topic if with_topic else None,
        )
        return bench.encode(packet, **{name: candidate})

    async def run(sender: Session, candidates: list[int]) -> None:
        tries = [(each, request) for each in candidates for request in new_requests(bench)]
        # MSG-8: a cancel could overtake a request that is sent with it.
        if not await bench.settle(sender, b"".join(bench.encode(each) for _, each in tries)):
            return
        since = len(bench.watcher.packets)
        cancels = b"".join(cancel(sender, request, each) for each, request in tries)
        if await bench.settle(sender, cancels):
            notices = bench.watcher.all(wire.Reqack, since)
            for candidate, request in tries:
                entry = bytes([bench.findings[PACKET_ID]]) + bench.written(number_of(request))
                if any(entry in notice.block for notice in notices):
                    effective.add(candidate)
            if notices:
                read_reqacks(bench, bench.watcher)

    return Experiment(
        name=name, run=run, effective=lambda: effective, effect_is_proof=name == STATE
    )
