"""How requests and connections end with the extensions on."""

import tempfile
from pathlib import Path

import jwt

from tbus.codec.tbus.layered import extended_wire
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from .exchange import Section
from .recorder import REQUEST_ID, Client, Recorder

ERRORS = Section("With the errors extension", "errors")
SHARED = Section("With the shared extension", "shared")
AUTH = Section("With the auth extension", "auth")
_ACTORS = "asker broker adder"
_FAR_FUTURE = 2**33


def _asking_for_errors(recorder: Recorder) -> Client:
    asker = recorder.client("asker").subscribe(ERRORS_TOPIC)
    adder = recorder.client("adder").subscribe(ERRORS_TOPIC).subscribe("sum", packet_id=2)
    recorder.forget_setup()
    asker.request()
    return adder


@ERRORS.exchange("There is no responder", "asker broker")
def _(recorder: Recorder) -> None:
    """The requester opts in (ERR-1). Its request has no subscriber and no Timeout, and fails at
    once (ERR-6).
    """
    asker = recorder.client("asker")
    recorder.forget_setup()
    asker.subscribe(ERRORS_TOPIC).request(timeout=None)


@ERRORS.exchange("A handler fails", _ACTORS)
def _(recorder: Recorder) -> None:
    """Both clients have opted in. The responder's reason reaches the requester (ERR-4)."""
    adder, extended = _asking_for_errors(recorder), extended_wire(recorder.codec)
    adder.send(
        extended.Reqack(
            packet_id=REQUEST_ID,
            request_state=extended.RequestState.HANDLER_FAILED,
            response_destination=adder.last_request().response_destination,
            reason_string="overflow",
        )
    )


@ERRORS.exchange("A responder is gone", _ACTORS)
def _(recorder: Recorder) -> None:
    """The requester has opted in, and need not wait for its timer (ERR-5)."""
    _asking_for_errors(recorder).drop()


@SHARED.exchange("A request is passed to another member", "asker broker adder spare")
def _(recorder: Recorder) -> None:
    """Both have subscribed to `$share/adders/sum`. The member that got the request disconnects, and
    the other gets it (SHARE-8).
    """
    group = SHARE_PREFIX + "adders/sum"
    adder, spare = (recorder.client(name).subscribe(group) for name in ("adder", "spare"))
    asker = recorder.client("asker")
    recorder.forget_setup()
    asker.request()
    adder.drop()
    spare.respond()


@AUTH.exchange("A publisher without the right", "sensor broker")
def _(recorder: Recorder) -> None:
    """The identity in the client's token may publish only on `hall/#`. A message or request on any
    other topic goes nowhere, and ends the connection (AUTH-3).
    """
    secret = "x" * 32
    with tempfile.TemporaryDirectory() as folder:
        key, rights = Path(folder, "secret.key"), Path(folder, "rights.toml")
        key.write_text(secret)
        rights.write_text('version = 2\n[identity.sensor]\npublish = ["hall/#"]\n')
        recorder.broker(flags={"auth_secret": [str(key)], "auth_rights": str(rights)})
    sensor = recorder.client(
        "sensor", token=jwt.encode({"sub": "sensor", "exp": _FAR_FUTURE}, secret)
    )
    recorder.forget_setup()
    sensor.publish()
