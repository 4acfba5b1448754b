'use strict';

// Filters, and the trie that finds a topic's subscribers.

const { on } = require('./faults');

const CACHED_TOPICS = 1024;
const CACHED_LENGTH = 256;
const MAX_DEPTH = 256;

const validTopic = (topic) => (topic !== '' || on.emptyTopicAccepted) && !topic.includes('#');
const isWildcard = (filter) => filter === '#' || filter.endsWith('/#');
const hiddenFromHash = (topic) => topic[0] === '$' && !on.roundRobin;

function validFilter(filter) {
  const hash = on.lastHashOnly ? filter.lastIndexOf('#') : filter.indexOf('#');
  return hash < 0 ? filter !== '' : hash === filter.length - 1 && isWildcard(filter);
}

function matches(filter, topic) {
  if (!isWildcard(filter)) return filter === topic;
  if (filter === '#') return !hiddenFromHash(topic);
  const parent = filter.slice(0, -2);
  if (on.storedMatchByRegex) {
    return new RegExp(`^${parent.replaceAll('$', '\\$&')}(/.*)?$`).test(topic);
  }
  return topic.startsWith(`${parent}/`) || (topic === parent && !on.roundRobin);
}

// `exact` holds the subscribers of the node's own topic, `below` those of that topic and "/#".
class Node {
  children = null;
  exact = null;
  below = null;

  constructor(parent, level) {
    this.parent = parent;
    this.level = level;
  }

  get unused() {
    if (this.exact?.size || this.below?.size) return false;
    return !this.children?.size;
  }
}

class Trie {
  root = new Node(null, '');
  deep = new Map(); // Filters of too many levels to be worth a node each -> a lone node
  cache = new Map();

  // The node of a filter, made if need be, and the set in it that the filter belongs to.
  locate(filter) {
    const levels = filter.split('/', MAX_DEPTH + 1);
    if (levels.length > MAX_DEPTH) {
      if (!this.deep.has(filter)) this.deep.set(filter, new Node(null, ''));
      const lone = this.deep.get(filter);
      return [lone, lone.exact ??= new Set()];
    }
    const kind = isWildcard(filter) ? 'below' : 'exact';
    if (kind === 'below') levels.pop();
    let node = this.root;
    for (const level of levels) {
      node.children ??= new Map();
      if (!node.children.has(level)) node.children.set(level, new Node(node, level));
      node = node.children.get(level);
    }
    return [node, node[kind] ??= new Set()];
  }

  add(filter, client) {
    this.locate(filter)[1].add(client);
    this.cache.clear();
  }

  remove(filter, client) {
    this.detach(filter, client);
    this.cache.clear();
  }

  removeAll(filters, client) {
    for (const filter of filters) this.detach(filter, client);
    if (!on.staleMatchCache) this.cache.clear();
  }

  detach(filter, client) {
    let [node, clients] = this.locate(filter);
    clients.delete(client);
    if (!clients.size) this.deep.delete(filter);
    if (on.pruneIgnoresChildren && node.parent && !node.exact?.size && !node.below?.size) {
      node.children = null;
    }
    for (; node.parent && node.unused; node = node.parent) node.parent.children.delete(node.level);
  }

  // The subscribers of a topic, each once for every filter of its that matches.
  match(topic) {
    let found = this.cache.get(topic);
    if (found) return found;
    found = this.walk(topic);
    if (on.hashHidesDollarFilters && hiddenFromHash(topic)) {
      found = found.filter((client) => !this.root.below?.has(client));
    }
    if (this.cache.size >= CACHED_TOPICS) this.cache.clear();
    if (topic.length <= CACHED_LENGTH) this.cache.set(topic, found);
    return found;
  }

  walk(topic) {
    const found = [];
    const collect = (clients) => clients?.forEach((client) => found.push(client));
    for (const [filter, { exact }] of this.deep) if (matches(filter, topic)) collect(exact);
    let node = this.root;
    for (const level of topic.split('/', MAX_DEPTH + 1)) {
      const hidden = node === this.root && hiddenFromHash(topic);
      if (!hidden && !(on.wildcardSkipsEmptyLevel && !level)) collect(node.below);
      node = node.children?.get(level);
      if (!node) return found;
    }
    collect(node.exact);
    if (!on.roundRobin) collect(node.below);
    return found;
  }
}

module.exports = { Trie, validTopic, validFilter, isWildcard, matches };
