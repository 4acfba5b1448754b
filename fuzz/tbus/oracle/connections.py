"""Connecting, leaving and pinging."""

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.suites.tbus.harness.bus import KEEP_ALIVE
from tbus.conformance.suites.tbus.harness.describe import describe

from ..script import Op, Step, spelled_out
from . import endings, stored
from .session import Session
from .state import KEPT, Explanation, Peer
from .subscriptions import subscribe

_KEEP_ALIVES = (300, KEEP_ALIVE, 256, 32768, 65535)  # none runs out within a script
_IN_USE = wire.ConnackReason.CLIENT_ID_IN_USE


def _client_id(session: Session, name: str) -> str:
    styles = {
        "prefixes": "i" * (1 + "dcba".find(name)) or name,
        "separator": f"{name}{session.codec.destination_separator}x",
        "non-ascii": f"{name}ž🚌",
        "long": name.ljust(200, "_"),
    }
    words = dict(zip("abcd", map(spelled_out, session.script.words), strict=False))
    if name in words:
        return session.client_id("=" + words[name])
    return session.client_id(styles.get(session.script.ids, name))


def peer_of(session: Session, name: str) -> Peer:
    return session.peers_by_name.setdefault(name, Peer(name, _client_id(session, name)))


async def connect(session: Session, step: Step) -> bool:
    peer = peer_of(session, step.who)
    if peer.client:
        return await _connect_again(session, peer, step)
    session.tell(f"{peer.name} connects" + " with CleanStart" * step.clean_start)
    if peer.is_neighbour:
        # A new id each time: no rule says how soon a neighbour's is free again.
        peer.client_id = (await session.spare_listener()).broker_id
    await _handshake(session, peer, step)
    if peer.is_neighbour:
        _check_server_reference(session, peer)
    else:
        await session.subscribe_to_markers(peer.online)
        await _settle_requests(session, peer, step.clean_start)
    return True


async def _handshake(session: Session, peer: Peer, step: Step) -> None:
    rule = "MESH-1" if peer.is_neighbour else "CONN-1"
    with session.checking(rule, "connack"):
        client = await session.socket(peer.name, peer.client_id)
        client.link.is_neighbour = client.link.gets_all_traffic = peer.is_neighbour
        keep_alive = step.seconds % 0x10000 or _KEEP_ALIVES[step.number % len(_KEEP_ALIVES)]
        packet = session.connect_packet(client, clean_start=step.clean_start, keep_alive=keep_alive)
        await session.transmit(client, step, packet)
        client.connack = connack = await client.expect(wire.Connack)
    if peer.has_left and not peer.is_neighbour:
        with session.checking("CONN-6", "id-free"):
            if connack.reason == _IN_USE:  # with full waits, `leave` has waited long enough
                raise Breach(f"the id of {peer.name} is free", describe(connack), Symptom.SILENCE)
    with session.checking(rule, "connack"):
        session.check_accepted(client, connack)
    first = client.link.arrivals[0].packet
    session.require(first is connack, "CONN-1", "connack-first", "CONNACK first", first)
    client.link.may_be_closed = False
    peer.client = client


async def _connect_again(session: Session, peer: Peer, step: Step) -> bool:
    if peer.is_neighbour:
        return False
    session.tell(
        f"another connection tries {peer.name}'s id" + " with CleanStart" * step.clean_start
    )
    session.reach("connection", "accepted", "bad_connect")
    with session.checking("CONN-3", "refusal"):
        twin, _ = await session.try_connect("twin", peer.client_id, clean_start=step.clean_start)
        await session.expect_refusal(twin, _IN_USE)
        await session.fence(None)
    return True


def _check_server_reference(session: Session, peer: Peer) -> None:
    connack = peer.online.connack
    assert connack
    listed = (connack.server_reference or "").split(wire.SERVER_REFERENCE_SEPARATOR)
    others = {each.client_id for each in session.online(neighbours=True) if each is not peer}
    is_right = others <= set(listed) and peer.client_id not in listed
    session.require(
        is_right, "MESH-1", "server-reference", f"a list with {sorted(others)}", connack
    )


async def _settle_requests(session: Session, peer: Peer, clean_start: bool) -> None:
    """REQ-6 and REQ-7."""
    model_store = session.model_store
    own = [item for item in model_store.possible if item.owner is peer]
    responses = [item for item in own if item.packet.response]
    requests = [item for item in own if item.packet.request]
    for item in model_store.possible:
        if item.packet.request or item.packet.response:
            item.explanation = (
                Explanation("REQ-7", KEPT) if item in requests or clean_start else item.explanation
            )
    if clean_start:
        session.coverage.rules.add("REQ-7")
        model_store.remove(
            responses + requests, Explanation("REQ-7", "its client made a clean start")
        )
        for request in session.requests:
            if request.owner is peer and request.state in ("stored", "answered", "sent"):
                is_over = request.state == "answered" or not request.holders
                session.advance(request, "clean_start", "ended" if is_over else "unknown")
    await session.fence(None)
    if responses and not clean_start:
        for response in await stored.collect(session, peer, responses, [], "REQ-6"):
            assert response.request
            session.advance(response.request, "reconnect", "ended")
        model_store.remove(responses, Explanation("REQ-6", "it has had that response"))


async def leave(session: Session, step: Step) -> bool:
    peer = session.peers_by_name.get(step.who)
    if not (peer and peer.client):
        return False
    if peer.is_neighbour and session.target.fails_on_neighbour_loss:
        return False  # MESH-10 is a SHOULD
    how = step.how if step.how in endings.ENDINGS else "disconnect"
    session.tell(f"{peer.name} {endings.ENDINGS[how].story}")
    await _depart(session, peer, how)
    await _await_release(session)
    return True


async def _depart(session: Session, peer: Peer, how: str) -> None:
    state = "neighbor" if peer.is_neighbour else "client"
    session.reach("connection", state, "DISCONNECT" if how == "disconnect" else "lost")
    client, peer.client, peer.has_left = peer.online, None, True
    peer.ended |= dict.fromkeys(peer.filters, "CONN-6")
    peer.filters = {}
    client.link.may_be_closed = True
    await endings.end(session, client.link, how)
    for request in session.requests:
        if peer.is_neighbour and request.owner is peer:
            request.state = "unknown"


async def _await_release(session: Session) -> None:
    if session.careful:
        await session.poll(lambda: None, wire.RELEASE_SECONDS)
    await session.settle_bystander()


async def crowd(session: Session, step: Step) -> bool:
    """`repeat` more subscribers come; with 0, they all go."""
    present = [peer for peer in session.online() if peer.name.startswith("x")]
    if bool(present) == bool(step.repeat):
        return False
    told = len(session.story)
    for peer in present:
        await _depart(session, peer, "disconnect")
    for number in range(step.repeat):
        await connect(session, Step(op=Op.CONNECT, who=f"x{number}"))
        await subscribe(session, Step(op=Op.SUBSCRIBE, who=f"x{number}", name=step.name))
    line = f"{step.repeat} more clients connect and subscribe to {step.name!a}"
    session.story[told:] = [line if step.repeat else "those clients disconnect"]
    if present:
        await _await_release(session)
    return True


async def ping(session: Session, step: Step) -> bool:
    peer = session.peers_by_name.get(step.who)
    if not (peer and peer.client):
        return False
    session.tell(f"{peer.name} pings")
    with session.checking("CONN-7", "pingresp"):
        await session.transmit(peer.client, step, wire.Pingreq())
        await peer.client.expect(wire.Pingresp, within=wire.PING_SECONDS)
    return True
