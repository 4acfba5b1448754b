'use strict';

// What each packet does.

const { Type, Flag, Reason, encode, decodeLimit } = require('./codec');
const { on } = require('./faults');
const { Mesh } = require('./mesh');
const { Requests } = require('./requests');
const { Store } = require('./store');
const { Trie, validTopic, validFilter, matches } = require('./topics');

const LIMIT_TOPIC = '$memoryLimit';
const REPLAY_BATCH = 20;

const EITHER = {
  [Type.PUBLISH]: 'publish',
  [Type.REQACK]: 'reqack',
  [Type.PINGREQ]: 'ping',
};
const HANDLERS = {
  accepted: { [Type.CONNECT]: 'connect' },
  dialed: { [Type.CONNACK]: 'connack' },
  client: { ...EITHER, [Type.SUBSCRIBE]: 'subscribe', [Type.UNSUBSCRIBE]: 'unsubscribe' },
  neighbor: {
    ...EITHER,
    [Type.SUBSCRIBE]: 'fetch',
    [Type.MSGACK]: 'msgack',
    [Type.SUBACK]: 'ignore',
    [Type.PINGRESP]: 'ignore',
  },
};

const forClient = (packet) => encode.publish(
  on.noEcho ? { ...packet, props: { ...packet.props, timeout: undefined } } : packet,
);
const numbered = ({ flags, topic, props, payload }, packetId) => encode.publish(
  { flags, topic, props: { timeout: props.timeout, packetId }, payload },
);

function replayOrder(items) {
  if (!on.replayBatchesReversed) return items;
  const batches = [];
  while (items.length) batches.unshift(items.splice(0, REPLAY_BATCH));
  return batches.flat();
}

class Broker {
  clients = new Map();
  placesTaken = 0;
  subscriptions = new Trie();
  sender = null; // The connection whose packet is being handled.
  serial = 0;
  turn = 0;

  constructor(id, clientLimit) {
    this.id = id;
    this.clientLimit = clientLimit;
    this.store = new Store(({ request }) => request && this.requests.evicted(request));
    this.mesh = new Mesh(this);
    this.requests = new Requests(this);
  }

  handle(connection, packet) {
    const again = on.secondConnectAccepted && packet.type === Type.CONNECT
      && connection.role === 'client';
    const handler = again ? 'reconnect' : HANDLERS[connection.role][packet.type];
    if (on.placeFreedTwice && packet.type === Type.DISCONNECT && connection.role === 'client') {
      this.placesTaken--;
    }
    this.sender = connection;
    try {
      if (packet.type === Type.DISCONNECT) connection.close();
      else if (handler) this[handler](connection, packet);
      else connection.refuse(Reason.ERROR, 'an unexpected packet');
    } finally {
      this.sender = null;
    }
  }

  ignore() {}
  reconnect(connection) { connection.send(encode.connack(Reason.OK)); }
  ping(connection) { connection.send(encode.pingresp()); }
  connack(connection, packet) { this.mesh.answered(connection, packet); }
  reqack(connection, { props }) { this.requests.acknowledge(connection, props); }
  msgack(_, { props }) { this.store.acknowledge(props.topic, props.messageId); }

  connect(connection, { id, flags, keepAlive }) {
    connection.id = id;
    if (!id) {
      connection.close(encode.connack(Reason.MALFORMED));
    } else if (this.clients.has(id) || this.mesh.neighbors.has(id)) {
      connection.close(encode.connack(Reason.ID_IN_USE));
    } else if (flags & Flag.BROKER) {
      this.mesh.accept(connection, keepAlive);
    } else if (this.placesTaken >= this.clientLimit) {
      connection.close(encode.connack(Reason.FULL, { servers: this.mesh.list() }));
    } else {
      this.clients.set(id, connection);
      this.placesTaken++;
      connection.cleanStart = Boolean(flags & Flag.CLEAN_START);
      connection.establish('client', keepAlive);
      if (on.resumeBeforeConnack) this.requests.resume(connection);
      connection.send(encode.connack(Reason.OK));
      if (!on.resumeBeforeConnack) this.requests.resume(connection);
    }
  }

  forget(connection) {
    if (connection.role === 'client') {
      this.clients.delete(connection.id);
      if (!(on.resetLeaksPlace && connection.broken)) this.placesTaken--;
      if (!(on.resetKeepsSubscriptions && connection.broken)) {
        this.subscriptions.removeAll(connection.filters, connection);
      }
      connection.filters.clear();
      this.requests.suspend(connection);
    } else if (connection.role !== 'accepted') {
      this.mesh.forget(connection);
    } else if (on.refusalUnregistersId) {
      this.clients.delete(connection.id);
    }
  }

  subscribe(client, { packetId, filter }) {
    if (!validFilter(filter)) {
      client.send(encode.suback(packetId, Reason.BAD_FILTER));
      return;
    }
    if (on.resubscribeShortCut && client.filters.has(filter)) {
      client.send(encode.suback(packetId, Reason.OK));
      return;
    }
    client.filters.add(filter);
    this.subscriptions.add(filter, client);
    client.send(encode.suback(packetId, Reason.OK));
    if (on.subackReleasesRequestId) this.requests.release(client, packetId);
    for (const item of replayOrder(this.store.matching(filter))) {
      if (item.request) {
        this.requests.unstore(item.request);
        item.request.subscribers.add(client);
      } else {
        this.store.remove(item);
      }
      if (on.replayDropsWhenCongested && client.congested) continue;
      const packet = on.replayUnderFilter ? { ...item.packet, topic: filter } : item.packet;
      this.hand(client, packet, forClient(packet));
    }
    this.mesh.broadcast(() => encode.subscribe(packetId, filter));
  }

  unsubscribe(client, { packetId, filter }) {
    const held = client.filters.delete(filter);
    if (held) this.subscriptions.remove(filter, client);
    const reason = held || on.unsubackAlwaysOk ? Reason.OK : Reason.NOT_SUBSCRIBED;
    client.send(encode.unsuback(packetId, reason));
  }

  // A neighbour's SUBSCRIBE. The items stay until it acknowledges them.
  fetch(neighbor, { packetId, filter }) {
    if (!validFilter(filter)) return;
    if (on.noEcho) neighbor.send(encode.suback(packetId, Reason.OK));
    const test = on.fetchArgumentsSwapped ? (a, b) => matches(b, a) : matches;
    for (const { packet, request, number } of this.store.matching(filter, test)) {
      request?.neighbors.add(neighbor.id);
      neighbor.send(request ? encode.publish(packet) : numbered(packet, number));
    }
  }

  publish(from, packet) {
    const local = from.role === 'client';
    packet.serial = ++this.serial;
    if (packet.flags & Flag.RESPONSE) {
      this.requests.respond(from, packet);
    } else if (!validTopic(packet.topic)) {
      from.refuse(Reason.ERROR, 'an invalid topic');
    } else if (packet.topic === LIMIT_TOPIC) {
      const limit = decodeLimit(packet.payload);
      if (local && limit !== null) this.store.setLimit(limit);
    } else if (packet.flags & Flag.REQUEST) {
      if (local) this.requests.fromClient(from, packet);
      else this.requests.fromNeighbor(from, packet);
    } else {
      this.message(from, packet);
    }
  }

  message(from, packet) {
    const { timeout, packetId } = packet.props;
    packet.props = { timeout };
    const heard = this.deliver(packet, from).size > 0;
    if (from.role === 'neighbor') {
      if ((heard || on.msgackWithoutDelivery) && packetId !== undefined) {
        from.send(encode.msgack({ messageId: packetId, topic: packet.topic }));
      }
      if (on.unheardMessageEchoed && !heard && timeout) {
        this.mesh.broadcast(() => numbered(packet, undefined));
      }
      return;
    }
    const storable = timeout && !(on.emptyPayloadNotStored && !packet.payload.length);
    const item = !heard && storable ? this.store.addMessage(packet, from) : null;
    const number = item && this.store.has(item) ? item.number : undefined;
    const forwarded = on.forwardLosesPriority ? { ...packet, flags: 0 } : packet;
    this.mesh.broadcast(() => numbered(forwarded, number));
  }

  // Sends a message or request to the local subscribers, and returns them.
  deliver(packet, from) {
    let found = this.subscriptions.match(packet.topic);
    if (on.noEcho) found = found.filter((client) => client !== from);
    if (on.roundRobin && packet.flags & Flag.REQUEST && found.length) {
      found = [found[this.turn++ % found.length]];
    }
    const served = new Set();
    const bytes = found.length ? forClient(packet) : null;
    let previous = null;
    for (const client of found) {
      const fresh = on.dedupeAdjacentOnly ? client !== previous : !served.has(client);
      previous = client;
      if (fresh) this.hand(client, packet, bytes);
      else if (on.overlapLeaksBacklog) client.backlog += bytes.length;
      served.add(client);
    }
    return served;
  }

  hand(client, { serial }, bytes) {
    if (on.dedupeByCounter && serial <= client.lastSerial) return;
    client.lastSerial = serial;
    client.send(bytes);
  }
}

module.exports = { Broker };
