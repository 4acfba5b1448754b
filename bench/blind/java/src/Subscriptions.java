import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** Who holds which filter. A topic is looked up whole, and at each prefix length in use. */
final class Subscriptions {
    private final Map<String, Set<Connection>> holders = new HashMap<>();
    /** For each length of the text before a #, how many filters have it. */
    private final TreeMap<Integer, Integer> prefixLengths = new TreeMap<>();

    static boolean valid(String filter) {
        if (Fault.INNER_WILDCARD_ACCEPTED.on() && filter.endsWith("/#")) return true;
        int hash = filter.indexOf('#');
        if (hash < 0) return !filter.isEmpty();
        return hash == filter.length() - 1 && (hash == 0 || filter.charAt(hash - 1) == '/');
    }

    void add(Connection c, String filter) {
        c.filters.add(filter);
        Set<Connection> set = holders.get(key(filter));
        if (set == null) {
            holders.put(key(filter), set = new LinkedHashSet<>());
            if (filter.endsWith("#")) prefixLengths.merge(filter.length() - 1, 1, Integer::sum);
        }
        set.add(c);
    }

    boolean unsubscribe(Connection c, String filter) {
        if (!c.filters.remove(filter)) return false;
        drop(c, filter, Fault.UNSUBSCRIBE_ENDS_ALL.on());
        return true;
    }

    void removeAll(Connection c) {
        for (String filter : c.filters) drop(c, filter, false);
        c.filters.clear();
    }

    private void drop(Connection c, String filter, boolean whole) {
        Set<Connection> set = holders.get(key(filter));
        if (set == null) return;
        set.remove(c);
        if (!set.isEmpty() && !whole) return;
        holders.remove(key(filter));
        if (filter.endsWith("#")) {
            prefixLengths.computeIfPresent(filter.length() - 1, (length, count) ->
                    count == 1 || Fault.PREFIX_LENGTH_FORGOTTEN.on() ? null : count - 1);
        }
    }

    /** The clients with a matching filter, each once. */
    List<Connection> match(String topic) {
        Collection<Connection> found =
                Fault.OVERLAPPING_WILDCARDS.on() ? new ArrayList<>() : new LinkedHashSet<>();
        String path = topic + "/";
        for (int length : prefixLengths.headMap(path.length(), true).keySet()) {
            if (length == 0 ? !topic.startsWith("$") : path.charAt(length - 1) == '/') {
                found.addAll(holders.getOrDefault(key(path.substring(0, length) + "#"), Set.of()));
            }
        }
        for (Connection c : holders.getOrDefault(key(topic), Set.of())) {
            if (!found.contains(c)) found.add(c);
        }
        return new ArrayList<>(found);
    }

    private static String key(String filter) {
        return Fault.DOT_IS_A_SEPARATOR.on() ? filter.replace('/', '.') : filter;
    }
}
