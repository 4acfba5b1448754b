"""The endings that extensions add."""

import tempfile
from pathlib import Path

import jwt

from tbus.codec.tbus.layered import extended_wire
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from .exchange import Section
from .stage import REQUEST_ID, Client, Stage

ERRORS = Section("With the errors extension", "errors")
SHARED = Section("With the shared extension", "shared")
AUTH = Section("With the auth extension", "auth")
_ACTORS = "asker broker adder"
_FAR_FUTURE = 2**33


def _asking_for_errors(stage: Stage) -> Client:
    asker = stage.client("asker").subscribe(ERRORS_TOPIC)
    adder = stage.client("adder").subscribe(ERRORS_TOPIC).subscribe("sum", packet_id=2)
    stage.start_here()
    asker.request()
    return adder


@ERRORS.exchange("There is no responder", "asker broker")
def _(stage: Stage) -> None:
    """The requester opts in (ERR-1). Its request has no subscriber and no Timeout, and fails at
    once (ERR-6).
    """
    asker = stage.client("asker")
    stage.start_here()
    asker.subscribe(ERRORS_TOPIC).request(timeout=None)


@ERRORS.exchange("A handler fails", _ACTORS)
def _(stage: Stage) -> None:
    """Both clients have opted in. The responder's reason reaches the requester (ERR-4)."""
    adder, extended = _asking_for_errors(stage), extended_wire(stage.codec)
    adder.send(
        extended.Reqack(
            packet_id=REQUEST_ID,
            request_state=extended.RequestState.HANDLER_FAILED,
            response_destination=adder.last_request().response_destination,
            reason_string="overflow",
        )
    )


@ERRORS.exchange("A responder is gone", _ACTORS)
def _(stage: Stage) -> None:
    """The requester has opted in, and need not wait for its timer (ERR-5)."""
    _asking_for_errors(stage).drop()


@SHARED.exchange("A request is passed to another member", "asker broker adder spare")
def _(stage: Stage) -> None:
    """Both have subscribed to `$share/adders/sum`. The member that got the request disconnects, and
    the other gets it (SHARE-8).
    """
    group = SHARE_PREFIX + "adders/sum"
    adder, spare = (stage.client(name).subscribe(group) for name in ("adder", "spare"))
    asker = stage.client("asker")
    stage.start_here()
    asker.request()
    adder.drop()
    spare.respond()


@AUTH.exchange("A publisher without the right", "sensor broker")
def _(stage: Stage) -> None:
    """The identity in the client's token may publish only on `hall/#`. A message or request on any
    other topic goes nowhere, and ends the connection (AUTH-3).
    """
    secret = "x" * 32
    with tempfile.TemporaryDirectory() as folder:
        key, rights = Path(folder, "secret.key"), Path(folder, "rights.toml")
        key.write_text(secret)
        rights.write_text('version = 2\n[identity.sensor]\npublish = ["hall/#"]\n')
        stage.broker(flags={"auth_secret": [str(key)], "auth_rights": str(rights)})
    sensor = stage.client("sensor", token=jwt.encode({"sub": "sensor", "exp": _FAR_FUTURE}, secret))
    stage.start_here()
    sensor.publish()
