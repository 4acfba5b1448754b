"""Faults against the CONN rules on how a connection starts and ends."""

from ..base import Ending, Plain
from ..catalog import fault, subtle
from ..wire import Reason, Type


@fault("CONN-1")
class CleanStartRequired(Plain):
    """A client's CONNECT without CleanStart gets CONNACK 128."""

    def connect_reason(self, connect):
        reason = super().connect_reason(connect)
        if reason == Reason.SUCCESS and not (connect.clean_start or connect.broker_connect):
            return Reason.UNSPECIFIED
        return reason


@subtle("CONN-1")
class SignedKeepAlive(Plain):
    """A keep-alive from 32,768 up is read as negative and gets CONNACK 129."""

    def connect_reason(self, connect):
        return Reason.MALFORMED if connect.keep_alive >= 0x8000 else super().connect_reason(connect)


@subtle("CONN-1")
class AsciiIdsOnly(Plain):
    """A client id with non-ASCII text gets CONNACK 129."""

    def is_valid_id(self, client_id):
        return client_id.isascii() and super().is_valid_id(client_id)


@fault("CONN-2")
class PublishBeforeConnect(Plain):
    """Delivers a message from a connection that sent no CONNECT."""

    def on_packet_before_connect(self, link, packet):
        if packet.type is Type.PUBLISH and not packet.request:
            self.on_publish(link, packet)
        else:
            super().on_packet_before_connect(link, packet)


@fault("CONN-2")
class PingBeforeConnect(Plain):
    """Answers a PINGREQ that comes before CONNECT."""

    def on_packet_before_connect(self, link, packet):
        if packet.type is Type.PINGREQ:
            self.on_pingreq(link, packet)
        super().on_packet_before_connect(link, packet)


@subtle("CONN-2")
class SubscribeBeforeConnect(Plain):
    """A SUBSCRIBE that comes before CONNECT silently takes effect once the client connects."""

    def on_packet_before_connect(self, link, packet):
        if packet.type is Type.SUBSCRIBE and self.is_valid_filter(packet.topic_filter):
            self.add_filter(link, packet.topic_filter)
        else:
            super().on_packet_before_connect(link, packet)


@fault("CONN-3")
class IdTakeover(Plain):
    """A second connection with a client's id replaces the first, as in MQTT."""

    def on_connect(self, link, connect):
        if first := self.online(connect.client_id):
            self.close(first, Ending.DROP)
        super().on_connect(link, connect)


@subtle("CONN-3")
class DuplicateUnregistersFirst(Plain):
    """Turning a duplicate id away also frees the id and subscriptions of its holder."""

    def on_connect(self, link, connect):
        super().on_connect(link, connect)
        if not link.is_connected:
            self.clients.pop(connect.client_id, None)


@subtle("CONN-3")
class DuplicateCleanStartApplied(Plain):
    """The CleanStart of a duplicate that is turned away cancels the holder's requests."""

    def on_connect(self, link, connect):
        if connect.clean_start and self.online(connect.client_id):
            self.clean_start(connect.client_id)
        super().on_connect(link, connect)


@fault("CONN-4")
class MalformedConnectUnanswered(Plain):
    """Closes on a malformed CONNECT without a CONNACK."""

    def on_malformed_connect(self, link, first_byte):
        self.close(link, Ending.TURNED_AWAY)


@fault("CONN-4")
class ConnectLeftoversAccepted(Plain):
    """Accepts a CONNECT with bytes left over."""

    def check_used_up(self, cursor, packet):
        if packet.type is not Type.CONNECT:
            super().check_used_up(cursor, packet)


@subtle("CONN-4")
class MalformedConnectLeftOpen(Plain):
    """Answers a malformed CONNECT with 129 but leaves the socket open."""

    def on_malformed_connect(self, link, first_byte):
        self.send(link, self.rejection(Reason.MALFORMED))
        link.is_open = False


@fault("CONN-5")
class ClientLimitIgnored(Plain):
    """Admits clients beyond --client-limit."""

    def has_place_for(self, connect):
        return True


@fault("CONN-5")
class NeighboursTakePlaces(Plain):
    """Neighbours count towards the client limit."""

    def places_taken(self):
        return super().places_taken() + len(self.neighbours)


@fault("CONN-5")
class NeighbourTurnedAwayWhenFull(Plain):
    """A neighbour gets CONNACK 131 at the client limit."""

    def has_place_for(self, connect):
        return super().has_place_for(connect.but(broker_connect=False))


@subtle("CONN-5", needs_timer=True)
class RejectionLeaksPlace(Plain):
    """Each client that is turned away at the limit uses up a place for good."""

    leaked = 0

    def turn_away(self, link, reason):
        self.leaked += reason == Reason.CLIENT_LIMIT
        super().turn_away(link, reason)

    def places_taken(self):
        return super().places_taken() + self.leaked


class KeepsIds(Plain):
    """Never frees the id of a connection that ended in the given way."""

    leaky_ending = None

    def setup(self):
        super().setup()
        self.kept_ids = set()

    def release_client(self, link, ending):
        super().release_client(link, ending)
        if ending is self.leaky_ending:
            self.kept_ids.add(link.client_id)

    def is_id_in_use(self, client_id):
        return client_id in self.kept_ids or super().is_id_in_use(client_id)


@fault("CONN-6", needs_timer=True)
class DropKeepsId(KeepsIds):
    """The id of a dropped socket stays in use."""

    leaky_ending = Ending.DROP


@subtle("CONN-6", needs_timer=True)
class RefusalKeepsId(KeepsIds):
    """The id of a connection that the broker refused stays in use."""

    leaky_ending = Ending.REFUSAL


@fault("CONN-6")
class SubscriptionsResumed(Plain):
    """Subscriptions come back when their client reconnects without CleanStart."""

    def setup(self):
        super().setup()
        self.last_filters = {}

    def release_client(self, link, ending):
        super().release_client(link, ending)
        self.last_filters[link.client_id] = link.filters

    def resume(self, link):
        link.filters = self.last_filters.pop(link.client_id, [])
        super().resume(link)


@subtle("CONN-6", needs_timer=True)
class GhostSubscriptions(Plain):
    """The subscriptions of a dropped socket go on swallowing messages that should be stored."""

    ghosts = ()

    def release_client(self, link, ending):
        super().release_client(link, ending)
        if ending is Ending.DROP:
            self.ghosts += (link,)

    def should_store(self, packet, reached):
        ghosts = [link for link in self.ghosts if self.matching_filters(link, packet.topic)]
        return super().should_store(packet, reached + ghosts)


@fault("CONN-12")
class EmptyIdAccepted(Plain):
    """Admits a client with an empty id."""

    def is_valid_id(self, client_id):
        return True


@fault("CONN-12")
class PacketsBehindConnectLost(Plain):
    """Discards what arrived in the same read as the CONNECT."""

    def on_connect(self, link, connect):
        link.inbox.clear()
        super().on_connect(link, connect)


@subtle("CONN-12")
class OpenAfterDisconnect(Plain):
    """Ends the session on DISCONNECT but leaves the socket for the client to close."""

    def hang_up(self, link, ending):
        if ending is not Ending.DISCONNECT:
            super().hang_up(link, ending)
