import java.util.List;

/** A decoded packet of any type. An absent number is NONE, and an absent string null. */
final class Packet {
    static final int CONNECT = 1, CONNACK = 2, PUBLISH = 3, MSGACK = 4, REQACK = 5, BULK = 6,
            SUBSCRIBE = 8, SUBACK = 9, UNSUBSCRIBE = 10, UNSUBACK = 11, PINGREQ = 12,
            PINGRESP = 13, DISCONNECT = 14;
    static final int CLEAN_START = 1, BROKER_CONNECT = 2;
    static final int REQUEST = 1, PRIORITY = 2, RESPONSE = 4;
    static final int TIMEOUT = 0x02, DESTINATION = 0x08, PACKET_ID = 0x09, SERVERS = 0x1C,
            REASON_STRING = 0x1F, MESSAGE_ID = 0x2B, TOPIC = 0x2C, STATE = 0x2D;
    static final int DELIVERED = 2, CANCELED = 6, EVICTED = 10;
    static final int NONE = -1;

    int type, flags, keepAlive, reason;
    int packetId = NONE, messageId = NONE, state = NONE;
    long timeout = NONE;
    String clientId, topic, destination, servers;
    byte[] payload;
    List<Packet> inner;

    boolean has(int flag) {
        return (flags & flag) != 0;
    }
}
