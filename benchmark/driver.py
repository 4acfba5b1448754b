"""Plays flows through a broker, a round at a time: as fast as it takes them, or at a fixed rate."""

import gc
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tbus.common.errors import CannotDo

from .checking import Flow
from .clients import Client, Clients
from .speaker import BrokerFault

_FIRST_WINDOW = 2
_SHORT_QUEUE = 0.1  # seconds
_WAKE_EARLY = 0.00015  # a sleeper wakes late, so the last moments before a message are not slept
_TIMEOUTS_A_ROUND = 3


@dataclass
class Round:
    count: int = 0  # of messages that reached everyone, or of requests that were answered
    seconds: float = 0
    draining: float = 0  # how long the last packet of a flood took
    driver_cpu: float = 0
    broker_cpu: float = 0
    latencies: list[float] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)  # by which the driver itself sent late


class Driver:
    """At most `window` packets of each flow are under way.

    With `churn`, another client subscribes and unsubscribes once in that many messages.
    """

    def __init__(
        self, clients: Clients, senders: dict[Flow, Client], window: int, churn: int = 0
    ) -> None:
        self.window = window
        self._clients, self._senders = clients, senders
        self._churn, self._churner = churn, clients.connect() if churn else None
        self._sent = self._changes = 0
        self._first_window = _FIRST_WINDOW
        self._began = self._heard = 0.0

    @property
    def _timeout(self) -> float:
        return self._clients.broker.timeout

    def warm_up(self, seconds: float) -> Round:
        """Find how much may be under way: bursts grow until one has to queue at the broker."""
        lone = took = self.flood(0).seconds
        while self._first_window < self.window and took < 2 * lone + _SHORT_QUEUE:
            self._first_window *= 4
            took = self.flood(0).seconds
        return self.flood(seconds)

    def flood(self, seconds: float) -> Round:
        """The window opens as packets arrive, so a slow broker never gets a long backlog."""
        with self._round() as result:
            first = {flow: flow.sent for flow in self._senders}
            advanced, unfinished = set(first), set(first)
            while unfinished:
                is_over = (now := time.perf_counter()) > self._began + seconds
                for flow in advanced:
                    delivered = flow.delivered
                    if not is_over or flow.sent == first[flow]:
                        window = min(self.window, self._first_window + delivered - first[flow])
                        self._send(flow, delivered + window)
                        last_sent = now
                    elif delivered == flow.sent:
                        unfinished.discard(flow)
                if unfinished:
                    advanced = self._poll(self._timeout, seconds)
        result.draining = self._heard - last_sent
        return result

    def pace(self, rate: float, seconds: float) -> Round:
        """The flows take turns. Latency counts from when a packet was due, however late it left."""
        flows, total, issued = list(self._senders), max(1, round(rate * seconds)), 0
        owed: dict[Flow, deque[float]] = {flow: deque() for flow in flows}  # when each was due
        counted = {flow: flow.sent for flow in flows}
        with self._round() as result:
            while len(result.latencies) < total:
                now, ready = time.perf_counter(), set()
                if issued == len(result.latencies):
                    self._heard = now
                while issued < total and (due := self._began + issued / rate) <= now:
                    ready.add(flow := flows[issued % len(flows)])
                    owed[flow].append(due)
                    result.delays.append(now - due)
                    issued += 1
                for flow in ready:
                    self._send(flow, counted[flow] + min(len(owed[flow]), self.window))
                wait = due - time.perf_counter() - _WAKE_EARLY if issued < total else self._timeout
                for flow in self._poll(wait, seconds):
                    for _ in range(flow.delivered - counted[flow]):
                        result.latencies.append(self._heard - owed[flow].popleft())
                        counted[flow] += 1
                    self._send(flow, counted[flow] + min(len(owed[flow]), self.window))
        return result

    def _send(self, flow: Flow, end: int) -> None:
        if end > flow.sent:
            self._senders[flow].send(flow.tape.cut(flow.sent, end))
            self._sent += end - flow.sent
            flow.sent = end
        while self._churner and self._changes < 2 * self._sent // self._churn:
            speaker, (number, is_held) = self._clients.speaker, divmod(self._changes, 2)
            change = speaker.unsubscribe if is_held else speaker.subscribe
            self._churner.ask(change(self._clients.topic("quiet", number, speaker.wildcard)))
            self._changes += 1

    def _poll(self, wait: float, seconds: float) -> set[Flow]:
        advanced = self._clients.poll(min(wait, self._timeout / 10))
        now = time.perf_counter()
        if advanced:
            self._heard = now
        elif now > self._heard + self._timeout:
            raise BrokerFault(self._loss() or self._stall())
        if now > self._began + seconds + _TIMEOUTS_A_ROUND * self._timeout:
            if loss := self._loss():
                raise BrokerFault(loss)
            raise CannotDo(f"is too slow to measure with a --timeout of {self._timeout:g} s")
        return advanced

    def _loss(self) -> str | None:
        losses = (each.loss() for flow in self._senders for each in flow.expectations)
        return next(filter(None, losses), None)

    def _stall(self) -> str:
        flow = next(flow for flow in self._senders if flow.delivered < flow.sent)
        behind = min(flow.expectations, key=lambda each: each.count)
        missing = f"the last {flow.sent - behind.count:,} of {flow.sent:,} {behind.noun}s"
        if any(client.checker.unfinished for client in self._clients.all):
            return f"left a packet unfinished for {self._timeout:g} s, and owes {missing}"
        if self._clients.is_answering():
            return f"lost {missing}: it still answers, but they did not come in {self._timeout:g} s"
        return f"hangs: it has not delivered {missing} in {self._timeout:g} s, and does not answer"

    @contextmanager
    def _round(self) -> Iterator[Round]:
        broker_cpu = self._clients.broker.cpu_seconds or float
        result, sent, cpu_before = Round(), self._sent, (time.thread_time(), broker_cpu())
        self._began = self._heard = time.perf_counter()
        gc.disable()  # its pauses would count as the broker's
        try:
            yield result
        finally:
            gc.enable()
        result.seconds = time.perf_counter() - self._began
        result.driver_cpu = time.thread_time() - cpu_before[0]
        if self._churner:
            self._clients.confirm(self._churner)
        result.broker_cpu = broker_cpu() - cpu_before[1]
        result.count = self._sent - sent
        for flow in self._senders:
            for expectation in flow.expectations:
                expectation.learn()
