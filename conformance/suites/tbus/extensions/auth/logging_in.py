"""AUTH-1, AUTH-2, AUTH-5, AUTH-6, AUTH-9 and AUTH-11: who gets in, and as what."""

import base64
from collections.abc import Callable

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach
from tbus.conformance.transport.credentials import Secret
from tbus.spec.protocols.tbus.extensions.auth import BAD_TOKEN, NOT_AUTHORIZED

from ...broker.steps import deliver, open_request, store_response
from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.traffic import REQUEST
from ...registry import case
from .steps import connect_with, log_in, main_token, restricted, restricted_token

_STARTS = {"clean-start": True, "no-clean-start": False}


def _part(json: str) -> str:
    return base64.urlsafe_b64encode(json.encode()).decode().rstrip("=")


def _changed(text: str) -> str:
    return "AB"[text.startswith("A")] + text[1:]


_OTHER_CLAIMS = _part('{"sub":"tbus-conform","exp":4102444800}')
# Each is given the three parts of a valid token.
_FORGERIES: dict[str, Callable[[str, str, str], str]] = {
    "empty": lambda *_: "",
    "no-jwt": lambda *_: "open sesame",
    "wrong-signature": lambda head, claims, mark: f"{head}.{claims}.{_changed(mark)}",
    "no-signature": lambda head, claims, _: f"{head}.{claims}.",
    "other-claims": lambda head, _, mark: f"{head}.{_OTHER_CLAIMS}.{mark}",
    "algorithm-none": lambda _, claims, __: _part('{"alg":"none"}') + f".{claims}.",
}


def _forged(bus: Bus, how: str) -> Secret:
    model = bus.target.credentials.restricted or main_token(bus)
    return Secret(_FORGERIES[how](*model.text.split(".")))


@case("AUTH-1", clients=2)
async def one_token_for_two_clients(bus: Bus) -> None:
    """Two clients with the same token are accepted and served."""
    publisher = await log_in(bus, main_token(bus), "twin")
    subscriber = await log_in(bus, main_token(bus), "twin")
    await subscriber.subscribe("t")
    await deliver(publisher, subscriber)


@case("AUTH-2")
async def no_token(bus: Bus) -> None:
    """A plain CONNECT gets CONNACK 134 and a close, and what is behind it is not served."""
    publisher, subscriber = await bus.pair("t")
    behind = publisher.encode(publisher.message("t"))
    await bus.expect_refusal(await connect_with(bus, None, "stranger", behind=behind), BAD_TOKEN)
    await subscriber.expect_nothing(after=publisher, because="its sender was refused")


@case("AUTH-2", each={name: name for name in _FORGERIES}, clients=1)
async def forged_token(bus: Bus, how: str) -> None:
    """A damaged copy of a valid token gets CONNACK 134 and a close."""
    await bus.expect_refusal(await connect_with(bus, _forged(bus, how), "forger"), BAD_TOKEN)


@case("AUTH-2", clients=2)
async def token_is_checked_before_the_id(bus: Bus) -> None:
    """Without a token, an id that is connected gets 134 like any other."""
    holder = await bus.client("holder")
    await bus.expect_refusal(await connect_with(bus, None, "stranger", holder.id), BAD_TOKEN)
    await holder.subscribe("t")


@case("AUTH-2", clients=1, stage=Stage.MESH)
async def neighbour_without_a_token(bus: Bus) -> None:
    """BrokerConnect is no way round the token."""
    broker_id = (await bus.listener()).broker_id
    stranger = await connect_with(bus, None, "stranger", broker_id, as_neighbour=True)
    await bus.expect_refusal(stranger, BAD_TOKEN)


@case("AUTH-5", clients=1, stage=Stage.MESH)
async def neighbour_without_the_right(bus: Bus) -> None:
    """An identity that may only be a client gets CONNACK 135 and a close."""
    secret, broker_id = restricted_token(bus), (await bus.listener()).broker_id
    impostor = await connect_with(bus, secret, "restricted", broker_id, as_neighbour=True)
    await bus.expect_refusal(impostor, NOT_AUTHORIZED)


async def _expect_no_takeover(bus: Bus, owner: Client, clean_start: bool) -> None:
    secret = restricted_token(bus)
    thief = await connect_with(bus, secret, "restricted", owner.id, clean_start=clean_start)
    await bus.expect_refusal(thief, NOT_AUTHORIZED)
    thief.rule_out(wire.Publish)


@case("AUTH-6", each=_STARTS, stored=1)
async def stored_response(bus: Bus, clean_start: bool) -> None:
    """Another identity can neither fetch nor delete a stored response."""
    restricted_token(bus)
    requester, responder, _, seen = await open_request(bus)
    await requester.go_offline()
    response = await store_response(bus, responder, seen)
    await _expect_no_takeover(bus, requester, clean_start)
    await (await bus.reconnect(requester)).receive(response)


@case("AUTH-6", stored=1)
async def stored_request(bus: Bus) -> None:
    """Another identity's CleanStart does not cancel a stored request."""
    restricted_token(bus)
    requester, responder = await bus.clients("requester", "responder")
    request = await bus.store(requester, "later", kind=REQUEST)
    await requester.go_offline()
    await _expect_no_takeover(bus, requester, True)
    await responder.subscribe("later")
    await responder.receive(request)


@case("AUTH-11", each={"used": "", "not-granted": "other-"}, clients=2)
async def idle_id(bus: Bus, prefix: str) -> None:
    """Another identity cannot take an offline id, even if nothing is stored for it."""
    restricted_token(bus)
    owner = await bus.client("owner", prefix + bus.client_id("owner"))
    await owner.go_offline()
    await _expect_no_takeover(bus, owner, True)
    await bus.reconnect(owner)


@case("AUTH-9", clients=3)
async def refusals_do_not_quote_the_token(bus: Bus) -> None:
    """No answer to a CONNECT holds a token, or 15 characters of one."""
    with given("AUTH-1"):
        holder = await log_in(bus, main_token(bus), "holder")
    await connect_with(bus, main_token(bus), "twin", holder.id)
    await connect_with(bus, _forged(bus, "wrong-signature"), "forger")
    if bus.target.credentials.restricted:
        client = await restricted(bus)
        client.link.may_be_closed = True
        await client.send(client.subscription("t"), client.message("t"))
        await client.pause_for_close(bus.slack)
    for link in bus.links:
        if link.received_a_token:
            raise Breach(f"{link.name} is sent no token", "one, shown here as asterisks")
