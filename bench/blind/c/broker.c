/* The life cycle of a connection: handshakes, and which packet goes to which handler. */
#include "tbus.h"

List neighbours = LIST_INIT(neighbours);
static Table ids, lost;
static long clients;

static Str id_key(Str id) {
    if (ON(CLIENT_ID_TRUNCATED) && id.n > 23) id.n = 23;
    return id;
}

Conn *conn_by_id(Str id) {
    Entry *e = table_find(&ids, id_key(id));
    return e ? OUTER(e, Conn, by_id) : NULL;
}

static void admit(Conn *c, Role role) {
    c->role = role;
    table_add(&ids, &c->by_id, id_key(c->id));
    if (role == CLIENT) clients++;
    else if (c->outgoing || !table_find(&lost, c->id)) list_push(&neighbours, &c->link);
}

void on_end(Conn *c) {
    if (c->role == CLIENT && !(ON(TIMED_OUT_CLIENT_KEEPS_PLACE) && c->timed_out)) clients--;
    if (ON(RETURNING_NEIGHBOUR_ONE_WAY) && c->role == NEIGHBOUR && !table_find(&lost, c->id))
        table_add(&lost, alloc(sizeof(Entry)), c->id);
    table_del(&ids, &c->by_id);
    list_del(&c->link);
    subs_clear(c);
}

void on_socket_closed(Conn *c) {
    if (c->role != CLIENT) return;
    if (ON(PLACE_FREED_TWICE) && c->refused) clients--;
    if (ON(LATE_CLOSE_FREES_ID) && conn_by_id(c->id)) table_del(&ids, &conn_by_id(c->id)->by_id);
}

static void connack(Conn *c, int reason, bool list_neighbours) {
    Buf list = {0};
    if (list_neighbours)
        EACH(n, &neighbours) {
            Str id = OUTER(n, Conn, link)->id;
            if (list.n) buf_add(&list, ";", 1);
            buf_add(&list, id.p, id.n);
        }
    conn_send(c, (Packet){.type = CONNACK, .reason = reason, .has = list.n ? P_SERVERS : 0,
                          .servers = buf_str(&list)});
    buf_free(&list);
    if (reason) conn_close(c);
}

/* Of two brokers that dial each other at once, the lower id keeps its call. */
static bool own_call_wins(Str id) {
    Conn *call = peer_calling(id);
    if (!call) return false;
    int order = memcmp(self_id.p, id.p, self_id.n < id.n ? self_id.n : id.n);
    if (order < 0 || (!order && self_id.n < id.n)) return true;
    conn_close(call);
    return false;
}

static void on_connect(Conn *c, const Packet *p) {
    bool broker = p->flags & BROKER_CONNECT;
    if (!p->client_id.n) {
        connack(c, MALFORMED, false);
    } else if (conn_by_id(p->client_id) || (broker && own_call_wins(p->client_id))) {
        connack(c, ID_IN_USE, false);
    } else if (!broker && client_limit >= 0 && clients >= client_limit) {
        connack(c, FULL, true);
    } else {
        connack(c, 0, broker);
        c->id = str_dup(p->client_id);
        c->keep_alive = (ON(SIGNED_KEEP_ALIVE) ? (int16_t)p->keep_alive : p->keep_alive) * 1000;
        admit(c, broker ? NEIGHBOUR : CLIENT);
        if (ON(RESPONSES_WAIT_FOR_SUBSCRIBE) && !(p->flags & CLEAN_START)) return;
        if (!broker) store_resume(c, p->flags & CLEAN_START);
    }
}

static void on_connack(Conn *c, const Packet *p) {
    if (p->reason || conn_by_id(c->id)) {
        conn_close(c);
        return;
    }
    admit(c, NEIGHBOUR);
    for (size_t start = 0, i = 0; p->servers.n && i <= p->servers.n; i++) {
        if (i < p->servers.n && p->servers.p[i] != ';') continue;
        peer_add((Str){p->servers.p + start, i - start});
        start = i + 1;
    }
}

static void on_subscribe(Conn *c, const Packet *p) {
    bool valid = filter_valid(p->topic) || (ON(EMPTY_FILTER_ACCEPTED) && !p->topic.n);
    if (c->role == CLIENT)
        conn_send(c, (Packet){.type = SUBACK, .id = p->id, .reason = valid ? 0 : BAD_FILTER});
    if (!valid || (ON(DIALLED_LINK_CANNOT_FETCH) && c->outgoing)) return;
    if (ON(RESPONSES_WAIT_FOR_SUBSCRIBE) && c->role == CLIENT) store_resume(c, false);
    store_release(c, p->topic);
    if (c->role != CLIENT) return;
    subs_add(c, p->topic);
    int dialed = 0;
    EACH(n, &neighbours) {
        Conn *to = OUTER(n, Conn, link);
        if (ON(SECOND_LINK_GETS_NO_SUBSCRIBE) && to->outgoing && dialed++) continue;
        conn_send(to, *p);
    }
}

static void on_unsubscribe(Conn *c, const Packet *p) {
    bool held = subs_remove(c, p->topic);
    conn_send(c, (Packet){.type = UNSUBACK, .id = p->id, .reason = held ? 0 : NO_SUBSCRIPTION});
    if (ON(UNSUBSCRIBE_FORWARDED) && held)
        EACH(n, &neighbours) conn_send(OUTER(n, Conn, link), *p);
}

static void on_publish(Conn *c, const Packet *p) {
    if (p->flags & RESPONSE) {
        on_response(c, p);
    } else if (!p->topic.n || memchr(p->topic.p, '#', p->topic.n)) {
        conn_refuse(c, UNSPECIFIED);
    } else if (str_eq(p->topic, STR("$memoryLimit"))) {
        if (c->role == CLIENT) store_set_limit(p->payload);
    } else if (p->flags & REQUEST) {
        on_request(c, p);
    } else {
        on_message(c, p);
    }
}

static void on_bulk(Conn *c, Str rest) {
    while (rest.n && !c->closing) {
        Packet inner;
        size_t n = frame_size(rest, SIZE_MAX);
        decode((Str){rest.p, n}, &inner);
        on_packet(c, &inner);
        rest = (Str){rest.p + n, rest.n - n};
    }
}

void on_malformed(Conn *c) {
    if (c->role == ACCEPTED) connack(c, MALFORMED, false);
    else if (c->role == DIALED) conn_close(c);
    else conn_refuse(c, UNSPECIFIED);
}

void on_packet(Conn *c, const Packet *p) {
    if (c->role == ACCEPTED || c->role == DIALED) {
        if (c->role == ACCEPTED && p->type == CONNECT) on_connect(c, p);
        else if (c->role == DIALED && p->type == CONNACK) on_connack(c, p);
        else if (ON(PING_BEFORE_CONNECT) && p->type == PINGREQ)
            conn_send(c, (Packet){.type = PINGRESP});
        else conn_close(c);
        return;
    }
    switch (p->type) {
    case PUBLISH: on_publish(c, p); return;
    case REQACK: on_reqack(c, p); return;
    case BULK: on_bulk(c, p->payload); return;
    case SUBSCRIBE: on_subscribe(c, p); return;
    case PINGREQ: conn_send(c, (Packet){.type = PINGRESP}); return;
    case DISCONNECT: conn_close(c); return;
    case UNSUBSCRIBE:
        if (c->role != CLIENT) break;
        on_unsubscribe(c, p);
        return;
    case MSGACK: case SUBACK: case PINGRESP:
        if (c->role != NEIGHBOUR) break;
        if (p->type == MSGACK) on_msgack(p);
        return;
    }
    conn_refuse(c, UNSPECIFIED);
}
