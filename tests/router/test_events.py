import base64
import json

import pytest
from cloudevents.core.bindings import http as sdk
from hypothesis import given
from hypothesis import strategies as st

from tbus.router.binding import Binding, Message, Wrap, decode, encode, unwrapped
from tbus.router.event import Invalid, from_json
from tbus.router.ports.http import HttpPort
from tbus.router.ports.nats import NatsPort
from tests.router.rig import event

HTTP, MQTT = HttpPort.binding, Binding(("",))
REQUIRED = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
DATA = b'{"z": 1e400, "a": 123456789012345678901234567890, "f": 1.10, "z": "\\u00e9", "n": null}'
ODD = (
    b'{ "type":"t", "id":"1","source":"/s","specversion":"1.0", "subject": null, "n": 7, "b": true,'
    b'\n"time":"2024-02-29T23:59:60.123456789+00:00", "data": ' + DATA + b"}"
)


def binary(body=b"", content_type=None, **attributes):
    return Message(body, content_type, [(f"ce-{k}", v) for k, v in (REQUIRED | attributes).items()])


def test_structured_json_leaves_byte_for_byte():
    assert encode(decode(Message(ODD), HTTP, None), MQTT, None).body == ODD


def test_binary_mode_keeps_the_time_and_the_text_of_the_data():
    message = encode(from_json(ODD), MQTT, "binary")
    assert (message.body, message.content_type) == (DATA, "application/json")
    more = {"n": "7", "b": "true", "time": "2024-02-29T23:59:60.123456789+00:00"}
    assert dict(message.headers) == REQUIRED | more


@pytest.mark.parametrize(
    ("body", "content_type", "member"),
    [
        (b"", None, {}),
        (b"null", "application/json", {"data": None}),
        (b'"a"', "application/x+json; charset=utf-8", {"data": "a"}),
        (b'1, "id": "2"', "application/json", {"data_base64": "MSwgImlkIjogIjIi"}),
        ('"é"'.encode(), "text/plain", {"data": '"é"'}),
        (b"\xe9", "text/plain", {"data_base64": "6Q=="}),
        (b"\xc3\xa9", "text/plain; charset=latin-1", {"data_base64": "w6k="}),
        (b"{}", None, {"data_base64": "e30="}),
    ],
)
def test_binary_data_in_the_json_format(body, content_type, member):
    text = decode(binary(body, content_type), HTTP, None).to_json()
    typed = {"datacontenttype": content_type} if content_type else {}
    assert json.loads(text) == REQUIRED | typed | member
    assert from_json(text).data == body


@given(
    subject=st.text(min_size=1),
    content_type=st.sampled_from(["text/plain", "a/b\r\nX: y", "application/cloudevents+json"]),
    data=st.binary(),
    binding=st.sampled_from([HTTP, MQTT, NatsPort.binding, None]),
)
def test_any_event_survives_binary_mode_and_breaks_no_header(subject, content_type, data, binding):
    encoded = base64.b64encode(data).decode()
    sent = from_json(event(1, subject=subject, datacontenttype=content_type, data_base64=encoded))
    message = encode(sent, binding, "binary")
    assert "".join(map("".join, message.headers)).isprintable()
    assert (message.content_type or "").isprintable()
    got = decode(message, binding, None)
    assert (got.attributes, got.data) == (sent.attributes, data)


def test_the_sdk_reads_our_headers_and_we_read_its():
    subject = 'Euro € 😀 "100%" +\r\n'
    message = encode(from_json(event(1, subject=subject, data={"a": 1})), HTTP, "binary")
    assert dict(message.headers)["ce-subject"].startswith("Euro%20%E2%82%AC%20%F0%9F%98%80%20%22")
    theirs = sdk.from_http_event(sdk.HTTPMessage(dict(message.headers), message.body))
    assert (theirs.get_subject(), theirs.get_data()) == (subject, {"a": 1})
    back = sdk.to_binary_event(theirs)
    got = decode(Message(back.body, None, list(back.headers.items())), HTTP, None)
    assert got.attributes["subject"] == subject


def test_version_0_3_becomes_1_0():
    old = event(1, specversion="0.3", schemaurl="/x", datacontentencoding="Base64", data="AP8=")
    assert json.loads(from_json(old).to_json()) == json.loads(
        event(1, dataschema="/x", data_base64="AP8=")
    )
    got = decode(binary(specversion="0.3", schemaurl="/x"), HTTP, None)
    assert got.attributes == REQUIRED | {"dataschema": "/x"}


@pytest.mark.parametrize(
    "message",
    [
        Message(b'{"specversion": "1.0", "source": "/s", "type": "t"}'),
        Message(event(1, specversion="2.0")),
        Message(event(1, specversion=1.0)),
        Message(event(1, source="")),
        Message(event(1, type=5)),
        Message(event(1, time="yesterday")),
        Message(event(1, Upper="x")),
        Message(event(1, nested={})),
        Message(event(1, data=1, data_base64="AA==")),
        Message(event(1, data_base64="!")),
        Message(b"[" + event(1) + b"]", "application/cloudevents-batch+json"),
        binary(subject="%C0%A0"),
        binary(data="x"),
        Message(b"", None, [*binary().headers, ("CE-ID", "2")]),
    ],
)
def test_a_broken_event_is_invalid_and_is_not_wrapped(message):
    with pytest.raises(Invalid):
        decode(message, HTTP, Wrap("t", "/s"))


@pytest.mark.parametrize(
    "body", [b"", b"21.5", b"\xff\x00", b'{"a": 1}', b'{"a":' * 100_000], ids=len
)
def test_a_plain_message_is_invalid_unless_the_port_wraps(body):
    with pytest.raises(Invalid):
        decode(Message(body), None, None)
    wrapped = decode(Message(body, topic="hall"), None, Wrap("t", "/s", "application/json"))
    got = from_json(wrapped.to_json())
    assert (got.attributes["subject"], got.attributes["type"]) == ("hall", "t")
    assert unwrapped(got).body == body
