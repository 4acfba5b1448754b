import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;

/**
 * One connection's outgoing queue. Adding never waits, because it happens under the broker's
 * lock; the bound is kept by the readers, which wait for room once they have let go of that lock.
 */
final class Outbox {
    static final long CAPACITY = 32 << 20;
    private static final int CHUNK = 32 << 10, FRAME_OVERHEAD = 32, STALL_MS = 4000;

    private final ArrayDeque<byte[]> frames = new ArrayDeque<>();
    private long weight;
    private boolean finished, idle = true;
    private volatile long progressAt;
    private int sinceProgress;

    /** Queues a frame, and says whether the queue is now over its capacity. */
    synchronized boolean add(byte[] frame) {
        if (Fault.SEND_BLOCKS_UNDER_LOCK.on()) {
            while (weight > 4 << 20 && !finished) pause(100);
        }
        if (finished) return false;
        if (Fault.QUEUE_DROPS_OLDEST.on() && frames.size() >= 250) poll();
        frames.add(frame);
        weight += frame.length + FRAME_OVERHEAD;
        if (idle) {
            idle = false;
            progressAt = Timers.now();
            notifyAll();
        }
        return weight > CAPACITY;
    }

    /** Takes no more frames; those in the queue are still written. */
    synchronized void finish() {
        finished = true;
        notifyAll();
    }

    synchronized void discard() {
        frames.clear();
        weight = 0;
        finish();
    }

    /** Waits until at most this much is queued. False if the peer has stopped reading. */
    synchronized boolean awaitRoom(long capacity) {
        while (weight > capacity && !finished) {
            if (stalled()) return false;
            pause(100);
        }
        return true;
    }

    boolean stalled() {
        return Timers.now() - progressAt > STALL_MS;
    }

    /** The writer thread's loop: returns when the queue is finished and empty. */
    void writeTo(OutputStream socket) throws IOException {
        OutputStream out = new BufferedOutputStream(socket, 8192);
        while (true) {
            byte[] frame = next(false);
            if (frame == null) {
                if (Fault.SLOW_LOG.on()) Timers.sleep(2);
                out.flush();
                frame = next(true);
                if (frame == null) return;
            }
            for (int at = 0; at < frame.length; at += CHUNK) {
                int length = Math.min(CHUNK, frame.length - at);
                out.write(frame, at, length);
                sinceProgress += length;
                if (sinceProgress >= CHUNK) {
                    sinceProgress = 0;
                    progressAt = Timers.now();
                }
            }
        }
    }

    private synchronized byte[] next(boolean wait) {
        while (wait && frames.isEmpty() && !finished) {
            idle = true;
            pause(0);
        }
        if (frames.isEmpty()) return null;
        byte[] frame = poll();
        if (!Fault.BULKING_WRITER.on() || !bulkable(frame) || !bulkable(frames.peek())) {
            return frame;
        }
        List<byte[]> run = new ArrayList<>(List.of(frame));
        while (run.size() < 64 && bulkable(frames.peek())) run.add(poll());
        return Encoder.bulk(run);
    }

    private static boolean bulkable(byte[] frame) {
        return frame != null && (frame[0] & 0xFF) >> 4 == Packet.PUBLISH && frame.length < 1024;
    }

    private byte[] poll() {
        byte[] frame = frames.poll();
        boolean wasFull = weight > CAPACITY;
        weight -= frame.length + FRAME_OVERHEAD;
        if (wasFull && weight <= CAPACITY) notifyAll();
        return frame;
    }

    private void pause(long millis) {
        try {
            wait(millis);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }
}
