import json
import secrets

import pika
import pytest
from cloudevents.core.bindings import rabbitmq as sdk

from tbus.router.port import Outcome
from tests.router.rig import event, in_loop, running, until

pytestmark = pytest.mark.xdist_group("rabbit")


@pytest.fixture
def channel(rabbit):
    with rabbit.connection() as connection:
        (opened := connection.channel()).confirm_delivery()
        yield opened


def new_queue(channel, **arguments):
    return channel.queue_declare(
        secrets.token_hex(4), durable=True, arguments=arguments
    ).method.queue


def waiting(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


@in_loop
async def test_a_queue_that_rejects_leaves_the_event_in_its_source(tmp_path, rabbit, channel):
    """The publication's test."""
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    source, destination = new_queue(channel), new_queue(channel, **full)
    channel.basic_publish("", source, event(1))
    ports = {"bus": {"url": rabbit.url, "subscribe": source, "publish": destination}}
    async with running(tmp_path, ports, [("bus", "bus")], is_up=False) as rig:
        await until(lambda: rig.retries() >= 2)
    await until(lambda: waiting(channel, source) == 1)
    assert not rig.letters()


@in_loop
async def test_an_unroutable_event_is_a_dead_letter(tmp_path, rabbit):
    async with running(tmp_path, {"b": {"url": rabbit.url, "publish": "nowhere"}}) as rig:
        rig["a"].offer(event(1), event(1), event(2))
        await until(lambda: len(rig["a"].outcomes) == 3)
        assert [each["reason"] for each in rig.letters()] == [
            "rejected: no queue takes it (NO_ROUTE)"
        ] * 3


@in_loop
async def test_an_event_that_closes_the_channel_lets_the_others_pass(tmp_path, rabbit, channel):
    async with running(tmp_path, {"b": {"url": rabbit.url, "publish": new_queue(channel)}}) as rig:
        rig["a"].offer(event(1, data="x" * 1_000_000), event(2))
        await until(lambda: rig["a"].outcomes)
        assert rig["a"].outcomes == [Outcome.DELIVERED] and rig.link("a").pending == 1


@in_loop
async def test_messages_are_persistent_and_the_sdk_reads_them(tmp_path, rabbit, channel):
    channel.queue_bind(queue := new_queue(channel), "amq.topic", f"{queue}.*")
    port = {"url": rabbit.url, "exchange": "amq.topic", "publish": f"{queue}.a", "mode": "binary"}
    async with running(tmp_path, {"b": port}) as rig:
        rig["a"].offer(event(1, subject="é %", data={"a": 1}))
        await until(lambda: rig["a"].outcomes)
    _, properties, body = channel.basic_get(queue)
    got = sdk.from_rabbitmq_event(
        sdk.RabbitMQMessage(properties.headers, properties.content_type, body)
    )
    assert (properties.delivery_mode, got.get_subject(), got.get_data()) == (2, "é %", {"a": 1})


@in_loop
async def test_typed_headers_and_a_queue_that_is_deleted(tmp_path, rabbit, channel):
    queue = new_queue(channel)
    headers = {f"cloudEvents_{name}": value for name, value in json.loads(event(1)).items()}
    async with running(tmp_path, {"a": {"url": rabbit.url, "subscribe": queue}}) as rig:
        for more in ({"ce-subject": b"\xff"}, {"ce-n": 7, "ce-b": True, "x-other": {"a": 1}}):
            channel.basic_publish("", queue, b"", pika.BasicProperties(headers=headers | more))
        await until(lambda: rig["b"].got and rig.letters() and not rig.link("a").pending)
        assert rig["b"].got[0].attributes == json.loads(event(1, n="7", b="true"))
        assert rig.letters()[0]["is_garbled"]
        channel.queue_delete(queue)
        await until(lambda: rig.link("a").fault)
        await rig.up()
        channel.queue_declare(queue, durable=True)  # which fails if ours is not
