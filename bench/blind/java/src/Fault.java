import java.util.Locale;

/** The faults and legal variants that --fault selects; broker.toml describes each. */
enum Fault {
    LENGTH_BOUNDARY, STRING_LENGTH_WRAPS, SIGNED_PACKET_ID, LENIENT_CLIENT_ID,
    HANDSHAKE_BUFFER_LOST, STALE_KEEP_ALIVE_TIMER, PARTIAL_PACKET_PAUSES_TIMER,
    PUBLISH_IS_NO_ACTIVITY, PLACE_FREED_TWICE, REFUSAL_UNREGISTERS_ID, GHOST_SUBSCRIPTIONS,
    SEND_BLOCKS_UNDER_LOCK, QUEUE_DROPS_OLDEST, WRITE_ERROR_DISCARDS_INPUT, UNSUBSCRIBE_ENDS_ALL,
    PREFIX_LENGTH_FORGOTTEN, OVERLAPPING_WILDCARDS, DOT_IS_A_SEPARATOR, INNER_WILDCARD_ACCEPTED,
    EXPIRED_ITEMS_KEEP_PLACES, EXPIRY_STOPS_AT_HEAD, STORED_IN_TOPIC_ORDER, STORED_BATCH_CAPPED,
    RESPONSE_BEFORE_CONNACK, STORED_RESPONSE_NEVER_EXPIRES, STORED_RESPONSE_LOSES_PRIORITY,
    CLEAN_START_ITERATES_LIVE, REQUEST_KEY_COLLISION, MESSAGE_ID_UNWRAPPED, MESSAGE_ID_REUSED,
    FETCHED_UNDER_FILTER, REJOINED_LINK_STALE, UNHEARD_MESSAGE_RELAYED,

    // Legal variants.
    SLOW_LOG, ONE_RESPONDER, BULKING_WRITER;

    private static Fault selected;

    static void select(String name) {
        if (selected != null) throw new IllegalArgumentException("one --fault at a time");
        for (Fault fault : values()) {
            String flag = fault.name().toLowerCase(Locale.ROOT).replace('_', '-');
            if (flag.equals(name)) selected = fault;
        }
        if (selected == null) throw new IllegalArgumentException("unknown fault " + name);
    }

    boolean on() {
        return selected == this;
    }
}
