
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

/** The view as a fragment, such as `#lane-12&open=step:boot&q=refused&status=failed`. */
function addressOf({ row, hasPanel, open, ...rest }) {
  const fields = [
    ...(row != null && !hasPanel ? [["row", row]] : []),
    ...(row == null || open == null ? [] : open.length > 0 ? open : [""]).map((key) => ["open", key]),
    ...Object.entries(rest).map(([name, value]) => [name, String(value)]).filter(([name, value]) => value !== String(PLAIN_VIEW[name])),
  ];
  const parts = [hasPanel && `lane-${row}`, String(new URLSearchParams(fields)).replace(/%3A|%2C/g, decodeURIComponent)].filter(Boolean);
  return parts.length > 0 ? `#${parts.join("&")}` : "";
}

/** The view of a fragment. What the report does not have is left out. */
function viewOf(hash) {
  const fields = new URLSearchParams(hash.slice(1));
  const text = (name, isValid = () => true) => (fields.has(name) && isValid(fields.get(name)) ? fields.get(name) : PLAIN_VIEW[name]);
  const numbers = (name) => fields.get(name)?.match(/\d+/g)?.map(Number) ?? [];
  const families = (name) => numbers(name).filter((row) => lanes[row]?.beneath);
  const shown = lanes[/^#lane-(\d+)(&|$)/.exec(hash)?.[1]];
  const lane = shown ?? lanes[numbers("row")[0]];
  // Links name a run's monitor as they do any other.
  const keyOf = (key) => (lane.monitor && /^(step|monitor):/.test(key) ? "monitor" : key);
  return {
    row: lane?.row ?? null,
    hasPanel: shown != null,
    open: lane && fields.has("open") ? fields.getAll("open").filter(Boolean).map(keyOf) : null,
    q: text("q"),
    status: FILTERS.filter((status) => fields.get("status")?.split(",").includes(status)),
    label: text("label", (label) => lanes.some((one) => one.labels.includes(label))),
    pick: text("pick", pickNamed),
    order: text("order", (order) => Object.hasOwn(ORDERS, order)),
    fold: families("fold"),
    unfold: families("unfold"),
    zoom: numbers("zoom").length === 2 ? numbers("zoom") : [],
    log: text("log", logNamed),
    line: text("line", (line) => /^\d+$/.test(line)),
    theme: text("theme", (theme) => ["light", "dark"].includes(theme)),
  };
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
    history[method]({ top: scrollY }, "", location.href.split("#")[0] + addressOf(view));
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
  const top = history.state?.top;
  [view, lastGesture] = [unfolded(viewOf(location.hash)), null];
  draw();
  if (top != null) scrollTo(0, top);
  else if (view.row != null || list.matches) goToTimeline();
}
