'use strict';

// A TBus broker: node main.js [--ip IP] [--port PORT] [--client-limit N]
//                             [--neighbor-ip IP --neighbor-port PORT] [--fault NAME]

const net = require('node:net');
const { parseArgs } = require('node:util');
const { Broker } = require('./broker');
const { Connection } = require('./connection');
const { enable } = require('./faults');

function integer(name, text, max) {
  if (!/^\d+$/.test(text) || Number(text) > max) throw new Error(`bad --${name}: ${text}`);
  return Number(text);
}

function configure() {
  const { values } = parseArgs({
    options: {
      ip: { type: 'string', default: '127.0.0.1' },
      port: { type: 'string', default: '5035' },
      'client-limit': { type: 'string' },
      'neighbor-ip': { type: 'string' },
      'neighbor-port': { type: 'string' },
      fault: { type: 'string', multiple: true, default: [] },
    },
  });
  const { 'client-limit': limit, 'neighbor-ip': peerIp, 'neighbor-port': peerPort } = values;
  if (values.fault.length > 1) throw new Error('one --fault at a time');
  if (!peerIp !== !peerPort) throw new Error('--neighbor-ip and --neighbor-port go together');
  values.fault.forEach((name) => enable(name));
  return {
    ip: values.ip,
    port: integer('port', values.port, 0xffff),
    clientLimit: limit === undefined ? Infinity : integer('client-limit', limit, Infinity),
    neighbor: peerIp && `${peerIp}:${integer('neighbor-port', peerPort, 0xffff)}`,
  };
}

function fail(error) {
  console.error(error.message);
  process.exit(2);
}

function start({ ip, port, clientLimit, neighbor }) {
  const server = net.createServer({ allowHalfOpen: true });
  server.on('error', (error) => (server.listening ? console.error(error.message) : fail(error)));
  server.listen({ host: ip, port, backlog: 4096 }, () => {
    const broker = new Broker(`${ip}:${server.address().port}`, clientLimit);
    server.on('connection', (socket) => new Connection(broker, socket, 'accepted'));
    if (neighbor) broker.mesh.dial(neighbor);
  });
}

try {
  start(configure());
} catch (error) {
  fail(error);
}
