"""One request at a time. Plain blocking calls add less to it than the driver of `tbus bench`."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

from bench.broker.contenders import EVERYONE, MOSQUITTOS, NATS, OURS, VARIANTS, started
from bench.broker.results import Row, Target
from bench.broker.run import BenchError, Run
from tbus.benchmark.clients import Client, Clients
from tbus.benchmark.speaker import Message, Signal

_READ_BYTES = 4096


class _Pair:
    def __init__(self, clients: Clients) -> None:
        self._speaker = speaker = clients.speaker
        there, back = clients.topic("there"), clients.topic("back")
        self._asker, self._answerer = clients.connect(back), clients.connect(there)
        for client in clients.all:
            client.socket.setblocking(True)
        self._exchange = exchange = speaker.exchange(there, back, 0, bytes(range(64)))
        self._asker.socket.sendall(exchange.request)
        delivered = self._answerer.socket.recv(_READ_BYTES)
        request = speaker.read(delivered)
        if not isinstance(request, Message) or request != speaker.read(exchange.delivered_request):
            raise BenchError(f"the request came as {delivered!r}")
        if response := request.response:  # to a destination that the broker has chosen
            self._exchange = type(exchange)(exchange.request, delivered, response, response)
        self._answerer.socket.sendall(self._exchange.response)
        self._expect(self._asker, self._exchange.delivered_response)

    def median_microseconds(self, seconds: float) -> float:
        request, delivered_request, response, delivered_response = self._exchange
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            self._asker.socket.send(request)
            self._expect(self._answerer, delivered_request)
            self._answerer.socket.send(response)
            self._expect(self._asker, delivered_response)
            times.append(time.perf_counter() - start)
        return 1e6 * statistics.median(times)

    def _expect(self, client: Client, expected: bytes) -> None:
        while (data := client.socket.recv(len(expected))) != expected:
            end = self._speaker.frame_end(data, 0)
            if end < 0 or self._speaker.read(data[:end]) is not Signal.NOISE:
                raise BenchError(f"expected {expected!r}, received {data!r}")
            if not (expected := expected.removeprefix(data[end:])):
                return


def round_trip(run: Run) -> None:
    with started(run, *EVERYONE) as brokers, ExitStack() as stack:
        pairs = {name: _Pair(stack.enter_context(Clients(it))) for name, it in brokers.items()}
        turns = {name: partial(it.median_microseconds, run.seconds) for name, it in pairs.items()}
        times = run.medians("round trip", turns)
    measure, best = "a request's round trip", min(times[name] for name in MOSQUITTOS)
    run.report(Row(measure, "us", times[OURS], "Mosquitto", best, Target("<=", 1)))
    run.report(Row(measure, "us", times[OURS], NATS, times[NATS]))
    for name in filter(times.__contains__, VARIANTS):
        run.report(Row(f"{measure} ({name})", "us", times[name], "Mosquitto", best))
