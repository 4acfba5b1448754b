/* The Scanner of scanner.py in C, which says what each method gives. The broker runs without it.
 *
 * It keeps no state of its own, and decides nothing: whatever it does not recognise is left to the
 * codec. All reading goes through `take`, which checks the bounds. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

enum { TYPE_MASK = 0xF0, VARINT_BYTES = 4, TIMEOUT_BYTES = 4, PACKET_ID_BYTES = 2 };
enum { PUBLISH_FIELDS = 8 };
static const long long TALLY_UNIT = 1LL << 40;

typedef unsigned char Byte;
typedef struct { const Byte *at, *end; } Span;  /* `at` is NULL for one that is absent */

typedef struct {
    PyObject_HEAD
    PyObject *regions, *exact, *by_parent, *everything, *longest_name;
    Byte separator, wildcard, system_prefix;
    Byte publish, request, response, priority;  /* the first byte, and its flags */
    Byte timeout, destination, packet_id;       /* the ids of properties */
    int is_little_endian, is_high_first;
} Scanner;

typedef struct { Byte first; Span topic, properties, payload; } Publish;
typedef struct { Span timeout, destination, packet_id; } Properties;

/* Spans */

static Py_ssize_t size_of(Span span) { return span.at ? span.end - span.at : 0; }

static bool is_same(Span a, Span b) {
    return size_of(a) == size_of(b) && (!size_of(a) || !memcmp(a.at, b.at, size_of(a)));
}

static PyObject *bytes_of(Span span) {
    return PyBytes_FromStringAndSize((const char *)span.at, size_of(span));
}

static Span span_of(PyObject *bytes) {
    const Byte *at = (const Byte *)PyBytes_AS_STRING(bytes);
    return (Span){at, at + PyBytes_GET_SIZE(bytes)};
}

static bool take(Span *from, Py_ssize_t size, Span *part) {
    if (size > size_of(*from)) return false;
    *part = (Span){from->at, from->at + size};
    from->at += size;
    return true;
}

/* Reading packets */

/* A varint in its shortest form, and the bytes that it counts. */
static bool take_block(const Scanner *self, Span *from, Span *block) {
    Py_ssize_t size = 0;
    Span byte;
    for (int place = 0; place < VARINT_BYTES && take(from, 1, &byte); place++) {
        Py_ssize_t group = *byte.at & 0x7F;
        size = self->is_high_first ? size << 7 | group : size | group << 7 * place;
        if (*byte.at < 0x80) return (!place || size >> 7 * place) && take(from, size, block);
    }
    return false;
}

static bool take_frame(const Scanner *self, Span *from, Byte *first, Span *body) {
    Span header;
    if (!take(from, 1, &header)) return false;
    *first = *header.at;
    return take_block(self, from, body);
}

static bool read_publish(const Scanner *self, Byte first, Span body, Publish *packet) {
    *packet = (Publish){.first = first};
    if ((first & TYPE_MASK) != self->publish) return false;
    if (!(first & self->response) && !take_block(self, &body, &packet->topic)) return false;
    if (!take_block(self, &body, &packet->properties)) return false;
    packet->payload = body;
    return true;
}

/* A request or a response, as `flag` says, with nothing that plain TBus does not have. */
static bool take_plain(const Scanner *self, Span *from, Byte flag, Publish *packet,
                       Properties *found) {
    Byte first;
    Span body, id;
    if (!take_frame(self, from, &first, &body) || !read_publish(self, first, body, packet)) {
        return false;
    }
    *found = (Properties){0};
    for (Span rest = packet->properties; take(&rest, 1, &id);) {
        bool is_read =
            *id.at == self->timeout && !found->timeout.at
                ? take(&rest, TIMEOUT_BYTES, &found->timeout)
            : *id.at == self->packet_id && !found->packet_id.at
                ? take(&rest, PACKET_ID_BYTES, &found->packet_id)
                : *id.at == self->destination && !found->destination.at &&
                      take_block(self, &rest, &found->destination);
        if (!is_read) return false;
    }
    return (first & ~self->priority) == (self->publish | flag) && found->packet_id.at;
}

static PyObject *number_of(const Scanner *self, Span span) {
    if (!span.at) Py_RETURN_NONE;
    unsigned long value = 0;
    for (Py_ssize_t i = 0; i < size_of(span); i++) {
        value = value << 8 | (self->is_little_endian ? span.end[-1 - i] : span.at[i]);
    }
    return PyLong_FromUnsignedLong(value);
}

/* NULL without an error set if it is not UTF-8. */
static PyObject *text_of(Span span) {
    PyObject *text = PyUnicode_DecodeUTF8((const char *)span.at, size_of(span), NULL);
    if (!text && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) PyErr_Clear();
    return text;
}

static bool is_valid_topic(const Scanner *self, Span topic) {
    if (!size_of(topic) || memchr(topic.at, self->wildcard, size_of(topic))) return false;
    Byte bits = 0;
    for (const Byte *at = topic.at; at < topic.end; at++) bits |= *at;
    if (bits < 0x80) return true;
    PyObject *text = text_of(topic);
    Py_XDECREF(text);
    return text != NULL;
}

/* Regions.of. The result lies in the topic or in a filter, and lasts until Python code runs. */
static PyObject *look_up(PyObject *table, Span text) {
    PyObject *key = PyDict_GET_SIZE(table) ? bytes_of(text) : NULL;
    PyObject *found = key ? PyDict_GetItemWithError(table, key) : NULL;
    Py_XDECREF(key);
    return found && PyBytes_Check(found) ? found : NULL;
}

static Span region_of(const Scanner *self, Span topic, Py_ssize_t longest) {
    if (size_of(topic) > longest || *topic.at == self->system_prefix) return topic;
    PyObject *found = look_up(self->exact, topic);
    for (const Byte *end = topic.end; !found; end--) {
        if (end == topic.end || *end == self->separator) {
            found = look_up(self->by_parent, (Span){topic.at, end});
        }
        if (end == topic.at) break;
    }
    return span_of(found ? found : self->everything);
}

/* Writing packets */

static Py_ssize_t block_size(Py_ssize_t size) {
    return size + 1 + (size >> 7 > 0) + (size >> 14 > 0) + (size >> 21 > 0);
}

static Byte *put(Byte *out, Span span) {
    if (size_of(span)) memcpy(out, span.at, size_of(span));
    return out + size_of(span);
}

static Byte *put_length(const Scanner *self, Byte *out, Py_ssize_t size) {
    int last = (int)(block_size(size) - size) - 1;
    for (int i = 0; i <= last; i++) {
        *out++ = (size >> 7 * (self->is_high_first ? last - i : i) & 0x7F) | (i < last) << 7;
    }
    return out;
}

/* The request with a ResponseDestination, and its properties in the order of their ids. */
static PyObject *stamped(const Scanner *self, Publish packet, Properties found, Span destination) {
    Py_ssize_t properties = size_of(packet.properties) + 1 + block_size(size_of(destination));
    Py_ssize_t body =
        block_size(size_of(packet.topic)) + block_size(properties) + size_of(packet.payload);
    PyObject *frame = PyBytes_FromStringAndSize(NULL, 1 + block_size(body));
    if (!frame) return NULL;
    Byte *out = (Byte *)PyBytes_AS_STRING(frame);
    *out++ = packet.first;
    out = put_length(self, put_length(self, out, body), size_of(packet.topic));
    out = put_length(self, put(out, packet.topic), properties);
    const Byte ids[] = {self->timeout, self->packet_id, self->destination};
    const Span values[] = {found.timeout, found.packet_id, destination};
    for (int rank = 0; rank < 3; rank++) {
        for (int i = 0; i < 3; i++) {
            int lower = (ids[0] < ids[i]) + (ids[1] < ids[i]) + (ids[2] < ids[i]);
            if (lower != rank || !values[i].at) continue;
            *out++ = ids[i];
            if (ids[i] == self->destination) out = put_length(self, out, size_of(destination));
            out = put(out, values[i]);
        }
    }
    put(out, packet.payload);
    return frame;
}

/* The methods */

/* Takes over `item`, which may be NULL after an error. */
static void append(PyObject *list, PyObject *item) {
    if (item) PyList_Append(list, item);
    Py_XDECREF(item);
}

static PyObject *unless_failed(PyObject *result) {
    if (PyErr_Occurred()) Py_CLEAR(result);
    return result;
}

static bool slice(PyObject *data, Py_ssize_t start, Py_ssize_t stop, Span *part) {
    Span whole = span_of(data);
    if (start < 0 || start > stop || stop > size_of(whole)) {
        PyErr_SetString(PyExc_ValueError, "the range lies outside the data");
        return false;
    }
    *part = (Span){whole.at + start, whole.at + stop};
    return true;
}

typedef struct { Byte first; Span properties, region; } Key;

static PyObject *run_of(const Scanner *self, Key key, Py_ssize_t start, Py_ssize_t stop) {
    bool is_message = !(key.first & (self->request | self->response));
    Py_ssize_t size = size_of(key.properties);
    PyObject *head = PyBytes_FromStringAndSize(NULL, 1 + (is_message ? block_size(size) : 0));
    if (!head) return NULL;
    Byte *out = (Byte *)PyBytes_AS_STRING(head);
    *out++ = key.first;
    if (is_message) put(put_length(self, out, size), key.properties);
    return Py_BuildValue("(NN)nn", head, bytes_of(key.region), start, stop);
}

static PyObject *runs(Scanner *self, PyObject *arguments) {
    PyObject *data;
    Py_ssize_t start, max_packet;
    Span rest, body;
    if (!PyArg_ParseTuple(arguments, "Snn", &data, &start, &max_packet)) return NULL;
    if (!slice(data, start, PyBytes_GET_SIZE(data), &rest)) return NULL;
    PyObject *limit = PyObject_GetAttr(self->regions, self->longest_name);
    Py_ssize_t longest = limit ? PyLong_AsSsize_t(limit) : 0, stop = start, end = start;
    Py_XDECREF(limit);
    PyObject *found = PyList_New(0);
    Key run = {0};
    while (!PyErr_Occurred()) {
        Key key = {0};
        Publish packet;
        if (!take_frame(self, &rest, &key.first, &body)) break;
        if (body.end - span_of(data).at - stop > max_packet) break;
        end = body.end - span_of(data).at;
        if (!read_publish(self, key.first, body, &packet)) break;
        if (!(key.first & self->response)) {
            if (!is_valid_topic(self, packet.topic)) break;
            key.region = region_of(self, packet.topic, longest);
            if (!(key.first & self->request)) key.properties = packet.properties;
        }
        bool goes_on = key.first == run.first && is_same(key.region, run.region) &&
                       is_same(key.properties, run.properties);
        if (!goes_on && stop > start) {
            append(found, run_of(self, run, start, stop));
            start = stop;
        }
        run = key;
        stop = end;
    }
    if (stop > start && !PyErr_Occurred()) append(found, run_of(self, run, start, stop));
    if (end > stop && !PyErr_Occurred()) append(found, Py_BuildValue("Onn", Py_None, stop, end));
    return unless_failed(found);
}

static PyObject *requests(Scanner *self, PyObject *arguments) {
    PyObject *data;
    Py_ssize_t start, stop, size;
    const char *text;
    Span rest;
    if (!PyArg_ParseTuple(arguments, "Snns#", &data, &start, &stop, &text, &size)) return NULL;
    if (!slice(data, start, stop, &rest)) return NULL;
    Span destination = {(const Byte *)text, (const Byte *)text + size};
    PyObject *found = PyList_New(0);
    Publish packet;
    Properties its;
    while (!PyErr_Occurred() && take_plain(self, &rest, self->request, &packet, &its) &&
           !its.destination.at) {
        append(found, Py_BuildValue("NNNNn", number_of(self, its.packet_id),
                                    number_of(self, its.timeout), bytes_of(packet.topic),
                                    stamped(self, packet, its, destination),
                                    rest.at - span_of(data).at));
    }
    return unless_failed(found);
}

static PyObject *responses(Scanner *self, PyObject *arguments) {
    PyObject *data, *destination = NULL;
    Py_ssize_t start, stop;
    Span rest, last = {0};
    if (!PyArg_ParseTuple(arguments, "Snn", &data, &start, &stop)) return NULL;
    if (!slice(data, start, stop, &rest)) return NULL;
    PyObject *found = PyList_New(0);
    Publish packet;
    Properties its;
    while (!PyErr_Occurred() && take_plain(self, &rest, self->response, &packet, &its) &&
           its.destination.at) {
        if (!destination || !is_same(last, its.destination)) {
            Py_XSETREF(destination, text_of(last = its.destination));
        }
        if (!destination) break;
        append(found, Py_BuildValue("ONn", destination, number_of(self, its.packet_id),
                                    rest.at - span_of(data).at));
    }
    Py_XDECREF(destination);
    return unless_failed(found);
}

static PyObject *tally(Scanner *self, PyObject *arguments) {
    PyObject *data, *by_topic;
    Py_ssize_t start, stop, count = 0;
    Span rest, body;
    if (!PyArg_ParseTuple(arguments, "SnnO!", &data, &start, &stop, &PyDict_Type, &by_topic) ||
        !slice(data, start, stop, &rest)) {
        return NULL;
    }
    Byte first;
    Publish packet;
    for (const Byte *at = rest.at; !PyErr_Occurred() && take_frame(self, &rest, &first, &body) &&
                                   read_publish(self, first, body, &packet);
         at = rest.at, count++) {
        PyObject *topic = bytes_of(packet.topic);
        if (!topic) break;
        PyObject *before = PyDict_GetItemWithError(by_topic, topic);
        unsigned long long sum = before ? PyLong_AsUnsignedLongLong(before) : 0;
        PyObject *after = PyLong_FromUnsignedLongLong(sum + TALLY_UNIT + (rest.at - at));
        if (after && !PyErr_Occurred()) PyDict_SetItem(by_topic, topic, after);
        Py_XDECREF(after);
        Py_DECREF(topic);
    }
    return unless_failed(PyLong_FromSsize_t(count));
}

/* The type and the module */

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"regions", "separator", "wildcard", "system_prefix", "publish",
                            "request", "response", "priority", "timeout", "destination",
                            "packet_id", "is_little_endian", "is_high_first", NULL};
    Scanner *self = (Scanner *)type->tp_alloc(type, 0);
    PyObject *regions;
    if (self &&
        PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O$cccbbbbbbbpp", names, &regions, &self->separator,
            &self->wildcard, &self->system_prefix, &self->publish, &self->request, &self->response,
            &self->priority, &self->timeout, &self->destination, &self->packet_id,
            &self->is_little_endian, &self->is_high_first) &&
        (self->regions = Py_NewRef(regions)) &&
        (self->exact = PyObject_GetAttrString(regions, "exact")) &&
        (self->by_parent = PyObject_GetAttrString(regions, "by_parent")) &&
        (self->longest_name = PyUnicode_InternFromString("longest")) &&
        (self->everything = bytes_of((Span){&self->wildcard, &self->wildcard + 1})) &&
        !(PyDict_Check(self->exact) && PyDict_Check(self->by_parent))) {
        PyErr_SetString(PyExc_TypeError, "the tables of the regions must be dicts");
    }
    return unless_failed((PyObject *)self);
}

static void destroy(Scanner *self) {
    Py_XDECREF(self->regions);
    Py_XDECREF(self->exact);
    Py_XDECREF(self->by_parent);
    Py_XDECREF(self->everything);
    Py_XDECREF(self->longest_name);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"runs", (PyCFunction)runs, METH_VARARGS, NULL},
    {"requests", (PyCFunction)requests, METH_VARARGS, NULL},
    {"responses", (PyCFunction)responses, METH_VARARGS, NULL},
    {"tally", (PyCFunction)tally, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject scanner_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "_speedups.Scanner",
    .tp_basicsize = sizeof(Scanner),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_speedups", .m_size = -1};

PyMODINIT_FUNC PyInit__speedups(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &scanner_type) == 0) {
        PyModule_AddIntMacro(module, PUBLISH_FIELDS);
    }
    return unless_failed(module);
}
