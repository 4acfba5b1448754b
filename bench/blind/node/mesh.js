'use strict';

// The links to other brokers.

const net = require('node:net');
const { Flag, Reason, encode } = require('./codec');
const { Connection } = require('./connection');
const { on } = require('./faults');

const KEEP_ALIVE = 10;
const REDIAL_MS = 2000;

class Mesh {
  neighbors = new Map(); // id -> connection
  roster = []; // The ids to forward to, in the order of joining.
  calls = new Map(); // id -> a connection whose CONNACK is due
  wanted = new Set(); // The addresses to dial again when their link is down.

  constructor(broker) {
    this.broker = broker;
    setInterval(() => this.wanted.forEach((id) => this.dial(id)), REDIAL_MS);
  }

  // The ServerReference of a CONNACK.
  list() { return [...this.neighbors.keys()].join(';') || undefined; }

  broadcast(build) {
    if (!this.neighbors.size) return;
    const bytes = build();
    for (const id of this.roster) this.neighbors.get(id)?.send(bytes);
  }

  // The neighbour that a ResponseDestination names, or else the one that brought the request.
  origin(destination, bringer) {
    const named = (id) => destination.startsWith(`${id}/`);
    return this.neighbors.get(named(bringer) ? bringer : this.roster.find(named) ?? bringer);
  }

  dial(id) {
    const [, host, port] = /^(.+):(\d{1,5})$/.exec(id) ?? [];
    if (!host || Number(port) < 1 || Number(port) > 0xffff || id === this.broker.id) return;
    this.wanted.add(id);
    if (this.neighbors.has(id) || this.calls.has(id)) return;
    const socket = net.connect({ host, port: Number(port), allowHalfOpen: true });
    const call = new Connection(this.broker, socket, 'dialed');
    call.id = id;
    this.calls.set(id, call);
    call.send(encode.connect(Flag.BROKER, KEEP_ALIVE, this.broker.id));
  }

  answered(call, { reason, props }) {
    if (reason !== Reason.OK || this.neighbors.has(call.id)) {
      call.close();
      return;
    }
    this.calls.delete(call.id);
    this.link(call, KEEP_ALIVE);
    call.pinger = setInterval(() => call.send(encode.pingreq()), KEEP_ALIVE * 500);
    for (const id of props.servers?.split(';') ?? []) this.dial(id);
  }

  // Of two calls that cross, the one from the lower id stays.
  accept(connection, keepAlive) {
    const { id } = connection;
    const crossing = this.calls.get(id);
    if (crossing && !crossing.socket.connecting && this.broker.id < id) {
      connection.close(encode.connack(Reason.ID_IN_USE));
      return;
    }
    crossing?.close();
    connection.send(encode.connack(Reason.OK, { servers: this.list() }));
    this.link(connection, keepAlive);
  }

  link(connection, keepAlive) {
    connection.establish('neighbor', keepAlive);
    this.neighbors.set(connection.id, connection);
    this.roster.push(connection.id);
  }

  forget({ id, role }) {
    if (role === 'dialed') {
      this.calls.delete(id);
      return;
    }
    this.neighbors.delete(id);
    if (!on.rosterKeepsDeparted) this.roster = this.roster.filter((other) => other !== id);
  }
}

module.exports = { Mesh };
