"""Conversations that ask for each kind of item just before, or just after, its Timeout runs out.

The state machine writes such scripts too. But each takes seconds, so a campaign plays too few
of them to leave these cases to chance.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from random import Random

from .script import Life, Message, Op, Script, Step

_RESPOND, _CANCEL = Step(op=Op.RESPOND), Step(op=Op.CANCEL)
_SUBSCRIBE, _UNSUBSCRIBE = (Step(op=op, who="b") for op in (Op.SUBSCRIBE, Op.UNSUBSCRIBE))


def _publish(message: Message, timeout: int) -> Step:
    return Step(op=Op.PUBLISH, messages=(replace(message, timeout=timeout),))


def _cases(rng: Random, has_mesh: bool) -> Iterator[list[Step]]:
    message = Message(life=Life.LONG, priority=rng.random() < 0.3)
    request = replace(message, request=True)
    leave = Step(op=Op.LEAVE, how=rng.choice(("disconnect", "close", "reset")))
    before, after = (Step(op=Op.WAIT, how=each) for each in ("before", "after"))
    for wait, item in product((before, after), (message, request)):
        older = _publish(replace(item, packet_id=2), rng.choice((0, 9)))
        yield [older, _publish(item, rng.randint(1, 3)), wait, _SUBSCRIBE, _RESPOND]
    for wait in (before, after):
        # A response waits for what is left of its request's Timeout.
        early = [before] * (wait is after and rng.random() < 0.5)
        away = [leave, *early, _RESPOND, wait, Step(op=Op.CONNECT)]
        yield [_SUBSCRIBE, _publish(request, 4), *away]
    yield [
        _SUBSCRIBE,
        _publish(request, rng.choice((3, 8))),
        before,
        rng.choice((_RESPOND, _CANCEL)),
    ]
    yield [_publish(request, 3), before, _SUBSCRIBE, _RESPOND]
    # The timer of an item that has ended must not touch the next one that is like it.
    outlast = Step(op=Op.WAIT, seconds=3)
    for ending in (_RESPOND, _CANCEL):
        yield [_SUBSCRIBE, _publish(request, 2), ending, _publish(request, 0), outlast, _RESPOND]
    for item, steps in ((message, [_SUBSCRIBE, _UNSUBSCRIBE]), (request, [_CANCEL])):
        yield [_publish(item, 2), *steps, _publish(item, 0), outlast, _SUBSCRIBE, _RESPOND]
    yield [_publish(request, 1), after, _publish(request, 0), _SUBSCRIBE, _RESPOND]
    if has_mesh:
        asking = [Step(op=op, who="n1") for op in (Op.CONNECT, Op.SUBSCRIBE)]
        yield [_publish(rng.choice((message, request)), 1), after, *asking]


def timeout_scripts(rng: Random, *, has_mesh: bool) -> Iterator[Script]:
    connects = [Step(op=Op.CONNECT, who=each) for each in "ab"]
    while True:
        cases = list(_cases(rng, has_mesh))
        for steps in rng.sample(cases, len(cases)):
            yield Script(steps=(*connects, *steps))
