// Draws /status once a second. Names come from clients, so they reach the page only as text nodes.
"use strict";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;
const SHORTEST_SPAN = 30; // seconds on a chart
const LONGEST_SPAN = 300;
const NOTABLE_WAIT = 0.1;
const MANY_CHILDREN = 600;
const STATE_COLOURS = {
  waiting: "waiting", active: "active", idle_in_transaction: "stalled", idle: "idle",
  logging_in: "pinned", accepting: "good", free: "free", starting: "passing", draining: "passing",
};

const samples = [];
let previous = null;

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

// Leaves alone what the reader has selected, to copy it.
function show(id, ...children) {
  const selection = getSelection();
  if (selection.isCollapsed || !byId(id).contains(selection.anchorNode)) byId(id).replaceChildren(...children);
}

// Each column is [heading, what a row has there, its class].
function showTable(id, rows, columns, whenEmpty) {
  const line = (tag, content) =>
    html("tr", {}, ...columns.map((column) => html(tag, { class: column[2] ?? "" }, content(column))));
  const body = rows.map((row) => line("td", (column) => column[1](row)));
  show(id, rows.length ? html("table", {}, line("th", (column) => column[0]), ...body)
                       : html("p", { class: "empty" }, whenEmpty));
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
  const keys = series.map(([field, label, colour]) => key(colour, `${label} ${format(last[field] ?? 0)}`));
  show(id, svg("svg", {}, ...axis, ...lines, ...times), html("div", { class: "legend" }, ...keys));
}

// The verdict: who waits, for what, and who holds it

function longestHolder(status, pool) {
  const [holder] = [...status.holding, ...status.pinned]
    .filter((client) => !pool || (client.user === pool.user && client.database === pool.database))
    .sort((a, b) => b.held_seconds - a.held_seconds);
  if (!holder) return "";
  const why = holder.pin_reasons.length ? `pinned: ${holder.pin_reasons.join(", ")}` : holder.state;
  const name = holder.application_name ? ` (${holder.application_name})` : "";
  return ` Client ${holder.id}${name} has held one for ${duration(holder.held_seconds)}, ${spaced(why)}.`;
}

function diagnose(status) {
  const primary = status.nodes.find((node) => node.primary);
  const waiters = `Waiting: ${counted(waiterCount(status), "client")}, for up to ${duration(oldestWait(status))}.`;
  if (status.paused) return ["warning", `Paused: no backend is lent until RESUME. ${waiters}`];
  if (!primary) return ["bad", `The primary is not known yet. ${waiters}`];
  if (primary.status === "down") return ["bad", `PostgreSQL at ${primary.host}:${primary.port} cannot be reached. ${waiters}`];
  if (status.lobby.waiting) return ["bad", `Every child is busy. ${waiters}${longestHolder(status)}`];
  const [pool] = [...status.pools].sort((a, b) => b.waits.oldest_seconds - a.waits.oldest_seconds);
  if (!pool?.logical.waiting) return ["", "Nobody is waiting."];
  if (pool.waits.oldest_seconds < NOTABLE_WAIT) return ["", `Waits are short. ${waiters}`];
  const size = status.limits.pool_size ? ` of ${status.limits.pool_size}` : "";
  const unused = `${amount(pool.idle_in_transaction)} idle in a transaction, ${amount(pool.physical.pinned)} pinned.`;
  return ["bad", `${poolName(pool)} has ${backendCount(pool)}${size} backends: ${unused}${longestHolder(status, pool)} ` +
                 `Waiting: ${counted(pool.logical.waiting, "client")}, for up to ${duration(pool.waits.oldest_seconds)}.`];
}

function showVerdict([kind, text]) {
  byId("verdict").className = kind;
  show("verdict", text);
}

// The other parts

function showHeader(status) {
  const colours = { up: "good", down: "waiting", unknown: "passing" };
  show("identity", `${status.version} · ${status.pool_mode} mode · pid ${status.pid} · up ${duration(status.uptime_seconds)}`);
  show("nodes", ...status.nodes.map((node) => key(
    colours[node.status], `${node.host}:${node.port} ${node.status === "unknown" ? "not yet tried" : node.status}${node.primary ? ", primary" : ""}`)));
}

function showFigures(status) {
  const { total, counters } = status;
  const last = samples.at(-1);
  const timeouts = status.pool_mode === "session" ? 0 : total.waits.timeouts; // the lobby's are refusals too
  const figure = (label, value, note, alarm) =>
    html("div", { class: alarm ? "figure alarm" : "figure" }, html("span", {}, label), html("b", {}, amount(value)), html("span", {}, note));
  show("figures",
    figure("Clients", last.logical, `${amount(total.logical.active)} active, ${amount(total.logical.idle)} idle`),
    figure("Backends", last.physical, `${amount(total.physical.active)} active, ${amount(total.physical.pinned)} pinned`),
    figure("Waiting", last.waiting, last.waiting ? `the oldest for ${duration(last.oldestWait)}` : "nobody", last.oldestWait >= NOTABLE_WAIT),
    figure("Transactions a second", last.transactions ?? 0, last.transactions ? `${duration(last.meanTransaction)} each` : "none"),
    figure("Wasted wake-ups", counters.wasted_wakeups, `in ${counted(counters.accepts, "accept")}`),
    figure("Refused or timed out", counters.refusals + timeouts, `and ${counted(counters.login_failures, "failed login")}`));
}

// The squares stay in place from one second to the next, so that their tooltips stay open.
function showChildren({ children, pool_mode: mode }) {
  const grid = byId("children");
  const workers = mode === "transaction";
  grid.className = workers ? "workers" : children.length > MANY_CHILDREN ? "many" : "";
  while (grid.children.length > children.length) grid.lastChild.remove();
  children.forEach((child, index) => {
    const square = grid.children[index] ?? grid.appendChild(html("div", { class: "child" }));
    const load = `${counted(child.clients, "client")}, ${counted(child.backends, "backend")}`;
    const title = `pid ${child.pid}: ${spaced(child.state)}, ${load}, ${amount(child.served)} served`;
    filled(square, { title, "data-state": child.state, style: paint(STATE_COLOURS[child.state]) }, []);
    square.textContent = workers ? `pid ${child.pid} · ${load}` : "";
  });
  const counts = Object.keys(STATE_COLOURS).map((state) => [state, children.filter((child) => child.state === state).length]);
  show("children-legend", ...counts.filter(([, n]) => n).map(([state, n]) => key(STATE_COLOURS[state], `${amount(n)} ${spaced(state)}`)));
}

function showPools(status) {
  const room = status.limits.pool_size ?? status.limits.children;
  const bar = (pool) => html("div", { class: "bar", title: `${backendCount(pool)} of ${room}` },
    ...["active", "pinned", "idle"].map((state) => html("i", { style: `${paint(state)}; width: ${(100 * pool.physical[state]) / room}%` })));
  show("pools-note", status.pool_count > status.pools.length ? `the busiest ${status.pools.length} of ${amount(status.pool_count)}` : "");
  showTable("pools", status.pools, [
    ["User/database", poolName, "text"],
    ["Clients active", (pool) => amount(pool.logical.active)],
    ["waiting", (pool) => alarmIf(pool.logical.waiting, amount(pool.logical.waiting))],
    ["idle", (pool) => amount(pool.logical.idle)],
    ["Backends active", (pool) => amount(pool.physical.active)],
    ["pinned", (pool) => amount(pool.physical.pinned)],
    ["idle", (pool) => amount(pool.physical.idle)],
    [`of ${amount(room)}`, bar, "text"],
    ["Oldest wait", (pool) => alarmIf(pool.waits.oldest_seconds >= NOTABLE_WAIT, duration(pool.waits.oldest_seconds))],
    ["Mean wait", (pool) => duration(pool.waits.mean_seconds)],
    ["Timeouts", (pool) => alarmIf(pool.waits.timeouts, amount(pool.waits.timeouts))],
    ["Transactions", (pool) => amount(pool.transactions.count)],
  ], "No client has logged in yet.");
}

function showClients(status) {
  const twoLines = (first, second) => html("div", {}, first, html("small", {}, second));
  const who = [
    ["Id", (client) => String(client.id)],
    ["Client", (client) => html("div", { title: `from ${client.host}` }, twoLines(client.application_name || client.host, poolName(client))), "text"],
  ];
  const held = ["Held", (client) => twoLines(duration(client.held_seconds), `pid ${client.backend_pid}`)];
  const inLobby = status.lobby.waiting;
  showTable("waiting", status.waiting, [...who, ["Waited", (client) => duration(client.state_seconds)]],
    inLobby ? `${counted(inLobby, "client")} in the lobby, until a child is free.` : "Nobody.");
  showTable("holding", status.holding, [...who, ["State", (client) => key(STATE_COLOURS[client.state], spaced(client.state))], held], "Nobody.");
  showTable("pinned", status.pinned, [...who, ["Reason", (client) => key("pinned", spaced(client.pin_reasons.join(", "))), "reason"], held],
    status.pool_mode === "session" ? "In session mode every client keeps its backend." : "Nobody.");
}

function draw(status) {
  showHeader(status);
  showVerdict(diagnose(status));
  showFigures(status);
  showChart("connections-chart", [["logical", "clients", "active"], ["physical", "backends", "good"], ["waiting", "waiting", "waiting"]], amount, 4);
  showChart("waits-chart", [["oldestWait", "oldest", "waiting"], ["meanWait", "mean", "active"]], duration, 0.002);
  showChart("wakeups-chart", [["accepts", "accepts", "active"], ["wasted", "wasted", "stalled"]], (n) => `${amount(n)}/s`, 4);
  showChildren(status);
  showPools(status);
  showClients(status);
}

async function fetchStatus() {
  try {
    const response = await fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return await response.json();
  } catch {
    return null;
  }
}

async function refresh() {
  const status = await fetchStatus();
  setTimeout(refresh, INTERVAL_MS);
  document.body.className = status ? "" : "stale";
  if (!status) return showVerdict(["bad", "droverd does not answer. What is shown is old."]);
  record(status);
  draw(status);
}

refresh();
