/* A TBus broker: one thread, epoll and a periodic sweep. */
#ifndef TBUS_H
#define TBUS_H
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Faults and variants. On the command line a name is in lower case, with hyphens. */
#define MODES(X) \
    X(VARINT_BOUNDARY) X(LONG_PROPERTIES_SHIFT_PAYLOAD) X(SPLIT_LENGTH_REFUSED) \
    X(REPEATED_PROPERTY_ACCEPTED) X(SURROGATES_ACCEPTED) X(PAYLOAD_LENGTH_UNDERFLOW) \
    X(PING_BEFORE_CONNECT) X(PARSES_ON_AFTER_CLOSE) X(PLACE_FREED_TWICE) \
    X(WRITES_REFRESH_KEEP_ALIVE) X(SIGNED_KEEP_ALIVE) X(HANDSHAKE_TIMER_UNSET) \
    X(LATE_CLOSE_FREES_ID) X(NUL_ENDS_TOPIC) X(UNSUBSCRIBE_DROPS_EVERYONE) \
    X(EMPTY_LAST_LEVEL_MISSED) X(STORED_TOPIC_IS_FILTER) X(STORED_BATCH_CAPPED) \
    X(BACKLOG_NOT_REARMED) X(WAITS_FOR_SLOW_READER) X(EXPIRY_STOPS_AT_LIVE_ITEM) \
    X(EXPIRED_MESSAGES_HOLD_PLACES) X(LIMIT_PER_PRIORITY) X(LIMIT_ZERO_DROPS_LIVE) \
    X(MESSAGE_ID_REUSED) X(MESSAGE_ID_OUTGROWS_WIRE) X(SLASH_IN_REQUESTER_ID) \
    X(CLEAN_START_KEEPS_RESPONSES) X(FETCHED_REQUEST_LOSES_DESTINATION) \
    X(FETCH_MATCHES_ANCESTORS) X(FETCH_SKIPS_EMPTY) X(LINK_PINGS_ONCE) \
    X(SECOND_LINK_GETS_NO_SUBSCRIBE) \
    X(CLIENT_ID_UNCHECKED) X(RESERVED_FLAGS_IGNORED) X(RESERVED_TYPE_SKIPPED) \
    X(EMPTY_FILTER_ACCEPTED) X(CLIENT_ID_TRUNCATED) X(TIMED_OUT_CLIENT_KEEPS_PLACE) \
    X(SIGPIPE_ENDS_BROKER) X(TIMEOUT_OVERFLOWS) X(ONLY_ADJACENT_MATCHES_MERGED) \
    X(UNSUBSCRIBE_ONLY_OLDEST) X(RESUBSCRIBE_TAKEN_FOR_DUPLICATE) X(WILDCARD_RELEASES_ONE_TOPIC) \
    X(STORED_WINDOWS_REVERSED) X(STORED_REQUEST_LOSES_PRIORITY) X(STORED_RESPONSE_NEVER_EXPIRES) \
    X(TIMEOUT_ZERO_STORED) X(MSGACK_KEEPS_PLACE) X(EVICTS_FROM_OWN_PRIORITY) \
    X(UNSUBSCRIBE_FORWARDED) X(UNCLAIMED_MESSAGE_PASSED_ON) X(RETURNING_NEIGHBOUR_ONE_WAY) \
    X(FETCH_RENUMBERS_MESSAGE) X(SHORT_WRITE_RESTARTS_PACKET) X(LEFTOVER_MOVED_SHORT) \
    X(PACKETS_BEHIND_CONNECT_WAIT) X(KEEP_ALIVE_IN_WHOLE_SECONDS) \
    X(KEEP_ALIVE_ZERO_KEEPS_DEADLINE) X(CANCEL_TO_DEPARTED_SUBSCRIBER) \
    X(PARENT_FILTER_SHADOWS_WILDCARD) X(RESPONSES_WAIT_FOR_SUBSCRIBE) \
    X(DIALLED_LINK_CANNOT_FETCH) \
    X(SLOW_JOURNAL) X(ONE_RESPONDER) X(OTHER_MATCHING)
#define X(name) MODE_##name,
enum { MODE_NONE, MODES(X) MODE_COUNT };
#undef X
extern int mode;
#define ON(name) (mode == MODE_##name)

/* util.c */

typedef struct { const uint8_t *p; size_t n; } Str;
typedef struct { uint8_t *p; size_t n, cap; } Buf;
typedef struct List { struct List *prev, *next; } List;
typedef struct Entry { struct Entry *next; uint64_t hash; Str key; } Entry;
typedef struct { Entry **slots; size_t size, count; } Table;
/* A named list in a table, which exists for as long as it has members. */
typedef struct { Entry entry; List members; size_t count; } Group;

#define STR(literal) ((Str){(const uint8_t *)(literal), sizeof(literal) - 1})
#define OUTER(ptr, type, field) ((type *)((char *)(ptr) - offsetof(type, field)))
#define LIST_INIT(name) {&(name), &(name)}
/* The body may unlink the current node. */
#define EACH(node, head) \
    for (List *node = (head)->next, *after_ = node->next; node != (head); \
         node = after_, after_ = node->next)
#define HASH_START 14695981039346656037u

static inline uint64_t hash_step(uint64_t h, uint8_t b) { return (h ^ b) * 1099511628211u; }
static inline Str buf_str(const Buf *b) { return (Str){b->p, b->n}; }
static inline Str c_str(const char *s) { return (Str){(const uint8_t *)s, strlen(s)}; }
static inline void list_init(List *l) { l->prev = l->next = l; }
static inline bool list_empty(const List *l) { return l->next == l; }

void *alloc(size_t n);
Str str_dup(Str s);
void str_free(Str *s);
bool str_eq(Str a, Str b);
bool str_starts(Str s, Str prefix);
void buf_reserve(Buf *b, size_t more);
void buf_add(Buf *b, const void *p, size_t n);
void buf_free(Buf *b);
void list_push(List *head, List *node);
void list_del(List *node);
Entry *table_probe(const Table *t, Str key, uint64_t hash);
Entry *table_find(const Table *t, Str key);
void table_add(Table *t, Entry *e, Str key);
void table_del(Table *t, Entry *e);
Group *group_join(Table *t, Str name, List *node);
void group_leave(Table *t, Group *g, List *node);
Str pair_key(uint64_t number, Str text);

/* codec.c */

enum { CONNECT = 1, CONNACK, PUBLISH, MSGACK, REQACK, BULK, SUBSCRIBE = 8, SUBACK, UNSUBSCRIBE,
       UNSUBACK, PINGREQ, PINGRESP, DISCONNECT };
enum { CLEAN_START = 1, BROKER_CONNECT = 2 };
enum { REQUEST = 1, PRIORITY = 2, RESPONSE = 4 };
enum { P_TIMEOUT = 1, P_DEST = 2, P_PACKET_ID = 4, P_SERVERS = 8, P_REASON = 16,
       P_MESSAGE_ID = 32, P_TOPIC = 64, P_STATE = 128 };
enum { DELIVERED = 2, CANCELED = 6, EVICTED = 10 };
enum { NO_SUBSCRIPTION = 17, UNSPECIFIED = 128, MALFORMED = 129, FULL = 131, ID_IN_USE = 132,
       SILENT = 141, BAD_FILTER = 143 };
enum { FRAME_BAD = -1, FRAME_PARTIAL = 0 };

typedef struct {
    uint8_t type, flags, state;
    unsigned has; /* the P_ bits of the properties that are present */
    uint16_t id, message_id, keep_alive, reason;
    uint32_t timeout;
    Str topic, dest, servers, client_id, payload; /* a filter goes in topic */
} Packet;

/* Encoded packets, which several output queues may share. */
typedef struct { int refs; Buf bytes; } Blob;

long frame_size(Str in, size_t max);
bool decode(Str frame, Packet *p);
bool decode_string(Str whole, Str *text);
Blob *encode(const Packet *p); /* valid until the next call, unless a reference is taken */
void blob_release(Blob *b);

/* net.c */

typedef enum { ACCEPTED, DIALED, CLIENT, NEIGHBOUR } Role;

typedef struct Conn {
    Entry by_serial, by_id;
    List all, dirty, link, subs;
    int fd;
    Role role;
    uint32_t events;
    uint64_t serial, waits_for, match_round;
    bool outgoing, closing, eof, shut, broken, blocked, refused, timed_out;
    Str id;
    Buf in;
    List out;
    size_t out_done, backlog;
    uint64_t written, taken;
    int64_t keep_alive, heard_at, progress_at, ping_at, close_at;
} Conn;

extern int64_t now; /* monotonic, in milliseconds */
extern Str self_id;
extern long client_limit;

Conn *conn_by_serial(uint64_t serial);
void conn_queue(Conn *c, Blob *b);
void conn_send(Conn *c, Packet p);
void conn_close(Conn *c);
void conn_refuse(Conn *c, int reason);
void peer_add(Str address);
Conn *peer_calling(Str address);

/* broker.c */

extern List neighbours;
Conn *conn_by_id(Str id);
void on_packet(Conn *c, const Packet *p);
void on_malformed(Conn *c);
void on_end(Conn *c);
void on_socket_closed(Conn *c);

/* subs.c */

bool filter_valid(Str filter);
bool filter_matches(Str filter, Str topic);
void subs_add(Conn *c, Str filter);
bool subs_remove(Conn *c, Str filter);
void subs_clear(Conn *c);
size_t subs_match(Str topic, Conn ***found);

/* store.c */

void on_message(Conn *c, const Packet *p);
void on_request(Conn *c, const Packet *p);
void on_response(Conn *c, const Packet *p);
void on_reqack(Conn *c, const Packet *p);
void on_msgack(const Packet *p);
void store_set_limit(Str payload);
void store_release(Conn *c, Str filter);
void store_resume(Conn *c, bool clean_start);
void store_expire(void);

#endif
