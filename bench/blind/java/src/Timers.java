import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The clock, in milliseconds, and the one timer thread. Tasks never wait for a socket. */
final class Timers {
    private static final long START = System.nanoTime();
    private static final ScheduledThreadPoolExecutor POOL = new ScheduledThreadPoolExecutor(1);

    static {
        POOL.setRemoveOnCancelPolicy(true);
    }

    static long now() {
        return (System.nanoTime() - START) / 1_000_000;
    }

    static Future<?> after(long millis, Runnable task) {
        return POOL.schedule(task, millis, TimeUnit.MILLISECONDS);
    }

    static void cancel(Future<?> timer) {
        if (timer != null) timer.cancel(false);
    }

    static void sleep(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }
}
