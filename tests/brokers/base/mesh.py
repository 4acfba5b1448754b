"""MESH rules: what crosses a link to a neighbour."""

from ..wire import Packet, State, Type
from .requests import SEPARATOR, Request, Requests, reqack

MAX_U16 = 0xFFFF


class Mesh(Requests):
    def setup(self):
        super().setup()
        self.messages_numbered = 0
        # Only the origin knows when a request ends, so an entry stays until canceled or replaced.
        self.foreign_requests = {}

    def required_properties(self, packet):
        if packet.type is Type.MSGACK:
            return ("topic",)  # MESH-11: MessageId may be missing
        return super().required_properties(packet)

    def forward_targets(self, packet):
        return list(self.neighbours.values())

    def forward(self, packet):
        targets = self.forward_targets(packet)
        for link in targets:
            self.send(link, packet)
        return targets

    def next_message_id(self):
        has_wrapped = self.messages_numbered >= MAX_U16
        taken = {item.message_id for item in self.stored} if has_wrapped else ()
        for _ in range(MAX_U16):
            self.messages_numbered += 1
            number = (self.messages_numbered - 1) % MAX_U16 + 1
            if number not in taken:
                break
        return number

    def forward_message(self, packet, item, reached):
        self.forward(packet.but(packet_id=item.message_id if item else None))

    def on_neighbour_message(self, link, packet):
        if self.deliver(link, packet.but(packet_id=None)):
            self.acknowledge_message(link, packet)
        else:
            self.on_undelivered_neighbour_message(link, packet)

    def on_undelivered_neighbour_message(self, link, packet):
        """MESH-2, MESH-4: neither stored nor acknowledged."""

    def acknowledge_message(self, link, packet):
        if packet.packet_id is not None:
            self.send(link, Packet(Type.MSGACK, message_id=packet.packet_id, topic=packet.topic))

    def on_msgack(self, link, msgack):
        if msgack.message_id is not None:
            self.discard_all(item for item in self.stored if self.is_acknowledged(item, msgack))

    def is_acknowledged(self, item, msgack):
        return item.message_id == msgack.message_id and item.packet.topic == msgack.topic

    def forward_subscribe(self, packet):
        self.forward(packet)

    def on_neighbour_subscribe(self, link, packet):
        if self.is_valid_filter(packet.topic_filter):
            for item in self.stored_matching(packet.topic_filter):
                self.offer(link, item)

    def offer(self, link, item):
        """Sends a stored item to a neighbour and keeps it until acknowledged (MESH-10)."""
        if item.packet.request:
            self.offer_request(link, item.request)
        else:
            self.offer_message(link, item)

    def offer_message(self, link, item):
        self.send(link, item.packet.but(packet_id=item.message_id))

    def offer_request(self, link, request):
        self.send(link, self.for_neighbours(request))
        if link not in request.neighbours:
            request.neighbours.append(link)

    def for_neighbours(self, request):
        return request.packet.but(response_destination=self.broker_id + SEPARATOR + request.owner)

    def should_forward_request(self, request, reached):
        return not reached

    def forward_request(self, request):
        request.neighbours += self.forward(self.for_neighbours(request))

    def forward_cancel(self, request):
        for link in request.neighbours:
            self.send(link, self.neighbour_cancel_notice(request))

    def neighbour_cancel_notice(self, request):
        return reqack(self.for_neighbours(request), State.CANCELED)

    def foreign_key(self, packet):
        return (packet.response_destination, packet.packet_id)

    def on_neighbour_request(self, link, packet):
        if packet.response_destination is None:
            return  # no response could find its way back
        if reached := self.deliver(link, packet):
            request = Request(owner=None, packet=packet, deadline=None)
            request.receivers += reached
            self.foreign_requests[self.foreign_key(packet)] = request
            self.acknowledge_request(link, packet)

    def acknowledge_request(self, link, packet):
        self.send(link, reqack(packet, State.DELIVERED).but(topic=None))

    def on_neighbour_reqack(self, link, packet):
        if packet.request_state == State.CANCELED:
            self.on_neighbour_cancel(packet)
        elif packet.request_state == State.DELIVERED:
            owner = self.owner_of(packet.response_destination or "")
            self.on_delivered_by_neighbour(owner, packet.packet_id)

    def on_delivered_by_neighbour(self, owner, packet_id):
        self.discard_all(self.stored_requests(owner, packet_id))

    def on_neighbour_cancel(self, packet):
        if request := self.foreign_requests.pop(self.foreign_key(packet), None):
            self.announce_cancel(request)

    def on_foreign_response(self, link, response):
        origin = self.origin_of(response.response_destination)
        if origin and not link.is_neighbour:
            self.send(origin, response)
        else:
            self.on_stray_response(link, None, response)

    def origin_of(self, destination):
        for broker_id, link in self.neighbours.items():
            if destination.startswith(broker_id + SEPARATOR):
                return link
        return None
