
// The timeline. Only the rows near the screen exist, so its cost does not grow with the run.

const [rows, axis] = [byId("rows"), byId("axis")];
/** Pixels: the pitch of wide and thin tracks, a row's padding, and the narrowest bar. */
const [WIDE, THIN, PAD, NARROWEST] = [22, 9, 4, 4];
/** How far right of its time a bar may be drawn, so that instant steps do not hide each other. */
const NUDGE = 28;
/** How wide a bar must be to hold the sign of its status, and to hold a label. */
const [SIGNED, LABELLED] = [16, 36];
/** The height of the line that says why a lane matched, or what it is doing. */
const REASON = 18;

/** The rows that the view gives, and where each begins. */
const list = {
  lanes: [], tops: [0], pattern: null, reasons: new Map(), pick: null,
  /** The rows that a search, filter or pick leaves. With none it is null, and families are folded. */
  matches: null,
};
/** The time window, and its width in pixels. */
const scale = { from: 0, span: 1, width: 0, isPrinting: false };
/** The rows that exist, by position. */
const drawn = new Map();

/** A little more than the run, which leaves room for what happened at its very end. */
const wholeTime = () => Math.max(data.end, 1) * 1.025;
const firstFailureAt = () => (byId("first") ? Number(byId("first").dataset.at) : null);

/** The times that have a line across every row: each with its class and its label. */
function moments() {
  const { stop, stopAt } = byId("run").dataset;
  return [[firstFailureAt(), "moment", "first failure"], [stop && Number(stopAt), "moment stop", stop]].filter(([at]) => at != null);
}

const heightOf = (lane) => lane.tracks[0] * WIDE + lane.tracks[1] * THIN + 2 * PAD + (list.reasons.get(lane)?.text || lane.doing ? REASON : 0);
/** The time beside a row: that of the step, if the lanes were picked by it. */
const tookOf = (lane) => list.pick?.measure?.(lane) ?? lane.took;
const xOf = (at) => ((at - scale.from) / scale.span) * scale.width;

function barNodes(lane) {
  const nodes = [];
  const edges = new Map();
  for (const bar of unpack(lane).bars) {
    const { kind, by, at, took, status, track } = bar;
    let [left, right] = [xOf(at), xOf(took == null ? wholeTime() : at + took)];
    if (track == null || right < 0 || left > scale.width) continue;
    [left, right] = [Math.max(left, -4), Math.min(right, scale.width + 4)];

    const isThin = ["monitor", "task", "outage"].includes(kind);
    let band = isThin || kind === "mark" ? `${kind}${track}` : track;
    // A crowd of slivers is thinned, each status apart so that none vanishes behind another.
    if (edges.get(band) > left + NUDGE) band = `${band}${status}`;
    const edge = edges.get(band) ?? -Infinity;
    if (edge > left + NUDGE && edge >= right) continue;
    left = clamp(edge, left, left + NUDGE);
    const width = Math.max(right - left - 1, NARROWEST);
    edges.set(band, left + width + 1);

    const top = PAD + (isThin ? lane.tracks[0] * WIDE + track * THIN : track * WIDE + 1);
    const label = { attempt: splitStep(by.name).own, cleanup: by.name, queue: "queued", pause: "paused", snapshot: "snapshot" }[kind];
    const isNamed = label != null && width > LABELLED;
    const isChosen = lane === chosenLane() && bar.key === chosenKey() && ["attempt", "cleanup"].includes(kind);
    nodes.push(el("span", {
      class: `bar${label != null && width > SIGNED ? " signed" : ""}${isChosen ? " chosen" : ""}`,
      style: kind === "mark" ? `left:${left - 4}px;top:2px` : `left:${left}px;top:${top}px;width:${width}px`,
      title: `${by.name}: ${kind} ${barText(bar).slice(0, 300)}`,
      "data-kind": kind,
      "data-status": status,
      "data-subject": bar.key,
    }, isNamed && label));
  }
  return nodes;
}

/** A cross just before each final failure, unless the sign on a bar already shows it. */
function crossNodes(lane) {
  const { bars, failures } = unpack(lane);
  return failures.filter(isFinal).slice(0, 50).reverse().map(({ at, by, key, headline }) => {
    const bar = bars.findLast((one) => one.by === by && ["attempt", "cleanup"].includes(one.kind));
    if (bar?.status === "failed" && xOf(bar.at + bar.took) - xOf(bar.at) > SIGNED + 1) return null;
    const top = PAD + (bar?.track ?? 0) * WIDE + 4;
    const left = xOf(at) < 0 ? -99 : Math.max(xOf(at) - 17, 0);
    return el("span", { class: "cross", style: `left:${left}px;top:${top}px`, title: headline, "data-subject": key }, "✕");
  });
}

function depthOf(lane) {
  let depth = 0;
  for (let row = lane.above; row; row = row.above) depth++;
  return depth;
}

/** What kind of row it is, where its name does not say. */
const tagsOf = (lane) => [
  lane.superseded && "superseded",
  lane.monitor && "monitor",
  lane.wave && `wave ${lane.wave}`,
  !lane.monitor && !lane.setup && lane.process,
  lane.failures?.some(({ known }) => known != null) && "known failure",
  hasManyPlans && !lane.monitor && lane.plan.name,
].filter(Boolean);

/** Under its parent a child has its short name. */
function labelNode(lane, isInTree) {
  const nameOf = (one) => (isInTree && one.short_name) || one.name;
  const [name, tags] = [nameOf(lane), tagsOf(lane).join(" · ")];
  const names = () => (sortedNames[isInTree] ??= [...new Set(lanes.map(nameOf))].sort());
  return el("span", { class: "label", title: `${fullName(lane)}: ${said(lane.status)}`, style: isInTree ? indent(depthOf(lane)) : null },
    isInTree && foldButton(lane),
    el("span", { class: "status", "data-status": lane.status }),
    el("span", { class: `name fitted${lane.setup ? " setup" : ""}` }, fitted(name, names, "13px", list.pattern)),
    isInTree && foldedCount(lane),
    tags && el("span", { class: "faint" }, tags));
}

/** What stands in a row that has no bar in the time window. */
function idleNode(lane) {
  if (lane.bars.length === 0) {
    const why = lane.held_back_by ? `not run, since wave ${lane.held_back_by} failed` : isRunning && lane.status === "not run" ? "not started" : said(lane.status);
    return el("span", { class: "idle" }, why);
  }
  const isEarlier = unpack(lane).bars.some(({ at }) => at < scale.from);
  return el("span", { class: `idle ${isEarlier ? "earlier" : "later"}` }, isEarlier ? "‹ earlier" : "later ›");
}

function rowNode(position) {
  const lane = list.lanes[position];
  const isInTree = hasFamilies && !list.matches;
  const reason = list.reasons.get(lane);
  const [failure, bars] = [lane.failures?.find(isFinal), barNodes(lane)];
  return el("div", {
    class: lane.superseded ? "row superseded" : "row",
    id: `row-${lane.row}`,
    style: `top:${list.tops[position]}px;height:${heightOf(lane)}px`,
    role: hasFamilies ? "treeitem" : "option",
    "aria-label": `${fullName(lane)}, ${failure?.headline ?? said(lane.status)}${lane.superseded ? ", superseded" : ""}`,
    "aria-selected": lane === chosenLane(),
    "aria-level": isInTree ? depthOf(lane) + 1 : null,
    "aria-expanded": isInTree && lane.beneath ? shownBeneath(lane).length > 0 : null,
    "aria-posinset": (isInTree ? lane.position : position) + 1,
    "aria-setsize": isInTree ? lane.siblings : list.lanes.length,
    "data-row": lane.row,
  },
  labelNode(lane, isInTree),
  el("span", { class: "plot" },
    bars.length > 0 ? bars : idleNode(lane),
    crossNodes(lane),
    moments().map(([at, kind]) => el("span", { class: kind, style: `left:${xOf(at)}px` }))),
  el("span", { class: "took" }, (list.pick?.measure || (lane.start != null && (isRunning || lane.status !== "unknown"))) && time(tookOf(lane))),
  reason?.text
    ? el("span", { class: "reason" }, reason.what && `${reason.what}: `, snippet(reason.text, list.pattern))
    : lane.doing && el("span", { class: "doing", title: lane.doing }, !isRunning && "last seen ", lane.doing));
}

/** The position of the row at that height, or of the nearest. */
const positionAt = (y) => lastPosition(list.lanes.length, (position) => list.tops[position] <= y);

/** Adds the rows that have come near the screen, and removes those that have left. */
function drawRows() {
  if (scale.isPrinting) return;
  const top = -rows.getBoundingClientRect().top;
  const [first, last] = [positionAt(top - 300), positionAt(Math.max(top, 0) + innerHeight + 300)];
  for (const [position, node] of drawn) {
    if (position >= first && position <= last) continue;
    node.remove();
    drawn.delete(position);
  }
  for (let position = Math.min(last, list.lanes.length - 1); position >= first; position--) {
    if (!drawn.has(position)) drawn.set(position, rows.insertBefore(rowNode(position), drawn.get(position + 1) ?? null));
  }
}

function drawAxis() {
  const least = (scale.span * 90) / Math.max(scale.width, 90);
  const unit = [3600e6, 60e6, 1e6].find((one) => least > one / 2) ?? 1;
  const tens = 10 ** Math.max(0, Math.floor(Math.log10(least / unit)));
  const factors = unit === 1e6 || unit === 60e6 ? [1, 2, 5, 10, 15, 30] : [1, 2, 5, 10].map((one) => one * tens);
  const step = unit * factors.find((factor) => factor * unit >= least);

  const moment = firstFailureAt() == null ? NaN : xOf(firstFailureAt());
  const isLate = (x) => x > scale.width - 80;
  const hasMoment = moment >= 0 && moment <= scale.width;
  const nodes = [];
  const first = Math.ceil(scale.from / step);
  for (let tick = 0; tick <= scale.width / 90; tick++) {
    const [at, x] = [(first + tick) * step, xOf((first + tick) * step)];
    const collides = hasMoment && Math.abs(x - moment + (isLate(moment) ? 64 : -12)) < 66;
    if (x < scale.width - 24 && !collides) nodes.push(el("span", { style: `left:${x}px` }, time(at, 6)));
  }
  for (const [at, kind, label] of moments()) {
    const x = xOf(at);
    if (x >= 0 && x <= scale.width) nodes.push(el("span", { class: `${kind}${isLate(x) ? " late" : ""}`, style: `left:${x}px` }, label));
  }
  axis.replaceChildren(...nodes);
}

function redraw() {
  if (scale.isPrinting) return;
  const [from = 0, span = Infinity] = view.zoom;
  scale.span = clamp(span, Math.min(wholeTime(), 20), wholeTime());
  scale.from = clamp(from, 0, wholeTime() - scale.span);
  scale.width = axis.clientWidth;
  drawn.clear();
  rows.replaceChildren();
  drawAxis();
  drawRows();
}

function showLanes(chosen) {
  list.lanes = chosen;
  list.tops = [0];
  for (const lane of chosen) list.tops.push(list.tops.at(-1) + heightOf(lane));
  rows.style.height = `${list.tops.at(-1)}px`;
}

/** A time window as the view holds it. */
function windowOf(from, wanted) {
  const span = Math.max(Math.round(wanted), 20);
  return span >= wholeTime() - 1 ? [] : [Math.round(clamp(from, 0, wholeTime() - span)), span];
}

/** Scales the time window about a time that stays in place. */
function zoom(factor, about) {
  const span = clamp(scale.span * factor, 20, wholeTime());
  go({ zoom: windowOf(about - ((about - scale.from) * span) / scale.span, span) }, "zoom");
}

/** Moves the time window by a share of its width. */
const pan = (share) => go({ zoom: windowOf(scale.from + scale.span * share, scale.span) }, "zoom");

const isInSight = (at) => at != null && at >= scale.from && at <= scale.from + scale.span;

/** The times that matter in a lane: when the subject of that key did its own work, and failed. */
function timesOf(lane, key) {
  if (lane?.start == null) return null;
  const { bars = [], failures = [] } = subjects(lane).find((one) => one.key === key) ?? {};
  const ofKinds = (...kinds) => bars.filter(({ kind }) => kinds.includes(kind));
  const spans = [ofKinds("attempt", "cleanup").slice(-1), ofKinds("outage").slice(0, 1), bars, [{ at: lane.start, took: lane.took }]].find((some) => some.length > 0);
  const [start, end] = [spans[0].at, spans.reduce((latest, { at, took }) => Math.max(latest, took == null ? data.end : at + took), 0)];
  return { start, end, focus: failures[0]?.at ?? (start + end) / 2 };
}

/** Zooming keeps the chosen lane in sight, or with none the first failure. */
function pivot() {
  const [times, middle] = [timesOf(chosenLane(), chosenKey()), scale.from + scale.span / 2];
  if (!times) return isInSight(firstFailureAt()) ? firstFailureAt() : middle;
  return isInSight(times.focus) ? times.focus : clamp(clamp(middle, times.start, times.end), scale.from, scale.from + scale.span);
}

/** The time window, moved if it must be to show a lane's subject. */
function windowFor(lane, key) {
  const times = timesOf(lane, key);
  const isOutside = times && (times.end < scale.from || times.start > scale.from + scale.span);
  return isOutside ? windowOf(times.focus - scale.span / 2, scale.span) : view.zoom;
}

/** On a narrow screen the panel lies across the foot of the window. */
const isSheet = () => !panel.hidden && panel.offsetLeft === 0;

/** Scrolls until the lane's row is clear of what stays at the top, and of a panel that covers it. */
function reveal(lane) {
  const position = list.lanes.indexOf(lane);
  if (position < 0) return;
  const top = rows.getBoundingClientRect().top + list.tops[position];
  const floor = innerHeight - (isSheet() ? panel.offsetHeight : 0) - heightOf(lane);
  const ceiling = Math.min(byId("head").offsetHeight || byId("ruler").offsetHeight, floor);
  scrollBy(0, top - clamp(top, ceiling, floor));
}
