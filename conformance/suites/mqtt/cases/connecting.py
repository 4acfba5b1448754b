"""CONNECT and CONNACK."""

from collections.abc import Callable
from typing import Any

from tbus.conformance.engine.outcome import Skip

from ..harness import damage
from ..harness.broker import Broker
from ..harness.client import Code, may_refuse, require, wrong
from ..harness.damage import GAP, body_of, flipped, ill_formed, with_body
from ..harness.packets import Packet, encode, wire
from ..registry import Feature, case, hostile
from .steps import absent_subscriber, refused, unknown_level

Maker = Callable[[Broker], Packet | bytes]


@case("MQTT-3.1.4-4", proves=Feature.CONNECT, clients=1)
async def accepted(broker: Broker) -> None:
    """A plain CONNECT gets CONNACK 0."""
    connack = (await broker.knock(broker.connect_packet())).connack
    require(connack.reason == Code.ACCEPTED, "CONNACK 0", connack)


@case("MQTT-3.2.0-1")
async def connack_before_other_answers(broker: Broker) -> None:
    """The CONNACK comes first, even if a PINGREQ is sent right behind the CONNECT."""
    client = await broker.open()
    client.send(broker.connect_packet(), wire.Pingreq())
    with may_refuse("a packet right behind a CONNECT"):
        client.connack = await client.expect(wire.Connack)


@case("MQTT-3.2.0-1")
async def connack_before_stored_messages(broker: Broker) -> None:
    """The CONNACK comes before the messages that have waited in a session."""
    publisher, subscriber = await absent_subscriber(broker)
    await publisher.publish()
    await broker.again(subscriber)


_TOO_EARLY: dict[str, Maker] = {
    "publish": lambda broker: broker.message(qos=0),
    "subscribe": lambda broker: broker.subscribe_packet(("t", 0)),
    "pingreq": lambda broker: wire.Pingreq(),
}


@hostile("MQTT-3.1.0-1", each=_TOO_EARLY)
async def other_packet_first(broker: Broker, make: Maker) -> None:
    """Another packet before the CONNECT closes the connection."""
    client, what = await broker.open(), "a first packet that is no CONNECT"
    sent = await client.send_invalid(make(broker))
    if not await client.closes_within(broker.slack):
        client.send(broker.connect_packet())
        await client.expect_refusal(sent, what)


@hostile("MQTT-3.1.0-2", each={"same-id": True, "other-id": False})
async def second_connect(broker: Broker, is_same: bool) -> None:
    """A second CONNECT closes the connection."""
    client = await broker.client()
    fields = {"client_id": client.client_id} if is_same else {}
    await client.violate(broker.connect_packet(**fields), "a second CONNECT")


@hostile("MQTT-3.1.2-1", each={"other-letter": b"MQTX", "lower-case": b"mqtt"})
async def wrong_protocol_name(broker: Broker, name: bytes) -> None:
    """A CONNECT with another protocol name does not get CONNACK 0."""
    client = await broker.open()
    sent = await client.send_invalid(encode(broker.connect_packet()).replace(b"MQTT", name, 1))
    if connack := await client.acceptance():
        raise wrong("anything but CONNACK 0", connack, sent)


@hostile("MQTT-3.1.2-2")
async def unknown_protocol_level(broker: Broker) -> None:
    """Protocol level 42 gets CONNACK 1, and the connection closes."""
    client = await broker.knock(unknown_level(broker))
    is_right = client.connack.reason == Code.UNACCEPTABLE_PROTOCOL_VERSION
    require(is_right, "CONNACK 1", client.connack)
    await client.expect_close("CONNACK 1")


@hostile("MQTT-3.1.2-3")
async def reserved_flag(broker: Broker) -> None:
    """A CONNECT with the reserved flag is not accepted."""
    await broker.refuses(flipped(broker.connect_packet(), damage.RESERVED), "the reserved flag")


def _login(broker: Broker, *, user: bool, password: bool) -> Packet:
    """With a made-up login, so that the user's own account sees no failed attempt."""
    return broker.connect_packet(
        user_name=broker.namespace if user else None, password=b"made-up" if password else None
    )


@hostile("MQTT-3.1.2-18")
async def user_name_without_flag(broker: Broker) -> None:
    """A CONNECT with a user name, but not its flag, is not accepted."""
    connect = flipped(_login(broker, user=True, password=False), damage.USER_NAME)
    await broker.refuses(connect, "a user name without its flag")


@hostile("MQTT-3.1.2-19")
async def flag_without_user_name(broker: Broker) -> None:
    """A CONNECT with the User Name flag, but no user name, is not accepted."""
    connect = flipped(_login(broker, user=False, password=False), damage.USER_NAME)
    await broker.refuses(connect, "a User Name flag without a user name")


@hostile("MQTT-3.1.2-20")
async def password_without_flag(broker: Broker) -> None:
    """A CONNECT with a password, but not its flag, is not accepted."""
    connect = flipped(_login(broker, user=True, password=True), damage.PASSWORD)
    await broker.refuses(connect, "a password without its flag")


@hostile("MQTT-3.1.2-21")
async def flag_without_password(broker: Broker) -> None:
    """A CONNECT with the Password flag, but no password, is not accepted."""
    connect = flipped(_login(broker, user=True, password=False), damage.PASSWORD)
    await broker.refuses(connect, "a Password flag without a password")


@hostile("MQTT-3.1.2-22")
async def password_alone(broker: Broker) -> None:
    """A CONNECT with a password, but no user name, is not accepted."""
    connect = _login(broker, user=False, password=True)
    await broker.refuses(connect, "a password without a user name")


@case("MQTT-3.1.3-1")
async def every_field(broker: Broker) -> None:
    """A CONNECT with all five fields is understood: its will has the right topic and payload."""
    subscriber, will = await broker.subscriber(), broker.message()
    made_up: dict[str, Any] = {"user_name": broker.namespace, "password": b"\xff\0"}
    client = await broker.client(will=will, **made_up if broker.target.access.user is None else {})
    client.close()
    await subscriber.expect_message(will)


@hostile("MQTT-3.1.3-11")
async def ill_formed_user_name(broker: Broker) -> None:
    """A CONNECT whose user name is not UTF-8 is not accepted."""
    connect = broker.connect_packet(user_name=broker.namespace + GAP, password=None)
    await broker.refuses(ill_formed(connect), "a user name that is not UTF-8")


_MALFORMED: dict[str, Callable[[bytes], bytes]] = {
    "no-body": lambda body: b"",
    "no-keep-alive": lambda body: body[:8],
    "last-field-cut-short": lambda body: body[:-1],
    "byte-left-over": lambda body: body + b"\0",
}


@hostile("MQTT-3.1.4-1", each=_MALFORMED)
async def malformed_connect(broker: Broker, change: Callable[[bytes], bytes]) -> None:
    """A CONNECT that is shorter or longer than its fields is not accepted."""
    connect = _login(broker, user=False, password=False)
    await broker.refuses(with_body(connect, change(body_of(connect))), "a malformed CONNECT")


_REFUSABLE: dict[str, Maker] = {
    "protocol-level": unknown_level,
    "client-id": lambda broker: broker.connect_packet(client_id="", clean_session=False),
}


@hostile("MQTT-3.1.4-5", each=_REFUSABLE)
async def publish_behind_a_refusal(broker: Broker, make: Maker) -> None:
    """A PUBLISH right behind a CONNECT that is refused is not delivered."""
    subscriber, client = await broker.subscriber(), await broker.open()
    await client.send_invalid(make(broker), message := broker.message(qos=0))
    if await client.acceptance():
        raise Skip("the broker accepts a CONNECT where the case needs a refusal")
    await subscriber.expect_none(message, why="its publisher was refused")


@hostile("MQTT-3.2.2-4")
async def refusal_despite_a_session(broker: Broker) -> None:
    """A refusal has no Session Present, even if the client id has a stored session."""
    first = await broker.client(clean_session=False)
    await first.disconnect()
    connect = unknown_level(broker, client_id=first.client_id, clean_session=False)
    connack = (await refused(broker, connect)).connack
    require(not connack.session_present, "a refusal without Session Present", connack)


@hostile("MQTT-3.2.2-5", each=_REFUSABLE)
async def close_after_refusal(broker: Broker, make: Maker) -> None:
    """The connection closes after a CONNACK that refuses."""
    client = await refused(broker, make(broker))
    await client.expect_close("a CONNACK that refuses")


@hostile("MQTT-3.2.2-6", each=_REFUSABLE)
async def return_code_of_refusal(broker: Broker, make: Maker) -> None:
    """A refusal has one of the return codes 1 to 5."""
    connack = (await refused(broker, make(broker))).connack
    require(connack.reason in set(Code), "a return code from 1 to 5", connack)
