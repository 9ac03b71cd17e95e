
// The details of one lane, in a drawer over the edge of the window.

const panel = byId("panel");

const splitSubject = ({ origin, name }) => (origin === "step" ? splitStep(name) : { groups: [], own: name });

function subjectView(lane, subject, isOpen) {
  const { origin, name, status, attempts, took, skipped, restored, ended } = subject;
  const facts = [restored && "restored", ended, attempts > 1 && count(attempts, "attempt"), (attempts || took > 0) && status !== "unknown" && time(took)];
  const { groups, own } = splitSubject(subject);
  const failure = subject.failures.find((one) => isFinal(one) || one.known != null);
  const summary = [
    el("b", { title: name }, origin !== "step" && el("span", { class: "faint" }, `${origin} `), own),
    el("span", { class: "faint" }, facts.filter(Boolean).join(", ")),
    status && badge(status),
    failure && el("span", { class: "why" }, (failure.known ?? failure.message).slice(0, 300)),
  ];
  const outages = subject.bars.filter(({ kind }) => kind === "outage");
  const outageView = (bar) => el("p", {}, `From ${time(bar.at)}, ${barText(bar)}`);
  const attributes = { class: "subject", style: indent(groups.length), "data-open": subject.key, toggle: onToggle };
  return fold(attributes, summary, () => {
    const content = [
      restored && el("p", {}, `Restored from the run in which it passed, at ${restored}.`),
      outages.length > 0 && [el("h3", {}, "Outages"), el("div", { class: "outages", tabindex: 0 }, paged(outages, outageView))],
      origin === "cleanup" && status !== "passed" && !isRunning && leftView(lane, status),
      skipped && el("p", {}, `Skipped: ${skipped}`),
      paged(subject.failures, (failure, position) => failureView(lane, failure, position === 0)),
      laneList("Child lanes", childrenOf(lane, subject.key)),
      origin === "snapshot hook" && laneList("Its files are also in the snapshot of", [...lane.tookFor ?? []]),
      artifactsView(origin === "task" && subject.artifacts.some(({ server }) => server) ? "Log" : "Attached", subject.artifacts, 3),
      linesView("History", linesLog(lane, subject.key, chronicle(lane, subject))),
    ].flat().filter(Boolean);
    return content.length > 0 ? content : el("p", { class: "faint" }, "Nothing was recorded.");
  }, isOpen);
}

/** What a cleanup that did not pass may have left. */
function leftView({ left }, status) {
  if (!left) return status !== "failed" && el("p", {}, "It did not complete, so what it was to remove may be left.");
  const commands = queryAll("#digest .command").map((command) => command.cloneNode(true));
  return [el("h3", {}, "Left behind by this lane"), paged(left, (what) => el("p", {}, what)), commands];
}

function onToggle({ target }) {
  const key = target.dataset.open;
  if (!target.isConnected || target.open === openKeys().includes(key)) return;
  go({ open: openKeys().filter((other) => other !== key).concat(target.open ? key : []) });
}

/** Opens the subjects that the view has, and no others. One that the reader did not open is scrolled to. */
function showOpenSubjects() {
  const subjectOf = (key) => [...panel.querySelectorAll("[data-open]")].find((node) => node.dataset.open === key);
  if (!subjectOf(chosenKey()) && subjects(chosenLane()).some(({ key }) => key === chosenKey())) return showPanel();
  const wasOpen = subjectOf(chosenKey())?.open;
  for (const node of panel.querySelectorAll("[data-open]")) setOpen(node, openKeys().includes(node.dataset.open));
  if (wasOpen === false) scrollToChosen();
}

function scrollToChosen() {
  const open = [...panel.querySelectorAll("[data-open]")].find((node) => node.dataset.open === chosenKey());
  const fits = !open || open.offsetTop + open.offsetHeight <= panel.clientHeight;
  panel.scrollTop = fits ? 0 : open.offsetTop - panel.firstChild.offsetHeight;
}

function showPanel() {
  const [lane, keys] = [chosenLane(), openKeys()];
  panel.hidden = !view.hasPanel;
  if (panel.hidden) return panel.replaceChildren();
  const facts = [
    lane.monitor ? "monitor of the run" : lane.plan.name,
    lane.setup && "setup of the run",
    lane.wave && `wave ${lane.wave}`,
    lane.process && `process ${lane.process}`,
    lane.labels.length > 0 && `labelled ${lane.labels.join(", ")}`,
    lane.start != null && `started at ${time(lane.start)}`,
    lane.start != null && lane.status !== "unknown" && `took ${time(lane.took)}`,
    lane.attempts > 1 && count(lane.attempts, "attempt"),
  ];
  const title = el("div", { class: "title" },
    el("div", {},
      el("h2", {}, `${lane.name} `, badge(lane.status)),
      el("p", { class: "facts" }, facts.map((fact) => fact && [el("span", {}, fact), " "]))),
    el("button", { "data-key": "Escape" }, "Close"));
  const remarks = [
    lane.doing && `${isRunning ? "Now" : "Last seen"} ${lane.doing}`,
    lane.skipped && `Skipped: ${lane.skipped}`,
    lane.held_back_by && `Not run, since wave ${lane.held_back_by} failed.`,
    lane.log_stops != null && logStops(lane),
    ...(lane.omitted ?? []).map((omitted) => `${count(...omitted)} left out, to keep this page small.`),
  ];
  const all = subjects(lane);
  const headings = ({ origin, name }, previous) => origin === "step" && groupsBegun(name, previous?.name)
    .map(({ group, depth }) => el("h3", { class: "group", style: indent(depth) }, group));
  const views = paged(all, (one, position, isFirst) =>
    [headings(one, isFirst ? null : all[position - 1]), subjectView(lane, one, keys.includes(one.key))], all.findIndex(({ key }) => key === keys.at(-1)));
  const everything = fold({ class: "subject", "data-open": "all", toggle: onToggle }, el("b", {}, "The whole lane, in order"), () =>
    linesView(null, linesLog(lane, "all", chronicle(lane, unpack(lane)))) || el("p", { class: "faint" }, "Nothing was recorded."), keys.includes("all"));

  panel.replaceChildren(title, ...kinView(lane), ...remarks.filter(Boolean).map((text) => el("p", { class: "faint" }, text)), ...views, everything);
  scrollToChosen();
}
