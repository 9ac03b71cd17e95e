
// The view by step. Each figure is a link to the lanes that it counts.

/** How a step ended. One that was flaky passed in the end, or was skipped. */
function outcome([status, , , detail]) {
  if (detail?.known) return "known";
  const word = data.words[status];
  return word !== "flaky" ? word : detail?.skipped == null ? "passed" : "skipped";
}

/** The time of the attempt that passed, without failed attempts and backoff. */
const timeToPass = (step) => (outcome(step) === "passed" ? step[3]?.last ?? step[2] : null);
const timeQueued = (step) => step[3]?.queued;
const wasRetried = (step) => step[3]?.retried;
const OTHER_OUTCOMES = ["unknown", "cancelled", "not run", "known", "skipped"];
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
    if (timeQueued(step) == null) continue;
    stats.queued++;
    stats.longestQueue = Math.max(stats.longestQueue, timeQueued(step));
  }
  const sorted = Float64Array.from(times).sort();
  for (const [name, [, share]] of Object.entries(QUANTILES)) stats[name] = sorted[Math.ceil(share * sorted.length) - 1];
  return (plan.stats[position] = stats);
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
  if (figure === "retried") return pick("retried", wasRetried);
  if (figure === "queued") return pick("queued for", (step) => timeQueued(step) != null, timeQueued);
  if (STATUSES.includes(figure) || figure === "known") return pick(`${figure} at`, (step) => outcome(step) === figure, figure === "passed" ? timeToPass : null);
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
  const text = `${number(total)} ${figure}`;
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
    cell(stats.queued > 0 && link("queued", `${count(stats.queued, "lane")}, up to ${time(stats.longestQueue)}`)),
    cell(OTHER_OUTCOMES.map((figure) => countLink(plan, position, figure, true))));
}

function stepTable(plan) {
  const headings = ["Step", "Passed", "Failed", "Retried", ...Object.values(QUANTILES).map(([heading]) => heading), "Queued", "Other"];
  const failing = plan.steps.findIndex((_, position) => plan.lanes.some((lane) => outcome(lane.steps[position]) === "failed"));
  const table = el("div", { class: "table", role: "table", "aria-label": `Steps of ${plan.name}`, tabindex: 0 },
    el("div", { role: "row" }, headings.map((heading) => el("div", { role: "columnheader" }, heading))),
    paged(plan.steps, (name, position, isFirst) =>
      [groupsBegun(name, isFirst ? null : plan.steps[position - 1]).map(groupRow), stepRow(plan, position)], Math.max(failing, 0)));
  onceLaidOut(table, () => centre(table, table.querySelector(".failing > div")));
  return table;
}

/** A fold for each plan. Of many plans, only the first few that failed start open. */
function showSteps(drawGraph) {
  const shown = plans.filter((plan) => plan.lanes.length > 0 && plan.steps.length > 0);
  const isSetup = (plan) => plan.lanes.every((lane) => lane.setup);
  const areFew = shown.filter((plan) => !isSetup(plan)).length <= 2;
  const view = (plan, position) => {
    const total = count(plan.lanes.length, isSetup(plan) ? "setup" : "lane");
    const summary = [el("h2", {}, `Steps of ${plan.name}`), " ", el("span", { class: "count" }, total)];
    const isOpen = (areFew && !isSetup(plan)) || (position < 3 && plan.lanes.some((lane) => lane.status === "failed"));
    const remark = () => el("p", { class: "faint" }, "Times are those of the attempts that passed. ", plan.undrawn);
    return fold({}, summary, () => [plan.edges && drawGraph(plan), stepTable(plan), remark()], isOpen);
  };
  byId("steps").append(...paged(shown, view));
  byId("steps").hidden = shown.length === 0;
}
