'use strict';

// Packets to and from bytes.

const { isUtf8 } = require('node:buffer');
const { on } = require('./faults');

const Type = {
  CONNECT: 1, CONNACK: 2, PUBLISH: 3, MSGACK: 4, REQACK: 5, BULK: 6, SUBSCRIBE: 8, SUBACK: 9,
  UNSUBSCRIBE: 10, UNSUBACK: 11, PINGREQ: 12, PINGRESP: 13, DISCONNECT: 14,
};
const Flag = { CLEAN_START: 1, BROKER: 2, REQUEST: 1, PRIORITY: 2, RESPONSE: 4 };
const Reason = {
  OK: 0, NOT_SUBSCRIBED: 17, ERROR: 128, MALFORMED: 129, FULL: 131, ID_IN_USE: 132,
  SILENT: 141, BAD_FILTER: 143,
};
const State = { DELIVERED: 2, CANCELED: 6, EVICTED: 10 };

const PROPERTIES = new Map([
  [0x02, ['timeout', 'u32']],
  [0x08, ['destination', 'string']],
  [0x09, ['packetId', 'u16']],
  [0x1c, ['servers', 'string']],
  [0x1f, ['text', 'string']],
  [0x2b, ['messageId', 'u16']],
  [0x2c, ['topic', 'string']],
  [0x2d, ['state', 'u8']],
]);

class Malformed extends Error {}
class BadText extends Malformed {}

class Reader {
  constructor(buffer) {
    this.buffer = buffer;
    this.at = 0;
    this.end = buffer.length;
  }

  get left() { return this.end - this.at; }

  skip(count) {
    if (count > this.left) throw new Malformed('a field is cut off');
    this.at += count;
    return this.at - count;
  }

  u8() { return this.buffer[this.skip(1)]; }
  u16() { return this.buffer.readUInt16BE(this.skip(2)); }
  u32() { return this.buffer.readUInt32BE(this.skip(4)); }
  bytes(count) { return this.buffer.subarray(this.skip(count), this.at); }

  // With `partial`, a varint whose end has not come yet gives -1.
  varint(partial = false) {
    let value = 0;
    for (let shift = 0; shift < 28; shift += 7) {
      if (partial && !this.left && !(on.splitLengthRefused && shift)) return -1;
      const byte = this.u8();
      value |= (byte & 0x7f) << shift;
      if (byte === 0 && shift) throw new Malformed('a padded length');
      if (byte < 0x80) return value;
    }
    throw new Malformed('a length of more than four bytes');
  }

  string() {
    const start = this.skip(this.varint());
    const text = this.buffer.toString('utf8', start, this.at);
    // Bad bytes decode to U+FFFD, which may also have been sent as such.
    const suspect = !on.lenientUtf8 && text.includes('\ufffd');
    if (suspect && !isUtf8(this.buffer.subarray(start, this.at))) {
      throw new (on.badUtf8SkipsConnack ? BadText : Malformed)('a string is not UTF-8');
    }
    return text;
  }

  properties(allowed, required = []) {
    const length = this.varint();
    if (length > this.left) throw new Malformed('the properties are cut off');
    const bodyEnd = this.end;
    const blockEnd = this.at + length;
    if (!on.propertyOverrunsBlock) this.end = blockEnd;
    const props = {};
    while (this.at < blockEnd) {
      const [name, kind] = PROPERTIES.get(this.u8()) ?? [];
      if (!allowed.includes(name) || name in props) throw new Malformed('a misplaced property');
      props[name] = this[kind]();
    }
    this.end = bodyEnd;
    if (required.some((name) => !(name in props))) throw new Malformed('a missing property');
    return props;
  }
}

function readPublish(reader, flags) {
  const request = flags & Flag.REQUEST;
  const response = flags & Flag.RESPONSE;
  if (request && response) throw new Malformed('both Request and Response');
  const required = response ? ['destination', 'packetId'] : request ? ['packetId'] : [];
  return {
    topic: response ? undefined : reader.string(),
    props: reader.properties(['timeout', 'destination', 'packetId'], required),
    payload: reader.bytes(reader.left),
  };
}

function readBulk(reader, packets = []) {
  while (reader.left) {
    const first = reader.u8();
    if (first >> 4 === Type.BULK || first >> 4 === Type.CONNECT) {
      throw new Malformed('a BULK cannot hold this packet');
    }
    packets.push(decode(first, reader.bytes(reader.varint())));
    if (on.recursiveBulk) return readBulk(reader, packets);
  }
  return packets;
}

const readFilter = (r) => ({ packetId: r.u16(), filter: r.string() });
const readAck = (r) => ({ packetId: r.u16(), props: r.properties(['text']), reason: r.u16() });

const BODIES = {
  [Type.CONNECT]: (r) => ({ keepAlive: r.u16(), id: r.string() }),
  [Type.CONNACK]: (r) => ({ reason: r.u8(), props: r.properties(['servers', 'text']) }),
  [Type.PUBLISH]: readPublish,
  [Type.MSGACK]: (r) => ({ props: r.properties(['messageId', 'topic'], ['topic']) }),
  [Type.REQACK]: (r) => ({
    props: r.properties(['destination', 'packetId', 'topic', 'state'], ['packetId', 'state']),
  }),
  [Type.BULK]: (r) => ({ packets: readBulk(r) }),
  [Type.SUBSCRIBE]: readFilter,
  [Type.SUBACK]: readAck,
  [Type.UNSUBSCRIBE]: readFilter,
  [Type.UNSUBACK]: readAck,
  [Type.PINGREQ]: () => ({}),
  [Type.PINGRESP]: () => ({}),
  [Type.DISCONNECT]: (r) => ({ reason: r.u16(), props: r.properties(['text']) }),
};
const FLAG_BITS = { [Type.CONNECT]: 3, [Type.PUBLISH]: 7 };

function decode(first, body) {
  const type = first >> 4;
  const flags = first & 15;
  if (!BODIES[type]) throw new Malformed('a reserved type');
  if (flags & ~(FLAG_BITS[type] ?? 0)) throw new Malformed('a reserved flag');
  const reader = new Reader(body);
  const packet = BODIES[type](reader, flags);
  if (reader.left) throw new Malformed('bytes are left over');
  packet.type = type;
  packet.flags = flags;
  return packet;
}

// Cuts a stream into packets. Chunks are joined only once they can complete one.
class Parser {
  head = Buffer.alloc(0);
  chunks = [];
  size = 0;
  needed = 1;
  lastType = 0;

  push(chunk) {
    this.chunks.push(chunk);
    this.size += chunk.length;
  }

  next(maxPacket) {
    while (this.size >= this.needed) {
      if (this.head.length < this.needed) {
        this.head = Buffer.concat([this.head, ...this.chunks]);
        this.chunks = [];
      }
      const reader = new Reader(this.head);
      const first = reader.u8();
      this.lastType = first >> 4;
      const length = reader.varint(true);
      this.needed = length < 0 ? this.head.length + 1 : reader.at + length;
      if (this.needed > maxPacket) throw new Malformed('the packet is too large');
      const awaited = on.headerSizeAssumed && length >= 0 ? 2 + length : this.needed;
      if (awaited > this.head.length) {
        this.needed = awaited;
        continue;
      }
      const body = reader.bytes(length);
      this.head = this.head.subarray(this.needed);
      this.size -= this.needed;
      this.needed = 1;
      return decode(first, body);
    }
    return null;
  }
}

// A packet is written as a flat list of pieces, bytes as numbers and the rest as strings or
// Buffers, so that it takes one allocation.
const sizeOf = (piece) => (typeof piece === 'number' ? 1 : Buffer.byteLength(piece));
const total = (pieces) => pieces.reduce((sum, piece) => sum + sizeOf(piece), 0);
const varint = (n) => (n > 0x7f ? [(n & 0x7f) | 0x80, ...varint(n >>> 7)] : [n]);
const sized = (pieces) => [...varint(total(pieces)), ...pieces];

const put = {
  u8: (n) => [n],
  u16: (n) => [n >> 8, n],
  u32: (n) => [n >>> 24, n >> 16, n >> 8, n],
  string: (text) => (on.lengthInCharacters ? [...varint(text.length), text] : sized([text])),
};

function block(props) {
  const pieces = [];
  PROPERTIES.forEach(([name, kind], id) => {
    if (props[name] !== undefined) pieces.push(id, ...put[kind](props[name]));
  });
  return on.blockLengthOneByte ? [total(pieces), ...pieces] : sized(pieces);
}

function frame(type, flags, ...fields) {
  const body = [];
  for (const field of fields) body.push(...field);
  const pieces = sized(body);
  const bytes = Buffer.allocUnsafe(1 + total(pieces));
  bytes[0] = (type << 4) | flags;
  let at = 1;
  for (const piece of pieces) {
    if (typeof piece === 'number') bytes[at++] = piece;
    else at += typeof piece === 'string' ? bytes.write(piece, at) : piece.copy(bytes, at);
  }
  return bytes;
}

const encode = {
  connect: (flags, keepAlive, id) => frame(Type.CONNECT, flags, put.u16(keepAlive), put.string(id)),
  connack: (reason, props = {}) => frame(Type.CONNACK, 0, put.u8(reason), block(props)),
  publish: ({ flags, topic, props, payload }) => (topic === undefined
    ? frame(Type.PUBLISH, flags, block(props), [payload])
    : frame(Type.PUBLISH, flags, put.string(topic), block(props), [payload])),
  msgack: (props) => frame(Type.MSGACK, 0, block(props)),
  reqack: (props) => frame(Type.REQACK, 0, block(props)),
  subscribe: (id, filter) => frame(Type.SUBSCRIBE, 0, put.u16(id), put.string(filter)),
  suback: (id, reason) => frame(Type.SUBACK, 0, put.u16(id), block({}), put.u16(reason)),
  unsuback: (id, reason) => frame(Type.UNSUBACK, 0, put.u16(id), block({}), put.u16(reason)),
  pingreq: () => frame(Type.PINGREQ, 0),
  pingresp: () => frame(Type.PINGRESP, 0),
  disconnect: (reason, text) => frame(Type.DISCONNECT, 0, put.u16(reason), block({ text })),
};

// The number in a payload that is one string of digits, or null.
function decodeLimit(payload) {
  try {
    const reader = new Reader(payload);
    const text = reader.string();
    return !reader.left && text && !/[^0-9]/.test(text) ? Number(text) : null;
  } catch (error) {
    if (error instanceof Malformed) return null;
    throw error;
  }
}

module.exports = { Type, Flag, Reason, State, Malformed, BadText, Parser, encode, decodeLimit };
