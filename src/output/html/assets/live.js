
// Following a run that goes on. A file cannot be fetched, so a hidden frame loads this page again and posts its content.

/** Milliseconds: how late an update may be, and the least time between two looks. */
const [GRACE, LOOK] = [8000, 500];
const runOf = () => ({ ...byId("run").dataset });
/** The parts of the page that the template writes. */
const WRITTEN = ["header", "#overview", "#run"];
const contentOf = () => ({ run: runOf(), title: document.title, json: byId("data").textContent, markup: WRITTEN.map((part) => document.querySelector(part).outerHTML) });

/** Only a page that knows the run's key, and so has been read already, is given the content. */
function answerFrame() {
  const isSameRun = window.name === `laneway ${runOf().key}`;
  parent.postMessage(isSameRun ? contentOf() : { isOtherRun: true }, location.protocol === "file:" ? "*" : location.origin);
}

/** Gives the page's latest content, or null. */
function fetchContent() {
  const frame = el("iframe", { hidden: "", name: `laneway ${runOf().key}`, src: `${location.pathname}?${Date.now()}` });
  return new Promise((resolve) => {
    window.onmessage = ({ source, data: content }) => source === frame.contentWindow && resolve(content);
    // A missing file loads too, and says nothing.
    frame.onload = () => setTimeout(resolve, 1000, null);
    document.body.append(frame);
  }).finally(() => frame.remove());
}

let isPointerDown = false;
/** Whether an update would take something from under the reader's hand. */
const isReaderBusy = () => isPointerDown || scale.isPrinting || (!getSelection().isCollapsed && !document.activeElement.matches("input"));

/** Whether the writer has kept its word. `heard` is when a new version last came, since two machines' clocks may differ. */
const isFresh = ({ written, pause }, heard = 0) => written != null && Date.now() < Math.max(Number(written), heard) + 2 * pause + GRACE;

async function follow(shown) {
  let [latest, heard, took] = [shown, 0, 0];
  while (shown.run.written != null) {
    const due = Math.min(Number(latest.run.written) + Number(latest.run.pause) - Date.now(), 3000);
    await new Promise((resolve) => setTimeout(resolve, Math.max(LOOK, isRunning ? due : 3000, 5 * took)));
    const began = performance.now();
    const content = await fetchContent();
    if (content?.isOtherRun) return location.reload();
    if (content && content.run.written !== latest.run.written) [latest, heard] = [content, Date.now()];
    const isGoing = isFresh(latest.run, heard);
    // The end of a run waits for nobody.
    const mustWait = isReaderBusy() && isGoing && isRunning;
    byId("waiting").hidden = !mustWait || isPointerDown;
    if (!mustWait && (latest !== shown || isGoing !== isRunning)) update((shown = latest), isGoing);
    took = content ? performance.now() - began : 0;
  }
}

/** The template says nothing of running, since a page outlasts a run that is killed. */
function showState(isGoing) {
  document.documentElement.classList.toggle("running", (isRunning = isGoing));
  if (!isGoing) return;
  document.title = document.title.replace("INCOMPLETE", "RUNNING").replace(/(\d) unknown(?!.*\d unknown)/, "$1 running");
  byId("verdict").textContent = document.querySelector("header").dataset.status = "running";
  [byId("stale").hidden, byId("following").hidden] = [true, false];
  byId("following").textContent = `This page follows the run, about every ${time(Math.round(runOf().pause / 1e3) * 1e6)}.`;
  for (const node of queryAll('header .status[data-status="unknown"]')) node.textContent = node.textContent.replace("unknown", "running");
}

/** Draws new content, and leaves the reader where they were. */
function update({ title, json, markup }, isGoing) {
  const [boxes, address, place] = [stateOfBoxes(), addressOf(view), placeInPage()];
  WRITTEN.forEach((part, position) => (document.querySelector(part).outerHTML = markup[position]));
  document.title = title;
  showState(isGoing);
  load(json);
  view = unfolded(viewOf(address));
  drawReport();
  draw();
  restoreBoxes(boxes);
  scrollToPlace(place);
  drawRows();
  record("replaceState");
}

/** Visits each element with a path that another version of it will have too. It meets what a visit adds. */
function walk(visit, node = document.body, path = "") {
  const seen = {};
  for (let child = node.firstElementChild; child; child = child.nextElementSibling) {
    const title = child.matches("details") && child.querySelector("summary :is(b, h2)").textContent;
    const name = `/${child.id || title || child.tagName + (child.classList[0] ?? "")}`;
    const own = `${path}${name} ${(seen[name] = (seen[name] ?? 0) + 1)}`;
    visit(child, own);
    if (!child.matches("#rows, pre")) walk(visit, child, own);
  }
}

/** What is no part of the view, but the reader would miss: what is unfolded, scrolled and focused. */
function stateOfBoxes() {
  const places = new Map();
  walk((node, path) => {
    const { open, pagesShown, scrollTop, scrollLeft, scrollHeight, clientHeight, selectionStart, selectionEnd } = node;
    const follows = node.matches("pre, .lines") && !node.querySelector(".current") && scrollTop > 0 && isAtEnd(node);
    const isFocused = node === document.activeElement;
    places.set(path, { open, pagesShown, scrollTop, scrollLeft, follows, isFocused, selectionStart, selectionEnd, overflows: scrollHeight > clientHeight || node.scrollWidth > node.clientWidth });
  });
  return places;
}

function restoreBoxes(places) {
  walk((node, path) => {
    const { open, pagesShown = [] } = places.get(path) ?? {};
    if (open != null && node.matches("details:not([data-open])")) setOpen(node, open);
    delete node.pagesShown;
    for (const side of pagesShown) node.querySelector(`:scope > [data-more=${side}]`)?.click();
  });
  walk((node, path) => {
    const place = places.get(path);
    if (place?.isFocused && node !== document.activeElement) {
      node.focus({ preventScroll: true });
      if (place.selectionStart != null) node.setSelectionRange(place.selectionStart, place.selectionEnd);
    }
    if (!place?.overflows) return;
    node.isPlaced = true;
    node.scrollTo(place.scrollLeft, place.follows ? node.scrollHeight : place.scrollTop);
  });
}
