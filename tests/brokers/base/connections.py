"""CONN rules: the handshake, the keep-alive and the end of a connection."""

from ..wire import Packet, Reason, Type
from .framing import Framing, log
from .link import Ending


class Connections(Framing):
    connect_timeout = 5

    def setup(self):
        super().setup()
        self.clients = {}
        self.neighbours = {}

    def on_open(self, link):
        link.set_timer(self.connect_timeout, self.on_connect_timeout)

    def on_connect_timeout(self, link):
        self.close(link, Ending.TIMEOUT)

    def on_packet_before_connect(self, link, packet):
        self.close(link, Ending.REFUSAL)

    def on_malformed_connect(self, link, first_byte):
        self.turn_away(link, Reason.MALFORMED)

    def on_connect(self, link, connect):
        reason = self.connect_reason(connect)
        if reason != Reason.SUCCESS:
            self.turn_away(link, reason)
            return
        link.client_id = connect.client_id
        link.keep_alive = connect.keep_alive
        link.is_neighbour = connect.broker_connect
        self.restart_keep_alive(link)
        if link.is_neighbour:
            self.admit_neighbour(link)
        else:
            self.admit_client(link, connect)

    def connect_reason(self, connect):
        if not self.is_valid_id(connect.client_id):
            return Reason.MALFORMED
        if self.is_id_in_use(connect.client_id):
            return Reason.ID_IN_USE
        if not self.has_place_for(connect):
            return Reason.CLIENT_LIMIT
        return Reason.SUCCESS

    def is_valid_id(self, client_id):
        return client_id != ""

    def is_id_in_use(self, client_id):
        return client_id in self.clients or client_id in self.neighbours

    def has_place_for(self, connect):
        limit = self.options.client_limit
        return connect.broker_connect or limit is None or self.places_taken() < limit

    def places_taken(self):
        return len(self.clients)

    def turn_away(self, link, reason):
        self.send(link, self.rejection(reason))
        self.close(link, Ending.TURNED_AWAY)

    def rejection(self, reason):
        reference = self.server_reference() if reason == Reason.CLIENT_LIMIT else None
        return Packet(Type.CONNACK, reason=reason, server_reference=reference)

    def admit_client(self, link, connect):
        log.info("client %s connected", link.client_id)
        self.clients[link.client_id] = link
        self.send(link, Packet(Type.CONNACK, reason=Reason.SUCCESS))
        if connect.clean_start:
            self.clean_start(link.client_id)
        else:
            self.resume(link)

    def on_pingreq(self, link, packet):
        self.send(link, Packet(Type.PINGRESP))

    def on_activity(self, link, packet):
        self.restart_keep_alive(link)

    def restart_keep_alive(self, link):
        link.stop_timer()
        if seconds := self.allowed_silence(link.keep_alive):
            link.set_timer(seconds, self.on_silence)

    def allowed_silence(self, keep_alive):
        return keep_alive + 0.25 if keep_alive else None

    def on_silence(self, link):
        self.send(link, Packet(Type.DISCONNECT, reason=Reason.KEEP_ALIVE))
        self.close(link, Ending.TIMEOUT)

    def on_disconnect(self, link, packet):
        self.close(link, Ending.DISCONNECT)

    def close(self, link, ending):
        if not link.is_open:
            return
        self.hang_up(link, ending)
        link.is_open = False
        link.stop_timer()
        if link.is_neighbour:
            self.release_neighbour(link)
        elif link.is_connected:
            self.release_client(link, ending)

    def hang_up(self, link, ending):
        link.hang_up()

    def release_client(self, link, ending):
        """Frees the id, the place and the subscriptions, which all hang on this one entry."""
        log.info("client %s left: %s", link.client_id, ending.name)
        if self.clients.get(link.client_id) is link:
            del self.clients[link.client_id]

    def online(self, client_id):
        link = self.clients.get(client_id)
        return link if link and link.is_open else None
