/* The wire format. A decoded packet points into the frame that it came from. */
#include "tbus.h"

typedef struct { const uint8_t *p, *end; bool bad; } Reader;

static size_t left(const Reader *r) { return r->end - r->p; }

static Str take(Reader *r, size_t n) {
    if (n > left(r)) r->bad = true;
    if (r->bad) return (Str){r->p, 0};
    r->p += n;
    return (Str){r->p - n, n};
}

static uint32_t get_int(Reader *r, size_t bytes) {
    Str s = take(r, bytes);
    uint32_t value = 0;
    for (size_t i = 0; i < s.n; i++) value = value << 8 | s.p[i];
    return value;
}

static uint32_t get_varint(Reader *r) {
    uint32_t value = 0;
    for (int i = 0; i < 4; i++) {
        uint32_t byte = get_int(r, 1);
        value |= (byte & 127) << 7 * i;
        if (i && !byte) break;
        if (byte < 128) return value;
    }
    r->bad = true;
    return 0;
}

static bool utf8_valid(Str s) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    for (size_t i = 0; i < s.n;) {
        uint32_t c = s.p[i++];
        if (c < 0x80) continue;
        size_t more = c >= 0xf0 ? 3 : c >= 0xe0 ? 2 : 1;
        if (c < 0xc0 || c > 0xf4 || s.n - i < more) return false;
        c &= 0x3f >> more;
        for (size_t k = 0; k < more; k++) {
            if ((s.p[i] & 0xc0) != 0x80) return false;
            c = c << 6 | (s.p[i++] & 0x3f);
        }
        if (c < least[more] || c > 0x10ffff) return false;
        if (c >= 0xd800 && c <= 0xdfff && !ON(SURROGATES_ACCEPTED)) return false;
    }
    return true;
}

static Str get_string(Reader *r) {
    Str s = take(r, get_varint(r));
    if (!utf8_valid(s)) r->bad = true;
    return s;
}

/* Returns the length that the block declares. */
static size_t get_properties(Reader *r, Packet *p, unsigned allowed, unsigned required) {
    size_t length = get_varint(r);
    bool clamp = ON(PAYLOAD_LENGTH_UNDERFLOW) && p->type == PUBLISH && length > left(r);
    Str block = take(r, clamp ? left(r) : length);
    Reader b = {block.p, block.p + block.n, false};
    while (left(&b) && !b.bad) {
        unsigned bit = 0;
        switch (get_int(&b, 1)) {
        case 0x02: bit = P_TIMEOUT; p->timeout = get_int(&b, 4); break;
        case 0x08: bit = P_DEST; p->dest = get_string(&b); break;
        case 0x09: bit = P_PACKET_ID; p->id = get_int(&b, 2); break;
        case 0x1c: bit = P_SERVERS; p->servers = get_string(&b); break;
        case 0x1f: bit = P_REASON; get_string(&b); break;
        case 0x2b: bit = P_MESSAGE_ID; p->message_id = get_int(&b, 2); break;
        case 0x2c: bit = P_TOPIC; p->topic = get_string(&b); break;
        case 0x2d: bit = P_STATE; p->state = get_int(&b, 1); break;
        }
        if (!(bit & allowed) || (p->has & bit && !ON(REPEATED_PROPERTY_ACCEPTED))) b.bad = true;
        p->has |= bit;
    }
    if (b.bad || (p->has & required) != required) r->bad = true;
    return length;
}

static void get_publish(Reader *r, Packet *p) {
    bool request = p->flags & REQUEST, response = p->flags & RESPONSE;
    if (request && response) r->bad = true;
    if (!response) p->topic = get_string(r);
    const uint8_t *block = r->p;
    size_t length = get_properties(r, p, P_TIMEOUT | P_DEST | P_PACKET_ID,
                                   response ? P_DEST | P_PACKET_ID : request ? P_PACKET_ID : 0);
    if (r->bad) return;
    if (ON(LONG_PROPERTIES_SHIFT_PAYLOAD)) r->p = block + 1 + length;
    p->payload = take(r, left(r));
    if (ON(PAYLOAD_LENGTH_UNDERFLOW) && length < 128) p->payload.n = r->end - block - 1 - length;
}

static bool bulk_valid(Str rest) {
    while (rest.n) {
        Packet inner;
        long n = frame_size(rest, SIZE_MAX);
        int type = rest.p[0] >> 4;
        if (n <= 0 || type == BULK || type == CONNECT) return false;
        if (!decode((Str){rest.p, n}, &inner)) return false;
        rest = (Str){rest.p + n, rest.n - n};
    }
    return true;
}

/* The size of the whole packet that `in` starts with, or FRAME_PARTIAL or FRAME_BAD. */
long frame_size(Str in, size_t max) {
    size_t last = 1;
    while (last < in.n && last < 4 && in.p[last] & 128) last++;
    if (last >= in.n) return last > 1 && ON(SPLIT_LENGTH_REFUSED) ? FRAME_BAD : FRAME_PARTIAL;
    Reader r = {in.p + 1, in.p + in.n, false};
    size_t size = last + 1 + get_varint(&r);
    if (r.bad || size > max) return FRAME_BAD;
    return size <= in.n ? (long)size : FRAME_PARTIAL;
}

bool decode(Str frame, Packet *p) {
    Reader r = {frame.p + 1, frame.p + frame.n, false};
    *p = (Packet){.type = frame.p[0] >> 4, .flags = frame.p[0] & 15};
    get_varint(&r);
    if (ON(RESERVED_FLAGS_IGNORED) && p->type != CONNECT && p->type != PUBLISH) p->flags = 0;
    if (p->flags & ~(p->type == CONNECT ? 3 : p->type == PUBLISH ? 7 : 0)) return false;
    switch (p->type) {
    case CONNECT:
        p->keep_alive = get_int(&r, 2);
        p->client_id = ON(CLIENT_ID_UNCHECKED) ? take(&r, get_varint(&r)) : get_string(&r);
        break;
    case CONNACK:
        p->reason = get_int(&r, 1);
        get_properties(&r, p, P_SERVERS | P_REASON, 0);
        break;
    case PUBLISH: get_publish(&r, p); break;
    case MSGACK: get_properties(&r, p, P_MESSAGE_ID | P_TOPIC, P_TOPIC); break;
    case REQACK:
        get_properties(&r, p, P_DEST | P_PACKET_ID | P_TOPIC | P_STATE, P_PACKET_ID | P_STATE);
        break;
    case BULK:
        p->payload = take(&r, left(&r));
        return bulk_valid(p->payload);
    case SUBSCRIBE: case UNSUBSCRIBE:
        p->id = get_int(&r, 2);
        p->topic = get_string(&r);
        break;
    case SUBACK: case UNSUBACK:
        p->id = get_int(&r, 2);
        get_properties(&r, p, P_REASON, 0);
        p->reason = get_int(&r, 2);
        break;
    case DISCONNECT:
        p->reason = get_int(&r, 2);
        get_properties(&r, p, P_REASON, 0);
        break;
    case PINGREQ: case PINGRESP: break;
    default: return false;
    }
    return !r.bad && !left(&r);
}

bool decode_string(Str whole, Str *text) {
    Reader r = {whole.p, whole.p + whole.n, false};
    *text = get_string(&r);
    return !r.bad && !left(&r);
}

static void put_int(Buf *b, uint32_t value, int bytes) {
    buf_reserve(b, bytes);
    while (bytes--) b->p[b->n++] = value >> 8 * bytes;
}

static void put_varint(Buf *b, size_t n) {
    for (; n > (ON(VARINT_BOUNDARY) ? 128 : 127); n >>= 7) put_int(b, (n & 127) | 128, 1);
    put_int(b, n, 1);
}

static void put_string(Buf *b, Str s) {
    put_varint(b, s.n);
    buf_add(b, s.p, s.n);
}

static bool put_id(Buf *b, unsigned present, int id) {
    if (present) put_int(b, id, 1);
    return present;
}

static void put_properties(Buf *out, const Packet *p) {
    static Buf b;
    b.n = 0;
    if (put_id(&b, p->has & P_TIMEOUT, 0x02)) put_int(&b, p->timeout, 4);
    if (put_id(&b, p->has & P_DEST, 0x08)) put_string(&b, p->dest);
    if (put_id(&b, p->has & P_PACKET_ID, 0x09)) put_int(&b, p->id, 2);
    if (put_id(&b, p->has & P_SERVERS, 0x1c)) put_string(&b, p->servers);
    if (put_id(&b, p->has & P_MESSAGE_ID, 0x2b)) put_int(&b, p->message_id, 2);
    if (put_id(&b, p->has & P_TOPIC, 0x2c)) put_string(&b, p->topic);
    if (put_id(&b, p->has & P_STATE, 0x2d)) put_int(&b, p->state, 1);
    put_string(out, buf_str(&b));
}

void blob_release(Blob *b) {
    if (--b->refs) return;
    buf_free(&b->bytes);
    free(b);
}

Blob *encode(const Packet *p) {
    static Buf fields;
    static Blob *out;
    fields.n = 0;
    switch (p->type) {
    case CONNECT:
        put_int(&fields, p->keep_alive, 2);
        put_string(&fields, p->client_id);
        break;
    case CONNACK: case DISCONNECT:
        put_int(&fields, p->reason, p->type == CONNACK ? 1 : 2);
        put_properties(&fields, p);
        break;
    case PUBLISH:
        if (!(p->flags & RESPONSE)) put_string(&fields, p->topic);
        put_properties(&fields, p);
        break;
    case MSGACK: case REQACK: put_properties(&fields, p); break;
    case SUBSCRIBE: case UNSUBSCRIBE:
        put_int(&fields, p->id, 2);
        put_string(&fields, p->topic);
        break;
    case SUBACK: case UNSUBACK:
        put_int(&fields, p->id, 2);
        put_properties(&fields, p);
        put_int(&fields, p->reason, 2);
        break;
    }
    if (!out || out->refs > 1) {
        if (out) blob_release(out);
        out = alloc(sizeof *out);
        out->refs = 1;
    }
    out->bytes.n = 0;
    put_int(&out->bytes, p->type << 4 | p->flags, 1);
    put_varint(&out->bytes, fields.n + p->payload.n);
    buf_add(&out->bytes, fields.p, fields.n);
    buf_add(&out->bytes, p->payload.p, p->payload.n);
    return out;
}
