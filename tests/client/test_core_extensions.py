"""The Python client's extensions without I/O: what a real broker would not do on demand."""

import pytest

import tbus.client
from tbus.client.core.options import Options
from tbus.client.extensions import capabilities, core_for
from tbus.client.wire_format import WireFormat
from tbus.codec import wire
from tbus.common.address import Address

extended = WireFormat().extended
TOKEN = "header.claims.signature"
YES = wire.Publish(topic="$SYS/errors")


class Rig:
    def __init__(self, host="127.0.0.1", peer="", **options):
        self.core = core_for(Options(client_id="me", address=Address(host, 1), **options))
        self.core.start(True, 60)
        self.dial(peer)

    def dial(self, peer=""):
        self.core.socket_opened(0, peer)
        self.greeting = self.sent()

    def receive(self, *packets):
        for packet in packets:
            codec = (wire if type(packet).__module__ == wire.__name__ else extended).CODEC
            self.core.receive(codec.encode(packet), 0)

    def sent(self):
        return [*map(extended.CODEC.decode, iter(lambda: self.core.data_to_send(0), b""))]

    def accept(self, *before_suback):
        self.receive(wire.Connack(reason=0))
        opt_in, *others = self.sent()
        assert opt_in.topic_filter == "$SYS/errors"
        self.receive(*before_suback, wire.Suback(packet_id=opt_in.packet_id, reason=0))
        return others + self.sent()

    def serve(self, **handlers):
        """Give one request for `a` to these handlers, of the filters `a` and `#`."""
        core = self.core
        for name, handler in handlers.items():
            core.subscribe({"exact": "a", "wide": "#"}[name], handler, 0)
        self.sent()
        self.receive(wire.Publish(request=True, topic="a", packet_id=7, response_destination="you"))
        while core.inbox.ready:
            queue = core.inbox.ready.popleft()
            while message := core.inbox.next_message(queue):
                try:
                    result = queue.handler(message)
                except Exception as error:
                    result = core.handler_raised(queue, message, error)
                core.finish(queue, message, result, 0)


def raising(error):
    def handler(_):
        raise error

    return handler


@pytest.mark.parametrize(
    ("handler", "reason"),
    [
        (raising(KeyError("secret")), "KeyError"),
        (raising(tbus.client.HandlerFailed("no such user")), "no such user"),
        (raising(tbus.client.HandlerFailed("a third party's words", code=128)), "HandlerFailed"),
        (raising(tbus.client.HandlerFailed("\ud800" + "é" * 9000)), "?" + "é" * 499),
        (lambda _: "not bytes", "TypeError"),
    ],
    ids=["accident", "deliberate", "passed-on", "long", "bad-response"],
)
def test_responder_reports_a_failed_handler(handler, reason):
    rig = Rig(error_replies=True)
    assert rig.accept(YES) == []
    rig.serve(exact=handler)
    assert rig.sent() == [
        extended.Reqack(
            packet_id=7, response_destination="you", request_state=128, reason_string=reason
        )
    ]


def test_responder_reports_nothing_if_another_handler_answers():
    rig = Rig(error_replies=True)
    rig.accept(YES)
    rig.serve(exact=raising(KeyError()), wide=lambda _: b"fine")
    assert [packet.payload for packet in rig.sent()] == [b"fine"]


def test_plain_broker_is_left_no_subscription_and_sent_no_report():
    rig = Rig(error_replies=True)
    assert [packet.NAME for packet in rig.accept()] == ["UNSUBSCRIBE"]
    rig.receive(YES)  # after the SUBACK, it is some client's message
    rig.serve(exact=raising(KeyError()))
    assert rig.sent() == []


def test_reconnection_opts_in_first_and_drops_an_unsent_report():
    rig = Rig(error_replies=True, reconnect=True)
    rig.accept(YES)
    rig.serve(exact=raising(KeyError()))
    rig.core.socket_failed(None, 0)
    rig.dial()
    assert [packet.topic_filter for packet in rig.accept(YES)] == ["a"]


def test_failure_and_response_are_read_from_one_bulk():
    rig = Rig(error_replies=True)
    rig.accept(YES)
    failed, answered = (rig.core.request("t", b"", False, 0, 0) for _ in range(2))
    report = extended.Reqack(packet_id=failed.packet_id, request_state=128, reason_string="a\x1b")
    response = extended.Publish(
        response=True, packet_id=answered.packet_id, response_destination="me", payload=b"ok"
    )
    rig.receive(extended.Bulk(packets=[report, response]))
    assert answered.result() == b"ok"
    with pytest.raises(tbus.client.HandlerFailed) as caught:
        failed.result()
    assert caught.value.reason == "a\x1b" and "\x1b" not in str(caught.value)


def test_client_that_did_not_opt_in_takes_no_extended_packet():
    rig = Rig()
    rig.receive(wire.Connack(reason=0))
    assert rig.sent() == []
    rig.receive(extended.Reqack(packet_id=1, request_state=128, reason_string="why"))
    assert isinstance(rig.core.closed.error, tbus.client.ProtocolError)


def test_unstored_request_has_timeout_0_and_its_own_timer():
    rig = Rig()
    rig.receive(wire.Connack(reason=0))
    request = rig.core.request("t", b"", False, 2, 0, store=False)
    assert [packet.timeout for packet in rig.sent()] == [0]
    rig.core.tick(1.9)
    assert not request.done
    rig.core.tick(2)
    assert isinstance(request.error, tbus.client.TimedOut)


@pytest.mark.parametrize(("code", "words"), [(134, "bad token"), (135, "not authorized")])
def test_each_connection_gets_a_fresh_token_and_a_refusal_is_final(code, words, caplog):
    tokens = iter(["first", TOKEN])
    rig = Rig(token=lambda: next(tokens), reconnect=True)
    assert rig.greeting[0].token == "first"
    rig.receive(wire.Connack(reason=0), wire.Disconnect(reason=135))
    rig.dial()
    assert rig.greeting[0].token == TOKEN
    rig.receive(wire.Connack(reason=code, reason_string=f"not {TOKEN}"))
    error = rig.core.closed.error
    assert isinstance(error, tbus.client.Refused) and error.code == code and words in caplog.text
    assert TOKEN not in f"{error!r} {error.reason} {caplog.text}"


def test_fixed_token_is_in_no_repr_and_is_not_tried_again_after_135():
    rig = Rig(token=TOKEN, reconnect=True)
    assert TOKEN not in repr(vars(rig.core))
    rig.receive(wire.Connack(reason=0), wire.Disconnect(reason=135))
    assert rig.core.closed.error.code == 135


@pytest.mark.parametrize("source", [lambda: {}[TOKEN], lambda: TOKEN.encode(), lambda: ""])
def test_token_callable_that_fails_ends_the_attempt(source):
    rig = Rig(token=source)
    error = rig.core.opened.error
    assert rig.greeting == [] and "no token" in str(error) and TOKEN not in str(error)


@pytest.mark.parametrize(
    ("options", "dialed"),
    [
        ({"token": TOKEN}, "127.0.0.2"),
        ({}, "192.0.2.1"),
        ({"token": TOKEN, "allow_plain_token": True}, "192.0.2.1"),
    ],
)
def test_redirect_takes_no_token_off_this_host_unencrypted(options, dialed):
    rig = Rig(follow_redirects=True, **options)
    rig.receive(wire.Connack(reason=131, server_reference="192.0.2.1:1;127.0.0.2:1"))
    assert rig.core.dial_plan.address.host == dialed


@pytest.mark.parametrize("host", ["192.0.2.9", "2001:db8::1", "::ffff:192.0.2.9"])
def test_token_is_refused_for_another_host_without_tls(host):
    with pytest.raises(tbus.client.Disconnected, match=r"unencrypted.*allow_plain_token"):
        Rig(host, token=TOKEN)
    assert Rig(host, token=TOKEN, allow_plain_token=True).greeting[0].token == TOKEN


@pytest.mark.parametrize(
    ("peer", "is_sent"), [("192.0.2.9", False), ("::1", True), ("::ffff:127.0.0.1", True)]
)
def test_name_is_judged_by_the_address_that_it_gave(peer, is_sent):
    rig = Rig("localhost", peer=peer, token=TOKEN)
    assert bool(rig.greeting) == is_sent
    assert is_sent or "unencrypted" in str(rig.core.opened.error)


@pytest.mark.parametrize(
    ("topic", "takers"),
    [
        ("a/b", {"$share/g/a/#", "$share/g/#", "#"}),
        ("ab", {"$share/g/#", "#"}),
        ("$AVG/t/$A", {"$AVG/t/+"}),
        ("$share/g/a/b", {"$share/g/a/#", "$share/g/#"}),  # from a plain broker
        ("$for//a/b", {"#"}),
        ("$for/$share%2Fg%2F%23/a/b", {"$share/g/#", "#"}),
        ("$for/;$share%2Fg%2F%23;$share%2Fgone%2F%23/a/b", {"$share/g/#"}),
        ("$for/$SUM%2Ft%2F+/$SUM/t/$A", {"$SUM/t/+"}),
        ("$for/$SUM%2Ft%2F%23/$SUM/t/$A", {"$SUM/t/#"}),
    ],
)
def test_messages_reach_the_handlers_of_their_filters(topic, takers):
    rig = Rig()
    rig.receive(wire.Connack(reason=0))
    for name in ("$share/g/a/#", "$share/g/#", "$AVG/t/+", "$SUM/t/+", "$SUM/t/#", "#", "a/b"):
        rig.core.subscribe(name, print, 0)
    rig.core.unsubscribe("a/b", 0)
    rig.receive(wire.Publish(topic=topic))
    assert {queue.topic_filter for queue in rig.core.inbox.ready} == takers


@pytest.mark.parametrize("answer", [b"", b"\xff", b"[]", b'{"extensions": 1}', b"[" * 9999])
def test_bystanders_answer_lists_no_capabilities(answer):
    assert capabilities.listed(answer) == {}
