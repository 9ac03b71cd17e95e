
// The view by step. Each figure is a link to the lanes that it counts.

/** How a step ended. One that was flaky passed in the end, or was skipped. */
function outcome([status, , , detail]) {
  if (detail?.known) return "known";
  if (detail?.restored) return "restored";
  const word = data.words[status];
  return word !== "flaky" ? word : detail?.skipped == null ? "passed" : "skipped";
}

/** The time of the attempt that passed, without failed attempts and backoff. */
const timeToPass = (step) => (outcome(step) === "passed" ? step[3]?.last ?? step[2] : null);
const timeToFail = (step) => (outcome(step) === "failed" ? step[3]?.last ?? step[2] : null);
const timeQueued = (step) => step[3]?.queued;
const wasRetried = (step) => step[3]?.retried;
const OTHER_OUTCOMES = ["unknown", "cancelled", "not run", "known", "skipped", "restored"];
/** Each time of the table: its heading, and the share of lanes that were no slower. */
const QUANTILES = { median: ["Median", 0.5], p95: ["95th pct", 0.95], longest: ["Longest", 1] };

/** The counts and times of a plan's step, over its lanes. */
function statsOf(plan, position) {
  if (plan.stats[position]) return plan.stats[position];
  const stats = { retried: 0, queued: 0, longestQueue: 0 };
  const times = [];
  for (const lane of plan.lanes) {
    const step = lane.steps[position];
    stats[outcome(step)] = (stats[outcome(step)] ?? 0) + 1;
    if (wasRetried(step)) stats.retried++;
    if (timeToPass(step) != null) times.push(timeToPass(step));
    if (timeToFail(step) != null) stats.longestFailure = Math.max(stats.longestFailure ?? 0, timeToFail(step));
    if (timeQueued(step) == null) continue;
    stats.queued++;
    stats.longestQueue = Math.max(stats.longestQueue, timeQueued(step));
  }
  const sorted = Float64Array.from(times).sort();
  for (const [name, [, share]] of Object.entries(QUANTILES)) stats[name] = sorted[Math.ceil(share * sorted.length) - 1];
  return (plan.stats[position] = stats);
}

/**
 * How long a lane waited for a place in its run's concurrency. No record has that, but such a lane starts just as a
 * sibling ends, and has waited since the start of the first lane of that chain.
 */
function timeWaited(lane) {
  const [HANDOVER, LEAST] = [50e3, 10e3];
  if (lane.waited !== undefined) return lane.waited;
  const siblings = new Map();
  for (const one of lanes) {
    one.waited = null;
    if (one.start == null || one.monitor || one.setup || one.superseded) continue;
    const key = `${one.parent?.row} ${one.by} ${one.wave} ${one.process}`;
    (siblings.get(key) ?? siblings.set(key, []).get(key)).push(one);
  }
  const end = ({ start, took }) => start + took;
  for (const some of siblings.values()) {
    const byEnd = some.filter(({ status }) => status !== "unknown").sort((one, another) => end(one) - end(another));
    for (const one of some.sort((one, another) => one.start - another.start)) {
      const before = byEnd[lastPosition(byEnd.length, (position) => end(byEnd[position]) <= one.start && byEnd[position].start < one.start)];
      const follows = before?.start < one.start && end(before) <= one.start && one.start - end(before) <= HANDOVER;
      one.dueAt = follows ? before.dueAt : one.start;
      if (one.start - one.dueAt >= LEAST) one.waited = one.start - one.dueAt;
    }
  }
  return lane.waited;
}

/** The lanes behind a figure, with a label and any time that sorts them. Null if there is no such figure. */
function stepPick(plan, position, figure) {
  const name = plan?.steps[position];
  if (name == null) return null;
  const pick = (label, test, measure) => ({
    label: `${hasManyPlans ? `${plan.name}: ` : ""}${label} '${name}'`,
    open: `step:${name}`,
    has: (lane) => lane.plan === plan && !lane.monitor && !lane.superseded && test(lane.steps[position]),
    measure: measure && ((lane) => measure(lane.steps[position])),
  });
  if (figure === "waited") return { label: "waited to start", has: (lane) => lane.plan === plan && timeWaited(lane) != null, measure: timeWaited };
  if (figure === "failed-after") return pick("failed at", (step) => timeToFail(step) != null, timeToFail);
  if (figure === "retried") return pick("retried", wasRetried);
  if (figure === "queued") return pick("queued for", (step) => timeQueued(step) != null, timeQueued);
  if (STATUSES.includes(figure) || OTHER_OUTCOMES.includes(figure)) return pick(`${said(figure)} at`, (step) => outcome(step) === figure, figure === "passed" ? timeToPass : null);
  const least = Object.hasOwn(QUANTILES, figure) ? statsOf(plan, position)[figure] : null;
  return least == null ? null : pick(`${time(least)} or more in`, (step) => (timeToPass(step) ?? -1) >= least, timeToPass);
}

function figureLink(plan, position, figure, ...content) {
  const pick = `${plans.indexOf(plan)}.${position}.${figure}`;
  return el("a", { href: `#${new URLSearchParams({ pick })}`, "data-figure": figure }, content);
}

/** A count with the sign and colour of its status, or nothing if it is zero. */
function countLink(plan, position, figure, isNamed) {
  const total = statsOf(plan, position)[figure];
  if (!total) return null;
  const status = figure === "retried" ? "flaky" : figure;
  const text = `${number(total)} ${said(figure)}`;
  const link = figureLink(plan, position, figure, el("span", { class: "status", "data-status": status }, isNamed ? text : number(total)));
  link.title = link.ariaLabel = `${text}: ${plan.steps[position]}`;
  return link;
}

/** How the step of a failure went where it passed, in the words of `comparison.rs`. */
function comparison(lane, failure) {
  const position = failure.by.origin === "step" && !lane.monitor ? lane.plan.steps.indexOf(failure.by.name) : -1;
  const { passed, median, longest } = position < 0 ? {} : statsOf(lane.plan, position);
  if (!passed) return null;
  const attempt = unpack(lane).bars.find(({ kind, by }) => kind === "attempt" && by === failure.by);
  return el("p", { class: "comparison" },
    "this step passed in ", figureLink(lane.plan, position, "passed", count(passed, "lane")), `, taking ${time(median)}`,
    passed > 1 && ` at the median and ${time(longest)} at most`,
    `; here it ${data.words[failure.kind[1]]}`, attempt && ` after ${time(Math.max(failure.at - attempt.at, 0))}`);
}

/** The groups that a step is in, outermost first, and its own name: `after upgrade::verify`. */
function splitStep(name) {
  const groups = name.split("::");
  return groups.includes("") ? { groups: [], own: name } : { own: groups.pop(), groups };
}

/** The groups that begin at a step of a list, each with its depth. At the top of a page they all do. */
function groupsBegun(name, previous) {
  const [{ groups }, before] = [splitStep(name), previous == null ? [] : splitStep(previous).groups];
  const first = groups.findIndex((group, depth) => group !== before[depth]);
  return first < 0 ? [] : groups.map((group, depth) => ({ group, depth })).slice(first);
}

/** A style that indents an entry of a list. */
const indent = (depth) => (depth > 0 ? `--depth:${Math.min(depth, 8)}` : null);

function groupRow({ group, depth }) {
  return el("div", { role: "row", class: "group" }, el("div", { role: "rowheader", style: indent(depth) }, group), el("div", { role: "cell" }));
}

function stepRow(plan, position) {
  const stats = statsOf(plan, position);
  const cell = (...content) => el("div", { role: "cell" }, content);
  const { groups, own } = splitStep(plan.steps[position]);
  const link = (figure, text) => figureLink(plan, position, figure, text);
  return el("div", { role: "row", class: stats.failed ? "failing" : null },
    el("div", { role: "rowheader", title: plan.steps[position], style: indent(groups.length) }, own),
    ["passed", "failed", "retried"].map((figure) => cell(countLink(plan, position, figure))),
    Object.keys(QUANTILES).map((figure) => cell(stats[figure] != null && link(figure, time(stats[figure])))),
    cell(stats.longestFailure != null && link("failed-after", `${stats.failed > 1 ? "up to " : ""}${time(stats.longestFailure)}`)),
    cell(stats.queued > 0 && link("queued", `${count(stats.queued, "lane")}, up to ${time(stats.longestQueue)}`)),
    cell(OTHER_OUTCOMES.map((figure) => countLink(plan, position, figure, true))));
}

/** A row for the lanes that waited to start, if any did. */
function waitRow(plan, headings) {
  const waits = plan.lanes.map(timeWaited).filter((wait) => wait != null);
  const text = `${count(waits.length, "lane")}, up to ${time(waits.reduce((most, wait) => Math.max(most, wait), 0))}`;
  return waits.length > 0 && el("div", { role: "row", class: "waited" },
    el("div", { role: "rowheader", class: "faint" }, "(for a place in the run)"),
    headings.slice(1).map((heading) => el("div", { role: "cell" }, heading === "Queued" && figureLink(plan, 0, "waited", text))));
}

function stepTable(plan) {
  const headings = ["Step", "Passed", "Failed", "Retried", ...Object.values(QUANTILES).map(([heading]) => heading), "Failed after", "Queued", "Other"];
  const failing = plan.steps.findIndex((_, position) => plan.lanes.some((lane) => outcome(lane.steps[position]) === "failed"));
  const table = el("div", { class: "table", role: "table", "aria-label": `Steps of ${plan.name}`, tabindex: 0 },
    el("div", { role: "row" }, headings.map((heading) => el("div", { role: "columnheader" }, heading))),
    waitRow(plan, headings),
    paged(plan.steps, (name, position, isFirst) =>
      [groupsBegun(name, isFirst ? null : plan.steps[position - 1]).map(groupRow), stepRow(plan, position)], Math.max(failing, 0)));
  onceLaidOut(table, () => centre(table, table.querySelector(".failing > div")));
  return table;
}

/** A fold for each plan. Of many plans, only the first few that failed start open. */
function showSteps() {
  const shown = plans.filter((plan) => plan.lanes.length > 0 && plan.steps.length > 0);
  const isSetup = (plan) => plan.lanes.every((lane) => lane.setup);
  const areFew = shown.filter((plan) => !isSetup(plan)).length <= 2;
  const planView = (plan, position) => {
    const total = count(plan.lanes.length, isSetup(plan) ? "setup" : "lane");
    const summary = [el("h2", {}, `Steps of ${plan.name}`), " ", el("span", { class: "count" }, total)];
    const isOpen = (areFew && !isSetup(plan)) || (position < 3 && plan.lanes.some((lane) => lane.status === "failed"));
    const remark = () => el("p", { class: "faint" }, "The median, 95th percentile and longest are of the attempts that passed. ", plan.undrawn);
    return fold({}, summary, () => [plan.edges && drawGraph(plan), stepTable(plan), remark()], isOpen);
  };
  byId("steps").replaceChildren(...paged(shown, planView));
  byId("steps").hidden = shown.length === 0;
}
