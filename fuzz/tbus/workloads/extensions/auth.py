"""Tokens that are not valid, made from the user's own, between log-ins (AUTH-1 and AUTH-2)."""

import base64
import random

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.suites.tbus.harness.values import ALL_WORDS
from tbus.conformance.transport.credentials import Secret
from tbus.spec.protocols.tbus.extensions.auth import BAD_TOKEN

from .. import exchanges
from ..comparing import wrong
from ..workload import Workload


def _part(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _forged(token: str, rng: random.Random) -> tuple[str, str | None]:
    header, claims, signature = token.split(".")
    unsigned = _part(b'{"alg":"%s","typ":"JWT"}' % rng.choice((b"none", b"None", b"")))
    word, place = rng.choice(ALL_WORDS), rng.randrange(max(1, len(signature) - 2))
    changed = "A" if signature[place : place + 1] != "A" else "B"
    return rng.choice(
        (
            ("no token", None),
            ("an empty token", ""),
            (f"the token {word!a}", word),
            ("a token without its signature", f"{header}.{claims}."),
            ("a token of two parts", f"{header}.{claims}"),
            ("an unsigned token", f"{unsigned}.{claims}."),
            ("a signature cut short", f"{header}.{claims}.{signature[:place]}"),
            (
                "a changed signature",
                f"{header}.{claims}.{signature[:place]}{changed}{signature[place + 1 :]}",
            ),
            (f"the claims {word!a}", f"{header}.{_part(word.encode())}.{signature}"),
            (f"the header {word!a}", f"{_part(word.encode())}.{claims}.{signature}"),
        )
    )


async def run(work: Workload) -> None:
    if work.target.secret is None:
        raise Skip("it needs --token-file")
    rng, topic = random.Random(work.step.number), work.topic("t")
    holder = await work.subscriber(topic, name="holder")
    for _ in work.windows(1, "a peer connects with a token that is not valid, and publishes"):
        what, token = _forged(work.target.secret.text, rng)
        peer = await work.socket("the peer", rng.choice((holder.id, None)))
        peer.login.secret = None if token is None else Secret(token)
        work.send_connect(peer)
        if (connack := await work.connack(peer, "AUTH-2")).reason != BAD_TOKEN:
            raise wrong("AUTH-2", "refusal", f"CONNACK {BAD_TOKEN} for {what}", connack)
        work.send(peer, [wire.Publish(topic=topic, payload=work.payload())])
        if not await work.wait_for(peer, lambda: peer.closed):  # noqa: B023
            raise work.missing_packet(peer, "AUTH-2", "close", f"a close after {what}")
    newcomer = await work.client("newcomer")
    await work.expect_nothing(holder, newcomer, "AUTH-2", "its sender was refused")
    await exchanges.check_served(work, holder, newcomer)
