import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.Socket;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;

/** A socket with its reader and writer threads. */
final class Connection {
    enum Role { ACCEPTED, DIALED, CLIENT, NEIGHBOR }

    private static final int HANDSHAKE_MS = 5000, LINGER_MS = 1000, STACK = 256 << 10;

    // Guarded by the broker's lock.
    final Set<String> filters = new HashSet<>();
    String id;
    long silenceLimit = HANDSHAKE_MS;
    Future<?> timer;
    /** Whether this is a client that was sent DISCONNECT. */
    boolean dismissed;

    final Outbox outbox = new Outbox();
    volatile Role role = Role.ACCEPTED;
    volatile boolean ended;

    private final Broker broker;
    private final Socket socket;
    private final AtomicInteger threads = new AtomicInteger(2);
    private volatile long heardAt = Timers.now();
    private volatile boolean busy;

    Connection(Broker broker, Socket socket) {
        this.broker = broker;
        this.socket = socket;
    }

    void start() {
        try {
            socket.setTcpNoDelay(true);
            // A small kernel buffer lets the writer see a slow reader's progress.
            socket.setSendBufferSize(64 << 10);
            broker.watch(this);
            new Thread(null, this::write, "writer", STACK).start();
            new Thread(null, this::read, "reader", STACK).start();
        } catch (IOException | OutOfMemoryError e) {
            broker.end(this, null);
            close();
        }
    }

    /** For how long nothing has come. Time in which the broker was not reading does not count. */
    long silence() {
        return busy ? 0 : Timers.now() - heardAt;
    }

    /** Sends what is queued, and closes the socket even if the peer never does. */
    void finish() {
        outbox.finish();
        Timers.after(LINGER_MS, this::reap);
    }

    private void reap() {
        if (socket.isClosed()) return;
        if (socket.isOutputShutdown()) Timers.after(LINGER_MS, this::close);
        else if (outbox.stalled()) close();
        else Timers.after(LINGER_MS, this::reap);
    }

    private void read() {
        try {
            try {
                serve();
            } catch (Decoder.Malformed e) {
                broker.refuse(this, e.getMessage());
            }
            // Closing with unread input would reset the connection, and lose the last packet.
            socket.getInputStream().transferTo(OutputStream.nullOutputStream());
        } catch (IOException e) {
            // The peer is gone.
        } finally {
            broker.end(this, null);
            broker.readerDone(this);
            if (threads.decrementAndGet() == 0) close();
        }
    }

    private void serve() throws IOException, Decoder.Malformed {
        InputStream in = new BufferedInputStream(socket.getInputStream());
        while (!ended) {
            int first = in.read();
            boolean opening = role == Role.ACCEPTED;
            if (first < 0 || opening && first >> 4 != Packet.CONNECT) break;
            if (Fault.PARTIAL_PACKET_PAUSES_TIMER.on() && !opening) busy = true;
            Packet packet = Decoder.read(first, in, role == Role.NEIGHBOR);
            boolean activity = packet.type != Packet.PUBLISH || !Fault.PUBLISH_IS_NO_ACTIVITY.on();
            busy = activity;
            boolean bulk = packet.type == Packet.BULK && role != Role.DIALED;
            for (Packet p : bulk ? packet.inner : List.of(packet)) {
                for (Connection full : broker.handle(this, p)) awaitRoom(full);
            }
            if (activity) heardAt = Timers.now();
            busy = false;
            if (opening && Fault.HANDSHAKE_BUFFER_LOST.on()) {
                in = new BufferedInputStream(socket.getInputStream());
            }
        }
        broker.end(this, null);
    }

    private void awaitRoom(Connection full) {
        // Two busy neighbours must not both stop reading over their acknowledgements.
        long capacity = full == this ? 4 * Outbox.CAPACITY : Outbox.CAPACITY;
        if (!full.outbox.awaitRoom(capacity)) broker.refuse(full, "not reading");
    }

    private void write() {
        try {
            outbox.writeTo(socket.getOutputStream());
            socket.shutdownOutput();
        } catch (IOException e) {
            // The reader still serves what the peer sent before it went.
            if (Fault.WRITE_ERROR_DISCARDS_INPUT.on()) {
                broker.end(this, null);
                close();
            }
        } finally {
            outbox.discard();
            if (threads.decrementAndGet() == 0) close();
        }
    }

    private void close() {
        try {
            socket.close();
        } catch (IOException e) {
            // Nothing is left to release.
        }
    }
}
