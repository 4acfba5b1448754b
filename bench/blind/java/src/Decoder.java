import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.util.ArrayList;
import java.util.Arrays;

/** A cursor over a packet's body, or over a block inside it. */
final class Decoder {
    static final int MAX_PACKET = 16 << 20;

    static final class Malformed extends Exception {
        Malformed(String why) {
            super(why, null, false, false);
        }
    }

    private final byte[] bytes;
    private final int end;
    private int at;

    private Decoder(byte[] bytes, int at, int end) {
        this.bytes = bytes;
        this.at = at;
        this.end = end;
    }

    /** Reads the rest of the packet whose first byte is given. */
    static Packet read(int first, InputStream in, boolean neighbor) throws IOException, Malformed {
        byte[] head = new byte[4];
        for (int i = 0; i < head.length; i++) {
            int b = in.read();
            if (b < 0) throw new EOFException();
            head[i] = (byte) b;
            if (b < 0x80) break;
        }
        int length = new Decoder(head, 0, head.length).varint();
        check(length <= MAX_PACKET, "packet too large");
        byte[] body = in.readNBytes(length);
        if (body.length < length) throw new EOFException();
        return new Decoder(body, 0, length).packet(first, neighbor);
    }

    /** The number in a $memoryLimit payload, capped at the largest int, or NONE. */
    static int limit(byte[] payload) {
        try {
            Decoder d = new Decoder(payload, 0, payload.length);
            String digits = d.string();
            check(d.at == d.end && !digits.isEmpty(), "not one string");
            long value = 0;
            for (char c : digits.toCharArray()) {
                check(c >= '0' && c <= '9', "not a digit");
                value = Math.min(value * 10 + (c - '0'), Integer.MAX_VALUE);
            }
            return (int) value;
        } catch (Malformed e) {
            return Packet.NONE;
        }
    }

    private Packet packet(int first, boolean neighbor) throws Malformed {
        Packet p = new Packet();
        p.type = first >> 4;
        p.flags = first & 15;
        int known = p.type == Packet.CONNECT ? 3 : p.type == Packet.PUBLISH ? 7 : 0;
        check((p.flags & ~known) == 0, "reserved flag");
        switch (p.type) {
            case Packet.CONNECT -> {
                p.keepAlive = u16();
                p.clientId = Fault.LENIENT_CLIENT_ID.on()
                        ? new String(block().rest(), UTF_8) : string();
            }
            case Packet.CONNACK -> {
                p.reason = u8();
                properties(p, Packet.SERVERS, Packet.REASON_STRING);
            }
            case Packet.PUBLISH -> {
                boolean request = p.has(Packet.REQUEST), response = p.has(Packet.RESPONSE);
                check(!(request && response), "both Request and Response");
                if (!response) p.topic = string();
                properties(p, Packet.TIMEOUT, Packet.DESTINATION, Packet.PACKET_ID);
                check(p.packetId != Packet.NONE || !(request || response), "no PacketId");
                check(p.destination != null || !response, "no ResponseDestination");
                p.payload = rest();
            }
            case Packet.MSGACK -> {
                properties(p, Packet.MESSAGE_ID, Packet.TOPIC);
                check(p.topic != null, "no Topic");
                check(p.messageId != Packet.NONE || neighbor, "no MessageId");
            }
            case Packet.REQACK -> {
                properties(p, Packet.DESTINATION, Packet.PACKET_ID, Packet.TOPIC, Packet.STATE);
                check(p.packetId != Packet.NONE && p.state != Packet.NONE, "property missing");
            }
            case Packet.BULK -> {
                p.inner = new ArrayList<>();
                while (at < end) {
                    int next = u8();
                    check(next >> 4 != Packet.BULK && next >> 4 != Packet.CONNECT, "not in a BULK");
                    p.inner.add(block().packet(next, neighbor));
                }
            }
            case Packet.SUBSCRIBE, Packet.UNSUBSCRIBE -> {
                p.packetId = u16();
                p.topic = string();
            }
            case Packet.SUBACK, Packet.UNSUBACK -> {
                p.packetId = u16();
                properties(p, Packet.REASON_STRING);
                p.reason = u16();
            }
            case Packet.DISCONNECT -> {
                p.reason = u16();
                properties(p, Packet.REASON_STRING);
            }
            case Packet.PINGREQ, Packet.PINGRESP -> { }
            default -> throw new Malformed("reserved type");
        }
        check(at == end, "bytes left over");
        return p;
    }

    private void properties(Packet p, int... allowed) throws Malformed {
        long open = 0;
        for (int id : allowed) open |= 1L << id;
        Decoder d = block();
        while (d.at < d.end) {
            int id = d.u8();
            check(id < 64 && (open & 1L << id) != 0, "property unknown or repeated");
            open &= ~(1L << id);
            switch (id) {
                case Packet.TIMEOUT -> p.timeout = (long) d.u16() << 16 | d.u16();
                case Packet.DESTINATION -> p.destination = d.string();
                case Packet.PACKET_ID -> p.packetId = d.u16();
                case Packet.SERVERS -> p.servers = d.string();
                case Packet.MESSAGE_ID -> p.messageId = d.u16();
                case Packet.TOPIC -> p.topic = d.string();
                case Packet.STATE -> p.state = d.u8();
                default -> d.string();
            }
        }
    }

    private int u8() throws Malformed {
        check(at < end, "field cut off");
        return bytes[at++] & 0xFF;
    }

    private int u16() throws Malformed {
        return u8() << 8 | u8();
    }

    private int varint() throws Malformed {
        for (int shift = 0, value = 0; shift < 28; shift += 7) {
            int b = u8();
            value |= (b & 0x7F) << shift;
            if (b < 0x80) {
                check(b != 0 || shift == 0, "padded length");
                return value;
            }
        }
        throw new Malformed("length of more than four bytes");
    }

    private Decoder block() throws Malformed {
        int length = varint();
        check(length <= end - at, "field cut off");
        at += length;
        return new Decoder(bytes, at - length, at);
    }

    private byte[] rest() {
        byte[] rest = Arrays.copyOfRange(bytes, at, end);
        at = end;
        return rest;
    }

    private String string() throws Malformed {
        Decoder d = block();
        try {
            return UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes, d.at, d.end - d.at)).toString();
        } catch (CharacterCodingException e) {
            throw new Malformed("not UTF-8");
        }
    }

    private static void check(boolean condition, String why) throws Malformed {
        if (!condition) throw new Malformed(why);
    }
}
