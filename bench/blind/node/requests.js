'use strict';

// The open requests and their life cycle: 'stored', 'sent', 'answered' or 'relayed'.

const { Flag, Reason, State, encode } = require('./codec');
const { on } = require('./faults');
const { Timer, deliveryOrder } = require('./store');

const DEFAULT_TIMEOUT = 5;

class Requests {
  sessions = new Map(); // ResponseDestination -> { cleanStart, open: PacketId -> request }

  constructor(broker) {
    this.broker = broker;
    this.store = broker.store;
    this.mesh = broker.mesh;
    this.prefix = `${broker.id}/`;
  }

  find(destination, packetId) { return this.sessions.get(destination)?.open.get(packetId); }

  open(from, packet, state) {
    const { destination, packetId, timeout } = packet.props;
    const expire = () => this.end(this.find(destination, packetId));
    const request = {
      destination, packetId, timeout, state,
      topic: packet.topic,
      owner: from.id,
      subscribers: new Set(), // Connections.
      neighbors: new Set(), // Ids, which outlast a link.
      item: null,
      timer: new Timer(timeout || DEFAULT_TIMEOUT, expire),
    };
    if (!this.sessions.has(destination)) {
      this.sessions.set(destination, { cleanStart: from.cleanStart, open: new Map() });
    }
    this.sessions.get(destination).open.set(packetId, request);
    return request;
  }

  end(request) {
    if (!request) return;
    request.timer?.clear();
    this.unstore(request);
    const { open } = this.sessions.get(request.destination);
    open.delete(request.packetId);
    if (!open.size) this.sessions.delete(request.destination);
  }

  keep(request, state, packet) {
    request.state = state;
    request.item = { packet, request };
    this.store.add(request.item);
  }

  unstore(request) {
    if (request.item) this.store.remove(request.item);
    request.item = null;
    if (request.state === 'stored') request.state = 'sent';
  }

  fromClient(client, packet) {
    const destination = this.prefix + client.id;
    packet.props.destination = destination;
    this.cancel(this.find(destination, packet.props.packetId));
    const request = this.open(client, packet, 'sent');
    request.subscribers = this.broker.deliver(packet, client);
    if (request.subscribers.size) return;
    this.mesh.broadcast(() => encode.publish(packet));
    request.neighbors = new Set(this.mesh.neighbors.keys());
    if (request.timeout) this.keep(request, 'stored', packet);
  }

  fromNeighbor(neighbor, packet) {
    const { destination, packetId } = packet.props;
    if (destination === undefined || destination.startsWith(this.prefix)) return;
    this.cancel(this.find(destination, packetId));
    const subscribers = this.broker.deliver(packet, neighbor);
    if (!subscribers.size) return;
    this.open(neighbor, packet, 'relayed').subscribers = subscribers;
    const { topic } = packet;
    neighbor.send(encode.reqack({ packetId, destination, topic, state: State.DELIVERED }));
  }

  respond(from, packet) {
    const request = this.find(packet.props.destination, packet.props.packetId);
    if (!request && on.unknownResponseRefused) from.refuse(Reason.ERROR, 'no such request');
    if (!request) return;
    if (from.role === 'neighbor') {
      if (request.state === 'stored') this.unstore(request);
    } else if (request.state === 'relayed') {
      this.mesh.origin(request.destination, request.owner)?.send(encode.publish(packet));
      this.end(request);
    }
    if (request.state !== 'sent') return;

    const owner = on.idCutAtSeparator ? request.destination.split('/')[1] : request.owner;
    const requester = this.broker.clients.get(owner);
    if (requester || !request.timeout) {
      requester?.send(encode.publish(packet));
      this.end(request);
      return;
    }
    if (on.storedResponseNeverExpires) request.timer.clear();
    this.keep(request, 'answered', packet);
  }

  acknowledge(from, { destination, packetId, state }) {
    if (from.role === 'client') {
      if (state === State.CANCELED) this.cancel(this.find(this.prefix + from.id, packetId));
      return;
    }
    const request = this.find(destination, packetId);
    if (state === State.DELIVERED && request?.state === 'stored') this.unstore(request);
    if (state === State.CANCELED && request?.state === 'relayed') this.cancel(request);
  }

  cancel(request) {
    if (!request) return;
    if (request.state !== 'answered') {
      const { packetId, destination, topic } = request;
      const notice = encode.reqack({ packetId, destination, topic, state: State.CANCELED });
      for (const subscriber of request.subscribers) subscriber.send(notice);
      for (const id of request.neighbors) this.mesh.neighbors.get(id)?.send(notice);
    }
    if (on.cancelLeavesTimer) request.timer = null;
    this.end(request);
  }

  release(client, packetId) { this.end(this.find(this.prefix + client.id, packetId)); }

  evicted(request) {
    const notice = encode.reqack({ packetId: request.packetId, state: State.EVICTED });
    if (request.state === 'stored') this.broker.clients.get(request.owner)?.send(notice);
    this.end(request);
  }

  // Settles what an id left behind, once its CONNACK is queued.
  resume(client) {
    const session = this.sessions.get(this.prefix + client.id);
    if (!session) return;
    clearTimeout(session.timer);
    const requests = [...session.open.values()];
    if (on.stickyCleanStart ? session.cleanStart : client.cleanStart) {
      for (const request of requests) {
        if (!(on.cleanStartSparesStored && request.state === 'stored')) this.cancel(request);
      }
      return;
    }
    const items = requests.filter(({ state }) => state === 'answered').map(({ item }) => item);
    for (const { packet, request } of items.sort(deliveryOrder)) {
      const flags = on.storedResponseLosesPriority ? Flag.RESPONSE : packet.flags;
      client.send(encode.publish({ ...packet, flags }));
      if (!on.storedResponseKept) this.end(request);
    }
  }

  suspend(client) {
    const session = this.sessions.get(this.prefix + client.id);
    if (!session || !on.sessionDefaultTtl) return;
    const expire = () => session.open.forEach((request) => this.end(request));
    session.timer = setTimeout(expire, DEFAULT_TIMEOUT * 1000);
  }
}

module.exports = { Requests };
