"""The broker's host and the network around it."""

from random import Random

from tbus.codec import wire
from tbus.common.address import Address

from .broker import Broker
from .channel import Channel, Tally
from .client import Client, Role
from .clock import Clock
from .tcp import Loss, Network, Socket

_BROKER_HOST = 1


class Lab:
    """Hosts are numbered. `pace` multiplies the rate of the routine traffic."""

    def __init__(self, codec: wire.Codec, seed: int, seconds: float, pace: float) -> None:
        self.codec = codec
        self.random = Random(seed)
        self.clock = Clock(seconds)
        self.network = Network(self.clock, self.random)
        self.broker = Broker(self.clock, self.random, codec)
        self.tally = Tally()
        self._pace = pace
        self._clients: list[Client] = []

    def pause(self, mean: float) -> float:
        """The time to the next of events that come at random."""
        return self.random.expovariate(self._pace / mean)

    def period(self, seconds: float) -> float:
        """The time to the next tick of a timer."""
        return seconds / self._pace * self.random.uniform(0.99, 1.01)

    def join(
        self,
        time: float,
        client_id: str,
        host: int,
        role: Role,
        *,
        ipv6: bool = False,
        keep_alive: int = wire.DEFAULT_KEEP_ALIVE,
        loss: Loss | None = None,
    ) -> None:
        def connect() -> None:
            socket = self.dial_broker(host, ipv6=ipv6, loss=loss)
            channel = Channel(socket, self.codec, self.tally)
            client = Client(self.clock, channel, self.tally, client_id, keep_alive, role)
            self._clients.append(client)
            self.tally.connections += 1

        self.clock.at(time, connect)

    def dial_broker(self, host: int, *, ipv6: bool = False, loss: Loss | None = None) -> Socket:
        near, far = self.dial(host, wire.DEFAULT_PORT, ipv6=ipv6, loss=loss)
        self.broker.accept(Channel(far, self.codec, self.tally))
        return near

    def dial(
        self, host: int, port: int, *, ipv6: bool = False, loss: Loss | None = None
    ) -> tuple[Socket, Socket]:
        prefix = "2001:db8::" if ipv6 else "192.0.2."
        server = Address(f"{prefix}{_BROKER_HOST}", port)
        return self.network.connect(f"{prefix}{host}", server, loss)

    def run(self) -> None:
        self.clock.run()
        for client in self._clients:
            for deadline in client.deadlines.values():
                self.tally.outcomes["timed_out" if deadline < self.clock.now else "open"] += 1
