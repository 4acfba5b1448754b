/* Sockets, output queues, timers, dialling and the event loop. */
#include "tbus.h"
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    SWEEP_MS = 100, HANDSHAKE_MS = 7000, GRACE_MS = 200, LINGER_MS = 2000, STALL_MS = 4000,
    LINK_KEEP_ALIVE = 10, REDIAL_MS = 1000, REDIAL_MAX_MS = 16000,
    CHUNK = 64 << 10,       /* smaller packets are copied together; larger ones are shared */
    MIN_PROGRESS = 256 << 10,
    LONG_QUEUE = 4 << 20,
    HIGH_WATER = 24 << 20,  /* whoever fills a queue beyond this waits */
    MAX_PACKET = 16 << 20,
};

typedef struct { List node; Blob *blob; } Chunk;
typedef struct {
    List node;
    Str id;
    struct sockaddr_in address;
    uint64_t serial;
    int64_t dial_at, backoff;
} Peer;

int mode;
int64_t now;
Str self_id;
long client_limit = -1;

static int poller, listener;
static Table serials;
static List conns = LIST_INIT(conns), dirty = LIST_INIT(dirty), dead = LIST_INIT(dead);
static List peers = LIST_INIT(peers);
static Conn *source; /* the connection whose input is being handled */
static bool drained; /* a queue has fallen below HIGH_WATER */

static Str serial_key(const uint64_t *serial) { return (Str){(const uint8_t *)serial, 8}; }

Conn *conn_by_serial(uint64_t serial) { return (Conn *)table_find(&serials, serial_key(&serial)); }

static void touch(Conn *c) {
    if (c->fd >= 0 && list_empty(&c->dirty)) list_push(&dirty, &c->dirty);
}

static void watch(Conn *c) {
    uint32_t events = c->eof ? 0 : c->waits_for ? EPOLLRDHUP : EPOLLIN;
    if (c->blocked) events |= EPOLLOUT;
    if (events == c->events) return;
    c->events = events;
    epoll_ctl(poller, EPOLL_CTL_MOD, c->fd, &(struct epoll_event){events, {.ptr = c}});
}

static Conn *conn_new(int fd, Role role) {
    static uint64_t last_serial;
    Conn *c = alloc(sizeof *c);
    *c = (Conn){.fd = fd, .role = role, .serial = ++last_serial, .events = EPOLLIN,
                .heard_at = now, .progress_at = now, .close_at = now + HANDSHAKE_MS};
    if (ON(HANDSHAKE_TIMER_UNSET) && role == ACCEPTED) c->close_at = 0;
    list_init(&c->dirty);
    list_init(&c->link);
    list_init(&c->subs);
    list_init(&c->out);
    list_push(&conns, &c->all);
    table_add(&serials, &c->by_serial, serial_key(&c->serial));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = c}});
    return c;
}

void conn_queue(Conn *c, Blob *b) {
    if (c->closing || c->broken) return;
    bool small = b->bytes.n < CHUNK;
    /* A PINGRESP does not wait behind a long queue: it follows the chunk that is on its way. */
    bool urgent = b->bytes.p[0] == PINGRESP << 4 && c->backlog > LONG_QUEUE;
    List *before = urgent ? c->out.next->next : &c->out;
    Chunk *k = list_empty(&c->out) ? NULL : (Chunk *)before->prev;
    if (!k || !small || k->blob->bytes.n >= CHUNK) {
        k = alloc(sizeof *k);
        k->blob = small ? alloc(sizeof *b) : b;
        k->blob->refs++;
        list_push(before, &k->node);
    }
    if (small) buf_add(&k->blob->bytes, b->bytes.p, b->bytes.n);
    if (!c->backlog) c->progress_at = now;
    c->backlog += b->bytes.n;
    touch(c);
    /* Two brokers that each waited for their own link would never read again. */
    if (c->backlog > HIGH_WATER && source && !(source == c && c->role == NEIGHBOUR)) {
        source->waits_for = c->serial;
        touch(source);
    }
}

void conn_send(Conn *c, Packet p) { conn_queue(c, encode(&p)); }

/* Ends the session now. The socket stays until its last packet is out and the peer has closed. */
void conn_close(Conn *c) {
    if (c->closing) return;
    c->closing = true;
    c->waits_for = 0;
    c->close_at = now + LINGER_MS;
    if (c->backlog > HIGH_WATER) drained = true;
    on_end(c);
    touch(c);
}

void conn_refuse(Conn *c, int reason) {
    conn_send(c, (Packet){.type = DISCONNECT, .reason = reason});
    c->refused = true;
    conn_close(c);
}

static void pop_chunk(Conn *c) {
    Chunk *k = (Chunk *)c->out.next;
    list_del(&k->node);
    blob_release(k->blob);
    free(k);
    c->out_done = 0;
}

static void drop_output(Conn *c) {
    while (!list_empty(&c->out)) pop_chunk(c);
    c->backlog = 0;
}

static void destroy(Conn *c) {
    conn_close(c);
    on_socket_closed(c);
    close(c->fd);
    c->fd = -1;
    drop_output(c);
    table_del(&serials, &c->by_serial);
    list_del(&c->dirty);
    list_del(&c->all);
    list_push(&dead, &c->all);
}

static void flush(Conn *c, bool woken) {
    bool was_full = c->backlog > HIGH_WATER;
    c->blocked = false;
    while (c->backlog) {
        Buf *b = &((Chunk *)c->out.next)->blob->bytes;
        size_t from = ON(SHORT_WRITE_RESTARTS_PACKET) && b->n >= 2 * CHUNK ? 0 : c->out_done;
        ssize_t n = send(c->fd, b->p + from, b->n - c->out_done,
                         ON(SIGPIPE_ENDS_BROKER) ? 0 : MSG_NOSIGNAL);
        if (n < 0 && errno == EAGAIN) {
            if (ON(WAITS_FOR_SLOW_READER) && c->backlog > LONG_QUEUE) {
                poll(&(struct pollfd){c->fd, POLLOUT, 0}, 1, -1);
                continue;
            }
            c->blocked = !(woken && ON(BACKLOG_NOT_REARMED));
            break;
        }
        if (n < 0) { /* what the peer sent before it broke off is still read */
            c->broken = true;
            drop_output(c);
            break;
        }
        if (ON(WRITES_REFRESH_KEEP_ALIVE)) c->heard_at = now;
        c->written += n;
        c->backlog -= n;
        if ((c->out_done += n) == b->n) pop_chunk(c);
    }
    if (was_full && c->backlog <= HIGH_WATER) drained = true;
    if (c->closing && !c->backlog) {
        if (c->eof || c->broken) {
            destroy(c);
            return;
        }
        if (!c->shut) shutdown(c->fd, SHUT_WR);
        c->shut = true;
    }
    watch(c);
}

/* Handles the whole packets in `in`, and returns how many bytes they took. */
static size_t parse(Conn *c, Str in) {
    size_t used = 0;
    while (used < in.n && (!c->closing || (ON(PARSES_ON_AFTER_CLOSE) && c->role == CLIENT))) {
        Packet p;
        Str rest = {in.p + used, in.n - used};
        int type = rest.p[0] >> 4;
        if (c->role == ACCEPTED && type != CONNECT && type != PINGREQ) {
            conn_close(c);
            break;
        }
        /* A forwarded request has grown by its ResponseDestination. */
        long n = frame_size(rest, c->role == NEIGHBOUR ? 3 * MAX_PACKET : MAX_PACKET);
        if (n == FRAME_PARTIAL) break;
        if (ON(RESERVED_TYPE_SKIPPED) && n > 0 && (type == 0 || type == 7 || type == 15)) {
            used += n;
            continue;
        }
        if (n == FRAME_BAD || !decode((Str){rest.p, n}, &p)) {
            if (c->role == ACCEPTED && type != CONNECT) conn_close(c);
            else on_malformed(c);
            break;
        }
        on_packet(c, &p);
        used += n;
        if (ON(PACKETS_BEHIND_CONNECT_WAIT) && type == CONNECT) break;
    }
    return used;
}

static void receive(Conn *c) {
    static uint8_t bytes[4 * CHUNK];
    ssize_t n = recv(c->fd, bytes, sizeof bytes, 0);
    if (n < 0 && errno == EAGAIN) return;
    if (n <= 0) {
        c->eof = true;
        conn_close(c);
        touch(c);
        return;
    }
    if (c->closing) return;
    c->heard_at = now;
    buf_add(&c->in, bytes, n);
    source = c;
    size_t used = parse(c, buf_str(&c->in));
    source = NULL;
    c->in.n -= used;
    if (c->closing) c->waits_for = 0;
    if (!c->in.n || c->closing) buf_free(&c->in);
    else if (ON(LEFTOVER_MOVED_SHORT) && used < c->in.n) memmove(c->in.p, c->in.p + used, used);
    else if (used) memmove(c->in.p, c->in.p + used, c->in.n);
}

static void resume_waiting(void) {
    drained = false;
    EACH(n, &conns) {
        Conn *c = OUTER(n, Conn, all);
        if (!c->waits_for) continue;
        Conn *full = conn_by_serial(c->waits_for);
        if (full && !full->closing && full->backlog > HIGH_WATER) continue;
        c->waits_for = 0;
        c->heard_at = now;
        watch(c);
    }
}

static bool parse_address(Str id, struct sockaddr_in *address) {
    char text[32] = {0}, *end;
    if (!id.n || id.n >= sizeof text) return false;
    char *colon = strrchr(memcpy(text, id.p, id.n), ':');
    if (!colon) return false;
    *colon = 0;
    long port = strtol(colon + 1, &end, 10);
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    return !*end && port > 0 && port < 65536 && inet_pton(AF_INET, text, &address->sin_addr) == 1;
}

static Peer *peer_find(Str id) {
    EACH(n, &peers)
        if (str_eq(((Peer *)n)->id, id)) return (Peer *)n;
    return NULL;
}

Conn *peer_calling(Str id) {
    Peer *p = peer_find(id);
    Conn *c = p ? conn_by_serial(p->serial) : NULL;
    return c && c->role == DIALED && !c->closing ? c : NULL;
}

static void dial(Peer *p) {
    if (conn_by_id(p->id)) {
        p->backoff = REDIAL_MS;
        p->dial_at = now + REDIAL_MS;
    }
    if (now < p->dial_at || peer_calling(p->id)) return;
    p->dial_at = now + p->backoff;
    if (p->backoff < REDIAL_MAX_MS) p->backoff *= 2;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0) return;
    if (connect(fd, (struct sockaddr *)&p->address, sizeof p->address) && errno != EINPROGRESS) {
        close(fd);
        return;
    }
    Conn *c = conn_new(fd, DIALED);
    c->id = str_dup(p->id);
    c->outgoing = true;
    c->keep_alive = LINK_KEEP_ALIVE * 1000;
    c->ping_at = now + c->keep_alive / 2;
    p->serial = c->serial;
    conn_send(c, (Packet){.type = CONNECT, .flags = BROKER_CONNECT,
                          .keep_alive = LINK_KEEP_ALIVE, .client_id = self_id});
}

void peer_add(Str id) {
    struct sockaddr_in address;
    if (str_eq(id, self_id) || !parse_address(id, &address)) return;
    Peer *p = peer_find(id);
    if (!p) {
        p = alloc(sizeof *p);
        *p = (Peer){.id = str_dup(id), .address = address};
        list_push(&peers, &p->node);
    }
    p->dial_at = now;
    p->backoff = REDIAL_MS;
    dial(p);
}

/* Whether the peer has taken too little for too long; bytes in the socket's buffer do not count. */
static bool stalled(Conn *c) {
    int unsent = 0;
    if (!c->backlog) return false;
    ioctl(c->fd, SIOCOUTQ, &unsent);
    if (c->written >= c->taken + unsent + MIN_PROGRESS) {
        c->taken = c->written - unsent;
        c->progress_at = now;
    }
    return now - c->progress_at > STALL_MS + GRACE_MS;
}

static void check_timers(Conn *c) {
    bool stuck = stalled(c);
    int64_t keep_alive = c->keep_alive, heard_at = c->heard_at;
    if (ON(KEEP_ALIVE_IN_WHOLE_SECONDS)) heard_at -= heard_at % 1000;
    if (ON(KEEP_ALIVE_ZERO_KEEPS_DEADLINE) && !keep_alive) keep_alive = HANDSHAKE_MS;
    if (c->closing) {
        if (c->backlog && !stuck) c->close_at = now + LINGER_MS;
        if (now >= c->close_at) destroy(c);
    } else if (c->role == ACCEPTED || c->role == DIALED) {
        if (now >= c->close_at) conn_close(c);
    } else if (stuck && c->backlog > HIGH_WATER) {
        conn_refuse(c, UNSPECIFIED);
    } else if (keep_alive && !c->waits_for && now - heard_at > keep_alive + GRACE_MS) {
        c->timed_out = true;
        conn_refuse(c, SILENT);
    } else if (c->outgoing && now >= c->ping_at) {
        c->ping_at = ON(LINK_PINGS_ONCE) ? INT64_MAX : now + c->keep_alive / 2;
        conn_send(c, (Packet){.type = PINGREQ});
    }
}

static void listen_for(uint32_t events) {
    epoll_ctl(poller, EPOLL_CTL_MOD, listener, &(struct epoll_event){events, {0}});
}

static void accept_all(void) {
    int fd;
    while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) conn_new(fd, ACCEPTED);
    if (errno == EMFILE || errno == ENFILE) listen_for(0); /* until the next sweep */
}

static void sweep(void) {
    EACH(n, &conns) check_timers(OUTER(n, Conn, all));
    EACH(n, &peers) dial((Peer *)n);
    listen_for(EPOLLIN);
}

static void end_turn(void) {
    if (ON(SLOW_JOURNAL) && !list_empty(&dirty)) usleep(4000);
    while (!list_empty(&dirty)) {
        Conn *c = OUTER(dirty.next, Conn, dirty);
        list_del(&c->dirty);
        flush(c, false);
    }
    if (drained) resume_waiting();
    EACH(n, &dead) {
        Conn *c = OUTER(n, Conn, all);
        list_del(n);
        buf_free(&c->in);
        str_free(&c->id);
        if (list_empty(&c->subs)) free(c);
    }
}

static void read_clock(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    now = t.tv_sec * (int64_t)1000 + t.tv_nsec / 1000000;
}

static _Noreturn void run(void) {
    static struct epoll_event events[4096];
    for (int64_t sweep_at = now + SWEEP_MS;;) {
        end_turn();
        int count = epoll_wait(poller, events, 4096, sweep_at > now ? sweep_at - now : 0);
        int64_t polled_at = (read_clock(), now);
        for (int i = 0; i < count; i++) {
            Conn *c = events[i].data.ptr;
            read_clock();
            store_expire();
            if (!c) accept_all();
            if (c && events[i].events & ~EPOLLOUT) receive(c);
            if (c && events[i].events & EPOLLOUT) flush(c, true);
        }
        /* Timers go by the time of the poll: what came since then has not been read yet. */
        now = polled_at;
        if (count < 0 || now < sweep_at) continue;
        store_expire();
        sweep();
        sweep_at = now + SWEEP_MS;
    }
}

static _Noreturn void usage(const char *problem) {
    fprintf(stderr, "%s\nusage: broker [--ip IP] [--port N] [--client-limit N]\n"
                    "  [--neighbor-ip IP --neighbor-port N] [--fault NAME]\n", problem);
    exit(2);
}

static int mode_named(const char *name) {
#define X(name) #name,
    static const char *const names[] = {"", MODES(X)};
    for (int i = 1; i < MODE_COUNT; i++) {
        const char *a = names[i], *b = name;
        while (*a && (*a == '_' ? '-' : tolower(*a)) == *b) a++, b++;
        if (!*a && !*b) return i;
    }
    usage("unknown fault");
}

int main(int argc, char **argv) {
    const char *ip = "127.0.0.1", *port = "5035", *peer_ip = NULL, *peer_port = NULL;
    for (int i = 1; i < argc; i += 2) {
        char *flag = argv[i], *value = argv[i + 1], *end;
        if (!value) usage("a flag lacks its value");
        else if (!strcmp(flag, "--ip")) ip = value;
        else if (!strcmp(flag, "--port")) port = value;
        else if (!strcmp(flag, "--neighbor-ip")) peer_ip = value;
        else if (!strcmp(flag, "--neighbor-port")) peer_port = value;
        else if (!strcmp(flag, "--fault") && !mode) mode = mode_named(value);
        else if (!strcmp(flag, "--client-limit")) {
            client_limit = strtol(value, &end, 10);
            if (!*value || *end || client_limit < 0) usage("bad client limit");
        } else usage("unknown or repeated flag");
    }
    if (!peer_ip != !peer_port) usage("a neighbour needs both an address and a port");
    static char id[64], peer[64];
    struct sockaddr_in address;
    if (peer_ip) snprintf(peer, sizeof peer, "%s:%s", peer_ip, peer_port);
    if (peer_ip && !parse_address(c_str(peer), &address)) usage("bad neighbour address");
    snprintf(id, sizeof id, "%s:%s", ip, port);
    self_id = c_str(id);
    if (!parse_address(self_id, &address)) usage("bad address");

    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    poller = epoll_create1(0);
    listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 4096)) {
        perror(id);
        return 1;
    }
    epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {0}});
    read_clock();
    if (peer_ip) peer_add(c_str(peer));
    run();
}
