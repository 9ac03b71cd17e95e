
// The timeline. Only the rows near the screen exist, so its cost does not grow with the run.

const [rows, axis] = [byId("rows"), byId("axis")];
/** Pixels: the pitch of wide and thin tracks, a row's padding, and the narrowest bar. */
const [WIDE, THIN, PAD, NARROWEST] = [22, 9, 4, 4];
/** How far right of its time a bar may be drawn, so that instant steps do not hide each other. */
const NUDGE = 28;
/** How wide a bar must be to hold the sign of its status, and to hold a label. */
const [SIGNED, LABELLED] = [16, 36];
const firstFailureAt = byId("first") && Number(byId("first").dataset.at);
/** The height of the line that says why a lane matched. */
const REASON = 18;
const { stop, stopAt } = byId("timeline").dataset;
/** The times that have a line across every row: each with its class and its label. */
const moments = [[firstFailureAt, "moment", "first failure"], [stop && Number(stopAt), "moment stop", stop]].filter(([at]) => at != null);

/** A little more than the run, which leaves room for what happened at its very end. */
const whole = Math.max(data.end, 1) * 1.025;
const view = {
  lanes: [], tops: [0], from: 0, span: whole, width: 0, isPrinting: false,
  lane: null, key: null, pattern: null, reasons: new Map(), pick: null,
  /** The rows that a search, filter or pick leaves. With none it is null, and families are folded. */
  matches: null,
};
/** The rows that exist, by position. */
const drawn = new Map();

const heightOf = (lane) => lane.tracks[0] * WIDE + lane.tracks[1] * THIN + 2 * PAD + (view.reasons.get(lane)?.text ? REASON : 0);
/** The time beside a row: that of the step, if the lanes were picked by it. */
const tookOf = (lane) => view.pick?.measure?.(lane) ?? lane.took;
const xOf = (at) => ((at - view.from) / view.span) * view.width;

function barNodes(lane) {
  const nodes = [];
  const edges = new Map();
  for (const bar of unpack(lane).bars) {
    const { kind, by, at, took, status, track } = bar;
    let [left, right] = [xOf(at), xOf(took == null ? whole : at + took)];
    if (track == null || right < 0 || left > view.width) continue;
    [left, right] = [Math.max(left, -4), Math.min(right, view.width + 4)];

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
    const label = { attempt: splitStep(by.name).own, cleanup: by.name, queue: "queued", snapshot: "snapshot" }[kind];
    const isNamed = label != null && width > LABELLED;
    const isChosen = lane === view.lane && bar.key === view.key && ["attempt", "cleanup"].includes(kind);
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

/** Under its parent a child has its short name. In a flat list the parent's part is the first to be cut. */
function labelNode(lane, isInTree) {
  const name = (isInTree && lane.short_name) || lane.name;
  const cut = lane.parent && name.includes("/") ? name.lastIndexOf("/") + 1 : 0;
  const parts = view.pattern?.test(name) ? ["", name] : [name.slice(0, cut), name.slice(cut)];
  const tags = tagsOf(lane).join(" · ");
  return el("span", { class: "label", title: `${fullName(lane)}: ${lane.status}`, style: isInTree ? indent(depthOf(lane)) : null },
    isInTree && foldButton(lane),
    el("span", { class: "status", "data-status": lane.status }),
    parts[0] && el("span", { class: "path" }, parts[0]),
    el("span", { class: lane.setup ? "name setup" : "name" }, marked(parts[1], view.pattern)),
    isInTree && foldedCount(lane),
    tags && el("span", { class: "faint" }, tags));
}

function rowNode(position) {
  const lane = view.lanes[position];
  const isInTree = hasFamilies && !view.matches;
  const reason = view.reasons.get(lane);
  const failure = lane.failures?.find(isFinal);
  return el("div", {
    class: lane.superseded ? "row superseded" : "row",
    id: `row-${lane.row}`,
    style: `top:${view.tops[position]}px;height:${heightOf(lane)}px`,
    role: hasFamilies ? "treeitem" : "option",
    "aria-label": `${fullName(lane)}, ${failure?.headline ?? lane.status}${lane.superseded ? ", superseded" : ""}`,
    "aria-selected": lane === view.lane,
    "aria-level": isInTree ? depthOf(lane) + 1 : null,
    "aria-expanded": isInTree && lane.beneath ? shownBeneath(lane).length > 0 : null,
    "aria-posinset": (isInTree ? lane.position : position) + 1,
    "aria-setsize": isInTree ? lane.siblings : view.lanes.length,
    "data-row": lane.row,
  },
  labelNode(lane, isInTree),
  el("span", { class: "plot" },
    lane.bars.length === 0 && el("span", { class: "idle" }, lane.status, lane.held_back_by && `, since wave ${lane.held_back_by} failed`),
    barNodes(lane),
    crossNodes(lane),
    moments.map(([at, kind]) => el("span", { class: kind, style: `left:${xOf(at)}px` }))),
  el("span", { class: "took" }, (view.pick?.measure || (lane.start != null && lane.status !== "unknown")) && time(tookOf(lane))),
  reason?.text && el("span", { class: "reason" }, reason.what && `${reason.what}: `, snippet(reason.text, view.pattern)));
}

/** The position of the row at that height, or of the nearest. */
function positionAt(y) {
  let [low, high] = [0, view.lanes.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (view.tops[middle] <= y) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Adds the rows that have come near the screen, and removes those that have left. */
function drawRows() {
  if (view.isPrinting) return;
  const top = -rows.getBoundingClientRect().top;
  const [first, last] = [positionAt(top - 300), positionAt(Math.max(top, 0) + innerHeight + 300)];
  for (const [position, node] of drawn) {
    if (position >= first && position <= last) continue;
    node.remove();
    drawn.delete(position);
  }
  for (let position = Math.min(last, view.lanes.length - 1); position >= first; position--) {
    if (!drawn.has(position)) drawn.set(position, rows.insertBefore(rowNode(position), drawn.get(position + 1) ?? null));
  }
}

function drawAxis() {
  const least = (view.span * 90) / Math.max(view.width, 90);
  const unit = [3600e6, 60e6, 1e6].find((one) => least > one / 2) ?? 1;
  const tens = 10 ** Math.max(0, Math.floor(Math.log10(least / unit)));
  const factors = unit === 1e6 || unit === 60e6 ? [1, 2, 5, 10, 15, 30] : [1, 2, 5, 10].map((one) => one * tens);
  const step = unit * factors.find((factor) => factor * unit >= least);

  const moment = firstFailureAt == null ? NaN : xOf(firstFailureAt);
  const isLate = (x) => x > view.width - 80;
  const hasMoment = moment >= 0 && moment <= view.width;
  const nodes = [];
  const first = Math.ceil(view.from / step);
  for (let tick = 0; tick <= view.width / 90; tick++) {
    const [at, x] = [(first + tick) * step, xOf((first + tick) * step)];
    const collides = hasMoment && Math.abs(x - moment + (isLate(moment) ? 64 : -12)) < 66;
    if (x < view.width - 24 && !collides) nodes.push(el("span", { style: `left:${x}px` }, time(at, 6)));
  }
  for (const [at, kind, label] of moments) {
    const x = xOf(at);
    if (x >= 0 && x <= view.width) nodes.push(el("span", { class: `${kind}${isLate(x) ? " late" : ""}`, style: `left:${x}px` }, label));
  }
  axis.replaceChildren(...nodes);
}

function redraw() {
  if (view.isPrinting) return;
  view.width = axis.clientWidth;
  drawn.clear();
  rows.replaceChildren();
  drawAxis();
  drawRows();
}

function showLanes(chosen) {
  view.lanes = chosen;
  view.tops = [0];
  for (const lane of chosen) view.tops.push(view.tops.at(-1) + heightOf(lane));
  rows.style.height = `${view.tops.at(-1)}px`;
  redraw();
}

/** Scales the time window about a time that stays in place. */
function zoom(factor, about) {
  const span = clamp(view.span * factor, Math.min(whole, 20), whole);
  view.from = about - ((about - view.from) * span) / view.span;
  view.span = span;
  pan(0);
}

/** Moves the time window by a share of its width. */
function pan(share) {
  view.from = clamp(view.from + view.span * share, 0, whole - view.span);
  redraw();
}

const isInSight = (at) => at != null && at >= view.from && at <= view.from + view.span;

/** The times that matter in the chosen lane: when its chosen subject began and ended, and failed. */
function chosenTimes() {
  if (view.lane?.start == null) return null;
  const { bars = [], failures = [] } = subjects(view.lane).find(({ key }) => key === view.key) ?? {};
  const spans = bars.length > 0 ? bars : [{ at: view.lane.start, took: view.lane.took }];
  const [start, end] = [spans[0].at, spans.reduce((latest, { at, took }) => Math.max(latest, at + took), 0)];
  return { start, end, focus: failures[0]?.at ?? (start + end) / 2 };
}

/** Zooming keeps the chosen lane in sight, or with none the first failure. */
function pivot() {
  const [times, middle] = [chosenTimes(), view.from + view.span / 2];
  if (!times) return isInSight(firstFailureAt) ? firstFailureAt : middle;
  return isInSight(times.focus) ? times.focus : clamp(clamp(middle, times.start, times.end), view.from, view.from + view.span);
}

/** Brings the chosen lane into sight, in the page and in time. */
function follow() {
  const times = chosenTimes();
  if (times && (times.end < view.from || times.start > view.from + view.span)) view.from = times.focus - view.span / 2;
  reveal(view.lane);
  pan(0);
}

/** On a narrow screen the panel lies across the foot of the window. */
const isSheet = () => !panel.hidden && panel.offsetLeft === 0;

/** Scrolls until the lane's row is clear of what stays at the top, and of a panel that covers it. */
function reveal(lane) {
  const position = view.lanes.indexOf(lane);
  if (position < 0) return;
  const top = rows.getBoundingClientRect().top + view.tops[position];
  const floor = innerHeight - (isSheet() ? panel.offsetHeight : 0) - heightOf(lane);
  const ceiling = Math.min(byId("head").offsetHeight || byId("ruler").offsetHeight, floor);
  scrollBy(0, top - clamp(top, ceiling, floor));
}
