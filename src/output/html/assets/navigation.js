
// Drawing the page from the view, and the moves that change the view.

const [search, labelChoice] = [byId("search"), byId("label")];
const ORDERS = {
  worst: (one, another) => rank(one.status) - rank(another.status) || one.familyUrgency - another.familyUrgency || one.urgency - another.urgency,
  given: (one, another) => one.row - another.row,
  longest: (one, another) => tookOf(another) - tookOf(one),
};
const filterOf = (lane) => (lane.superseded ? "superseded" : lane.status);
const digestButtons = () => queryAll("[data-rows]");

/** Each part of the page, with what it is drawn from. It is drawn again only when that changes. */
const PARTS = [
  [() => view.theme, () => (document.documentElement.dataset.theme = view.theme)],
  [() => [view.q, view.status, view.label, view.pick], applyFilter],
  [() => [view.q, view.status, view.label, view.pick, view.order, view.fold, view.unfold], arrange],
  [() => view.hasPanel && [view.row, view.q], showPanel],
  [() => view.hasPanel && openKeys(), () => view.hasPanel && showOpenSubjects()],
  [() => [view.log, view.line], showFullWindow],
];
let drawnFrom = [];

function draw() {
  PARTS.forEach(([source, show], position) => {
    const now = JSON.stringify(source());
    if (now !== drawnFrom[position]) show();
    drawnFrom[position] = now;
  });
  if (list.lanes.includes(chosenLane())) rows.setAttribute("aria-activedescendant", `row-${view.row}`);
  else rows.removeAttribute("aria-activedescendant");
  // Last, since the panel narrows it.
  redraw();
}

/** Draws what follows from the report alone, and has the next `draw` start afresh. */
function drawReport() {
  drawnFrom = [];
  rows.setAttribute("role", hasFamilies ? "tree" : "listbox");
  byId("timeline").classList.toggle("families", hasFamilies);
  byId("timeline").classList.toggle("stopped", "stop" in byId("run").dataset);
  const labels = [...new Set(lanes.flatMap((lane) => lane.labels))].sort();
  labelChoice.replaceChildren(labelChoice.options[0], ...labels.map((label) => new Option(label, label)));
  labelChoice.hidden = labels.length === 0;
  byId("filters").replaceChildren(...FILTERS.map((status) => {
    const total = lanes.filter((lane) => filterOf(lane) === status && (lane.isCounted || lane.superseded)).length;
    const click = () => filterBy({ status: FILTERS.filter((one) => view.status.includes(one) !== (one === status)) });
    return el("button", { class: "status", "data-status": status, "data-total": total, click }, `${number(total)} ${said(status)}`);
  }));
  showFirstEvidence();
  showSteps();
}

/** A pick is named by the position of a digest's button, or by a plan, a step and a figure. */
function pickNamed(name) {
  const [first, step, figure] = name.split(".");
  if (figure) return /^\d+$/.test(step) && /^\d+$/.test(first) ? stepPick(plans[first], Number(step), figure) : null;
  const button = /^\d+$/.test(name) && digestButtons()[name];
  if (!button) return null;
  const picked = new Set(button.dataset.rows.split(",").map(Number));
  const label = button.closest("li").querySelector(".what").textContent;
  return { label, open: button.dataset.open, has: (lane) => picked.has(lane.row) };
}

function applyFilter() {
  const { q, status, label } = view;
  [list.pattern, list.pick, list.reasons] = [phrasePattern(q), pickNamed(view.pick), new Map()];
  const why = list.pattern && matcher(list.pattern);
  const matches = (lane) => {
    const reason = why(lane);
    return reason && list.reasons.set(lane, reason);
  };
  const chosen = lanes.filter((lane) =>
    (status.length === 0 || (status.includes(filterOf(lane)) && (lane.superseded || !lane.monitor)))
    && (!label || lane.labels.includes(label))
    && (!list.pick || list.pick.has(lane))
    && (!why || matches(lane)));
  list.matches = status.length > 0 || label || list.pick || why ? chosen : null;

  // Setting the same text would break an input method's composing.
  if (search.value !== q) search.value = q;
  labelChoice.value = label;
  const [shown, all] = [chosen, lanes].map((some) => some.filter((lane) => lane.isCounted).length);
  const others = list.matches?.filter((lane) => !lane.isCounted && !lane.monitor).length;
  byId("shown").textContent = `${shown < all ? `${number(shown)} of ` : ""}${count(all, "lane")}${others ? `, ${count(others, "other")}` : ""}`;
  const clear = el("button", { click: () => filterBy(NO_FILTER) }, "Show all lanes");
  byId("nothing").replaceChildren(...(list.matches ? ["No lane matches. ", clear] : [`This run has no lanes${isRunning ? " yet" : ""}.`]));
  byId("nothing").hidden = chosen.length > 0;
  byId("unsearched").textContent = why && unsearched();
  byId("unsearched").hidden = !byId("unsearched").textContent;
  byId("picked").hidden = !list.pick;
  byId("picked").textContent = `✕ ${list.pick?.label}`;
  byId("picked").title = byId("picked").ariaLabel = `Clear: ${list.pick?.label}`;
  for (const chip of byId("filters").children) {
    const isOn = status.includes(chip.dataset.status);
    [chip.ariaPressed, chip.hidden] = [isOn, !isOn && chip.dataset.total === "0"];
  }
}

/** In the chosen order, but a lane of exactly the name sought first, then setups and monitors, and superseded rows last. */
function sorted(some) {
  const tierOf = (lane) => (lane.superseded ? 3 : list.reasons.get(lane)?.isExact ? 0 : lane.setup || lane.monitor ? 1 : 2);
  const tiers = [[], [], [], []];
  for (const lane of some.toSorted(ORDERS[view.order])) tiers[tierOf(lane)].push(lane);
  return tiers.flat();
}

function arrange() {
  byId("order").value = view.order;
  showLanes(list.matches ? sorted(list.matches) : withFamilies(roots, sorted));
}

/** Changes which rows there are. They then show from their top, or with no filter from the lane that is open. */
function filterBy(changes, gesture) {
  const top = Math.min(scrollY, scrollY + byId("timeline").getBoundingClientRect().top);
  go(changes, gesture);
  scrollTo(0, top);
  if (view.hasPanel && !list.matches) reveal(chosenLane());
  drawRows();
}

/** Shows all the rows beneath a row, or hides them if all are shown. */
function toggleFold(lane, isOpen = shownBeneath(lane).length < lane.beneath.length) {
  const isBeneath = (row) => row != null && (row.above === lane || isBeneath(row.above));
  const choice = !isOpen && isBeneath(chosenLane()) ? { row: lane.row, open: null } : {};
  go({ ...withFold(view, lane, isOpen), ...choice }, "fold");
  if ("row" in choice) reveal(lane);
}

/** The subject that brought the lane into the list, or else where a reader would look first. */
function subjectToOpen(lane) {
  const by = list.reasons.get(lane)?.by;
  return by ? subjectKey(lane, by) : list.pick?.open ?? focusOf(lane);
}

/** Chooses a lane and one of its subjects, and brings it into sight, in the page and in time. */
function select(lane, wanted, opensPanel, gesture) {
  const isHidden = list.matches && !list.matches.includes(lane);
  const key = wanted ?? (isHidden ? focusOf(lane) : subjectToOpen(lane));
  const open = key ? [key] : null;
  go({ ...(isHidden && NO_FILTER), row: lane.row, hasPanel: opensPanel || view.hasPanel, open, zoom: windowFor(lane, key), log: "", line: "" }, gesture);
  if (view.hasPanel) scrollToChosen();
  reveal(lane);
  drawRows();
}

function goToTimeline() {
  byId("explorer").scrollIntoView();
  reveal(chosenLane());
  drawRows();
  if (!fullWindow.open) rows.focus({ preventScroll: true });
}

/** Follows a link of the page. It changes only the choices that it must. */
function followLink(hash) {
  const { row, open, pick, log, line } = viewOf(hash);
  if (log) return go({ log, line });
  if (row != null) select(lanes[row], open?.[0] ?? focusOf(lanes[row]), true);
  else go({ ...NO_FILTER, pick, row: null, hasPanel: false, order: pickNamed(pick)?.measure ? "longest" : view.order });
  goToTimeline();
}
