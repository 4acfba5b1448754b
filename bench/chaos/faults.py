"""Numbered messages through faults, and the verdict on what the subscriber handled."""

import random
from collections import Counter
from contextlib import closing
from typing import NamedTuple

from bench.broker.servers import free_port

from .processes import Processes
from .proxy import Proxy

_KILLS = ("broker", "publisher", "subscriber")
FAULTS = (*_KILLS, "publisher's link", "subscriber's link")


class Verdict(NamedTuple):
    lost: int
    out_of_order: int
    twice: int  # other than those below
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


def run_with_faults(
    processes: Processes, count: int, rounds: int, seed: int
) -> tuple[Verdict, Counter[str]]:
    """Each of FAULTS happens `rounds` times, when a number drawn at random has been handled.

    The publisher may run only a little ahead, so that it is still sending when a fault comes.
    """
    rng, port, happened = random.Random(seed), free_port(), Counter[str]()
    faults = list(FAULTS * rounds)
    rng.shuffle(faults)
    lead = max(1, count // len(faults))
    moments = sorted(rng.randrange(1, count - lead) for _ in faults)

    def allow(number: int) -> None:
        (processes.folder / "next").write_text(str(number))
        (processes.folder / "next").replace(processes.folder / "allowed")

    with closing(Proxy(port)) as up, closing(Proxy(port)) as down:
        allow(0)
        processes.start_broker(port)
        processes.await_listener(port)
        processes.start_peer("subscriber", down.port, count)
        processes.await_subscriber()
        processes.start_peer("publisher", up.port, count)
        for moment, fault in zip(moments, faults, strict=True):
            allow(moment + lead)
            processes.await_progress(moment)
            if fault in _KILLS:
                processes.kill(fault)
                processes.start(fault)
            else:
                processes.wait((up if fault.startswith("publisher") else down).cut, "a link to cut")
            happened[fault] += 1
        allow(count)
        processes.await_progress(count)
    return judge(processes.lines(), count), happened
