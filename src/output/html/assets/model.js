
// The report as `data.rs` wrote it.

/** The worst first. */
const STATUSES = ["failed", "unknown", "cancelled", "not run", "flaky", "skipped", "passed"];
/** Other statuses, such as a cleanup's withheld, rank just after a failure. */
const rank = (status) => (STATUSES.includes(status) ? STATUSES.indexOf(status) : 0.5);

let data, actors, plans, lanes, roots, hasManyPlans, hasFamilies, sortedNames;
/** Whether the run goes on, as far as the page can tell. */
let isRunning = false;

function load(json) {
  data = JSON.parse(json);
  actors = data.actors.map(([origin, name, attempt, laneAttempt]) => ({ origin, name, attempt, laneAttempt }));
  plans = data.plans.map((plan) => ({ ...plan, lanes: [], stats: [] }));
  lanes = new Array(data.lanes.length);
  data.lanes.forEach((lane, urgency) => {
    lane.urgency = lane.familyUrgency = urgency;
    lane.status = data.words[lane.status];
    lane.plan = plans[lane.plan];
    lane.labels = lane.labels?.map((word) => data.words[word]) ?? [];
    // The header counts neither monitors, setups nor what is superseded.
    lane.isCounted = !(lane.monitor || lane.of_setup || lane.superseded);
    if (!lane.monitor && !lane.superseded) lane.plan.lanes.push(lane);
    lanes[lane.row] = lane;
  });
  lanes.forEach(link);
  // Children follow their parents, so one pass from the end reaches every ancestor.
  for (const lane of lanes.toReversed()) {
    if (!lane.parent || lane.superseded) continue;
    lane.parent.hasTrouble ||= lane.hasTrouble || isTrouble(lane);
    lane.parent.familyUrgency = Math.min(lane.parent.familyUrgency, lane.familyUrgency);
  }
  roots = lanes.filter((lane) => !lane.above);
  hasFamilies = roots.length < lanes.length;
  hasManyPlans = plans.filter((plan) => plan.lanes.length > 0).some((plan, _, [first]) => plan.name !== first.name);
  sortedNames = {};
}

function link(lane) {
  lane.setup = lane.of_setup && lane.by == null;
  for (const artifact of lane.artifacts ?? []) {
    if (artifact.body.as === "same") artifact.body = lanes[artifact.body.row].artifacts[artifact.body.position].body;
    if (artifact.taker != null) (lanes[artifact.taker].tookFor ??= new Set()).add(lane);
  }
  if (lane.above == null) return;
  lane.above = lanes[lane.above];
  (lane.above.beneath ??= []).push(lane);
  if (lane.by == null) return;
  lane.parent = lane.above;
  lane.parentKey = `step:${actors[lane.by].name}`;
}

const fullName = (lane) => `${lane.plan.name}/${lane.name}`;
/** What a lane is known by from one update to the next. Its row may change. */
const identity = (lane) => `${fullName(lane)}${lane.superseded ? `\n${lane.start}` : ""}`;

/** Whether it failed or never ended, or was cut short by its parent's own failure, such as a timeout. */
function isTrouble({ status, superseded, parent, by }) {
  // A rerun renumbers the parent's attempts, so only the step is compared.
  const isOfItsStep = (one) => actors[one.by].origin === actors[by].origin && actors[one.by].name === actors[by].name;
  const wasCutShort = status === "cancelled" && parent?.failures?.some((one) => one.role === "primary" && isOfItsStep(one));
  return !superseded && (status === "failed" || status === "unknown" || wasCutShort);
}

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
    artifacts: (lane.artifacts ?? []).map((artifact) => own({ ...artifact, lane })),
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
    Object.assign(subject(subjectKey(lane, step), step), { status: word, attempts, took, skipped, restored: detail?.restored });
  });
  for (const [list, entries] of Object.entries(unpack(lane))) {
    // A hook that took a file for this lane is a subject of its own lane.
    for (const entry of entries) if (entry.taker == null) subject(entry.key, entry.by)[list].push(entry);
  }
  for (const log of unpack(lane).artifacts) if (log.server != null && log.taker == null) found.get(`task:${log.server}`)?.artifacts.push(log);
  for (const other of found.values()) {
    if (other.status) continue;
    const spans = other.bars.filter((bar) => ["monitor", "task", "hook", "cleanup"].includes(bar.kind));
    // As for a step, its last attempt decides. A cleanup that did not pass may have left something in any.
    const entries = [...spans, ...other.cleanups];
    const laneAttempt = entries.reduce((latest, { by }) => Math.max(latest, by.laneAttempt), 0);
    const deciding = other.origin === "cleanup" ? entries : entries.filter(({ by }) => by.laneAttempt === laneAttempt).slice(-1);
    const statuses = deciding.map((entry) => entry.status);
    other.ended = other.origin === "task" ? spans.at(-1)?.detail : null;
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
