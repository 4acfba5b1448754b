"""The publication's two experiments, repeated with the generated clients and bulking on."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from bench.broker import published, servers
from bench.broker.contenders import MOSQUITTOS, NATS, OURS, VARIANTS, started
from bench.broker.results import Row, Target
from bench.broker.run import BenchError, Run
from bench.broker.worker import python_program, start_worker
from tbus.benchmark.comparison import drivers_for, percentile
from tbus.benchmark.driver import Driver
from tbus.benchmark.shapes import SHAPES
from tbus.codec import wire

LATENCY_TARGET = Target("<", 2, of_ratio=False)
_PUBLISHED = "as published"
_RATE_A_PAIR = 10


class Pairs:
    """A broker, one process with all the requesters, and one with all the responders."""

    def __init__(self, run: Run, stack: ExitStack, language: str, pairs: int) -> None:
        program = [run.cpp_pairs] if language == "C++" else python_program("pairs")
        port = stack.enter_context(servers.tbus()).port
        stack.enter_context(start_worker(run, program, "serve", port, pairs))
        self._askers = stack.enter_context(start_worker(run, program, "ask", port, pairs))
        self.timeouts = 0
        self.slowest: list[float] = []  # the 99th percentile of each round
        self.mean_milliseconds(1000, max(0.1, pairs / 1000))  # starts every client's threads

    def mean_milliseconds(self, rate: int, seconds: float) -> float:
        self._askers.tell(rate, max(3, round(rate * seconds)))
        mean, slow, timeouts = self._askers.answer()
        self.slowest.append(float(slow))
        self.timeouts += int(timeouts)
        return float(mean)


def rising_rate(run: Run) -> None:
    curves = run.results.curves["latency"] = {language: [] for language in published.ONE_PAIR}
    with ExitStack() as stack:
        rigs = {language: Pairs(run, stack, language, 1) for language in curves}
        contenders = {
            f"{language} {rate}": partial(rig.mean_milliseconds, rate, 2 * run.seconds)
            for language, rig in rigs.items()
            for rate in published.ONE_PAIR[language]
        }
        means = run.medians("table 5.8", contenders, slow=True)
    for language, theirs in published.ONE_PAIR.items():
        _require_no_timeout(rigs[language])
        curves[language] += [(rate, means[f"{language} {rate}"]) for rate in theirs]
        rate, worst = max(curves[language], key=lambda point: point[1])
        measure = f"table 5.8, {language}, worst rate ({rate:,}/s)"
        run.report(Row(measure, "ms", worst, _PUBLISHED, theirs[rate], LATENCY_TARGET))


def many_pairs(run: Run) -> None:
    """C++ only: 400 Python clients need more than a core, and would measure themselves."""
    with ExitStack() as stack:
        rig = Pairs(run, stack, "C++", 200)
        measure = partial(rig.mean_milliseconds, 200 * _RATE_A_PAIR, 5 * run.seconds)
        [mean] = run.medians("table 5.9", {"C++": measure}, slow=True).values()
    _require_no_timeout(rig)
    theirs = published.MANY_PAIRS
    run.report(Row("table 5.9, C++, 200 pairs", "ms", mean, _PUBLISHED, theirs, LATENCY_TARGET))


def thousand_pairs(run: Run) -> None:
    """Through the driver of `tbus bench`: 2,000 real clients' threads would measure themselves."""
    shape = replace(SHAPES["requests"], publishers=1000, topics=1, window=7, loop=8)
    rate, seconds = shape.publishers * _RATE_A_PAIR, 5 * run.seconds
    names = OURS, *VARIANTS, NATS, MOSQUITTOS[0]

    def slowest(driver: Driver) -> float:
        return 1000 * percentile(driver.pace(rate, seconds).latencies, 0.99)

    times = {}
    for name in names:  # one at a time, to stay within the limit of open files
        with started(run, name) as brokers, drivers_for(brokers, shape.set_up) as drivers:
            for driver in drivers.values():
                driver.pace(rate, shape.loop / _RATE_A_PAIR)  # one loop, to learn its spelling
                times |= run.medians(
                    f"1,000 pairs, {name}", {name: partial(slowest, driver)}, slow=True
                )
    measure, target = "1,000 pairs, 99th percentile", Target("<", 5, of_ratio=False)
    run.report(Row(measure, "ms", times[OURS], NATS, times[NATS], target))
    run.report(Row(measure, "ms", times[OURS], "Mosquitto", times[MOSQUITTOS[0]]))
    for name in filter(times.__contains__, VARIANTS):
        run.report(Row(f"{measure} ({name})", "ms", times[name]))


def thousand_cpp_pairs(run: Run) -> None:
    """Long rounds, because a backlog needs time to grow into timeouts."""
    seconds = wire.DEFAULT_REQUEST_TIMEOUT * (1 if run.quick else 2)
    with ExitStack() as stack:
        rig = Pairs(run, stack, "C++", 1000)
        rig.slowest.clear()
        measure = partial(rig.mean_milliseconds, 1000 * _RATE_A_PAIR, seconds)
        [mean] = run.medians("1,000 pairs", {"C++": measure}, slow=True).values()
    run.report(Row("1,000 pairs, C++, mean", "ms", mean))
    usual, target = median(rig.slowest), Target("<", 5, of_ratio=False)
    run.report(Row("1,000 pairs, C++, 99th percentile", "ms", usual, target=target))
    run.report(Row("1,000 pairs, C++, 99th percentile, worst round", "ms", max(rig.slowest)))
    none = Target("=", 0, of_ratio=False)
    run.report(Row("1,000 pairs, C++, timeouts", "", rig.timeouts, target=none))


def _require_no_timeout(rig: Pairs) -> None:
    if rig.timeouts:
        raise BenchError(f"{rig.timeouts} requests timed out, so their mean says nothing")
