"""Client ids."""

import string
import textwrap

from tbus.conformance.engine.outcome import Skip

from ..harness.broker import NOT_ALLOWED, Broker
from ..harness.client import Client, Code, Refused, require
from ..harness.damage import GAP, body_of, ill_formed, with_body
from ..registry import case, hostile
from .steps import absent_subscriber

_LONGEST = 23  # of the ids that every broker allows
_VARIABLE_HEADER_BYTES = 10


async def _try_id(broker: Broker, client_id: str, *, clean_session: bool = True) -> Client:
    connect = broker.connect_packet(client_id=client_id, clean_session=clean_session)
    client = await broker.knock(connect)
    if client.connack.reason in NOT_ALLOWED:
        raise Refused("the broker does not allow a CONNECT that the case needs")
    return client


@case("MQTT-3.1.3-2", each={"last-character": "ab", "letter-case": "aA"})
async def similar_ids(broker: Broker, endings: str) -> None:
    """Two ids that differ only in their 23rd character have a session each."""
    ids = [broker.namespace.ljust(_LONGEST - 1, "x") + ending for ending in endings]
    publisher, first = await absent_subscriber(broker, client_id=ids[0])
    message = await publisher.publish()
    other = await broker.client("other", client_id=ids[1], clean_session=False)
    await other.expect_none(message, why="it waits for another client id")
    await (await broker.again(first)).expect_message(message)


@hostile("MQTT-3.1.3-3")
async def no_client_id(broker: Broker) -> None:
    """A CONNECT without a payload is not accepted."""
    connect = broker.connect_packet(user_name=None, password=None)
    header_only = with_body(connect, body_of(connect)[:_VARIABLE_HEADER_BYTES])
    await broker.refuses(header_only, "a CONNECT without a client id")


@hostile("MQTT-3.1.3-4")
async def ill_formed_client_id(broker: Broker) -> None:
    """A CONNECT whose client id is not UTF-8 is not accepted."""
    connect = broker.connect_packet(client_id=broker.namespace + GAP)
    await broker.refuses(ill_formed(connect), "a client id that is not UTF-8")


@case("MQTT-3.1.3-5", clients=1)
async def letters_and_digits(broker: Broker) -> None:
    """Ids of up to 23 characters are accepted, with every letter and digit."""
    room = _LONGEST - len(broker.namespace)
    for some in textwrap.wrap(string.digits + string.ascii_letters, room):
        client = await _try_id(broker, some + broker.namespace)
        require(client.connack.reason == Code.ACCEPTED, "CONNACK 0", client.connack)
        await client.disconnect()


@case("MQTT-3.1.3-5", clients=1, disruptive="uses a client id that another client may have")
async def one_character(broker: Broker) -> None:
    """An id of one character is accepted."""
    connack = (await _try_id(broker, "Q")).connack
    require(connack.reason == Code.ACCEPTED, "CONNACK 0", connack)


@case("MQTT-3.1.3-6")
async def two_empty_ids(broker: Broker) -> None:
    """Two clients with an empty id are two clients: both stay, and each has its subscriptions."""
    first = await broker.open()
    first.send(broker.connect_packet(client_id=""))
    if not await first.acceptance():
        raise Skip("the broker does not allow an empty client id")
    await first.subscribe()
    second = await broker.client(client_id="")
    message = await second.publish()
    await first.expect_message(message)
    await second.expect_none(message, why="only the other client has subscribed")


@hostile("MQTT-3.1.3-8")
async def empty_id_without_clean_session(broker: Broker) -> None:
    """An empty id without Clean Session gets CONNACK 2, and the connection closes."""
    client = await _try_id(broker, "", clean_session=False)
    require(client.connack.reason == Code.IDENTIFIER_REJECTED, "CONNACK 2", client.connack)
    await client.expect_close("CONNACK 2")


@case("MQTT-3.1.3-9", each={"long": "x" * 300, "signs": "-_ :é", "empty": None})
async def optional_id(broker: Broker, ending: str | None) -> str:
    """An id that a broker need not allow gets CONNACK 0, or else CONNACK 2 and a close."""
    client = await _try_id(broker, "" if ending is None else broker.namespace + ending)
    if client.connack.reason == Code.ACCEPTED:
        return "accepted"
    require(client.connack.reason == Code.IDENTIFIER_REJECTED, "CONNACK 0 or 2", client.connack)
    await client.expect_close("CONNACK 2")
    return "refused"


@case("MQTT-3.1.4-2", each={"clean": True, "stored": False})
async def takeover(broker: Broker, is_clean: bool) -> None:
    """A second connection with the same id closes the first, and works."""
    old = await broker.client(clean_session=is_clean)
    new = await broker.again(old, clean_session=is_clean)
    await old.expect_close("another client has connected with its id")
    await new.ping()
