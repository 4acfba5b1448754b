"""A refused PUBLISH is returned to its session, and the connection goes on (RETCP-19)."""

from tbus.codec import wire
from tbus.spec.protocols.retcp.constants import REFUSED_TOPIC

from ...core.broker import Broker
from ...core.connection import Connection, Route
from ...core.lifecycle import Action, Refusal
from .endpoint import Endpoint


def return_refusals(broker: Broker) -> None:
    """Call this after all other extensions have hooked in, since they may refuse too."""

    def returning(proceed: Action) -> Action:
        def publish(client: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
            try:
                if packet.topic == REFUSED_TOPIC:
                    raise Refusal(f"the topic {REFUSED_TOPIC} is reserved for the broker")
                return proceed(client, packet, frame)
            except Refusal as refusal:
                endpoint = client.transport
                if not (isinstance(endpoint, Endpoint) and endpoint.is_extended):
                    raise
                endpoint.return_refused(frame, str(refusal), refusal.disconnect_reason)
                return None

        return publish

    def dropping_forgeries(proceed: Action) -> Action:
        def relay(neighbor: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
            return None if packet.topic == REFUSED_TOPIC else proceed(neighbor, packet, frame)

        return relay

    for action in ("publish", "open_request", "respond"):
        broker.lifecycle.wrap(action, returning)
    broker.lifecycle.wrap("relay_message", dropping_forgeries)
