import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;

/** The neighbours, and the calls to them. Guarded by the broker's lock. */
final class Mesh {
    private static final int KEEP_ALIVE = 10, FIRST_RETRY_MS = 1000, LAST_RETRY_MS = 30_000;

    final Map<String, Connection> neighbors = new LinkedHashMap<>();
    private final Map<String, Connection> links = new LinkedHashMap<>();
    private final Map<String, Connection> calls = new HashMap<>();
    private final Set<String> wanted = new HashSet<>();
    private final Broker broker;

    Mesh(Broker broker) {
        this.broker = broker;
    }

    /** The ServerReference that lists every neighbour; null if there is none. */
    String reference() {
        return neighbors.isEmpty() ? null : String.join(";", neighbors.keySet());
    }

    void add(Connection c) {
        c.role = Connection.Role.NEIGHBOR;
        neighbors.put(c.id, c);
        links.putIfAbsent(c.id, c);
    }

    void remove(Connection c) {
        calls.remove(c.id, c);
        neighbors.remove(c.id, c);
        if (!Fault.REJOINED_LINK_STALE.on()) links.remove(c.id, c);
    }

    void forward(byte[] frame, Connection except) {
        for (Connection link : links.values()) {
            if (link != except) broker.send(link, frame);
        }
    }

    /** The neighbour that a destination names; failing that, the one that sent the request. */
    Connection route(String destination, String sender) {
        if (!destination.startsWith(sender + "/")) {
            for (Connection c : neighbors.values()) {
                if (destination.startsWith(c.id + "/")) return c;
            }
        }
        return neighbors.get(sender);
    }

    /** Whether to take this broker's call: of two at once, the one from the lower id stays. */
    boolean yieldTo(String id) {
        Connection call = calls.get(id);
        if (call == null) return true;
        if (broker.id.compareTo(id) < 0) return false;
        broker.end(call, null);
        return true;
    }

    void connack(Connection c, Packet p) {
        if (p.type != Packet.CONNACK || p.reason != 0 || neighbors.containsKey(c.id)) {
            broker.end(c, null);
            return;
        }
        calls.remove(c.id, c);
        add(c);
        c.silenceLimit = KEEP_ALIVE * 1500;
        broker.watch(c);
        schedulePing(c);
        if (p.servers == null) return;
        for (String address : p.servers.split(";")) {
            if (!neighbors.containsKey(address)) join(address);
        }
    }

    /** Keeps a link to the broker at this address from now on. */
    void join(String address) {
        synchronized (broker) {
            if (!address.matches(".+:[0-9]{1,5}") || address.equals(broker.id)) return;
            if (wanted.add(address)) new Thread(() -> keepLinked(address), "dialer").start();
        }
    }

    private void keepLinked(String address) {
        long retry = FIRST_RETRY_MS;
        while (true) {
            if (linked(address)) {
                retry = FIRST_RETRY_MS;
            } else {
                dial(address);
                retry = Math.min(retry * 2, LAST_RETRY_MS);
            }
            Timers.sleep(retry);
        }
    }

    private boolean linked(String address) {
        synchronized (broker) {
            return neighbors.containsKey(address) || calls.containsKey(address);
        }
    }

    private void dial(String address) {
        int colon = address.lastIndexOf(':');
        Socket socket = new Socket();
        try {
            int port = Integer.parseInt(address.substring(colon + 1));
            socket.connect(new InetSocketAddress(address.substring(0, colon), port), 5000);
            synchronized (broker) {
                if (!linked(address)) {
                    Connection c = new Connection(broker, socket);
                    c.role = Connection.Role.DIALED;
                    c.id = address;
                    calls.put(address, c);
                    c.outbox.add(Encoder.brokerConnect(broker.id, KEEP_ALIVE));
                    c.start();
                    return;
                }
            }
        } catch (IOException | IllegalArgumentException e) {
            // The next round tries again.
        }
        try {
            socket.close();
        } catch (IOException e) {
            // Nothing is left to release.
        }
    }

    private void schedulePing(Connection c) {
        Timers.after(KEEP_ALIVE * 500, () -> {
            if (c.ended) return;
            c.outbox.add(Encoder.PINGREQ);
            schedulePing(c);
        });
    }
}
