"""Numbered messages through faults, and the verdict on what the subscriber handled."""

import random
from collections import Counter
from contextlib import closing
from typing import NamedTuple

from bench.broker.servers import free_port

from .proxy import Proxy
from .stage import Stage

_KILLS = ("broker", "publisher", "subscriber")
FAULTS = (*_KILLS, "publisher's link", "subscriber's link")


class Verdict(NamedTuple):
    lost: int
    out_of_order: int
    twice: int  # without an excuse
    repeated_after_kill: int  # the last of one run of the subscriber, as the first of the next

    @property
    def is_clean(self) -> bool:
        return not (self.lost or self.out_of_order or self.twice)


def judge(lines: list[str], count: int) -> Verdict:
    seen: set[int] = set()
    last, is_first = -1, False
    disorder = twice = excused = 0
    for line in lines:
        if line == "start":
            is_first = True
            continue
        number = int(line)
        if is_first and number == last:
            excused += 1
        elif number in seen:
            twice += 1
        elif number < last:
            disorder += 1
        seen.add(number)
        last, is_first = number, False
    return Verdict(len(set(range(count)) - seen), disorder, twice, excused)


def storm(stage: Stage, count: int, rounds: int, seed: int) -> tuple[Verdict, Counter[str]]:
    """Each of FAULTS strikes `rounds` times, when a number drawn at random has been handled.

    The publisher is let run only so far ahead that it is still at work when a fault comes.
    """
    chance, port, struck = random.Random(seed), free_port(), Counter[str]()
    faults = list(FAULTS * rounds)
    chance.shuffle(faults)
    lead = max(1, count // len(faults))
    moments = sorted(chance.randrange(1, count - lead) for _ in faults)

    def allow(number: int) -> None:
        (stage.folder / "next").write_text(str(number))
        (stage.folder / "next").replace(stage.folder / "allowed")

    with closing(Proxy(port)) as up, closing(Proxy(port)) as down:
        allow(0)
        stage.start_broker(port)
        stage.await_listener(port)
        stage.start_peer("subscriber", down.port, count)
        stage.await_subscriber()
        stage.start_peer("publisher", up.port, count)
        for moment, fault in zip(moments, faults, strict=True):
            allow(moment + lead)
            stage.await_progress(moment)
            if fault in _KILLS:
                stage.kill(fault)
                stage.start(fault)
            else:
                stage.wait((up if fault.startswith("publisher") else down).cut, "a link to cut")
            struck[fault] += 1
        allow(count)
        stage.await_progress(count)
    return judge(stage.lines(), count), struck
