
// Search, filters, the keyboard and the mouse.

const search = byId("search");
/** The statuses that are switched on, and the rows picked from an entry above the timeline. */
const filter = { statuses: new Set(), rows: null };
const ORDERS = {
  worst: (one, another) => rank(one.status) - rank(another.status) || one.urgency - another.urgency,
  given: (one, another) => one.row - another.row,
  longest: (one, another) => another.took - one.took,
};

function applyFilter() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const order = ORDERS[byId("order").value];
  const chosen = lanes.filter((lane) =>
    (filter.statuses.size === 0 || (filter.statuses.has(lane.status) && !lane.monitor))
    && (!filter.rows || filter.rows.has(lane.row))
    && terms.every((term) => searchText(lane).includes(term)));
  chosen.sort((one, another) => (another.monitor ?? 0) - (one.monitor ?? 0) || order(one, another));

  const [shown, all] = [chosen, lanes].map((some) => some.filter((lane) => !lane.monitor).length);
  byId("shown").textContent = `${shown < all ? `${number(shown)} of ` : ""}${count(all, "lane")}`;
  byId("nothing").textContent = lanes.length > 0 ? "No lane matches." : "This run has no lanes.";
  byId("nothing").hidden = chosen.length > 0;
  byId("picked").hidden = !filter.rows;
  byId("picked").textContent = `${number(filter.rows?.size ?? 0)} picked: clear`;
  for (const chip of byId("filters").children) {
    chip.setAttribute("aria-pressed", filter.statuses.has(chip.dataset.status));
  }
  // The toolbar stays where it is, however few rows are left beneath it.
  const { top } = byId("timeline").getBoundingClientRect();
  byId("explorer").style.minHeight = `${scrollY > 0 ? clamp(innerHeight - top, 0, innerHeight) : 0}px`;
  scrollBy(0, Math.min(0, top));
  showLanes(chosen);
}

function resetFilter(picked) {
  search.value = "";
  filter.statuses.clear();
  filter.rows = picked;
  applyFilter();
}

function select(lane, key, opensPanel) {
  if (!view.lanes.includes(lane)) resetFilter(null);
  [view.lane, view.key] = [lane, key ?? focusOf(lane)];
  if (opensPanel || !panel.hidden) {
    showPanel(lane, view.key);
    scrollBy(0, Math.max(0, panel.getBoundingClientRect().bottom - innerHeight));
  }
  reveal(lane);
  redraw();
  rows.setAttribute("aria-activedescendant", `row-${lane.row}`);
  // The address leads a colleague to the same lane.
  if (!panel.hidden) history.replaceState(null, "", `#lane-${lane.row}`);
}

function openLink(hash) {
  const lane = lanes[/^#lane-(\d+)$/.exec(hash)?.[1]];
  if (!lane) return;
  select(lane, null, true);
  byId("explorer").scrollIntoView();
  reveal(lane);
  rows.focus({ preventScroll: true });
}

function moveLane(by) {
  const position = view.lanes.indexOf(view.lane);
  const lane = view.lanes[clamp(position + by, 0, view.lanes.length - 1)];
  if (lane) select(lane, null, false);
}

function moveSubject(by) {
  if (!view.lanes.includes(view.lane)) return moveLane(1);
  const all = subjects(view.lane);
  const position = all.findIndex(({ key }) => key === view.key);
  select(view.lane, all[clamp(position + by, 0, all.length - 1)]?.key, true);
}

/** Zooming keeps the first failure in sight, if it is. */
function pivot() {
  const isInSight = firstFailureAt != null && firstFailureAt >= view.from && firstFailureAt <= view.from + view.span;
  return isInSight ? firstFailureAt : view.from + view.span / 2;
}

const PAGE_KEYS = {
  "/": () => search.focus(),
  "+": () => zoom(0.5, pivot()),
  "=": () => zoom(0.5, pivot()),
  "-": () => zoom(2, pivot()),
  0: () => zoom(Infinity, 0),
  "[": () => pan(-0.25),
  "]": () => pan(0.25),
  Escape() {
    if (panel.hidden) return;
    panel.hidden = true;
    history.replaceState(null, "", location.href.split("#")[0]);
    rows.focus({ preventScroll: true });
  },
};
const ROW_KEYS = {
  ArrowDown: () => moveLane(1),
  ArrowUp: () => moveLane(-1),
  PageDown: () => moveLane(20),
  PageUp: () => moveLane(-20),
  End: () => moveLane(Infinity),
  Home: () => moveLane(-Infinity),
  ArrowRight: () => moveSubject(1),
  ArrowLeft: () => moveSubject(-1),
  Enter() {
    if (!view.lanes.includes(view.lane)) moveLane(1);
    if (!view.lane) return;
    select(view.lane, view.key, true);
    (panel.querySelector(".subject[open] > summary") ?? panel).focus({ preventScroll: true });
  },
};

function enterRows() {
  rows.focus({ preventScroll: true });
  moveLane(-Infinity);
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  // AltGr, which some layouts need for brackets, comes as Ctrl and Alt together.
  if (event.metaKey || event.ctrlKey !== event.altKey || target === byId("order")) return;
  const action = target === search
    ? (key === "Enter" || key === "ArrowDown") && enterRows
    : (target === rows && ROW_KEYS[key]) || PAGE_KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("click", (event) => {
  const near = (selector) => event.target.closest(selector);
  if (near("[data-key]")) PAGE_KEYS[near("[data-key]").dataset.key]();
  else if (near(".row")) select(lanes[near(".row").dataset.row], near("[data-subject]")?.dataset.subject, true);
  else if (near("[data-rows]")) {
    resetFilter(new Set(near("[data-rows]").dataset.rows.split(",").map(Number)));
    byId("explorer").scrollIntoView();
    rows.focus({ preventScroll: true });
  } else if (near('a[href^="#lane-"]')) {
    event.preventDefault();
    openLink(near("a").hash);
  }
});

// Ctrl with the wheel, or a pinch, zooms. Sideways scrolling pans.
byId("timeline").addEventListener("wheel", (event) => {
  const share = (event.clientX - axis.getBoundingClientRect().left) / view.width;
  if (event.ctrlKey) zoom(2 ** clamp(event.deltaY / 100, -1, 1), view.from + view.span * clamp(share, 0, 1));
  else if (view.span < whole && Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / view.width);
  else return;
  event.preventDefault();
}, { passive: false });

rows.addEventListener("focus", () => view.lane || !rows.matches(":focus-visible") || moveLane(1));
search.addEventListener("input", applyFilter);
byId("order").addEventListener("change", applyFilter);
byId("picked").addEventListener("click", () => resetFilter(null));
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});
for (const status of STATUSES) {
  const total = lanes.filter((lane) => lane.status === status && !lane.monitor).length;
  if (total === 0) continue;
  const click = () => {
    if (!filter.statuses.delete(status)) filter.statuses.add(status);
    applyFilter();
  };
  byId("filters").append(el("button", { class: "status", "data-status": status, click }, `${number(total)} ${status}`));
}
addEventListener("scroll", drawRows, { passive: true });
addEventListener("resize", drawRows);
addEventListener("hashchange", () => openLink(location.hash));
// Folding a section above moves the timeline without any scrolling.
addEventListener("toggle", drawRows, true);
new ResizeObserver(() => axis.clientWidth !== view.width && redraw()).observe(axis);

document.documentElement.classList.add("live");
showFirstEvidence();
applyFilter();
openLink(location.hash);
