
// What the reader has chosen, as one value. The address holds it, and the page is drawn from it alone.

const PLAIN_VIEW = Object.freeze({
  /** The chosen row, whether its details are shown, and the keys of their open subjects: the chosen one last, or null for the likeliest. */
  row: null, hasPanel: false, open: null,
  q: "", status: [], label: "", pick: "", order: "worst",
  /** The rows whose families the reader has folded and unfolded. Others follow their failures. */
  fold: [], unfold: [],
  /** The start and length of the time window. */
  zoom: [],
  /** The log that fills the window, as a row and one of its artifacts or subjects, and a line of it. */
  log: "", line: "",
  theme: "",
});
let view = PLAIN_VIEW;

/** What the buttons above the timeline filter by. */
const FILTERS = [...STATUSES, "superseded"];
const NO_FILTER = { q: "", status: [], label: "", pick: "" };
const chosenLane = () => lanes[view.row];
const openKeys = () => view.open ?? [chosenLane() && subjectToOpen(chosenLane())].filter(Boolean);
const chosenKey = () => openKeys().at(-1);

/** Whether the page has shown a run that goes on. Its rows and picks then move, so the address has names for them, not positions. */
let hasBeenLive = false;

function hashed(text) {
  let [one, other] = [0x811c9dc5, 5381];
  for (const letter of text) [one, other] = [Math.imul(one ^ letter.codePointAt(0), 0x01000193), (other * 33 + letter.codePointAt(0)) | 0];
  return `x${(one >>> 0).toString(36)}${(other >>> 16).toString(36)}`;
}

/** What a digest's entry is known by, whatever its counts. */
function entryName(entry) {
  const title = entry.closest("details, section").querySelector("h2").textContent;
  return hashed(`${title} ${entry.querySelector("a")?.hash.split("&")[1]} ${entry.firstElementChild?.textContent.replace(/[\d,.]+( lanes?)?/g, "")}`);
}

/** For the things that the address tells by position: all of them, and a name that outlasts an update. */
const ROWS = [() => lanes, (lane) => (lane.hash ??= hashed(identity(lane)))];
const PLANS = [() => plans, (plan) => hashed(`${plan.name} ${plan.steps}`)];
const PICKS = [() => digestButtons(), (button) => entryName(button.closest("li"))];
const tokenOf = ([all, name], position) => (hasBeenLive ? name(all()[position]) : position);
const positionOf = ([all, name], token) => (/^\d+$/.test(token) ? Number(token) : /^x/.test(token) ? all().findIndex((one) => name(one) === token) : -1);
/** Converts the first part of the name of a log or a pick. */
const converted = (text, things, convert) => text.replace(/^[^.]+/, (first) => convert(things, first));
const thingsOf = (pick) => (pick.includes(".") ? PLANS : PICKS);

/** The view as a fragment, such as `#lane-12&open=step:boot&q=refused&status=failed`. */
function addressOf({ row, hasPanel, open, ...rest }) {
  const named = {
    ...rest,
    fold: rest.fold.map((one) => tokenOf(ROWS, one)),
    unfold: rest.unfold.map((one) => tokenOf(ROWS, one)),
    log: converted(rest.log, ROWS, tokenOf),
    pick: converted(rest.pick, thingsOf(rest.pick), tokenOf),
  };
  const fields = [
    ...(row != null && !hasPanel ? [["row", tokenOf(ROWS, row)]] : []),
    ...(row == null || open == null ? [] : open.length > 0 ? open : [""]).map((key) => ["open", key]),
    ...Object.entries(named).map(([name, value]) => [name, String(value)]).filter(([name, value]) => value !== String(PLAIN_VIEW[name])),
  ];
  const parts = [hasPanel && `lane-${tokenOf(ROWS, row)}`, String(new URLSearchParams(fields)).replace(/%3A|%2C/g, decodeURIComponent)].filter(Boolean);
  return parts.length > 0 ? `#${parts.join("&")}` : "";
}

/** The view of a fragment. What the report does not have is left out. */
function viewOf(hash) {
  const fields = new URLSearchParams(hash.slice(1));
  const valid = (name, value, isValid) => (value != null && isValid(value) ? value : PLAIN_VIEW[name]);
  const text = (name, isValid = () => true) => valid(name, fields.get(name), isValid);
  const families = (name) => (fields.get(name) ?? "").split(",").map((token) => positionOf(ROWS, token)).filter((row) => lanes[row]?.beneath);
  const shown = lanes[positionOf(ROWS, /^#lane-(\w+)(&|$)/.exec(hash)?.[1])];
  const lane = shown ?? lanes[positionOf(ROWS, fields.get("row"))];
  // Links name a run's monitor as they do any other.
  const keyOf = (key) => (lane.monitor && /^(step|monitor):/.test(key) ? "monitor" : key);
  return {
    row: lane?.row ?? null,
    hasPanel: shown != null,
    open: lane && fields.has("open") ? fields.getAll("open").filter(Boolean).map(keyOf) : null,
    q: text("q"),
    status: FILTERS.filter((status) => fields.get("status")?.split(",").includes(status)),
    label: text("label", (label) => lanes.some((one) => one.labels.includes(label))),
    pick: valid("pick", converted(text("pick"), thingsOf(text("pick")), positionOf), pickNamed),
    order: text("order", (order) => Object.hasOwn(ORDERS, order)),
    fold: families("fold"),
    unfold: families("unfold"),
    zoom: /^(\d+),(\d+)$/.exec(text("zoom"))?.slice(1).map(Number) ?? [],
    log: valid("log", converted(text("log"), ROWS, positionOf), logNamed),
    line: text("line", (line) => /^\d+$/.test(line)),
    theme: text("theme", (theme) => ["light", "dark"].includes(theme)),
  };
}

/** How far down the window each thing is that the reader's place can be told by, from the top of the page on. */
function landmarks() {
  const topOf = (node) => node?.getBoundingClientRect().top;
  const entries = queryAll("#digest details[open] li").map((entry) => [entryName(entry), topOf(entry)]);
  const [overview, digest, ...rest] = ["overview", "digest", "steps", "timeline"].map((id) => [id, topOf(byId(id))]);
  return new Map([overview, digest, ...entries, ...rest, ["row", topOf(rows) + list.tops[list.lanes.indexOf(chosenLane())]]]);
}

/** Where the reader is, in terms that outlast an update: by the chosen row if it is in sight, and else by what is above the window's middle. */
function placeInPage() {
  const all = [...landmarks()].filter(([name, top]) => (name === "row" ? top >= 0 && top < innerHeight : top < innerHeight / 2));
  return { top: scrollY, landmarks: scrollY > 0 ? all.reverse().slice(0, 20) : [] };
}

function scrollToPlace({ top, landmarks: then = [] }) {
  const now = landmarks();
  const [name, before] = then.find(([one]) => Number.isFinite(now.get(one))) ?? [];
  scrollTo(0, name ? Math.round(scrollY + now.get(name) - before) : top);
}

let lastGesture = null;

/** Changes the view, and draws it. A run of one `gesture`, such as typing, is one step of Back. */
function go(changes, gesture) {
  const next = unfolded({ ...view, ...changes });
  if (addressOf(next) !== addressOf(view)) {
    const isSameStep = gesture && gesture === lastGesture;
    if (!isSameStep) record("replaceState");
    [view, lastGesture] = [next, gesture];
    record(isSameStep ? "replaceState" : "pushState");
    // The caller may scroll yet.
    recordSoon();
  }
  draw();
}

/** Writes the view to the history, with how far the page is scrolled. */
function record(method) {
  try {
    history[method](placeInPage(), "", location.href.split("#")[0] + addressOf(view));
  } catch {
    // Safari refuses when this is done often. The next change catches up.
  }
}

let recording;
function recordSoon() {
  clearTimeout(recording);
  recording = setTimeout(record, 120, "replaceState");
}

/** Shows what the address holds, at the place where the reader left it. */
function arrive() {
  clearTimeout(recording);
  [view, lastGesture] = [unfolded(viewOf(location.hash)), null];
  draw();
  if (history.state) scrollToPlace(history.state);
  else if (view.row != null || list.matches) goToTimeline();
  record("replaceState");
}
