
// What the reader has chosen, and the address that holds it.

const [search, labelChoice] = [byId("search"), byId("label")];
const ORDERS = {
  worst: (one, another) => rank(one.status) - rank(another.status) || one.familyUrgency - another.familyUrgency || one.urgency - another.urgency,
  given: (one, another) => one.row - another.row,
  longest: (one, another) => tookOf(another) - tookOf(one),
};
/** What the buttons above the timeline filter by. */
const FILTERS = [...STATUSES, "superseded"];
const filterOf = (lane) => (lane.superseded ? "superseded" : lane.status);
const digestButtons = [...document.querySelectorAll("[data-rows]")];
/** The statuses that are switched on, and the name of the lanes picked above the timeline. */
const filter = { statuses: new Set(), pick: null };

/** A pick is named by the position of a digest's button, or by a plan, a step and a figure. */
function pickNamed(name) {
  const [first, step, figure] = name?.split(".") ?? [];
  if (figure) return /^\d+$/.test(step) && /^\d+$/.test(first) ? stepPick(plans[first], Number(step), figure) : null;
  const button = /^\d+$/.test(name) && digestButtons[name];
  if (!button) return null;
  const picked = new Set(button.dataset.rows.split(",").map(Number));
  const label = button.closest("li").querySelector(".what").textContent;
  return { label, open: button.dataset.open, has: (lane) => picked.has(lane.row) };
}

function applyFilter() {
  sought = search.value;
  view.pattern = phrasePattern(sought);
  view.pick = pickNamed(filter.pick);
  view.reasons = new Map();
  const why = view.pattern && matcher(view.pattern);
  const matches = (lane) => {
    const reason = why(lane);
    return reason && view.reasons.set(lane, reason);
  };
  const chosen = lanes.filter((lane) =>
    (filter.statuses.size === 0 || (filter.statuses.has(filterOf(lane)) && (lane.superseded || !lane.monitor)))
    && (!labelChoice.value || lane.labels.includes(labelChoice.value))
    && (!view.pick || view.pick.has(lane))
    && (!why || matches(lane)));
  view.matches = filter.statuses.size > 0 || labelChoice.value || view.pick || why ? chosen : null;

  const [shown, all] = [chosen, lanes].map((some) => some.filter((lane) => lane.isCounted).length);
  const others = view.matches?.filter((lane) => !lane.isCounted && !lane.monitor).length;
  byId("shown").textContent = `${shown < all ? `${number(shown)} of ` : ""}${count(all, "lane")}${others ? `, ${count(others, "other")}` : ""}`;
  byId("nothing").textContent = lanes.length > 0 ? "No lane matches." : "This run has no lanes.";
  byId("nothing").hidden = chosen.length > 0;
  byId("picked").hidden = !view.pick;
  byId("picked").textContent = `✕ ${view.pick?.label}`;
  byId("picked").title = byId("picked").ariaLabel = `Clear: ${view.pick?.label}`;
  for (const chip of byId("filters").children) {
    chip.setAttribute("aria-pressed", filter.statuses.has(chip.dataset.status));
  }
  // The toolbar stays where it is, however few rows are left beneath it.
  const { top } = byId("timeline").getBoundingClientRect();
  byId("explorer").style.minHeight = `${scrollY > 0 ? clamp(innerHeight - top, 0, innerHeight) : 0}px`;
  scrollBy(0, Math.min(0, top));
  // The lane that is open stays in sight when a search that led to it is cleared.
  if (!view.matches && !panel.hidden && view.lane) unfoldTo(view.lane);
  arrange();
}

/** In the chosen order, but a lane of exactly the name sought first, then setups and monitors, and superseded rows last. */
function sorted(some) {
  const tierOf = (lane) => (lane.superseded ? 3 : view.reasons.get(lane)?.isExact ? 0 : lane.setup || lane.monitor ? 1 : 2);
  const tiers = [[], [], [], []];
  for (const lane of some.toSorted(ORDERS[byId("order").value])) tiers[tierOf(lane)].push(lane);
  return tiers.flat();
}

function arrange() {
  showLanes(view.matches ? sorted(view.matches) : withFamilies(roots, sorted));
}

/** Shows all the rows beneath a row, or hides them if all are shown. */
function toggleFold(lane) {
  folds.set(lane, shownBeneath(lane).length < lane.beneath.length);
  arrange();
  if (view.lane && !view.lanes.includes(view.lane)) select(lane, null, false);
  remember("fold");
}

function resetFilter(pick) {
  search.value = labelChoice.value = "";
  filter.statuses.clear();
  filter.pick = pick;
  applyFilter();
}

/** The subject that brought the lane into the list, or else where a reader would look first. */
function subjectToOpen(lane) {
  const by = view.reasons.get(lane)?.by;
  return by ? subjectKey(lane, by) : view.pick?.open ?? focusOf(lane);
}

function select(lane, key, opensPanel) {
  view.lane = lane;
  if (view.matches && !view.lanes.includes(lane)) resetFilter(null);
  if (!view.lanes.includes(lane)) {
    unfoldTo(lane);
    arrange();
  }
  key ??= subjectToOpen(lane);
  // Links name a run's monitor as they do any other.
  if (lane.monitor && /^(step|monitor):/.test(key)) key = "monitor";
  view.key = key;
  if (opensPanel || !panel.hidden) showPanel(lane, key);
  follow();
  rows.setAttribute("aria-activedescendant", `row-${lane.row}`);
}

/** The choices as a fragment, such as `#lane-12&open=step:boot&q=refused&status=failed`. */
function address() {
  const folded = (isOpen) => [...folds].filter(([, state]) => state === isOpen).map(([lane]) => lane.row).join();
  const fields = {
    open: !panel.hidden && view.key,
    q: search.value,
    status: [...filter.statuses].join(),
    label: labelChoice.value,
    pick: view.pick && filter.pick,
    order: byId("order").value !== "worst" && byId("order").value,
    fold: folded(false),
    unfold: folded(true),
  };
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  const parts = [!panel.hidden && `lane-${view.lane.row}`, String(query).replace(/%3A|%2C/g, decodeURIComponent)].filter(Boolean);
  return parts.length > 0 ? `#${parts.join("&")}` : "";
}

let lastGesture = null;

/** Puts the choices in the address. A run of one `gesture`, such as typing, is one step of Back. */
function remember(gesture) {
  if (address() === location.hash) return;
  const method = gesture && gesture === lastGesture ? "replaceState" : "pushState";
  lastGesture = gesture;
  try {
    history[method]({ isOurs: true }, "", location.href.split("#")[0] + address());
  } catch {
    // Safari refuses when this is done often. The next change catches up.
  }
}

/** Makes the choices of a fragment. What the report does not have is ignored. */
function restore(hash) {
  const fields = new URLSearchParams(hash.slice(1));
  fullWindow.close();
  search.value = fields.get("q") ?? "";
  filter.statuses = new Set(fields.get("status")?.split(",").filter((status) => FILTERS.includes(status)));
  labelChoice.selectedIndex = Math.max(0, [...labelChoice.options].findIndex(({ value }) => value === fields.get("label")));
  filter.pick = fields.get("pick");
  byId("order").value = Object.hasOwn(ORDERS, fields.get("order")) ? fields.get("order") : "worst";
  folds.clear();
  for (const [field, isOpen] of [["fold", false], ["unfold", true]]) {
    for (const row of fields.get(field)?.match(/\d+/g) ?? []) if (lanes[row]?.beneath) folds.set(lanes[row], isOpen);
  }
  [panel.hidden, view.lane, lastGesture] = [true, null, null];
  rows.removeAttribute("aria-activedescendant");
  applyFilter();
  const lane = lanes[/^#lane-(\d+)(&|$)/.exec(hash)?.[1]];
  if (!lane) return;
  // A filter can hide the lane that is open, and the address then holds both.
  [view.lane, view.key] = [lane, fields.get("open")];
  if (!view.matches || view.lanes.includes(lane)) select(lane, view.key, true);
  else showPanel(lane, view.key);
}

function goToTimeline() {
  // However few the rows, there is room to bring the timeline to the top.
  byId("explorer").style.minHeight = "100vh";
  byId("explorer").scrollIntoView();
  if (!panel.hidden) reveal(view.lane);
  drawRows();
  rows.focus({ preventScroll: true });
}

/** Follows a link of the page. It changes only the choices that it must. */
function followLink(hash) {
  const fields = new URLSearchParams(hash.slice(1));
  const lane = lanes[/^#lane-(\d+)/.exec(hash)?.[1]];
  if (lane) select(lane, fields.get("open") ?? focusOf(lane), true);
  else {
    [panel.hidden, view.lane] = [true, null];
    if (pickNamed(fields.get("pick"))?.measure) byId("order").value = "longest";
    resetFilter(fields.get("pick"));
  }
  remember();
  goToTimeline();
}

addEventListener("popstate", ({ state }) => {
  restore(location.hash);
  // The browser brings back the scroll of a place that the reader has been to.
  if (!state?.isOurs && location.hash) goToTimeline();
});
