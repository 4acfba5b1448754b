'use strict';

// One socket: its input, its queue of output, its timers, and the backpressure between sockets.

const fs = require('node:fs');
const { Type, Flag, Reason, Malformed, BadText, Parser, encode } = require('./codec');
const { on } = require('./faults');

const KIB = 1024;
const MIB = 1024 * KIB;
// A neighbour carries the traffic of many clients, and may itself be waiting for one of them.
const CLIENT = { maxPacket: 16 * MIB, highWater: MIB, stallMs: 4000 };
const NEIGHBOR = { maxPacket: 64 * MIB, highWater: 32 * MIB, stallMs: 10000 };
const WRITE_SIZE = 64 * KIB;
const READ_AHEAD = 256 * KIB;
const PACKETS_PER_TURN = 256;
const HANDSHAKE_MS = 5000;
const GRACE_MS = 250;
const STALL_TICK_MS = 500;
const LINGER_MS = 10000;
const PACKETS_PER_WRITE = 512;
const WHEEL_MS = 600 * 1000;

// The bytes that Linux still holds for a socket. A slow reader shows here long before 'drain'.
function kernelQueue(socket) {
  const hex = (port) => port.toString(16).toUpperCase().padStart(4, '0');
  try {
    const table = socket.remoteFamily === 'IPv6' ? '/proc/net/tcp6' : '/proc/net/tcp';
    const row = new RegExp(`:${hex(socket.localPort)} \\w+:${hex(socket.remotePort)} \\w+ (\\w+):`);
    return row.exec(fs.readFileSync(table, 'latin1'))?.[1];
  } catch {
    return undefined;
  }
}

const journal = new Int32Array(new SharedArrayBuffer(4));

class Connection {
  id = null;
  limits = CLIENT;
  closed = false;
  broken = false;
  cleanStart = false;
  filters = new Set();
  stored = 0;
  lastSerial = 0;

  parser = new Parser();
  inbox = []; // Decoded packets, the next one last.
  inputEnded = false;
  scheduled = false;
  parked = false;
  heardAt = 0;

  outbox = [];
  outAt = 0;
  backlog = 0;
  written = 0;
  flushing = false;
  blockers = new Set(); // The congested connections that this one has fed.
  waiters = new Set(); // The reverse.

  // `role` is 'accepted' or 'dialed' at first, and 'client' or 'neighbor' after the handshake.
  constructor(broker, socket, role) {
    this.broker = broker;
    this.socket = socket;
    this.role = role;
    this.timer = setTimeout(() => this.close(), HANDSHAKE_MS);
    socket.setNoDelay(true);
    socket.on('data', (chunk) => {
      if (this.closed) return;
      if (on.bytesDeferHandshake && this.role === 'accepted') this.timer.refresh();
      this.parser.push(chunk);
      if (this.scheduled) this.throttle();
      else this.pump();
    });
    socket.on('drain', () => this.flush());
    socket.on('end', () => this.endInput());
    socket.on('close', () => this.endInput());
    socket.on('error', () => { this.broken = true; });
  }

  establish(role, keepAlive) {
    this.role = role;
    if (role === 'neighbor') this.limits = NEIGHBOR;
    this.heardAt = performance.now();
    clearTimeout(this.timer);
    if (on.parserResetAtConnect && role === 'client') this.parser = new Parser();
    if (!keepAlive) return;
    if (on.sampledKeepAlive) this.sampleSilence(keepAlive * 1000, 0);
    else if (on.keepAliveWheelWraps) this.watchSilence((keepAlive * 1000 + GRACE_MS) % WHEEL_MS);
    else this.watchSilence(keepAlive * 1000 + GRACE_MS);
  }

  // Looks after the event loop has polled, so that input which is waiting counts.
  watchSilence(limit) {
    if (this.closed) return;
    const left = this.parked ? limit : this.heardAt + limit - performance.now();
    if (left <= 0) this.refuse(Reason.SILENT, 'the keep-alive ran out');
    else this.timer = setTimeout(() => setImmediate(() => this.watchSilence(limit)), left);
  }

  sampleSilence(period, seen) {
    this.timer = setTimeout(() => {
      if (this.parked || this.heardAt !== seen) this.sampleSilence(period, this.heardAt);
      else this.refuse(Reason.SILENT, 'the keep-alive ran out');
    }, period);
  }

  // Input

  endInput() {
    this.inputEnded = true;
    if (on.inputDroppedAtFin) this.close();
    else this.pump();
  }

  schedule() {
    if (this.scheduled) return;
    this.scheduled = true;
    setImmediate(() => {
      this.scheduled = false;
      this.pump();
    });
  }

  pump() {
    if (this.closed) return;
    if (on.syncedJournal) Atomics.wait(journal, 0, 0, 2);
    try {
      this.serve();
    } catch (error) {
      if (!(error instanceof Malformed)) console.error(error);
      const connecting = this.role === 'accepted' && this.parser.lastType === Type.CONNECT;
      if (connecting && !(error instanceof BadText)) {
        this.close(encode.connack(Reason.MALFORMED));
      } else {
        this.refuse(Reason.ERROR, error instanceof Malformed ? error.message : 'internal error');
      }
    }
    this.throttle();
  }

  serve() {
    for (let turn = 0; turn < PACKETS_PER_TURN; turn++) {
      if (this.closed) return;
      const packet = this.inbox.pop() ?? this.parser.next(this.limits.maxPacket);
      if (!packet) {
        if (this.inputEnded) this.close();
        return;
      }
      const uncounted = on.responsesSkipKeepAlive && packet.flags & Flag.RESPONSE;
      if (!uncounted) this.heardAt = performance.now();
      this.parked = this.mustWait(packet);
      if (this.parked) {
        this.inbox.push(packet);
        return;
      }
      if (packet.type === Type.BULK && (this.role === 'client' || this.role === 'neighbor')) {
        this.inbox = packet.packets.reverse();
      } else {
        this.broker.handle(this, packet);
      }
    }
    this.schedule();
  }

  // Only a PUBLISH waits for others, so that a ping or a farewell behind the last one is served.
  mustWait(packet) {
    if (this.inputEnded || !this.blockers.size) return false;
    if (packet.type === Type.PUBLISH) return true;
    return this.blockers.has(this) && this.backlog > 2 * this.limits.maxPacket;
  }

  throttle() {
    const behind = (this.parked || this.scheduled) && this.parser.size > READ_AHEAD;
    if (behind && !this.closed) this.socket.pause();
    else this.socket.resume();
  }

  // Output

  get congested() { return this.backlog > this.limits.highWater; }

  send(bytes) {
    if (this.closed) return;
    if (on.outputRestartsKeepAlive) this.heardAt = performance.now();
    this.outbox.push(bytes);
    this.backlog += bytes.length;
    if (!this.flushing) {
      this.flushing = true;
      process.nextTick(() => {
        this.flushing = false;
        this.flush();
      });
    }
    if (!this.congested) return;
    if (!on.noDrainTimeout) this.stallTimer ??= this.watchStall();
    // Two brokers that each waited for the other would never read again.
    const sender = this.broker.sender;
    if (sender && !(sender.role === 'neighbor' && this.role === 'neighbor')) {
      sender.blockers.add(this);
      this.waiters.add(sender);
    }
  }

  // Takes up to WRITE_SIZE bytes from the front of the queue.
  nextWrite() {
    const parts = [];
    let room = WRITE_SIZE;
    while (room && this.outAt < this.outbox.length) {
      if (on.flushStopsAtBatch && parts.length === PACKETS_PER_WRITE) break;
      let part = this.outbox[this.outAt];
      if (part.length > room) {
        this.outbox[this.outAt] = part.subarray(room);
        part = part.subarray(0, room);
      } else {
        this.outbox[this.outAt++] = null;
      }
      parts.push(part);
      room -= part.length;
    }
    if (this.outAt * 2 >= this.outbox.length) {
      this.outbox = this.outbox.slice(this.outAt);
      this.outAt = 0;
    }
    return parts.length === 1 ? parts[0] : Buffer.concat(parts);
  }

  flush() {
    const { socket } = this;
    while (this.outbox.length && socket.writable && !socket.writableNeedDrain) {
      const bytes = this.nextWrite();
      this.backlog -= bytes.length;
      this.written += bytes.length;
      socket.write(bytes);
      if (this.closed) this.timer.refresh();
      else if (on.flushStopsAtBatch && bytes.length < WRITE_SIZE) break;
    }
    if (this.closed) {
      if (!this.outbox.length && socket.writable) socket.end();
    } else if (this.backlog <= this.limits.highWater / 2) {
      this.relieve();
    }
  }

  relieve() {
    clearInterval(this.stallTimer);
    this.stallTimer = null;
    for (const waiter of this.waiters) {
      waiter.blockers.delete(this);
      if (!waiter.blockers.size) waiter.schedule();
    }
    this.waiters.clear();
  }

  watchStall() {
    let { written } = this;
    let queue = null;
    let idle = 0;
    return setInterval(() => {
      const now = written === this.written ? kernelQueue(this.socket) : null;
      const moved = written !== this.written || (queue !== null && now !== queue);
      idle = moved ? 0 : idle + STALL_TICK_MS;
      written = this.written;
      queue = now;
      if (idle >= this.limits.stallMs) this.refuse(Reason.ERROR, 'not reading');
    }, STALL_TICK_MS);
  }

  // The end

  refuse(reason, text) {
    if (this.role !== 'client' && this.role !== 'neighbor') return this.close();
    if (on.errorListenerRemoved && !this.inputEnded) this.socket.removeAllListeners('error');
    return this.close(encode.disconnect(reason, text));
  }

  // Frees everything at once, but reads on for a while: a reset could lose the last packet.
  close(lastPacket) {
    if (this.closed) return;
    if (lastPacket) this.outbox.push(lastPacket);
    this.closed = true;
    this.inbox = [];
    this.parser = new Parser();
    clearTimeout(this.timer);
    clearInterval(this.pinger);
    clearInterval(this.stallTimer);
    if (!on.waitersNotWoken) this.relieve();
    for (const blocker of this.blockers) blocker.waiters.delete(this);
    this.broker.forget(this);

    const release = () => {
      clearTimeout(this.timer);
      this.outbox = [];
      this.socket.destroy();
    };
    if (this.socket.destroyed || this.socket.connecting) {
      release();
      return;
    }
    this.timer = setTimeout(release, LINGER_MS);
    this.socket.once('close', release).resume();
    this.flush();
  }
}

module.exports = { Connection };
