"""MESH-1: accepting neighbours and joining a mesh."""

from ..wire import Packet, Reason, Type
from .framing import log
from .link import Ending, Link
from .mesh import Mesh


class Membership(Mesh):
    neighbour_keep_alive = 10

    def setup(self):
        super().setup()
        self.seed_id = None
        self.dials = set()  # the loop holds tasks only weakly

    def admit_neighbour(self, link):
        reference = self.server_reference()
        self.neighbours[link.client_id] = link
        self.send(link, Packet(Type.CONNACK, reason=Reason.SUCCESS, server_reference=reference))

    def server_reference(self):
        return ";".join(self.listed_neighbours()) or None

    def listed_neighbours(self):
        return list(self.neighbours)

    def release_neighbour(self, link):
        log.info("neighbour %s left", link.client_id)
        if self.neighbours.get(link.client_id) is link:
            del self.neighbours[link.client_id]

    def join(self):
        if self.options.neighbor_ip:
            self.seed_id = f"{self.options.neighbor_ip}:{self.options.neighbor_port}"
            self.dial(self.seed_id)

    def dial(self, broker_id):
        if broker_id != self.broker_id and broker_id not in self.neighbours:
            task = self.loop.create_task(self.call(broker_id))
            self.dials.add(task)
            task.add_done_callback(self.dials.discard)

    async def call(self, broker_id):
        host, _, port = broker_id.rpartition(":")
        try:
            _, link = await self.loop.create_connection(
                lambda: Link(self, dialled_id=broker_id), host, int(port)
            )
        except (OSError, ValueError, OverflowError) as error:
            self.on_dial_failed(broker_id, error)
        else:
            self.send(link, self.neighbour_connect())

    def neighbour_connect(self):
        return Packet(
            Type.CONNECT,
            broker_connect=True,
            keep_alive=self.neighbour_keep_alive,
            client_id=self.broker_id,
        )

    def on_dial_failed(self, broker_id, error):
        log.error("cannot reach neighbour %s: %s", broker_id, error)

    def on_dial_answer(self, link, packet):
        if packet.type is not Type.CONNACK or packet.reason != Reason.SUCCESS:
            log.error("neighbour %s did not admit this broker", link.dialled_id)
            self.close(link, Ending.TURNED_AWAY)
            return
        link.stop_timer()
        link.client_id = link.dialled_id
        link.is_neighbour = True
        self.neighbours[link.client_id] = link
        self.schedule_ping(link)
        # Following later lists too would let two joining brokers dial each other at once.
        if link.client_id == self.seed_id and packet.server_reference:
            self.dial_listed(packet.server_reference.split(";"))

    def dial_listed(self, broker_ids):
        for broker_id in dict.fromkeys(broker_ids):
            self.dial(broker_id)

    def schedule_ping(self, link):
        if self.neighbour_keep_alive and link.is_open:
            self.later(self.neighbour_keep_alive / 2, self.ping, link)

    def ping(self, link):
        self.send(link, Packet(Type.PINGREQ))
        self.schedule_ping(link)
