/* Strings, buffers, lists and hash tables. */
#include "tbus.h"
#include <stdio.h>

static void *checked(void *p) {
    if (!p) {
        fputs("out of memory\n", stderr);
        exit(1);
    }
    return p;
}

void *alloc(size_t n) { return checked(n < PTRDIFF_MAX ? calloc(1, n + 1) : NULL); }

Str str_dup(Str s) {
    uint8_t *copy = alloc(s.n);
    if (s.n) memcpy(copy, s.p, s.n);
    return (Str){copy, s.n};
}

void str_free(Str *s) {
    free((void *)s->p);
    *s = (Str){0};
}

bool str_starts(Str s, Str prefix) {
    return s.n >= prefix.n && (!prefix.n || !memcmp(s.p, prefix.p, prefix.n));
}

bool str_eq(Str a, Str b) { return a.n == b.n && str_starts(a, b); }

void buf_reserve(Buf *b, size_t more) {
    if (b->cap - b->n >= more) return;
    b->cap = b->n + more > b->cap * 2 ? b->n + more : b->cap * 2;
    b->p = checked(more < PTRDIFF_MAX ? realloc(b->p, b->cap) : NULL);
}

void buf_add(Buf *b, const void *p, size_t n) {
    if (!n) return;
    buf_reserve(b, n);
    memcpy(b->p + b->n, p, n);
    b->n += n;
}

void buf_free(Buf *b) {
    free(b->p);
    *b = (Buf){0};
}

/* Links node in ahead of head, which is the end of head's list. */
void list_push(List *head, List *node) {
    *node = (List){head->prev, head};
    head->prev->next = node;
    head->prev = node;
}

void list_del(List *node) {
    node->prev->next = node->next;
    node->next->prev = node->prev;
    list_init(node);
}

static uint64_t hash_of(Str s) {
    uint64_t h = HASH_START;
    for (size_t i = 0; i < s.n; i++) h = hash_step(h, s.p[i]);
    return h;
}

static Entry **slot(const Table *t, uint64_t hash) {
    return &t->slots[(hash ^ hash >> 32) & (t->size - 1)];
}

static void chain(Table *t, Entry *e) {
    e->next = *slot(t, e->hash);
    *slot(t, e->hash) = e;
}

Entry *table_probe(const Table *t, Str key, uint64_t hash) {
    Entry *e = t->size ? *slot(t, hash) : NULL;
    while (e && !(e->hash == hash && str_eq(e->key, key))) e = e->next;
    return e;
}

Entry *table_find(const Table *t, Str key) { return table_probe(t, key, hash_of(key)); }

void table_add(Table *t, Entry *e, Str key) {
    if (t->count >= t->size) {
        Table old = *t;
        t->size = old.size ? old.size * 2 : 64;
        t->slots = alloc(t->size * sizeof *t->slots);
        for (size_t i = 0; i < old.size; i++)
            for (Entry *at = old.slots[i], *next; at; at = next) {
                next = at->next;
                chain(t, at);
            }
        free(old.slots);
    }
    e->key = str_dup(key);
    e->hash = hash_of(key);
    chain(t, e);
    t->count++;
}

/* Does nothing to an entry that is in no table. */
void table_del(Table *t, Entry *e) {
    if (!e->key.p) return;
    Entry **at = slot(t, e->hash);
    while (*at != e) at = &(*at)->next;
    *at = e->next;
    t->count--;
    str_free(&e->key);
}

Group *group_join(Table *t, Str name, List *node) {
    Group *g = (Group *)table_find(t, name);
    if (!g) {
        g = alloc(sizeof *g);
        list_init(&g->members);
        table_add(t, &g->entry, name);
    }
    list_push(&g->members, node);
    g->count++;
    return g;
}

void group_leave(Table *t, Group *g, List *node) {
    list_del(node);
    if (--g->count) return;
    table_del(t, &g->entry);
    free(g);
}

/* A table key made of both; valid until the next call. */
Str pair_key(uint64_t number, Str text) {
    static Buf key;
    key.n = 0;
    buf_add(&key, &number, sizeof number);
    buf_add(&key, text.p, text.n);
    return buf_str(&key);
}
