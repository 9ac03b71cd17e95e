
// The keyboard and the mouse, and the start of the page.

function moveLane(by) {
  const position = view.lanes.indexOf(view.lane);
  const lane = view.lanes[clamp(position + by, 0, view.lanes.length - 1)];
  if (lane) select(lane, null, false);
  remember("keys");
}

function moveSubject(by) {
  if (!view.lanes.includes(view.lane)) return moveLane(1);
  const all = subjects(view.lane);
  const position = all.findIndex(({ key }) => key === view.key);
  select(view.lane, all[clamp(position + by, 0, all.length - 1)]?.key, true);
  remember("keys");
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
    remember();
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
  " "() {
    const lane = view.lane?.beneath ? view.lane : view.lane?.above;
    if (!lane || view.matches) return;
    // From a child, it folds the family that the child is in.
    if (lane !== view.lane) folds.set(lane, true);
    toggleFold(lane);
  },
  Enter() {
    if (!view.lanes.includes(view.lane)) moveLane(1);
    if (!view.lane) return;
    select(view.lane, view.key, true);
    remember();
    (panel.querySelector(".subject[open] > summary") ?? panel).focus({ preventScroll: true });
  },
};
// With nothing to fold, Space scrolls as usual.
if (!hasFamilies) delete ROW_KEYS[" "];

function enterRows() {
  rows.focus({ preventScroll: true });
  moveLane(-Infinity);
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  // AltGr, which some layouts need for brackets, comes as Ctrl and Alt together.
  if (event.metaKey || event.ctrlKey !== event.altKey || fullWindow.open) return;
  if (target !== search && target.matches("input, select")) return;
  const action = target === search
    ? (key === "Enter" || key === "ArrowDown") && enterRows
    : (target === rows && ROW_KEYS[key]) || PAGE_KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
});

// The first click on a row opens the panel and narrows the bars, so a second would land elsewhere.
let clickedRow = false;
addEventListener("click", (event) => {
  if (event.detail < 2) clickedRow = event.target.closest(".row") != null && !event.target.closest("[data-fold]");
  else if (clickedRow) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);
addEventListener("mousedown", (event) => event.detail > 1 && clickedRow && event.preventDefault());

addEventListener("click", (event) => {
  const near = (selector) => event.target.closest(selector);
  if (near("[data-key]")) PAGE_KEYS[near("[data-key]").dataset.key]();
  else if (near("[data-fold]")) toggleFold(lanes[near("[data-fold]").dataset.fold]);
  else if (near(".row")) {
    select(lanes[near(".row").dataset.row], near("[data-subject]")?.dataset.subject, true);
    remember();
  } else if (near("[data-rows]")) followLink(`#pick=${digestButtons.indexOf(near("[data-rows]"))}`);
  else if (near('a[href^="#"]') && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    followLink(near("a").hash);
  }
});

// The panel lies over the page. What the keyboard reaches beneath it is brought out, or the panel closes.
addEventListener("focusin", ({ target }) => requestAnimationFrame(() => {
  if (panel.hidden || target !== document.activeElement || !target.matches(":focus-visible")) return;
  if (target.closest("#panel, #window, #rows")) return;
  const overlap = () => {
    const [cover, box] = [panel, target].map((one) => one.getBoundingClientRect());
    return box.left + Math.min(box.width, 40) > cover.left ? box.top + Math.min(box.height, 40) - cover.top : 0;
  };
  if (isSheet() && overlap() > 0) scrollBy(0, overlap() + 8);
  if (overlap() <= 0) return;
  panel.hidden = true;
  remember();
}));

// Ctrl with the wheel, or a pinch, zooms. Sideways scrolling pans.
byId("timeline").addEventListener("wheel", (event) => {
  const share = (event.clientX - axis.getBoundingClientRect().left) / view.width;
  if (event.ctrlKey) zoom(2 ** clamp(event.deltaY / 100, -1, 1), view.from + view.span * clamp(share, 0, 1));
  else if (view.span < whole && Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / view.width);
  else return;
  event.preventDefault();
}, { passive: false });

rows.addEventListener("focus", () => {
  if (!rows.matches(":focus-visible")) return;
  if (view.lanes.includes(view.lane)) reveal(view.lane);
  else if (panel.hidden) moveLane(1);
});
/** A listener that changes a choice, applies it and puts it in the address. */
const choosing = (change, gesture) => () => {
  change?.();
  applyFilter();
  remember(gesture);
};
search.addEventListener("input", choosing(null, "typing"));
byId("order").addEventListener("change", choosing());
labelChoice.addEventListener("change", choosing());
for (const label of [...new Set(lanes.flatMap((lane) => lane.labels))].sort()) labelChoice.add(new Option(label, label));
labelChoice.hidden = labelChoice.length < 2;
byId("picked").addEventListener("click", choosing(() => (filter.pick = null)));
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});
for (const status of FILTERS) {
  const total = lanes.filter((lane) => filterOf(lane) === status && (lane.isCounted || lane.superseded)).length;
  if (total === 0) continue;
  const click = choosing(() => filter.statuses.delete(status) || filter.statuses.add(status));
  byId("filters").append(el("button", { class: "status", "data-status": status, click }, `${number(total)} ${status}`));
}
addEventListener("scroll", drawRows, { passive: true });
addEventListener("resize", drawRows);
// Folding a section above moves the timeline without any scrolling.
addEventListener("toggle", drawRows, true);
new ResizeObserver(() => axis.clientWidth !== view.width && redraw()).observe(axis);

document.documentElement.classList.add("live");
if (hasFamilies) rows.setAttribute("role", "tree");
byId("timeline").classList.toggle("families", hasFamilies);
showFirstEvidence();
showSteps(drawGraph);
restore(location.hash);
if (location.hash) goToTimeline();
