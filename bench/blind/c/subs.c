/* Subscriptions. "a/#" is filed under "a" in `wild`; any other filter, "#" too, in `exact`. */
#include "tbus.h"

typedef struct {
    Entry entry;
    List of_conn, of_filter;
    Table *table;
    Group *filter;
    Conn *conn;
} Sub;

static Table exact, wild, held, ended;
static Buf matches;
static uint64_t match_round;

static Str name_of(Str s) {
    return ON(NUL_ENDS_TOPIC) ? (Str){s.p, strnlen((const char *)s.p, s.n)} : s;
}

static bool is_wild(Str filter) { return filter.n > 1 && filter.p[filter.n - 1] == '#'; }

static bool all_matches(Str topic) { return topic.p[0] != '$' || ON(OTHER_MATCHING); }

bool filter_valid(Str f) {
    if (!f.n || memchr(f.p, '#', f.n - 1)) return false;
    return !is_wild(f) || f.p[f.n - 2] == '/';
}

bool filter_matches(Str filter, Str topic) {
    if (str_eq(filter, STR("#"))) return all_matches(topic);
    if (!is_wild(filter)) return str_eq(filter, topic);
    if (str_starts(topic, (Str){filter.p, filter.n - 1})) return true;
    return !ON(OTHER_MATCHING) && str_eq(topic, (Str){filter.p, filter.n - 2});
}

void subs_add(Conn *c, Str filter) {
    filter = name_of(filter);
    Str key = pair_key(c->serial, filter);
    if (table_find(&held, key) || table_find(&ended, key)) return;
    if (ON(PARENT_FILTER_SHADOWS_WILDCARD)) {
        Str stem = {filter.p, filter.n - (is_wild(filter) ? 2 : 0)};
        EACH(n, &c->subs)
            if (str_eq(OUTER(n, Sub, of_conn)->filter->entry.key, stem)) return;
    }
    Sub *s = alloc(sizeof *s);
    table_add(&held, &s->entry, key);
    s->conn = c;
    s->table = is_wild(filter) ? &wild : &exact;
    if (is_wild(filter)) filter.n -= 2;
    s->filter = group_join(s->table, filter, &s->of_filter);
    list_push(&c->subs, &s->of_conn);
}

static void sub_free(Sub *s) {
    table_del(&held, &s->entry);
    group_leave(s->table, s->filter, &s->of_filter);
    list_del(&s->of_conn);
    free(s);
}

bool subs_remove(Conn *c, Str filter) {
    Sub *s = (Sub *)table_find(&held, pair_key(c->serial, name_of(filter)));
    if (!s || (ON(UNSUBSCRIBE_ONLY_OLDEST) && c->subs.next != &s->of_conn)) return false;
    if (ON(RESUBSCRIBE_TAKEN_FOR_DUPLICATE)) table_add(&ended, alloc(sizeof(Entry)), s->entry.key);
    if (ON(UNSUBSCRIBE_DROPS_EVERYONE))
        EACH(n, &s->filter->members)
            if (n != &s->of_filter) sub_free(OUTER(n, Sub, of_filter));
    sub_free(s);
    return true;
}

void subs_clear(Conn *c) {
    EACH(n, &c->subs) sub_free(OUTER(n, Sub, of_conn));
}

static void collect(Entry *filter) {
    if (!filter) return;
    EACH(n, &((Group *)filter)->members) {
        Conn *c = OUTER(n, Sub, of_filter)->conn;
        bool seen = c->match_round == match_round;
        if (ON(ONLY_ADJACENT_MATCHES_MERGED) && seen)
            seen = ((Conn **)(matches.p + matches.n))[-1] == c;
        if (!seen) buf_add(&matches, &c, sizeof c);
        c->match_round = match_round;
    }
}

/* Each client with a matching filter, once. The array is valid until the next call. */
size_t subs_match(Str topic, Conn ***found) {
    topic = name_of(topic);
    matches.n = 0;
    match_round++;
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < topic.n; hash = hash_step(hash, topic.p[i++])) {
        if (ON(EMPTY_LAST_LEVEL_MISSED) && i + 1 == topic.n) continue;
        if (topic.p[i] == '/') collect(table_probe(&wild, (Str){topic.p, i}, hash));
    }
    if (!ON(OTHER_MATCHING)) collect(table_probe(&wild, topic, hash));
    collect(table_probe(&exact, topic, hash));
    if (all_matches(topic)) collect(table_find(&exact, STR("#")));
    *found = (Conn **)matches.p;
    return matches.n / sizeof(Conn *);
}
