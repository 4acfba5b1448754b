'use strict';

// Stored messages, requests and responses. An item has a `packet`, and a `request` unless it is
// a message. Each item's lifetime is one Timer.

const { Flag } = require('./codec');
const { on } = require('./faults');
const { isWildcard, matches } = require('./topics');

const DEFAULT_LIMIT = 500;
const MAX_DELAY = 2 ** 31 - 1;
const MAX_NUMBER = 0xffff;
const SLAB_SIZE = 1024 * 1024;

// A setTimeout for any u32 of seconds, which is never early.
class Timer {
  constructor(seconds, callback) {
    this.arm(seconds * 1000 + 5, callback);
  }

  arm(ms, callback) {
    this.handle = ms > MAX_DELAY
      ? setTimeout(() => this.arm(ms - MAX_DELAY, callback), MAX_DELAY)
      : setTimeout(callback, ms);
  }

  clear() { clearTimeout(this.handle); }
}

const priority = (item) => (item.packet.flags & Flag.PRIORITY ? 1 : 0);
const laneOf = (item) => 2 * priority(item) + (item.request ? 1 : 0);
const deliveryOrder = (a, b) => priority(b) - priority(a) || a.age - b.age;

class Store {
  limit = DEFAULT_LIMIT;
  lanes = [new Set(), new Set(), new Set(), new Set()]; // In the order of eviction.
  topics = new Map(); // topic -> { items, numbered }
  clock = 0;
  lastNumber = 0;
  slab = null;
  slabAt = 0;

  constructor(onEvicted) {
    this.onEvicted = onEvicted;
  }

  has(item) { return this.lanes[laneOf(item)].has(item); }

  copy(payload) {
    if (!on.slabOverwritten || payload.length > SLAB_SIZE / 8) return Buffer.from(payload);
    this.slab ??= Buffer.alloc(SLAB_SIZE);
    if (this.slabAt + payload.length > SLAB_SIZE) this.slabAt = 0;
    const start = this.slabAt;
    this.slabAt += payload.copy(this.slab, start);
    return this.slab.subarray(start, this.slabAt);
  }

  add(item) {
    const { topic, payload } = item.packet;
    item.packet.payload = this.copy(payload); // Lets go of the chunk that it came in.
    item.age = ++this.clock;
    this.lanes[laneOf(item)].add(item);
    if (topic !== undefined) {
      if (!this.topics.has(topic)) {
        this.topics.set(topic, { items: new Set(), numbered: new Map() });
      }
      const { items, numbered } = this.topics.get(topic);
      items.add(item);
      if (item.number) numbered.set(item.number, item);
    }
    if (this.trim() && on.newcomerLostOnEviction) this.remove(item);
  }

  addMessage(packet, publisher) {
    const number = on.numberPerConnection
      ? (publisher.stored++ % MAX_NUMBER) + 1
      : this.freeNumber(packet.topic);
    this.acknowledge(packet.topic, number);
    const item = { packet, number };
    item.timer = new Timer(packet.props.timeout, () => this.expire(item));
    this.add(item);
    return item;
  }

  expire(item) {
    if (!on.expiryFromHeadOnly) {
      this.remove(item);
      return;
    }
    item.expired = true;
    for (const first of this.topics.get(item.packet.topic)?.items ?? []) {
      if (!first.expired) break;
      this.remove(first);
    }
  }

  // Numbers go round, so that a late MSGACK does not meet a newer message.
  freeNumber(topic) {
    if (on.numberNeverWraps) return ++this.lastNumber;
    const taken = this.topics.get(topic)?.numbered;
    if (taken?.size >= MAX_NUMBER) return undefined;
    do this.lastNumber = (this.lastNumber % MAX_NUMBER) + 1;
    while (!on.numberReusedWhileTaken && taken?.has(this.lastNumber));
    return this.lastNumber;
  }

  acknowledge(topic, number) {
    const item = this.topics.get(topic)?.numbered.get(number);
    if (item) this.remove(item);
  }

  remove(item) {
    if (!this.lanes[laneOf(item)].delete(item)) return;
    item.timer?.clear();
    const entry = this.topics.get(item.packet.topic);
    if (!entry) return;
    entry.items.delete(item);
    entry.numbered.delete(item.number);
    if (!entry.items.size) this.topics.delete(item.packet.topic);
  }

  setLimit(limit) {
    this.limit = limit;
    this.trim();
  }

  // Evicts down to the limit, and says whether anything went.
  trim() {
    let evicted = false;
    const groups = on.limitPerPriority
      ? [this.lanes.slice(0, 2), this.lanes.slice(2)]
      : [this.lanes];
    for (const lanes of groups) {
      let excess = lanes.reduce((sum, lane) => sum + lane.size, 0) - this.limit;
      for (const lane of lanes) {
        if (excess <= 0) break;
        for (const item of lane) {
          this.remove(item);
          this.onEvicted(item);
          evicted = true;
          if (--excess === 0) break;
        }
      }
    }
    return evicted;
  }

  // The messages and requests that a filter matches, in the order of delivery.
  matching(filter, test = matches) {
    const topics = isWildcard(filter)
      ? [...this.topics.keys()].filter((topic) => test(filter, topic))
      : [filter];
    if (on.storeScanEndsEarly && topics.length > 1) {
      const all = [...this.topics.keys()];
      const start = all.indexOf(topics[0]);
      const gap = topics.findIndex((topic, i) => topic !== all[start + i]);
      if (gap > 0) topics.length = gap;
    }
    return topics.flatMap((topic) => [...this.topics.get(topic)?.items ?? []]).sort(deliveryOrder);
  }
}

module.exports = { Store, Timer, deliveryOrder };
