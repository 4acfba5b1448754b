"""REQ rules: the life of a request made by one of this broker's clients."""

from ..wire import Packet, State, Type
from .storage import Item, Storage

SEPARATOR = "/"


class Request:
    def __init__(self, owner, packet, deadline):
        self.owner = owner
        self.packet = packet  # as local subscribers see it
        self.deadline = deadline
        self.receivers = []
        self.neighbours = []
        self.timer = None

    @property
    def packet_id(self):
        return self.packet.packet_id


def reqack(request_packet, state):
    return Packet(
        Type.REQACK,
        packet_id=request_packet.packet_id,
        request_state=state,
        response_destination=request_packet.response_destination,
        topic=request_packet.topic,
    )


class Requests(Storage):
    untimed_request_seconds = 5

    def setup(self):
        super().setup()
        self.broker_id = f"{self.options.ip}:{self.options.port}"
        self.requests = {}

    def request_key(self, owner, packet_id):
        return (owner, packet_id)

    def find_request(self, owner, packet_id):
        return self.requests.get(self.request_key(owner, packet_id))

    def local_destination(self, owner):
        return self.broker_id + SEPARATOR + owner

    def owner_of(self, destination):
        """The client of this broker that a ResponseDestination stands for, if any."""
        prefix = self.broker_id + SEPARATOR
        return destination.removeprefix(prefix) if destination.startswith(prefix) else None

    def on_request(self, link, packet):
        self.supersede(link.client_id, packet.packet_id)
        request = self.open_request(link.client_id, packet)
        reached = self.deliver(link, request.packet)
        if reached:
            self.on_request_delivered(request, reached)
        if self.should_forward_request(request, reached):
            self.forward_request(request)
        if self.should_store(packet, reached):
            self.store_request(request)

    def supersede(self, owner, packet_id):
        self.cancel(owner, packet_id)

    def open_request(self, owner, packet):
        seconds = packet.timeout or self.untimed_request_seconds
        request = Request(owner, self.addressed(owner, packet), self.now() + seconds)
        request.timer = self.later(seconds, self.expire_request, request)
        self.requests[self.request_key(owner, packet.packet_id)] = request
        return request

    def addressed(self, owner, packet):
        return packet.but(response_destination=self.local_destination(owner))

    def store_request(self, request):
        deadline = self.now() + self.lifetime(request.packet)
        self.store(Item(request.packet, request.owner, deadline, request))

    def on_request_delivered(self, request, links):
        request.receivers += links

    def expire_request(self, request):
        self.end_request(request)

    def end_request(self, request):
        self.stop_request_timer(request)
        if self.find_request(request.owner, request.packet_id) is request:
            del self.requests[self.request_key(request.owner, request.packet_id)]

    def stop_request_timer(self, request):
        request.timer.cancel()

    def stored_requests(self, owner, packet_id=None):
        return [
            item
            for item in self.stored
            if item.packet.request
            and item.owner == owner
            and packet_id in (None, item.packet.packet_id)
        ]

    def on_response(self, link, response):
        owner = self.owner_of(response.response_destination)
        if owner is None:
            self.on_foreign_response(link, response)
        elif request := self.find_request(owner, response.packet_id):
            self.finish_request(request)
            self.return_response(request, response)
        else:
            self.on_stray_response(link, owner, response)

    def finish_request(self, request):
        self.end_request(request)
        self.discard_all(self.stored_requests(request.owner, request.packet_id))

    def on_stray_response(self, link, owner, response):
        """REQ-8: dropped. The owner is None when the destination names no known broker."""

    def return_response(self, request, response):
        if requester := self.online(request.owner):
            self.send(requester, response)
        elif request.packet.timeout:
            self.store_response(request, response)

    def store_response(self, request, response):
        self.store(Item(response, request.owner, request.deadline))

    def stored_responses(self, owner):
        return self.in_delivery_order(
            item for item in self.stored if item.packet.response and item.owner == owner
        )

    def resume(self, link):
        for item in self.stored_responses(link.client_id):
            self.hand_over(link, item)

    def on_reqack(self, link, packet):
        if packet.request_state == State.CANCELED:
            self.on_cancel(link, packet)

    def on_cancel(self, link, packet):
        self.cancel(link.client_id, packet.packet_id)

    def cancel(self, owner, packet_id):
        self.unstore_canceled(owner, packet_id)
        if request := self.find_request(owner, packet_id):
            self.end_canceled(request)
            self.announce_cancel(request)
            self.forward_cancel(request)

    def unstore_canceled(self, owner, packet_id):
        self.discard_all(self.stored_requests(owner, packet_id))

    def end_canceled(self, request):
        self.end_request(request)

    def announce_cancel(self, request):
        for link in self.cancel_recipients(request):
            self.send(link, self.cancel_notice(request))

    def cancel_recipients(self, request):
        topic = request.packet.topic
        return [link for link in request.receivers if self.matching_filters(link, topic)]

    def cancel_notice(self, request):
        return reqack(request.packet, State.CANCELED)

    def clean_start(self, owner):
        self.clean_responses(owner)
        self.clean_stored_requests(owner)
        self.clean_delivered_requests(owner)

    def clean_responses(self, owner):
        self.discard_all(self.stored_responses(owner))

    def clean_stored_requests(self, owner):
        for item in self.stored_requests(owner):
            self.discard(item)
            self.cancel(owner, item.packet.packet_id)

    def clean_delivered_requests(self, owner):
        for request in list(self.requests.values()):
            if request.owner == owner and not self.stored_requests(owner, request.packet_id):
                self.cancel(owner, request.packet_id)
