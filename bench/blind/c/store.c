/* Routing of messages and requests, the open requests and the store. */
#include "tbus.h"

enum { OPEN_SECONDS = 5, TICK_MS = 50, MESSAGE_IDS = 65535, BATCH = 120, WINDOW = 20 };

typedef enum { MESSAGE, STORED, SENT, ANSWERED, RELAYED } State;

/* A stored message, or a request at any point of its life. */
typedef struct {
    Entry entry;
    List all, in_rank, in_topic, in_owner;
    Group *topic, *owner;
    State state;
    int rank;     /* its eviction list, or -1 while it is not in the store */
    uint64_t age;
    int64_t deadline;
    Packet packet; /* owns its strings; the response, once ANSWERED */
    Buf takers;    /* serials of the connections that got the request */
} Item;

static Table messages, requests, topics, owners;
static List items = LIST_INIT(items);
static List ranks[4] = {LIST_INIT(ranks[0]), LIST_INIT(ranks[1]), LIST_INIT(ranks[2]),
                        LIST_INIT(ranks[3])};
static size_t stored[2], limit = 500; /* stored is counted by priority */
static int64_t next_due = INT64_MAX;

static void packet_free(Packet *p) {
    str_free(&p->topic);
    str_free(&p->dest);
    str_free(&p->payload);
}

static void item_hold(Item *it, Packet p) {
    p.topic = str_dup(p.topic);
    p.dest = str_dup(p.dest);
    p.payload = str_dup(p.payload);
    packet_free(&it->packet);
    it->packet = p;
}

static Item *item_new(State state, Packet p) {
    Item *it = alloc(sizeof *it);
    it->state = state;
    it->rank = -1;
    if (state == SENT || state == RELAYED) p.payload.n = 0;
    item_hold(it, p);
    /* Deadlines are rounded up, so that one scan serves many of them. */
    it->deadline = now + (p.timeout ? p.timeout : OPEN_SECONDS) * (int64_t)1000;
    if (ON(TIMEOUT_OVERFLOWS)) it->deadline = now + (int32_t)(it->deadline - now);
    it->deadline += TICK_MS - it->deadline % TICK_MS;
    if (it->deadline < next_due) next_due = it->deadline;
    list_push(&items, &it->all);
    return it;
}

static void unstore(Item *it) {
    if (it->rank < 0) return;
    list_del(&it->in_rank);
    stored[it->rank / 2]--;
    it->rank = -1;
    if (it->topic) group_leave(&topics, it->topic, &it->in_topic);
    it->topic = NULL;
    str_free(&it->packet.payload);
}

static void item_end(Item *it) {
    unstore(it);
    table_del(it->state == MESSAGE ? &messages : &requests, &it->entry);
    if (it->owner) group_leave(&owners, it->owner, &it->in_owner);
    list_del(&it->all);
    packet_free(&it->packet);
    buf_free(&it->takers);
    free(it);
}

static Conn *requester(const Item *it) {
    Str id = it->owner->entry.key;
    if (ON(SLASH_IN_REQUESTER_ID)) {
        Str dest = it->packet.dest;
        const uint8_t *start = (const uint8_t *)memrchr(dest.p, '/', dest.n) + 1;
        id = (Str){start, dest.p + dest.n - start};
    }
    Conn *c = conn_by_id(id);
    return c && c->role == CLIENT ? c : NULL;
}

/* Evicts down to the limit. Returns whether `watched` is still there. */
static bool trim(const Item *watched) {
    bool kept = true;
    int first = ON(EVICTS_FROM_OWN_PRIORITY) && watched ? watched->rank & 2 : 0;
    for (int rank = first; rank < 4; rank++)
        EACH(n, &ranks[rank]) {
            if ((ON(LIMIT_PER_PRIORITY) ? stored[rank / 2] : stored[0] + stored[1]) <= limit) break;
            Item *it = OUTER(n, Item, in_rank);
            Conn *c = it->state == STORED ? requester(it) : NULL;
            if (c)
                conn_send(c, (Packet){.type = REQACK, .has = P_PACKET_ID | P_STATE,
                                      .id = it->packet.id, .state = EVICTED});
            if (it == watched) kept = false;
            item_end(it);
        }
    return kept;
}

/* Returns false if the item was itself evicted, and is gone. */
static bool store(Item *it) {
    static uint64_t age;
    it->age = ++age;
    it->rank = (it->packet.flags & PRIORITY ? 2 : 0) + (it->state != MESSAGE);
    list_push(&ranks[it->rank], &it->in_rank);
    stored[it->rank / 2]++;
    if (it->state != ANSWERED) it->topic = group_join(&topics, it->packet.topic, &it->in_topic);
    return trim(it);
}

void store_set_limit(Str payload) {
    Str digits;
    size_t value = 0;
    if (!decode_string(payload, &digits) || !digits.n) return;
    for (size_t i = 0; i < digits.n; i++) {
        if (digits.p[i] < '0' || digits.p[i] > '9') return;
        if (value < SIZE_MAX / 16) value = value * 10 + (digits.p[i] - '0');
    }
    limit = value;
    trim(NULL);
}

static void expire(bool messages_too) {
    next_due = INT64_MAX;
    EACH(n, &items) {
        Item *it = OUTER(n, Item, all);
        if (ON(STORED_RESPONSE_NEVER_EXPIRES) && it->state == ANSWERED) continue;
        if (it->deadline <= now) {
            if (messages_too || it->state != MESSAGE) item_end(it);
            continue;
        }
        if (it->deadline < next_due) next_due = it->deadline;
        if (ON(EXPIRY_STOPS_AT_LIVE_ITEM)) break;
    }
}

void store_expire(void) {
    if (now >= next_due) expire(!ON(EXPIRED_MESSAGES_HOLD_PLACES));
}

/* Gives a stored message a PacketId that is free on its topic, if one is left. */
static void number(Item *it) {
    static uint32_t last;
    if (it->packet.has & P_PACKET_ID || it->topic->count > MESSAGE_IDS) return;
    Str key;
    do {
        last = ON(MESSAGE_ID_OUTGROWS_WIRE) ? last + 1 : last % MESSAGE_IDS + 1;
        key = pair_key(last, it->packet.topic);
    } while (!ON(MESSAGE_ID_REUSED) && table_find(&messages, key));
    table_add(&messages, &it->entry, key);
    it->packet.id = last;
    it->packet.has |= P_PACKET_ID;
}

void on_message(Conn *c, const Packet *p) {
    if (ON(LIMIT_ZERO_DROPS_LIVE) && p->timeout && !limit) return;
    Packet out = *p;
    out.has &= P_TIMEOUT;
    Conn **subs;
    size_t count = subs_match(p->topic, &subs);
    Blob *bytes = count ? encode(&out) : NULL;
    for (size_t i = 0; i < count; i++) conn_queue(subs[i], bytes);
    if (c->role == NEIGHBOUR) {
        if (count && p->has & P_PACKET_ID)
            conn_send(c, (Packet){.type = MSGACK, .has = P_MESSAGE_ID | P_TOPIC,
                                  .message_id = p->id, .topic = p->topic});
        if (ON(UNCLAIMED_MESSAGE_PASSED_ON) && !count)
            EACH(n, &neighbours)
                if (n != &c->link) conn_send(OUTER(n, Conn, link), out);
        return;
    }
    if (!count && (ON(TIMEOUT_ZERO_STORED) ? p->has & P_TIMEOUT : p->timeout)) {
        Item *it = item_new(MESSAGE, out);
        if (store(it)) {
            number(it);
            out = it->packet;
        }
    }
    if (!bytes && !list_empty(&neighbours)) bytes = encode(&out);
    EACH(n, &neighbours) conn_queue(OUTER(n, Conn, link), bytes);
}

void on_msgack(const Packet *p) {
    if (!(p->has & P_MESSAGE_ID)) return;
    Item *it = (Item *)table_find(&messages, pair_key(p->message_id, p->topic));
    if (it && ON(MSGACK_KEEPS_PLACE)) stored[it->rank / 2]++;
    if (it) item_end(it);
}

static Str request_key(bool relayed, Str dest, uint16_t id) {
    return pair_key(relayed << 16 | id, dest);
}

static Item *request_find(bool relayed, Str dest, uint16_t id) {
    return (Item *)table_find(&requests, request_key(relayed, dest, id));
}

/* The ResponseDestination of a client's requests; valid until the next call. */
static Str dest_of(const Conn *c) {
    static Buf b;
    b.n = 0;
    buf_add(&b, self_id.p, self_id.n);
    buf_add(&b, "/", 1);
    buf_add(&b, c->id.p, c->id.n);
    return buf_str(&b);
}

static void hand_over(Item *it, Conn *c, Blob *bytes) {
    conn_queue(c, bytes);
    if (c->role == NEIGHBOUR) /* which may fetch one request several times */
        for (size_t at = 0; at < it->takers.n; at += sizeof c->serial)
            if (!memcmp(it->takers.p + at, &c->serial, sizeof c->serial)) return;
    buf_add(&it->takers, &c->serial, sizeof c->serial);
}

static Packet report(const Packet *request, int state) {
    return (Packet){.type = REQACK, .has = P_DEST | P_PACKET_ID | P_TOPIC | P_STATE, .state = state,
                    .dest = request->dest, .id = request->id, .topic = request->topic};
}

static void cancel(Item *it) {
    if (!it) return;
    for (size_t i = 0; i < it->takers.n / sizeof(uint64_t) && it->state != ANSWERED; i++) {
        Conn *c = conn_by_serial(((uint64_t *)it->takers.p)[i]);
        if (c || ON(CANCEL_TO_DEPARTED_SUBSCRIBER)) conn_send(c, report(&it->packet, CANCELED));
    }
    item_end(it);
}

void on_request(Conn *c, const Packet *p) {
    static size_t turn;
    bool relayed = c->role == NEIGHBOUR;
    Packet out = *p;
    if (relayed && !(p->has & P_DEST)) return;
    if (!relayed) out.dest = dest_of(c);
    out.has |= P_DEST;
    cancel(request_find(relayed, out.dest, out.id));
    Conn **subs;
    size_t count = subs_match(p->topic, &subs);
    if (relayed && !count) return;
    if (count && ON(ONE_RESPONDER)) {
        subs += turn++ % count;
        count = 1;
    }
    Item *it = item_new(relayed ? RELAYED : !count && p->timeout ? STORED : SENT, out);
    table_add(&requests, &it->entry, request_key(relayed, out.dest, out.id));
    if (!relayed) it->owner = group_join(&owners, c->id, &it->in_owner);
    Blob *bytes = encode(&out);
    for (size_t i = 0; i < count; i++) hand_over(it, subs[i], bytes);
    if (!count) EACH(n, &neighbours) hand_over(it, OUTER(n, Conn, link), bytes);
    if (relayed) conn_send(c, report(&out, DELIVERED));
    if (it->state == STORED) store(it);
}

static void mark_sent(Item *it) {
    if (!it || it->state != STORED) return;
    unstore(it);
    it->state = SENT;
}

static Conn *origin_of(Str dest) {
    EACH(n, &neighbours) {
        Conn *c = OUTER(n, Conn, link);
        if (dest.n > c->id.n && str_starts(dest, c->id) && dest.p[c->id.n] == '/') return c;
    }
    return NULL;
}

void on_response(Conn *c, const Packet *p) {
    Item *it = request_find(false, p->dest, p->id);
    if (c->role == NEIGHBOUR) mark_sent(it);
    else if (!it) it = request_find(true, p->dest, p->id);
    if (!it || (it->state != SENT && it->state != RELAYED)) return;
    Conn *to = it->state == RELAYED ? origin_of(p->dest) : requester(it);
    if (!to && it->state == SENT && it->packet.timeout) {
        it->state = ANSWERED;
        item_hold(it, *p);
        store(it);
        return;
    }
    if (to) conn_send(to, *p);
    item_end(it);
}

void on_reqack(Conn *c, const Packet *p) {
    if (c->role == CLIENT) {
        if (p->state == CANCELED) cancel(request_find(false, dest_of(c), p->id));
    } else if (p->has & P_DEST) {
        if (p->state == CANCELED) cancel(request_find(true, p->dest, p->id));
        if (p->state == DELIVERED) mark_sent(request_find(false, p->dest, p->id));
    }
}

static int release_order(const void *left, const void *right) {
    const Item *a = *(Item *const *)left, *b = *(Item *const *)right;
    if (a->rank / 2 != b->rank / 2) return b->rank / 2 - a->rank / 2;
    return (a->age > b->age) - (a->age < b->age);
}

static bool wanted(const Conn *c, Str filter, Str topic) {
    if (ON(FETCH_MATCHES_ANCESTORS) && c->role == NEIGHBOUR && str_starts(filter, topic) &&
        filter.p[topic.n] == '/')
        return true;
    return filter_matches(filter, topic);
}

static void release_to_neighbour(Conn *c, Item *it) {
    if (ON(FETCH_SKIPS_EMPTY) && !it->packet.payload.n) return;
    if (it->state == MESSAGE) {
        if (ON(FETCH_RENUMBERS_MESSAGE)) {
            table_del(&messages, &it->entry);
            it->packet.has &= ~P_PACKET_ID;
        }
        number(it);
        conn_send(c, it->packet);
        return;
    }
    Packet out = it->packet;
    if (ON(FETCHED_REQUEST_LOSES_DESTINATION)) out.has &= ~P_DEST;
    hand_over(it, c, encode(&out));
}

static void release_to_client(Conn *c, Item *it, Str filter) {
    Packet out = it->packet;
    if (it->state == STORED) {
        if (ON(STORED_REQUEST_LOSES_PRIORITY)) out.flags = REQUEST;
        hand_over(it, c, encode(&out));
        mark_sent(it);
        return;
    }
    out.has &= P_TIMEOUT;
    if (ON(STORED_TOPIC_IS_FILTER)) out.topic = filter;
    conn_send(c, out);
    item_end(it);
}

/* Sends what the filter matches. Only a client's copy takes an item out of the store. */
void store_release(Conn *c, Str filter) {
    if (ON(EXPIRED_MESSAGES_HOLD_PLACES)) expire(true);
    Buf found = {0};
    Group *topic = (Group *)table_find(&topics, filter);
    if (topic) {
        EACH(n, &topic->members) buf_add(&found, &(Item *){OUTER(n, Item, in_topic)}, sizeof n);
    } else if (filter.p[filter.n - 1] == '#') {
        for (int rank = 0; rank < 4; rank++)
            EACH(n, &ranks[rank]) {
                Item *it = OUTER(n, Item, in_rank);
                if (ON(WILDCARD_RELEASES_ONE_TOPIC) && found.n &&
                    it->topic != (*(Item **)found.p)->topic)
                    continue;
                if (it->topic && wanted(c, filter, it->packet.topic))
                    buf_add(&found, &it, sizeof it);
            }
    }
    Item **list = (Item **)found.p;
    size_t count = found.n / sizeof *list;
    if (count) qsort(list, count, sizeof *list, release_order);
    if (ON(STORED_BATCH_CAPPED) && count > BATCH) count = BATCH;
    for (size_t i = 0; i < count; i++) {
        size_t at = i;
        if (ON(STORED_WINDOWS_REVERSED)) {
            size_t end = count - i / WINDOW * WINDOW;
            at = (end > WINDOW ? end - WINDOW : 0) + i % WINDOW;
        }
        if (c->role == NEIGHBOUR) release_to_neighbour(c, list[at]);
        else release_to_client(c, list[at], filter);
    }
    buf_free(&found);
}

/* Settles the requests and responses of an id that has just connected. */
void store_resume(Conn *c, bool clean_start) {
    Group *owner = (Group *)table_find(&owners, c->id);
    if (!owner) return;
    Buf answered = {0};
    List *n = owner->members.next;
    for (size_t left = owner->count; left; left--) { /* the group goes with its last member */
        Item *it = OUTER(n, Item, in_owner);
        n = n->next;
        if (ON(CLEAN_START_KEEPS_RESPONSES) && clean_start && it->state == ANSWERED) continue;
        if (clean_start) cancel(it);
        else if (it->state == ANSWERED) buf_add(&answered, &it, sizeof it);
    }
    Item **list = (Item **)answered.p;
    size_t count = answered.n / sizeof *list;
    if (count) qsort(list, count, sizeof *list, release_order);
    for (size_t i = 0; i < count; i++) {
        conn_send(c, list[i]->packet);
        item_end(list[i]);
    }
    buf_free(&answered);
}
