// Draws /status once a second. Names come from clients, so they reach the page only as text nodes.
"use strict";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;
const SHORTEST_SPAN = 30; // seconds on a chart
const LONGEST_SPAN = 300;
const NOTABLE_WAIT = 0.1;
const MANY_CHILDREN = 600;
const NODES_IN_HEADER = 8;
const UNKNOWN = "–";
const STATE_COLOURS = {
  waiting: "waiting", active: "active", idle_in_transaction: "stalled", idle: "idle",
  logging_in: "pinned", accepting: "good", free: "free", starting: "passing", draining: "passing",
};

const samples = [];
let previous = null;
let drawnAt = null;

// Words

const amount = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const counted = (n, noun) => `${amount(n)} ${noun}${n === 1 ? "" : "s"}`;
const spaced = (word) => word.replaceAll("_", " ");
const poolName = (it) => `${it.user}/${it.database}`;
const clientCount = ({ logical }) => logical.active + logical.waiting + logical.idle;
const backendCount = ({ physical }) => physical.active + physical.idle + physical.pinned;
// Those in the lobby count in their pools too.
const waiterCount = (status) => status.total.logical.waiting;
const oldestWait = (status) => Math.max(status.total.waits.oldest_seconds, status.lobby.oldest_seconds);

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const unit = units.find(([size]) => seconds >= size);
  return unit ? `${amount(seconds / unit[0])} ${unit[1]}` : "0";
}

// Elements

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const paint = (colour) => `--colour: var(--${colour})`;
const key = (colour, text) => html("span", { class: "key", style: paint(colour) }, text);
const alarmIf = (condition, text) => html("span", { class: condition ? "alarm" : "" }, text);

// The page is changed only where it differs, so that selections, tooltips and scroll positions last.

// A selection in text that changes follows its words, if they are still there.
function updateText(node, text) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.anchorNode === node && selection.focusNode === node;
  const from = Math.min(selection.anchorOffset, selection.focusOffset);
  const words = node.data.slice(from, Math.max(selection.anchorOffset, selection.focusOffset));
  const wordsBefore = node.data.slice(0, from).split(" ").length;
  const wasWhole = words === node.data;
  node.data = text;
  if (!isSelected) return;
  if (wasWhole) return selection.setBaseAndExtent(node, 0, node, text.length);
  const near = text.split(" ").slice(0, wordsBefore - 1).join(" ").length;
  const at = text.includes(words, near) ? text.indexOf(words, near) : text.lastIndexOf(words);
  if (at >= 0) selection.setBaseAndExtent(node, at, node, at + words.length);
}

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) updateText(node, wanted.data);
    return node;
  }
  for (const { name } of [...node.attributes]) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  updateChildren(node, [...wanted.childNodes]);
  return node;
}

// A child with a data-key is matched by that, and the others in their order.
function updateChildren(parent, wanted) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const children = wanted.map((node) => {
    const old = spare.get(kindOf(node))?.pop();
    return old ? update(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  if (children.every((node, index) => parent.childNodes[index] === node)) return;
  // To move a node would end a selection in it, so the others move around that one.
  const fixed = children.findIndex((node) => node.contains(getSelection().anchorNode));
  if (fixed < 0) return parent.append(...children);
  children[fixed].before(...children.slice(0, fixed));
  children[fixed].after(...children.slice(fixed + 1));
}

const show = (id, ...children) => updateChildren(byId(id), [...html("div", {}, ...children).childNodes]);

// Each column is [heading, what a row has there, its class]. `total` is how many rows there would be.
function showTable(id, { rows, total, order, keyOf, whenEmpty }, columns) {
  const heading = html("tr", {}, ...columns.map(([label, , kind]) => html("th", { class: kind ?? "" }, label)));
  const body = rows.map((row) => html("tr", { "data-key": keyOf(row) }, ...columns.map(([label, content, kind]) =>
    html("td", { class: kind ?? "", "data-label": label }, ...[content(row)].flat().filter((part) => part !== "")))));
  show(id, rows.length ? html("table", {}, heading, ...body) : html("p", { class: "empty" }, whenEmpty));
  show(`${id}-note`, total > rows.length ? `the ${order} ${rows.length} of ${amount(total)}` : "");
}

// History

function record(status) {
  const elapsed = previous ? status.uptime_seconds - previous.uptime_seconds : 0;
  if (elapsed <= 0) samples.length = 0; // another daemon
  const growth = (read) => (elapsed > 0 ? Math.max(read(status) - read(previous), 0) : 0);
  const rate = (read) => (elapsed > 0 ? growth(read) / elapsed : null);
  const mean = (name) => growth((s) => s.total[name].total_seconds) / (growth((s) => s.total[name].count) || 1);
  samples.push({
    time: status.uptime_seconds,
    logical: clientCount(status.total),
    physical: backendCount(status.total),
    waiting: waiterCount(status),
    oldestWait: oldestWait(status),
    meanWait: elapsed > 0 ? mean("waits") : null,
    meanTransaction: mean("transactions"),
    transactions: rate((s) => s.total.transactions.count),
    accepts: rate((s) => s.counters.accepts),
    wasted: rate((s) => s.counters.wasted_wakeups),
  });
  while (samples[0].time < status.uptime_seconds - LONGEST_SPAN) samples.shift();
  previous = status;
}

// The least round number, with a round half, that is no less than the value.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * (1 - 1e-9));
}

// Each series is [its field in a sample, its label, its colour].
function showChart(id, series, format, least) {
  const [left, right, top, bottom] = [48, byId(id).clientWidth - 2, 8, 112];
  const last = samples.at(-1);
  const span = Math.max(last.time - samples[0].time, SHORTEST_SPAN);
  const ceiling = roundUp(Math.max(least, ...samples.flatMap((sample) => series.map(([field]) => sample[field]))));
  const x = (sample) => right - ((last.time - sample.time) / span) * (right - left);
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  const axis = [0, ceiling / 2, ceiling].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const lines = series.flatMap(([field, , colour]) => {
    const known = samples.filter((sample) => sample[field] !== null);
    const points = known.map((sample) => `${x(sample)},${y(sample[field])}`).join(" ");
    const area = `${x(known[0] ?? last)},${bottom} ${points} ${right},${bottom}`;
    return [svg("polygon", { points: area, style: paint(colour) }), svg("polyline", { points, style: paint(colour) })];
  });
  const times = [
    svg("text", { x: left, y: bottom + 15 }, `${duration(span)} ago`),
    svg("text", { x: right, y: bottom + 15, "text-anchor": "end" }, "now"),
  ];
  const keys = series.map(([field, label, colour]) => key(colour, `${label} ${last[field] === null ? UNKNOWN : format(last[field])}`));
  show(id, svg("svg", {}, ...axis, ...lines, ...times), html("div", { class: "legend" }, ...keys));
}

// The verdict. Only its headline is announced, and that changes only when the trouble does.

function showVerdict(problems) {
  const [first, ...others] = problems;
  byId("verdict").className = problems.some((problem) => problem.severity === "bad") ? "bad" : first.severity;
  show("headline", first.headline);
  show("detail", first.detail);
  show("more-problems", ...others.map((problem) =>
    html("p", { "data-key": problem.headline }, html("strong", {}, problem.headline), ` ${problem.detail}`)));
}

// Under load somebody waits at one moment and nobody at the next, which is no news.
function allIsWell(status) {
  const count = waiterCount(status);
  const detail = count ? `Waiting: ${counted(count, "client")}, briefly.` : "Nobody is waiting.";
  return { severity: "", headline: "All is well.", detail };
}

// The other parts

const address = (it) => `${it.host}:${it.port}`;

function nodeKey(node) {
  const colours = { up: "good", down: "waiting", unknown: "passing" };
  const role = node.status === "up" && node.role === "unknown" ? "role unknown (check sr_check_user)"
    : node.primary ? "primary" : { standby: "standby", primary: "primary, not in use" }[node.role];
  return key(colours[node.status], `${address(node)} ${node.status === "unknown" ? "not yet tried" : node.status}${role ? `, ${role}` : ""}`);
}

function showHeader(status) {
  const modes = new Set([...status.routes, ...status.pools].map((it) => it.pool_mode));
  const mode = modes.size > 1 ? "mixed modes" : `${[...modes][0] ?? status.pool_mode} mode`;
  const nodes = [...new Map(status.nodes.map((node) => [address(node), node])).values()];
  const up = nodes.filter((node) => node.status === "up").length;
  show("identity", `${status.version} · ${mode} · pid ${status.pid} · up ${duration(status.uptime_seconds)}`);
  show("nodes", ...nodes.length <= NODES_IN_HEADER ? nodes.map(nodeKey)
    : [key(up === nodes.length ? "good" : "waiting", `${up} of ${nodes.length} nodes up`)]);
}

// The parts of a figure, each counted once. Those that are 0 are left out.
function parts(counts) {
  return Object.entries(counts).filter(([, n]) => n).map(([words, n]) => `${amount(n)} ${words}`).join(", ") || "none";
}

function showFigures(status) {
  const { total, counters } = status;
  const { logical, physical, idle_in_transaction: stalled } = total;
  const last = samples.at(-1);
  const timeouts = status.process_model === "children" ? 0 : total.waits.timeouts; // the lobby's are refusals too
  const figure = (label, value, note, alarm) => html("div", { class: alarm ? "figure alarm" : "figure" },
    html("span", {}, label), html("b", {}, value === null ? UNKNOWN : amount(value)), html("span", {}, note));
  const pace = last.transactions ? `${duration(last.meanTransaction)} each` : "none";
  show("figures",
    figure("Clients", last.logical,
      parts({ running: logical.active - stalled, "idle in a transaction": stalled, waiting: logical.waiting, idle: logical.idle })),
    figure("Backends", last.physical, parts({ active: physical.active, pinned: physical.pinned, idle: physical.idle })),
    figure("Waiting", last.waiting, last.waiting ? `the oldest for ${duration(last.oldestWait)}` : "nobody", last.oldestWait >= NOTABLE_WAIT),
    figure("Transactions a second", last.transactions, last.transactions === null ? "measuring" : pace),
    figure("Wasted wake-ups", counters.wasted_wakeups, `in ${counted(counters.accepts, "accept")}`),
    figure("Refused or timed out", counters.refusals + timeouts, `and ${counted(counters.login_failures, "failed login")}`));
}

function showChildren({ children, process_model: model }) {
  const workers = model === "workers";
  byId("children").className = workers ? "workers" : children.length > MANY_CHILDREN ? "many" : "";
  show("children-title", workers ? "Workers" : "Children");
  show("children", ...children.map((child) => {
    const load = `${counted(child.clients, "client")}, ${counted(child.backends, "backend")}`;
    const title = `pid ${child.pid}: ${spaced(child.state)}, ${load}, ${amount(child.served)} served`;
    return html("div", { class: "child", title, "data-state": child.state, style: paint(STATE_COLOURS[child.state]) },
      workers ? `pid ${child.pid} · ${load}` : "");
  }));
  const counts = Object.keys(STATE_COLOURS).map((state) => [state, children.filter((child) => child.state === state).length]);
  show("children-legend", ...counts.filter(([, n]) => n).map(([state, n]) => key(STATE_COLOURS[state], `${amount(n)} ${spaced(state)}`)));
}

const twoLines = (first, second) => html("div", {}, first, html("small", {}, second));

function showPools(status) {
  const bar = (pool) => html("span", { class: "bar" }, ...["active", "pinned", "idle"].map((state) =>
    html("i", { style: `${paint(state)}; width: ${(100 * pool.physical[state]) / pool.size}%` })));
  const listing = { rows: status.pools, total: status.pool_count, order: "busiest", keyOf: (pool) => JSON.stringify([pool.user, pool.database]) };
  showTable("pools", { ...listing, whenEmpty: "No client has logged in yet." }, [
    ["User/database", (pool) => twoLines(poolName(pool), `${pool.pool_mode} mode`), "name"],
    ["Clients active", (pool) => amount(pool.logical.active)],
    ["waiting", (pool) => alarmIf(pool.logical.waiting, amount(pool.logical.waiting))],
    ["idle", (pool) => amount(pool.logical.idle)],
    ["Backends active", (pool) => amount(pool.physical.active)],
    ["pinned", (pool) => amount(pool.physical.pinned)],
    ["idle", (pool) => amount(pool.physical.idle)],
    ["Size", (pool) => [bar(pool), amount(pool.size)], "text"],
    ["Oldest wait", (pool) => (pool.waits.oldest_seconds >= NOTABLE_WAIT
      ? twoLines(alarmIf(true, duration(pool.waits.oldest_seconds)), pool.wait_cause) : duration(pool.waits.oldest_seconds))],
    ["Mean wait", (pool) => duration(pool.waits.mean_seconds)],
    ["Timeouts", (pool) => alarmIf(pool.waits.timeouts, amount(pool.waits.timeouts))],
    ["Transactions", (pool) => amount(pool.transactions.count)],
  ]);
}

function showRoutes(status) {
  const nodesOf = (route) => html("span", { class: "legend" }, ...status.nodes.filter((node) => node.cluster === route.cluster).map(nodeKey));
  const orders = (route) => ["paused", "disabled"].filter((order) => route[order]).join(", ");
  const listing = { rows: status.routes, total: status.route_count, order: "busiest", keyOf: (route) => route.database };
  showTable("routes", { ...listing, whenEmpty: "[databases] is empty, so every client is refused." }, [
    ["Database", (route) => (route.database === "*" ? "* (any other)" : route.database), "name"],
    ["Nodes", nodesOf, "name"],
    ["On the server", (route) => `${route.dbname}${route.forced_user ? ` as ${route.forced_user}` : ""}`, "name"],
    ["Mode", (route) => route.pool_mode, "text"],
    ["Pool size", (route) => (route.pool_size ? amount(route.pool_size) : "")],
    ["Clients", (route) => amount(route.clients)],
    ["Backends", (route) => amount(route.backends)],
    ["State", (route) => alarmIf(orders(route), orders(route) || "open")],
  ]);
}

function showClients(status) {
  const who = [
    ["Id", (client) => String(client.id), "id"],
    ["Client", (client) => html("div", { title: `from ${client.host}` }, twoLines(client.application_name || client.host, poolName(client))), "name"],
  ];
  const state = (client) => key(STATE_COLOURS[client.state], spaced(client.state));
  const held = ["Held", (client) => twoLines(duration(client.held_seconds), `pid ${client.backend_pid}`)];
  const list = (id, columns, whenEmpty = "Nobody.") =>
    showTable(id, { rows: status[id], total: status[`${id}_count`], order: "longest", keyOf: (client) => client.id, whenEmpty }, [...who, ...columns]);
  list("waiting", [["Waited", (client) => duration(client.state_seconds)]],
    status.lobby.waiting ? `${counted(status.lobby.waiting, "client")} in the lobby, until a child is free.` : undefined);
  list("holding", [["State", state, "state"], held]);
  list("pinned", [["State and reason", (client) => twoLines(state(client), spaced(client.pin_reasons.join(", "))), "state"], held],
    status.process_model === "children" ? "In session mode every client keeps its backend." : undefined);
}

function showReads(status) {
  const rows = status.nodes.filter((node) => node.reads);
  const share = (node) => {
    const total = rows.filter((other) => other.cluster === node.cluster).reduce((sum, other) => sum + other.reads.count, 0);
    return total ? `${amount((100 * node.reads.count) / total)}%` : "";
  };
  const lag = ({ reads }) => ("lag_bytes" in reads ? `${duration(reads.lag_seconds)}, ${counted(reads.lag_bytes, "byte")}` : "");
  const fallbacks = ({ reads }) =>
    Object.entries(reads.fallbacks).filter(([, count]) => count).map(([reason, count]) => `${spaced(reason)}: ${amount(count)}`).join(", ");
  byId("reads-section").hidden = !rows.length;
  showTable("reads", { rows, total: rows.length, keyOf: (node) => `${node.cluster}/${node.id}`, whenEmpty: "" }, [
    ["Node", nodeKey, "name"],
    ["State", ({ reads }) => alarmIf(!["primary", "ready"].includes(reads.state), reads.state), "text"],
    ["Weight", ({ reads }) => amount(reads.weight)],
    ["Reads", ({ reads }) => amount(reads.count)],
    ["Share", share],
    ["Lag", lag],
    ["Fell back to it", fallbacks, "name"],
  ]);
}

function draw(status) {
  showHeader(status);
  showVerdict(status.problems.length ? status.problems : [allIsWell(status)]);
  showFigures(status);
  showChart("connections-chart", [["logical", "clients", "active"], ["physical", "backends", "good"], ["waiting", "waiting", "waiting"]], amount, 4);
  showChart("waits-chart", [["oldestWait", "oldest", "waiting"], ["meanWait", "mean", "active"]], duration, 0.002);
  showChart("wakeups-chart", [["accepts", "accepts", "active"], ["wasted", "wasted", "stalled"]], (n) => `${amount(n)}/s`, 4);
  showChildren(status);
  showPools(status);
  showClients(status);
  showReads(status);
  showRoutes(status);
}

// Returns what has gone wrong, if anything. A proxy in between may answer in droverd's place.
async function fetchAndDraw() {
  const response = await fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  if (!response) return "droverd does not answer.";
  if (!response.ok) return `droverd does not answer: /status gives HTTP ${response.status}.`;
  try {
    const status = await response.json();
    record(status);
    draw(status);
    return null;
  } catch {
    return "droverd does not answer with a status that this page can read.";
  }
}

async function refresh() {
  const trouble = await fetchAndDraw();
  setTimeout(refresh, INTERVAL_MS);
  document.body.className = trouble ? "stale" : "";
  if (!trouble) drawnAt = new Date();
  else showVerdict([{ severity: "bad", headline: trouble, detail: drawnAt ? `What is shown is old: it is from ${drawnAt.toLocaleTimeString()}.` : "" }]);
}

refresh();
