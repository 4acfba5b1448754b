import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;

/** Builds the frames that the broker sends. A frame is never changed, so queues may share it. */
final class Encoder {
    static final byte[] PINGREQ = new Encoder().frame(Packet.PINGREQ, 0);
    static final byte[] PINGRESP = new Encoder().frame(Packet.PINGRESP, 0);

    private byte[] bytes = new byte[32];
    private int size;

    static byte[] brokerConnect(String id, int keepAlive) {
        return new Encoder().u16(keepAlive).string(id).frame(Packet.CONNECT, Packet.BROKER_CONNECT);
    }

    static byte[] connack(int reason, String servers) {
        Encoder properties = new Encoder().text(Packet.SERVERS, servers);
        return new Encoder().u8(reason).block(properties).frame(Packet.CONNACK, 0);
    }

    static byte[] publish(Packet p, String destination, int packetId) {
        return publish(p, p.topic, destination, packetId);
    }

    static byte[] publish(Packet p, String topic, String destination, int packetId) {
        Encoder properties = new Encoder(), body = new Encoder();
        if (p.timeout != Packet.NONE) {
            properties.u8(Packet.TIMEOUT).u16((int) (p.timeout >> 16)).u16((int) p.timeout);
        }
        properties.text(Packet.DESTINATION, destination).number(Packet.PACKET_ID, packetId);
        if (topic != null) body.string(topic);
        return body.block(properties).raw(p.payload, p.payload.length)
                .frame(Packet.PUBLISH, p.flags);
    }

    static byte[] msgack(int messageId, String topic) {
        Encoder properties = new Encoder().number(Packet.MESSAGE_ID, messageId)
                .text(Packet.TOPIC, topic);
        return new Encoder().block(properties).frame(Packet.MSGACK, 0);
    }

    static byte[] reqack(int packetId, int state, String destination, String topic) {
        Encoder properties = new Encoder().text(Packet.DESTINATION, destination)
                .number(Packet.PACKET_ID, Fault.SIGNED_PACKET_ID.on() ? (short) packetId : packetId)
                .text(Packet.TOPIC, topic).u8(Packet.STATE).u8(state);
        return new Encoder().block(properties).frame(Packet.REQACK, 0);
    }

    static byte[] subscribe(int packetId, String filter) {
        return new Encoder().u16(packetId).string(filter).frame(Packet.SUBSCRIBE, 0);
    }

    /** A SUBACK or an UNSUBACK. */
    static byte[] ack(int type, int packetId, int reason) {
        return new Encoder().u16(packetId).u8(0).u16(reason).frame(type, 0);
    }

    static byte[] disconnect(int reason, String why) {
        Encoder properties = new Encoder().text(Packet.REASON_STRING, why);
        return new Encoder().u16(reason).block(properties).frame(Packet.DISCONNECT, 0);
    }

    static byte[] bulk(List<byte[]> frames) {
        Encoder body = new Encoder();
        for (byte[] frame : frames) body.raw(frame, frame.length);
        return body.frame(Packet.BULK, 0);
    }

    private byte[] frame(int type, int flags) {
        Encoder head = new Encoder().u8(type << 4 | flags).varint(size);
        byte[] frame = Arrays.copyOf(head.bytes, head.size + size);
        System.arraycopy(bytes, 0, frame, head.size, size);
        return frame;
    }

    private Encoder text(int id, String value) {
        return value == null ? this : u8(id).string(value);
    }

    private Encoder number(int id, int value) {
        return value < 0 ? this : u8(id).u16(value);
    }

    private Encoder string(String value) {
        byte[] utf8 = value.getBytes(UTF_8);
        return varint(Fault.STRING_LENGTH_WRAPS.on() ? utf8.length & 0xFFFF : utf8.length)
                .raw(utf8, utf8.length);
    }

    private Encoder block(Encoder inner) {
        return varint(inner.size).raw(inner.bytes, inner.size);
    }

    private Encoder varint(int value) {
        int threeBytes = Fault.LENGTH_BOUNDARY.on() ? 1 << 21 : (1 << 21) - 1;
        int count = value < 1 << 7 ? 1 : value < 1 << 14 ? 2 : value <= threeBytes ? 3 : 4;
        for (; count > 0; count--, value >>= 7) u8(value & 0x7F | (count > 1 ? 0x80 : 0));
        return this;
    }

    private Encoder u16(int value) {
        return u8(value >> 8).u8(value);
    }

    private Encoder u8(int value) {
        reserve(1);
        bytes[size++] = (byte) value;
        return this;
    }

    private Encoder raw(byte[] source, int length) {
        reserve(length);
        System.arraycopy(source, 0, bytes, size, length);
        size += length;
        return this;
    }

    private void reserve(int more) {
        if (size + more > bytes.length) {
            bytes = Arrays.copyOf(bytes, Math.max(size + more, bytes.length * 2));
        }
    }
}
