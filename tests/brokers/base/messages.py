"""MSG rules: sorting PUBLISH packets and delivering the live ones."""

from ..wire import MIB
from .subscriptions import Subscriptions


class Messages(Subscriptions):
    max_backlog = 128 * MIB

    def on_publish(self, link, packet):
        if packet.response or self.is_valid_topic(packet.topic):
            self.process_publish(link, packet)
        else:
            self.on_invalid_topic(link, packet)

    def is_valid_topic(self, topic):
        return topic != "" and "#" not in topic

    def on_invalid_topic(self, link, packet):
        self.refuse(link)

    def process_publish(self, link, packet):
        if packet.response:
            self.on_response(link, packet)
        elif self.is_limit_topic(packet.topic):
            self.on_limit(link, packet)
        elif link.is_neighbour and packet.request:
            self.on_neighbour_request(link, packet)
        elif link.is_neighbour:
            self.on_neighbour_message(link, packet)
        elif packet.request:
            self.on_request(link, packet)
        else:
            self.on_message(link, packet)

    def on_message(self, link, packet):
        message = self.without_client_packet_id(packet)
        reached = self.deliver(link, message)
        item = self.store_message(link, message) if self.should_store(message, reached) else None
        self.forward_message(message, item, reached)

    def without_client_packet_id(self, packet):
        return packet.but(packet_id=None)

    def deliver(self, sender, packet):
        """Sends a live message or request to its recipients and returns them."""
        recipients = self.recipients(sender, packet)
        for link in recipients:
            self.send_live(link, packet)
        return recipients

    def recipients(self, sender, packet):
        return self.subscribers(packet.topic)

    def send_live(self, link, packet):
        if link.backlog < self.max_backlog:  # MSG-3 allows the loss, and memory stays bounded
            self.send(link, packet)
