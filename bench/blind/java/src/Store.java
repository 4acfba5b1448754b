import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Future;

/** The messages, requests and responses that wait for someone. Guarded by the broker's lock. */
final class Store {
    static final class Item {
        final Packet packet;
        /** The request that this is or answers; null for a message. */
        final Requests.Request request;
        final long deadline;
        int number = Packet.NONE;
        long sequence;
        boolean stored;
        Future<?> timer;

        Item(Packet packet, Requests.Request request, long deadline) {
            this.packet = packet;
            this.request = request;
            this.deadline = deadline;
        }

        /** Items of a lower rank are evicted first. */
        int rank() {
            return (packet.has(Packet.PRIORITY) ? 2 : 0) + (request == null ? 0 : 1);
        }
    }

    private static final class Bucket {
        final Set<Item> items = new LinkedHashSet<>();
        final Map<Integer, Item> byNumber = new HashMap<>();
    }

    private final Broker broker;
    private final List<Set<Item>> ranks = new ArrayList<>();
    private final TreeMap<String, Bucket> topics = new TreeMap<>();
    private int limit = 500, size, lastNumber;
    private long sequence;

    Store(Broker broker) {
        this.broker = broker;
        for (int i = 0; i < 4; i++) ranks.add(new LinkedHashSet<>());
    }

    void setLimit(int limit) {
        this.limit = limit;
        evict();
    }

    /** Stores an item, which may be evicted at once. A request's own timer removes its items. */
    void add(Item item) {
        item.stored = true;
        item.sequence = sequence++;
        ranks.get(item.rank()).add(item);
        size++;
        if (item.packet.topic != null) {
            Bucket bucket = topics.computeIfAbsent(item.packet.topic, topic -> new Bucket());
            bucket.items.add(item);
            if (item.request == null) {
                number(item, bucket);
                item.timer = Timers.after(item.deadline - Timers.now(), () -> expire(item));
            }
        }
        evict();
    }

    private void number(Item item, Bucket bucket) {
        if (bucket.byNumber.size() > 0xFFFF) return;
        if (Fault.MESSAGE_ID_UNWRAPPED.on()) {
            item.number = ++lastNumber;
        } else if (Fault.MESSAGE_ID_REUSED.on()) {
            item.number = lastNumber = lastNumber % Short.MAX_VALUE + 1;
        } else if (bucket.byNumber.size() == 0xFFFF && !bucket.byNumber.containsKey(0)) {
            item.number = 0;
        } else {
            do {
                item.number = lastNumber = lastNumber % 0xFFFF + 1;
            } while (bucket.byNumber.containsKey(item.number));
        }
        bucket.byNumber.put(item.number, item);
    }

    void remove(Item item) {
        if (item == null || !item.stored) return;
        item.stored = false;
        Timers.cancel(item.timer);
        ranks.get(item.rank()).remove(item);
        size--;
        if (item.packet.topic == null) return;
        Bucket bucket = topics.get(item.packet.topic);
        bucket.items.remove(item);
        bucket.byNumber.remove(item.number, item);
        if (bucket.items.isEmpty()) topics.remove(item.packet.topic);
    }

    void acknowledge(String topic, int number) {
        Bucket bucket = topics.get(topic);
        if (bucket != null) remove(bucket.byNumber.get(number));
    }

    /** The messages and requests that a valid filter matches, in the order of delivery. */
    List<Item> match(String filter) {
        List<Bucket> buckets = new ArrayList<>();
        if (filter.equals("#")) {
            buckets.addAll(topics.headMap("$").values());
            buckets.addAll(topics.tailMap("%").values());
        } else if (filter.endsWith("#")) {
            String parent = filter.substring(0, filter.length() - 2);
            buckets.add(topics.get(parent));
            // '0' is the character after '/'.
            buckets.addAll(topics.subMap(parent + "/", parent + "0").values());
        } else {
            buckets.add(topics.get(filter));
        }
        List<Item> found = new ArrayList<>();
        long now = Fault.EXPIRY_STOPS_AT_HEAD.on() ? 0 : Timers.now();
        for (Bucket bucket : buckets) {
            if (bucket == null) continue;
            for (Item item : new ArrayList<>(bucket.items)) {
                if (item.deadline >= now) found.add(item);
                else remove(item);
            }
        }
        Comparator<Item> order = Comparator.comparing(item -> !item.packet.has(Packet.PRIORITY));
        if (!Fault.STORED_IN_TOPIC_ORDER.on()) order = order.thenComparingLong(i -> i.sequence);
        found.sort(order);
        return found;
    }

    private void expire(Item item) {
        synchronized (broker) {
            if (Fault.EXPIRY_STOPS_AT_HEAD.on()) {
                Set<Item> rank = ranks.get(item.rank());
                while (!rank.isEmpty() && oldest(rank).deadline <= item.deadline) {
                    remove(oldest(rank));
                }
            } else if (!Fault.EXPIRED_ITEMS_KEEP_PLACES.on()) {
                remove(item);
            }
        }
    }

    private void evict() {
        for (Set<Item> rank : ranks) {
            while (size > limit && !rank.isEmpty()) {
                Item victim = oldest(rank);
                remove(victim);
                if (victim.request != null) broker.requests.evicted(victim.request);
            }
        }
    }

    private static Item oldest(Set<Item> rank) {
        return rank.iterator().next();
    }
}
