import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Acts on packets. This object's monitor guards every shared table. */
final class Broker {
    private static final int GRACE_MS = 250;

    final String id;
    final Map<String, Connection> clients = new HashMap<>();
    final Subscriptions subscriptions = new Subscriptions();
    final Store store = new Store(this);
    final Requests requests = new Requests(this);
    final Mesh mesh = new Mesh(this);

    private final int clientLimit;
    private int placesTaken;
    /** The connections whose queues the current packet has filled. */
    private final Set<Connection> full = new HashSet<>();

    Broker(String id, int clientLimit) {
        this.id = id;
        this.clientLimit = clientLimit;
    }

    /** Handles one packet, and returns the connections that its sender must now wait for. */
    synchronized List<Connection> handle(Connection c, Packet p) {
        if (c.ended) return List.of();
        full.clear();
        switch (c.role) {
            case ACCEPTED -> connect(c, p);
            case DIALED -> mesh.connack(c, p);
            case CLIENT -> fromClient(c, p);
            case NEIGHBOR -> fromNeighbor(c, p);
        }
        return full.isEmpty() ? List.of() : List.copyOf(full);
    }

    void send(Connection c, byte[] frame) {
        if (c.outbox.add(frame)) full.add(c);
    }

    synchronized void refuse(Connection c, String why) {
        end(c, switch (c.role) {
            case ACCEPTED -> Encoder.connack(129, null);
            case DIALED -> null;
            default -> Encoder.disconnect(128, why);
        });
    }

    /** Ends a connection, once, after this last frame if there is one. */
    synchronized void end(Connection c, byte[] last) {
        if (c.ended) return;
        c.ended = true;
        if (last != null) c.outbox.add(last);
        c.finish();
        if (!Fault.STALE_KEEP_ALIVE_TIMER.on()) Timers.cancel(c.timer);
        if (c.role == Connection.Role.CLIENT) {
            clients.remove(c.id, c);
            placesTaken--;
            c.dismissed = last != null;
            if (!(c.dismissed && Fault.GHOST_SUBSCRIPTIONS.on())) subscriptions.removeAll(c);
        } else {
            mesh.remove(c);
        }
    }

    synchronized void readerDone(Connection c) {
        if (Fault.PLACE_FREED_TWICE.on() && c.dismissed) placesTaken--;
        if (Fault.REFUSAL_UNREGISTERS_ID.on() && c.role == Connection.Role.ACCEPTED) {
            clients.remove(c.id);
        }
    }

    /** Starts the timer for a connection's silence limit anew. */
    synchronized void watch(Connection c) {
        Timers.cancel(c.timer);
        if (c.silenceLimit == 0) return;
        c.timer = Timers.after(c.silenceLimit - c.silence(), () -> checkSilence(c));
    }

    private synchronized void checkSilence(Connection c) {
        boolean client = c.role == Connection.Role.CLIENT;
        boolean stale = client && Fault.STALE_KEEP_ALIVE_TIMER.on();
        if (c.ended && !stale || c.silenceLimit == 0) return;
        if (c.silence() < c.silenceLimit) {
            watch(c);
        } else if (client || c.role == Connection.Role.NEIGHBOR) {
            end(stale ? clients.getOrDefault(c.id, c) : c, Encoder.disconnect(141, "silent"));
        } else {
            end(c, null);
        }
    }

    private void connect(Connection c, Packet p) {
        if (Fault.SLOW_LOG.on()) Timers.sleep(3);
        boolean neighbor = p.has(Packet.BROKER_CONNECT), cleanStart = p.has(Packet.CLEAN_START);
        c.id = p.clientId;
        if (c.id.isEmpty()) {
            end(c, Encoder.connack(129, null));
        } else if (clients.containsKey(c.id) || mesh.neighbors.containsKey(c.id)
                || neighbor && !mesh.yieldTo(c.id)) {
            end(c, Encoder.connack(132, null));
        } else if (neighbor) {
            send(c, Encoder.connack(0, mesh.reference()));
            mesh.add(c);
        } else if (placesTaken >= clientLimit) {
            end(c, Encoder.connack(131, mesh.reference()));
        } else {
            c.role = Connection.Role.CLIENT;
            clients.put(c.id, c);
            placesTaken++;
            if (Fault.RESPONSE_BEFORE_CONNACK.on()) requests.resume(c, cleanStart);
            send(c, Encoder.connack(0, null));
            requests.resume(c, cleanStart);
        }
        if (c.ended) return;
        c.silenceLimit = p.keepAlive == 0 ? 0 : p.keepAlive * 1000L + GRACE_MS;
        watch(c);
    }

    private void fromClient(Connection c, Packet p) {
        switch (p.type) {
            case Packet.SUBSCRIBE -> subscribe(c, p);
            case Packet.UNSUBSCRIBE -> {
                boolean held = subscriptions.unsubscribe(c, p.topic);
                send(c, Encoder.ack(Packet.UNSUBACK, p.packetId, held ? 0 : 17));
            }
            default -> fromAnyone(c, p);
        }
    }

    private void fromNeighbor(Connection c, Packet p) {
        switch (p.type) {
            case Packet.SUBSCRIBE -> fetch(c, p.topic);
            case Packet.MSGACK -> store.acknowledge(p.topic, p.messageId);
            case Packet.SUBACK, Packet.PINGRESP -> { }
            default -> fromAnyone(c, p);
        }
    }

    private void fromAnyone(Connection c, Packet p) {
        switch (p.type) {
            case Packet.PUBLISH -> publish(c, p);
            case Packet.REQACK -> requests.reqack(c, p);
            case Packet.PINGREQ -> send(c, Encoder.PINGRESP);
            case Packet.DISCONNECT -> end(c, null);
            default -> refuse(c, "unexpected packet");
        }
    }

    private void publish(Connection c, Packet p) {
        boolean client = c.role == Connection.Role.CLIENT;
        if (p.has(Packet.RESPONSE)) {
            requests.response(c, p);
        } else if (p.topic.isEmpty() || p.topic.contains("#")) {
            refuse(c, "invalid topic");
        } else if (p.topic.equals("$memoryLimit")) {
            int limit = Decoder.limit(p.payload);
            if (limit != Packet.NONE) store.setLimit(limit);
        } else if (!p.has(Packet.REQUEST)) {
            message(c, p, client);
        } else if (client) {
            requests.fromClient(c, p);
        } else {
            requests.fromNeighbor(c, p);
        }
    }

    private void message(Connection c, Packet p, boolean client) {
        byte[] frame = Encoder.publish(p, null, Packet.NONE);
        List<Connection> subscribers = subscriptions.match(p.topic);
        for (Connection subscriber : subscribers) send(subscriber, frame);
        if (client) {
            if (subscribers.isEmpty() && p.timeout > 0) {
                Store.Item item = new Store.Item(p, null, Timers.now() + p.timeout * 1000);
                store.add(item);
                if (item.stored) frame = Encoder.publish(p, null, item.number);
            }
            mesh.forward(frame, null);
        } else if (subscribers.isEmpty()) {
            if (Fault.UNHEARD_MESSAGE_RELAYED.on()) mesh.forward(frame, c);
        } else if (p.packetId != Packet.NONE) {
            send(c, Encoder.msgack(p.packetId, p.topic));
        }
    }

    private void subscribe(Connection c, Packet p) {
        boolean valid = Subscriptions.valid(p.topic);
        send(c, Encoder.ack(Packet.SUBACK, p.packetId, valid ? 0 : 143));
        if (!valid) return;
        subscriptions.add(c, p.topic);
        int window = Fault.STORED_BATCH_CAPPED.on() ? 1000 : Integer.MAX_VALUE;
        for (Store.Item item : store.match(p.topic)) {
            if (window-- == 0) break;
            store.remove(item);
            Requests.Request r = item.request;
            if (r == null) {
                send(c, Encoder.publish(item.packet, null, Packet.NONE));
            } else {
                r.item = null;
                r.subscribers.add(c);
                send(c, Encoder.publish(item.packet, r.destination, r.packetId));
            }
        }
        mesh.forward(Encoder.subscribe(p.packetId, p.topic), null);
    }

    /** Answers a neighbour's SUBSCRIBE. The items stay stored until it acknowledges them. */
    private void fetch(Connection c, String filter) {
        if (!Subscriptions.valid(filter)) return;
        for (Store.Item item : store.match(filter)) {
            String topic = Fault.FETCHED_UNDER_FILTER.on() ? filter : item.packet.topic;
            Requests.Request r = item.request;
            if (r == null) {
                send(c, Encoder.publish(item.packet, topic, null, item.number));
            } else {
                r.neighbors.add(c.id);
                send(c, Encoder.publish(item.packet, topic, r.destination, r.packetId));
            }
        }
    }
}
