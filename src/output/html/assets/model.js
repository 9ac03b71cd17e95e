// The report as `data.rs` wrote it, and the few helpers that every part uses.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
byId("data").remove();

/** An element. Strings among its children become text nodes, so they are never markup. */
function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** A `<details>` whose content is built when it first opens. */
function fold(attributes, summary, build, isOpen) {
  const node = el("details", attributes, el("summary", {}, summary));
  const fill = () => node.open && node.children.length === 1 && node.append(el("div", {}, build()));
  node.addEventListener("toggle", fill);
  node.open = isOpen;
  fill();
  return node;
}

/** Renders the items around one position, with buttons for the rest. `render` is told if an item begins a page. */
function paged(items, render, around = 0) {
  const PAGE = 200;
  const range = (from, to, start) => {
    const end = Math.min(to, start + PAGE);
    const more = (first, last, next) => first < last && el("button", {
      click: ({ target }) => target.replaceWith(...range(first, last, next)),
    }, `Show more (${number(last - first)})`);
    const shown = items.slice(start, end).map((item, offset) => render(item, start + offset, offset === 0));
    return [more(from, start, Math.max(from, start - PAGE)), shown, more(end, to, end)].flat(Infinity).filter(Boolean);
  };
  return range(0, items.length, clamp(around - PAGE / 2, 0, Math.max(0, items.length - PAGE)));
}

/** Calls back when the node first has a size, which it needs before it can be scrolled. */
function onceLaidOut(node, callback) {
  const observer = new ResizeObserver(() => {
    if (node.isConnected && node.clientHeight === 0) return;
    observer.disconnect();
    callback();
  });
  observer.observe(node);
}

/** Scrolls the box, and not the page, to bring a node that is out of sight to its middle. */
function centre(box, node) {
  if (!node) return;
  const [outer, inner] = [box, node].map((one) => one.getBoundingClientRect());
  const shift = (start, end) =>
    (inner[start] < outer[start] || inner[end] > outer[end] ? (inner[start] + inner[end] - outer[start] - outer[end]) / 2 : 0);
  box.scrollBy(inner.width < outer.width ? shift("left", "right") : 0, shift("top", "bottom"));
}

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const badge = (status) => el("span", { class: "status", "data-status": status }, status);

/** Microseconds as people say them. On the axis, `digits` tells close ticks apart. */
function time(micros, digits) {
  const cut = (value, places) => Math.floor(value * 10 ** places + 1e-7) / 10 ** places;
  if (micros === 0) return "0s";
  if (micros < 1e3) return `${Math.round(micros)}µs`;
  if (micros < 1e6) return `${cut(micros / 1e3, digits ? 3 : 0)}ms`;
  const seconds = micros / 1e6;
  if (seconds < 60) return `${cut(seconds, digits ?? 2)}s`;
  const minutes = Math.floor(micros / 60e6);
  const parts = [[Math.floor(minutes / 60), "h"], [minutes % 60, "m"], [cut(Math.floor(micros % 60e6) / 1e6, digits ?? 0), "s"]];
  return parts.filter(([amount]) => amount).map((part) => part.join("")).join(" ");
}

function size(bytes) {
  if (bytes < 1024) return count(bytes, "byte");
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** The worst first. */
const STATUSES = ["failed", "unknown", "cancelled", "not run", "flaky", "skipped", "passed"];
/** A cleanup's own statuses, such as withheld, rank just after a failure. */
const rank = (status) => (STATUSES.includes(status) ? STATUSES.indexOf(status) : 0.5);

const actors = data.actors.map(([origin, name, attempt, laneAttempt]) => ({ origin, name, attempt, laneAttempt }));
const plans = data.plans.map((plan) => ({ ...plan, lanes: [], stats: [] }));
const lanes = new Array(data.lanes.length);
data.lanes.forEach((lane, urgency) => {
  lane.urgency = urgency;
  lane.status = data.words[lane.status];
  lane.plan = plans[lane.plan];
  lane.labels = lane.labels?.map((word) => data.words[word]) ?? [];
  lane.familyUrgency = urgency;
  // The header counts neither monitors, setups nor what is superseded.
  lane.isCounted = !(lane.monitor || lane.of_setup || lane.superseded);
  if (!lane.monitor && !lane.superseded) lane.plan.lanes.push(lane);
  lanes[lane.row] = lane;
});
const hasManyPlans = plans.filter((plan) => plan.lanes.length > 0).some((plan, _, [first]) => plan.name !== first.name);

/** Whether it failed or never ended, or was cut short by its parent's own failure, such as a timeout. */
function isTrouble({ status, superseded, parent, by }) {
  // A rerun renumbers the parent's attempts, so only the step is compared.
  const isOfItsStep = (one) => actors[one.by].origin === actors[by].origin && actors[one.by].name === actors[by].name;
  const wasCutShort = status === "cancelled" && parent?.failures?.some((one) => one.role === "primary" && isOfItsStep(one));
  return !superseded && (status === "failed" || status === "unknown" || wasCutShort);
}

for (const lane of lanes) {
  lane.setup = lane.of_setup && lane.by == null;
  for (const artifact of lane.artifacts ?? []) {
    if (artifact.body.as === "same") artifact.body = lanes[artifact.body.row].artifacts[artifact.body.position].body;
    if (artifact.taker != null) (lanes[artifact.taker].tookFor ??= new Set()).add(lane);
  }
  if (lane.above == null) continue;
  lane.above = lanes[lane.above];
  (lane.above.beneath ??= []).push(lane);
  if (lane.by == null) continue;
  lane.parent = lane.above;
  lane.parentKey = `step:${actors[lane.by].name}`;
}
// Children follow their parents, so one pass from the end reaches every ancestor.
for (const lane of lanes.toReversed()) {
  if (!lane.parent || lane.superseded) continue;
  lane.parent.hasTrouble ||= lane.hasTrouble || isTrouble(lane);
  lane.parent.familyUrgency = Math.min(lane.parent.familyUrgency, lane.familyUrgency);
}
const roots = lanes.filter((lane) => !lane.above);
const hasFamilies = roots.length < lanes.length;

/** What a click selects: all attempts of a step, or a cleanup, monitor, task or hook by name. */
function subjectKey(lane, { origin, name }) {
  // The one step of a run's monitor is that monitor.
  return lane.monitor && (origin === "step" || origin === "monitor") ? "monitor" : `${origin}:${name}`;
}

/** A lane's lists as objects. Most lanes of a large run are never looked at, so this is lazy. */
function unpack(lane) {
  const own = (entry) => ({ ...entry, by: actors[entry.by], key: subjectKey(lane, actors[entry.by]) });
  const word = (position) => data.words[position];
  return (lane.unpacked ??= {
    bars: lane.bars.map(([kind, by, at, took, status, track, detail]) =>
      own({ kind: word(kind), by, at, took, status: word(status), track, detail })),
    failures: (lane.failures ?? []).map(own),
    artifacts: (lane.artifacts ?? []).map(own),
    cleanups: (lane.cleanups ?? []).map(([by, status]) => own({ by, status: word(status) })),
    lines: (lane.lines ?? []).map(([at, by, label, text]) => own({ at, by, label: word(label), text })),
  });
}

/** The lane's steps, then all other code that left a trace, each with what belongs to it. */
function subjects(lane) {
  if (lane.subjects) return lane.subjects;
  const found = new Map();
  const subject = (key, { origin, name }) => {
    if (!found.has(key)) {
      found.set(key, { key, origin, name, bars: [], failures: [], artifacts: [], cleanups: [], lines: [] });
    }
    return found.get(key);
  };
  lane.steps.forEach(([status, attempts, took, detail], position) => {
    const step = { origin: "step", name: lane.plan.steps[position] };
    const [word, skipped] = detail?.known ? ["known"] : [data.words[status], detail?.skipped];
    Object.assign(subject(subjectKey(lane, step), step), { status: word, attempts, took, skipped });
  });
  for (const [list, entries] of Object.entries(unpack(lane))) {
    // A hook that took a file for this lane is a subject of its own lane.
    for (const entry of entries) if (entry.taker == null) subject(entry.key, entry.by)[list].push(entry);
  }
  for (const other of found.values()) {
    if (other.status) continue;
    const spans = other.bars.filter((bar) => ["monitor", "task", "hook", "cleanup"].includes(bar.kind));
    const statuses = [...spans, ...other.cleanups].map((entry) => entry.status);
    if (other.failures.some(isFinal)) statuses.push("failed");
    other.status = statuses.sort((one, another) => rank(one) - rank(another))[0];
    other.took = spans.reduce((sum, bar) => sum + bar.took, 0);
  }
  return (lane.subjects = [...found.values()]);
}

function isFinal(failure) {
  return failure.role === "primary" || failure.role === "secondary";
}

/** Where a reader of this lane would look first. */
function focusOf(lane) {
  const { failures } = unpack(lane);
  // A failure by the run holds the snapshot that was taken when the lane was cancelled.
  const failure = failures.find((one) => isFinal(one) || one.by.origin === "run");
  if (failure) return failure.key;
  const stopped = subjects(lane).find(({ status }) => ["unknown", "unfinished", "cancelled"].includes(status));
  return stopped?.key ?? failures[0]?.key;
}
