import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;

/** The open requests and their life cycle. Guarded by the broker's lock. */
final class Requests {
    private static final int DEFAULT_LIFE_MS = 5000;

    static final class Request {
        /** The requester's id or, for a relayed request, that of the neighbour which sent it. */
        String owner;
        String destination, topic;
        int packetId;
        long deadline;
        boolean relayed, storable, answered;
        Store.Item item;
        Future<?> timer;
        final List<Connection> subscribers = new ArrayList<>();
        final Set<String> neighbors = new LinkedHashSet<>();
    }

    private final Broker broker;
    private final Map<String, Request> open = new HashMap<>();
    private final Map<String, Set<Request>> byClient = new HashMap<>();
    private int turn;

    Requests(Broker broker) {
        this.broker = broker;
    }

    void fromClient(Connection c, Packet p) {
        Request r = begin(c, p, destination(c.id));
        byClient.computeIfAbsent(c.id, id -> new LinkedHashSet<>()).add(r);
        byte[] frame = Encoder.publish(p, r.destination, r.packetId);
        List<Connection> subscribers = broker.subscriptions.match(p.topic);
        if (!subscribers.isEmpty()) {
            deliver(r, frame, subscribers);
            return;
        }
        r.neighbors.addAll(broker.mesh.neighbors.keySet());
        broker.mesh.forward(frame, null);
        if (r.storable) broker.store.add(r.item = new Store.Item(p, r, r.deadline));
    }

    void fromNeighbor(Connection c, Packet p) {
        if (p.destination == null) return;
        Request old = find(p.destination, p.packetId);
        if (old != null && !old.relayed) return;
        List<Connection> subscribers = broker.subscriptions.match(p.topic);
        if (subscribers.isEmpty()) return;
        Request r = begin(c, p, p.destination);
        deliver(r, Encoder.publish(p, r.destination, r.packetId), subscribers);
        broker.send(c, Encoder.reqack(r.packetId, Packet.DELIVERED, r.destination, r.topic));
    }

    void response(Connection c, Packet p) {
        Request r = find(p.destination, p.packetId);
        if (r == null || r.answered || Timers.now() > r.deadline) return;
        boolean stored = r.item != null && r.item.stored;
        if (c.role == Connection.Role.NEIGHBOR ? r.relayed : stored) return;
        Connection target =
                r.relayed ? broker.mesh.route(r.destination, r.owner) : broker.clients.get(r.owner);
        if (target == null && !r.relayed && r.storable) {
            broker.store.remove(r.item);
            r.answered = true;
            if (Fault.STORED_RESPONSE_NEVER_EXPIRES.on()) Timers.cancel(r.timer);
            if (Fault.STORED_RESPONSE_LOSES_PRIORITY.on()) p.flags = Packet.RESPONSE;
            broker.store.add(r.item = new Store.Item(p, r, r.deadline));
            return;
        }
        if (target != null) broker.send(target, Encoder.publish(p, p.destination, p.packetId));
        end(r);
    }

    void reqack(Connection c, Packet p) {
        boolean client = c.role == Connection.Role.CLIENT;
        String destination = client ? destination(c.id) : p.destination;
        Request r = destination == null ? null : find(destination, p.packetId);
        if (r == null || r.answered) return;
        if (p.state == Packet.CANCELED && client != r.relayed) {
            cancel(r);
        } else if (p.state == Packet.DELIVERED && !client && !r.relayed) {
            broker.store.remove(r.item);
            r.item = null;
            r.neighbors.add(c.id);
        }
    }

    /** Settles what an id left behind, when it connects again. */
    void resume(Connection c, boolean cleanStart) {
        Collection<Request> own = byClient.getOrDefault(c.id, Set.of());
        if (!(cleanStart && Fault.CLEAN_START_ITERATES_LIVE.on())) own = new ArrayList<>(own);
        for (Request r : own) {
            if (r.answered) {
                byte[] frame = Encoder.publish(r.item.packet, r.destination, r.packetId);
                if (!cleanStart) broker.send(c, frame);
                end(r);
            } else if (cleanStart) {
                cancel(r);
            }
        }
    }

    void evicted(Request r) {
        Connection requester = broker.clients.get(r.owner);
        if (requester != null && !r.answered) {
            broker.send(requester, Encoder.reqack(r.packetId, Packet.EVICTED, null, null));
        }
        end(r);
    }

    private Request begin(Connection c, Packet p, String destination) {
        Request old = find(destination, p.packetId);
        if (old != null) cancel(old);
        Request r = new Request();
        r.owner = c.id;
        r.relayed = c.role == Connection.Role.NEIGHBOR;
        r.destination = destination;
        r.topic = p.topic;
        r.packetId = p.packetId;
        r.storable = p.timeout > 0;
        long life = r.storable ? p.timeout * 1000 : DEFAULT_LIFE_MS;
        r.deadline = Timers.now() + life;
        r.timer = Timers.after(life, () -> {
            synchronized (broker) {
                end(r);
            }
        });
        open.put(key(destination, r.packetId), r);
        return r;
    }

    private void deliver(Request r, byte[] frame, List<Connection> subscribers) {
        if (Fault.ONE_RESPONDER.on()) {
            subscribers = List.of(subscribers.get(Math.floorMod(turn++, subscribers.size())));
        }
        r.subscribers.addAll(subscribers);
        for (Connection subscriber : subscribers) broker.send(subscriber, frame);
    }

    private void cancel(Request r) {
        byte[] frame = Encoder.reqack(r.packetId, Packet.CANCELED, r.destination, r.topic);
        for (Connection subscriber : r.subscribers) broker.send(subscriber, frame);
        for (String id : r.neighbors) {
            Connection neighbor = broker.mesh.neighbors.get(id);
            if (neighbor != null) broker.send(neighbor, frame);
        }
        end(r);
    }

    private void end(Request r) {
        if (!open.remove(key(r.destination, r.packetId), r)) return;
        Timers.cancel(r.timer);
        broker.store.remove(r.item);
        if (r.relayed) return;
        Set<Request> own = byClient.get(r.owner);
        own.remove(r);
        if (own.isEmpty()) byClient.remove(r.owner);
    }

    private Request find(String destination, int packetId) {
        return open.get(key(destination, packetId));
    }

    private String destination(String clientId) {
        return broker.id + "/" + clientId;
    }

    private static String key(String destination, int packetId) {
        return destination + (Fault.REQUEST_KEY_COLLISION.on() ? "" : " ") + packetId;
    }
}
