'use strict';

// The switches behind --fault. At most one is on.

const FAULTS = [
  'split-length-refused', 'property-overruns-block', 'lenient-utf8', 'recursive-bulk',
  'error-listener-removed', 'refusal-unregisters-id', 'reset-leaks-place',
  'responses-skip-keep-alive', 'sampled-keep-alive', 'input-dropped-at-fin',
  'waiters-not-woken', 'no-drain-timeout', 'overlap-leaks-backlog', 'dedupe-by-counter',
  'prune-ignores-children', 'wildcard-skips-empty-level', 'last-hash-only',
  'stale-match-cache', 'stored-match-by-regex', 'resume-before-connack', 'limit-per-priority',
  'newcomer-lost-on-eviction', 'replay-drops-when-congested', 'number-per-connection',
  'stored-response-kept', 'stored-response-loses-priority', 'stored-response-never-expires',
  'sticky-clean-start', 'cancel-leaves-timer', 'session-default-ttl', 'number-never-wraps',
  'roster-keeps-departed', 'fetch-arguments-swapped',
  'length-in-characters', 'header-size-assumed', 'block-length-one-byte',
  'bad-utf8-skips-connack', 'bytes-defer-handshake', 'parser-reset-at-connect',
  'keep-alive-wheel-wraps', 'output-restarts-keep-alive', 'flush-stops-at-batch',
  'empty-topic-accepted', 'hash-hides-dollar-filters', 'slab-overwritten',
  'expiry-from-head-only', 'number-reused-while-taken', 'store-scan-ends-early',
  'unknown-response-refused', 'id-cut-at-separator', 'clean-start-spares-stored',
  'second-connect-accepted', 'place-freed-twice', 'reset-keeps-subscriptions',
  'resubscribe-short-cut', 'suback-releases-request-id', 'replay-batches-reversed',
  'replay-under-filter', 'unsuback-always-ok', 'msgack-without-delivery',
  'unheard-message-echoed', 'empty-payload-not-stored', 'forward-loses-priority',
  'dedupe-adjacent-only',
];
const VARIANTS = ['round-robin', 'no-echo', 'synced-journal'];

const camel = (name) => name.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
const on = Object.fromEntries([...FAULTS, ...VARIANTS].map((name) => [camel(name), false]));

function enable(name) {
  if (!FAULTS.includes(name) && !VARIANTS.includes(name)) throw new Error(`unknown fault ${name}`);
  on[camel(name)] = true;
}

module.exports = { on, enable };
