"""The page's script. Text from peers reaches the document only as text nodes."""

SCRIPT = r"""
"use strict";
const REFRESH_MS = 1000, PATIENCE_MS = 5000;
const byId = id => document.getElementById(id);

const count = number => number.toLocaleString("en");

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${unit ? bytes.toFixed(1) : bytes} ${units[unit]}`;
}

function duration(seconds) {
  const whole = (length, wrap = Infinity) => Math.floor(seconds / length) % wrap;
  if (seconds < 60) return `${whole(1)} s`;
  if (seconds < 3600) return `${whole(60)} min ${whole(1, 60)} s`;
  if (seconds < 86400) return `${whole(3600)} h ${whole(60, 60)} min`;
  return `${whole(86400)} d ${whole(3600, 24)} h`;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Control and direction characters are spelled out, so that a name cannot hide or reorder text.
function name(text) {
  const spell = char => `\\u{${char.codePointAt(0).toString(16)}}`;
  return element("bdi", "", text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, spell));
}

function names(some, total) {
  if (some === null) return [element("span", "detail", "too many to count")];
  const rest = total - some.length;
  const note = rest ? `and ${count(rest)} more` : total ? "" : "none";
  return [...some.map(name), element("span", "detail", note)];
}

const warning = text => element("span", "alert", text);

// A column is its title, its class, and what it shows of a row.
const figure = (title, key, format) =>
  [title, "number", row => key in row ? format(row[key]) : ""];
const SUBSCRIBERS = ["Subscribers", "names", row => names(row.subscribers, row.subscriber_count)];
const TRAFFIC = [
  figure("Messages in", "messages_in", count),
  figure("Messages out", "messages_out", count),
  figure("Bytes in", "bytes_in", size),
  figure("Bytes out", "bytes_out", size),
  figure("Queued", "queued_bytes", size),
  figure("Connected", "connected_seconds", duration),
];
const who = row => [name(row.id), row.paused ? warning(" paused") : ""];
const COLUMNS = {
  clients: [
    ["Client", "name", who],
    ...TRAFFIC,
    ["Peer", "", row => row.peer],
    ["Filters", "names", row => names(row.filters, row.filter_count)],
  ],
  topics: [
    ["Topic", "name", row => name(row.topic)],
    figure("Messages", "messages", count),
    figure("Bytes", "bytes", size),
    figure("Deliveries", "deliveries", count),
    SUBSCRIBERS,
  ],
  filters: [["Filter", "name", row => name(row.filter)], SUBSCRIBERS],
  store: [["Kind", "", row => row.kind], figure("Items", "items", count)],
  neighbors: [
    ["Broker", "name", who],
    ["Link", "", row => row.peer ? "up" : warning("down")],
    ...TRAFFIC,
    ["Peer", "name", row => row.peer ?? name(row.address)],
  ],
};

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Only what differs is replaced, which keeps the scroll positions.
function patch(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.matches("tr, div")) patch(old, [...child.children]);
    else if (!holdsSelection(old)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function showTable(id, rows, caption) {
  const part = selector => byId(id).querySelector(selector), columns = COLUMNS[id];
  // Rows change places as traffic does, and would slide out from under a selection.
  const held = rows.length && part("td") && holdsSelection(part("tbody"));
  write(part("small"), held ? "held while text is selected" : caption);
  if (held) return;
  const cells = row => columns.map(([, kind, show]) => element("td", kind, ...[show(row)].flat()));
  patch(part("thead tr"), columns.map(([title, kind]) => element("th", kind, title)));
  patch(part("tbody"), rows.map(row => element("tr", "", ...cells(row))));
  part(".scroll").hidden = !rows.length;
  part(".empty").hidden = rows.length > 0;
}

function showFigures(status, earlier) {
  const {totals, store} = status;
  const seconds = earlier ? status.uptime_seconds - earlier.uptime_seconds : 0;
  const flow = (title, messages, bytes) => {
    const rate = seconds > 0 ? (totals[messages] - earlier.totals[messages]) / seconds : -1;
    const pace = rate < 0 ? "" : `${count(Math.round(rate))}/s, `;
    return [title, count(totals[messages]), `${pace}${size(totals[bytes])} in all`];
  };
  const figures = [
    ["Uptime", duration(status.uptime_seconds), `connections so far: ${count(totals.connections)}`],
    ["Clients", count(status.client_count),
      `${count(status.pending_connections)} connecting, ` +
      `${count(status.paused_client_count)} paused`],
    flow("Messages in", "messages_in", "bytes_in"),
    flow("Messages out", "messages_out", "bytes_out"),
    ["Stored", count(store.items), `${size(store.bytes)}, ${count(store.evictions)} evicted`],
    ["Open requests", count(status.open_requests), "awaiting a response"],
    ["Queued", size(status.queued_bytes), "for slow readers"],
    ["Refusals", count(totals.refusals), "the log says why"],
  ];
  patch(byId("figures"), figures.map(([title, value, detail]) => element(
    "div", "",
    element("dt", "", title), element("dd", "value", value), element("dd", "detail", detail),
  )));
}

function show(status, earlier) {
  const {store} = status;
  const showBusiest = (id, total) => showTable(id, status[id],
    (status[id].length < total ? `the top ${status[id].length} of ` : "") + count(total));
  document.title = `TBus broker ${status.broker_id}`;
  write(byId("broker"), status.broker_id);
  showFigures(status, earlier);
  showBusiest("clients", status.client_count);
  showBusiest("topics", status.topic_count);
  showBusiest("filters", status.filter_count);
  const kinds = Object.entries(store.items_by_kind)
    .map(([kind, items]) => ({kind: kind.replaceAll("_", " "), items}));
  showTable("store", kinds.filter(row => row.items),
    `${count(store.items)} of ${count(store.item_limit)} items, ` +
    `${size(store.bytes)} of ${size(store.byte_limit)}`);
  showTable("neighbors", [...status.down_neighbors, ...status.neighbors],
    `${count(status.neighbor_count)} up, ${count(status.down_neighbor_count)} down`);
}

let latest = null, heardAt = null;

async function refresh() {
  let trouble = "The broker does not answer.";
  try {
    // A relative URL would inherit credentials from the page's, and fetch refuses those.
    const url = new URL("status.json", location.origin + location.pathname);
    const response = await fetch(url, {signal: AbortSignal.timeout(PATIENCE_MS)});
    if (response.ok) {
      const status = await response.json();
      show(status, latest);
      [latest, heardAt, trouble] = [status, new Date(), null];
    } else {
      trouble = `The broker answers with HTTP ${response.status}.`;
    }
  } catch (error) {
    console.debug(error);
  }
  const age = heardAt ? ` These figures are from ${heardAt.toLocaleTimeString()}.` : "";
  write(byId("state"), trouble ? trouble + age : "Live");
  document.body.classList.toggle("gone", trouble !== null);
  setTimeout(refresh, REFRESH_MS);
}

refresh();
"""
