// Text from peers reaches the document only as text nodes.
const REFRESH_MS = 1000, TIMEOUT_MS = 5000;
const byId = id => document.getElementById(id);

const count = number => number.toLocaleString("en");
const rate = number => count(number < 10 ? Math.round(number * 10) / 10 : Math.round(number));

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${bytes.toFixed(unit ? 1 : 0)} ${units[unit]}`;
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

// The broker says how to spell each text that could hide something, or pass for another.
let escaped = new Map();
const spelled = text => escaped.get(text) ?? text;
const name = text => element("bdi", "", spelled(text));

function names(some, total) {
  if (some === null) return [element("span", "detail", "too many to count")];
  const rest = total - some.length;
  const note = rest ? `and ${count(rest)} more` : total ? "" : "none";
  return [...some.map(name), element("span", "detail", note)];
}

const warning = text => element("span", "alert", text);

// A column is its title, its class, what it shows of a row, and the value that it sorts by.
const figure = (title, key, format) =>
  [title, "number", row => key in row ? format(row[key]) : "", row => row[key]];
const label = (title, key) => [title, "name", row => name(row[key]), row => row[key]];
const list = (title, key, total) =>
  [title, "names", row => names(row[key], row[total]), row => row[total]];
const SUBSCRIBERS = list("Subscribers", "subscribers", "subscriber_count");
const TRAFFIC = [
  figure("In/s", "messages_in_per_second", rate),
  figure("Out/s", "messages_out_per_second", rate),
  figure("Bytes in/s", "bytes_in_per_second", size),
  figure("Bytes out/s", "bytes_out_per_second", size),
  figure("Messages in", "messages_in", count),
  figure("Messages out", "messages_out", count),
  figure("Bytes in", "bytes_in", size),
  figure("Bytes out", "bytes_out", size),
  figure("Queued", "queued_bytes", size),
  figure("Connected", "connected_seconds", duration),
];
const who = title =>
  [title, "name", row => [name(row.id), row.paused ? warning(" paused") : ""], row => row.id];

function link(row) {
  const state = row.link === "down" ? warning("down") : row.link;
  if (!row.why) return state;
  const when = `${duration(row.down_seconds)} ago: `;
  return [state, element("p", "detail why", when, name(row.why))];
}

const COLUMNS = {
  clients: [
    who("Client"),
    ...TRAFFIC,
    ["Peer", "", row => row.peer, row => row.peer],
    list("Filters", "filters", "filter_count"),
  ],
  topics: [
    label("Topic", "topic"),
    figure("Messages/s", "messages_per_second", rate),
    figure("Bytes/s", "bytes_per_second", size),
    figure("Messages", "messages", count),
    figure("Bytes", "bytes", size),
    figure("Deliveries", "deliveries", count),
    figure("Forwards", "forwards", count),
    SUBSCRIBERS,
  ],
  filters: [label("Filter", "filter"), SUBSCRIBERS],
  store: [["Kind", "", row => row.kind, row => row.kind], figure("Items", "items", count)],
  neighbors: [
    who("Broker"),
    ["Link", "", link, row => row.link],
    ...TRAFFIC,
    ["Peer", "", row => name(row.peer ?? row.address), row => row.peer ?? row.address],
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

const tables = {};  // by id: its rows and caption, and the column that the reader sorts it by
const COLLATOR = new Intl.Collator("en", {numeric: true});

function sorted(rows, value, direction) {
  const compare = (a, b) => typeof a === "string" ? COLLATOR.compare(a, b) : a - b;
  const known = rows.filter(row => value(row) != null);
  known.sort((a, b) => compare(value(a), value(b)) * (direction === "ascending" ? 1 : -1));
  return [...known, ...rows.filter(row => value(row) == null)];
}

// The headings are made once, so that a refresh never takes the keyboard's focus from them.
function addHeadings(id) {
  const table = {rows: [], caption: "", column: null, direction: null};
  tables[id] = table;
  const headings = COLUMNS[id].map((column, index) => {
    const [title, kind] = column, button = element("button", "", title);
    const directions = ["ascending", "descending"];
    if (kind === "number" || kind === "names") directions.reverse();
    button.onclick = () => {
      // The third click gives the broker's own order back.
      const step = table.column === column ? directions.indexOf(table.direction) + 1 : 0;
      table.direction = directions[step];
      table.column = table.direction ? column : null;
      for (const each of headings) each.ariaSort = null;
      headings[index].ariaSort = table.direction ?? null;
      getSelection().removeAllRanges();
      showTable(id, table.rows, table.caption);
    };
    return Object.assign(element("th", kind, button), {scope: "col"});
  });
  byId(id).querySelector("thead tr").append(...headings);
}

function showTable(id, rows, caption) {
  const part = selector => byId(id).querySelector(selector), columns = COLUMNS[id];
  const {column, direction} = Object.assign(tables[id], {rows, caption});
  // Rows change places as traffic does, and would slide out from under a selection.
  const held = rows.length && part("td") && holdsSelection(part("tbody"));
  write(part("small"), held ? "held while text is selected" : caption);
  if (held) return;
  if (column) rows = sorted(rows, column[3], direction);
  const cells = row => columns.map(([, kind, show]) => element("td", kind, ...[show(row)].flat()));
  patch(part("tbody"), rows.map(row => element("tr", "", ...cells(row))));
  part(".scroll").hidden = !rows.length;
  part(".empty").hidden = rows.length > 0;
}

function showFigures(status) {
  const {totals, rates, store} = status;
  const forwarded = totals.forwards ? `, ${count(totals.forwards)} forwarded` : "";
  const figures = [
    ["Uptime", duration(status.uptime_seconds), `connections so far: ${count(totals.connections)}`],
    ["Clients", count(status.client_count),
      `${count(status.pending_connections)} connecting, ` +
      `${count(status.paused_client_count)} paused`],
    ["Messages in", `${rate(rates.messages_per_second)}/s`,
      `${count(totals.messages_in)} in all, ${size(totals.bytes_in)}`],
    ["Messages out", `${rate(rates.deliveries_per_second + rates.forwards_per_second)}/s`,
      `${count(totals.deliveries)} delivered${forwarded}, ${size(totals.bytes_out)}`],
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

function show(status) {
  escaped = new Map(Object.entries(status.escaped));
  const {store} = status;
  const showBusiest = (id, total) => showTable(id, status[id],
    (status[id].length < total ? `the busiest ${status[id].length} of ` : "") + count(total));
  document.title = `TBus broker ${status.broker_id}`;
  write(byId("broker"), status.broker_id);
  showFigures(status);
  showBusiest("clients", status.client_count);
  showBusiest("topics", status.topic_count);
  showBusiest("filters", status.filter_count);
  const kinds = Object.entries(store.items_by_kind)
    .map(([kind, items]) => ({kind: kind.replaceAll("_", " "), items}));
  showTable("store", kinds.filter(row => row.items),
    `${count(store.items)} of ${count(store.item_limit)} items, ` +
    `${size(store.bytes)} of ${size(store.byte_limit)}`);
  const links = [["down", "down_neighbors"], ["up", "neighbors"], ["left", "departed_neighbors"]];
  const left = status.departed_neighbor_count;
  showTable("neighbors", links.flatMap(([link, key]) => status[key].map(row => ({link, ...row}))),
    `${count(status.neighbor_count)} up, ${count(status.down_neighbor_count)} down` +
    (left ? `, ${count(left)} left` : ""));
  const down = status.down_neighbor_count;
  byId("down").hidden = !down;
  write(byId("down"), down ? `${count(down)} neighbor${down > 1 ? "s" : ""} down` : "");
  write(byId("window"), `Rates are means over the last ${status.rate_window_seconds} s. ` +
    "The busiest come first; choose a heading to sort by it.");
}

let heardAt = null;

async function refresh() {
  let trouble = "The broker does not answer.";
  try {
    // A relative URL would inherit credentials from the page's, and fetch refuses those.
    const url = new URL("status.json", location.origin + location.pathname);
    const response = await fetch(url, {signal: AbortSignal.timeout(TIMEOUT_MS)});
    if (response.ok) {
      show(await response.json());
      [heardAt, trouble] = [new Date(), null];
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

Object.keys(COLUMNS).forEach(addHeadings);
refresh();
