
// The keyboard and the mouse, and the start of the page.

function moveLane(by) {
  const lane = list.lanes[clamp(list.lanes.indexOf(chosenLane()) + by, 0, list.lanes.length - 1)];
  if (lane) select(lane, null, false, "keys");
}

function moveSubject(by) {
  if (!list.lanes.includes(chosenLane())) return moveLane(1);
  const all = subjects(chosenLane());
  const position = all.findIndex(({ key }) => key === chosenKey());
  select(chosenLane(), all[clamp(position + by, 0, all.length - 1)]?.key, true, "keys");
}

const PAGE_KEYS = {
  "/"() {
    search.focus();
    search.select();
  },
  "+": () => zoom(0.5, pivot()),
  "=": () => zoom(0.5, pivot()),
  "-": () => zoom(2, pivot()),
  0: () => zoom(Infinity, 0),
  "[": () => pan(-0.25),
  "]": () => pan(0.25),
  Escape() {
    if (!view.hasPanel) return;
    go({ hasPanel: false });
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
    const lane = chosenLane()?.beneath ? chosenLane() : chosenLane()?.above;
    // From a child, it folds the family that the child is in.
    if (lane && !list.matches) toggleFold(lane, lane === chosenLane() ? undefined : false);
  },
  Enter() {
    if (!list.lanes.includes(chosenLane())) moveLane(1);
    if (!chosenLane()) return;
    select(chosenLane(), chosenKey(), true);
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
  if (event.metaKey || event.ctrlKey !== event.altKey || fullWindow.open) return;
  if (target !== search && target.matches("input, select")) return;
  const action = target === search
    ? (key === "Enter" || key === "ArrowDown") && enterRows
    : (target === rows && ROW_KEYS[key]) || PAGE_KEYS[key];
  // With nothing to fold, Space scrolls as usual.
  if (!action || (key === " " && !hasFamilies)) return;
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
  if (near("#theme")) toggleTheme();
  else if (near("[data-key]")) PAGE_KEYS[near("[data-key]").dataset.key]();
  else if (near("[data-fold]")) toggleFold(lanes[near("[data-fold]").dataset.fold]);
  else if (near(".row")) select(lanes[near(".row").dataset.row], near("[data-subject]")?.dataset.subject, true);
  else if (near("[data-rows]")) followLink(`#pick=${digestButtons().indexOf(near("[data-rows]"))}`);
  else if (near('a[href^="#"]') && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    followLink(near("a").hash);
  }
});

// The panel lies over the page. What the keyboard reaches beneath it is brought out, or the panel closes.
addEventListener("focusin", ({ target }) => requestAnimationFrame(() => {
  if (target !== document.activeElement || !target.matches(":focus-visible")) return;
  // The browser leaves alone a link of which a sliver shows.
  if (target.matches(".table a")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (panel.hidden || target.closest("#panel, #window, #rows")) return;
  const overlap = () => {
    const [cover, box] = [panel, target].map((one) => one.getBoundingClientRect());
    return box.left + Math.min(box.width, 40) > cover.left ? box.top + Math.min(box.height, 40) - cover.top : 0;
  };
  if (isSheet() && overlap() > 0) scrollBy(0, overlap() + 8);
  if (overlap() > 0) go({ hasPanel: false });
}));

// Ctrl with the wheel, or a pinch, zooms. Sideways scrolling pans.
byId("timeline").addEventListener("wheel", (event) => {
  const share = (event.clientX - axis.getBoundingClientRect().left) / scale.width;
  if (event.ctrlKey) zoom(2 ** clamp(event.deltaY / 100, -1, 1), scale.from + scale.span * clamp(share, 0, 1));
  else if (view.zoom.length > 0 && Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / scale.width);
  else return;
  event.preventDefault();
}, { passive: false });

rows.addEventListener("focus", () => {
  if (!rows.matches(":focus-visible")) return;
  if (list.lanes.includes(chosenLane())) reveal(chosenLane());
  else if (panel.hidden) moveLane(1);
});

// One search is one step of Back. Erasing or replacing any of it begins the next.
let searches = 0;
let wasErasing = false;
search.addEventListener("input", ({ isComposing }) => {
  const goesOn = isComposing || search.value.startsWith(view.q);
  if (!goesOn && !wasErasing) searches++;
  wasErasing = !goesOn && view.q.startsWith(search.value);
  filterBy({ q: search.value }, `search ${searches}`);
});
search.addEventListener("blur", () => searches++);
byId("order").addEventListener("change", ({ target }) => filterBy({ order: target.value }));
labelChoice.addEventListener("change", () => filterBy({ label: labelChoice.value }));
byId("picked").addEventListener("click", () => filterBy({ pick: "" }));
fullWindow.addEventListener("close", () => !fullWindow.open && view.log && go({ log: "", line: "" }));

function toggleTheme() {
  const isDark = view.theme ? view.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  go({ theme: isDark ? "light" : "dark" });
}

function start() {
  const content = contentOf();
  byId("data").remove();
  document.documentElement.classList.add("has-scripts");
  history.scrollRestoration = "manual";
  hasBeenLive = content.run.written != null;
  showState(isFresh(content.run));
  load(content.json);
  drawReport();
  arrive();

  addEventListener("popstate", arrive);
  addEventListener("pagehide", () => record("replaceState"));
  addEventListener("scroll", () => (drawRows(), recordSoon()), { passive: true });
  addEventListener("resize", drawRows);
  // Folding a section above moves the timeline without any scrolling.
  addEventListener("toggle", drawRows, true);
  for (const kind of ["pointerdown", "pointerup", "pointercancel", "blur"]) addEventListener(kind, () => (isPointerDown = kind === "pointerdown"));
  new ResizeObserver(() => axis.clientWidth !== scale.width && redraw()).observe(axis);
  follow(content);
}

if (window.name.startsWith("laneway ") && parent !== window) answerFrame();
else start();
