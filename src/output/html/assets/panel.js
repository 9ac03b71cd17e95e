
// The details of one lane, in a drawer over the edge of the window.

const panel = byId("panel");

const splitSubject = ({ origin, name }) => (origin === "step" ? splitStep(name) : { groups: [], own: name });

function subjectView(lane, subject, isOpen) {
  const { origin, name, status, attempts, took, skipped } = subject;
  const facts = [attempts > 1 && count(attempts, "attempt"), (attempts || took > 0) && status !== "unknown" && time(took)];
  const { groups, own } = splitSubject(subject);
  const failure = subject.failures.find((one) => isFinal(one) || one.known != null);
  const summary = [
    el("b", { title: name }, origin !== "step" && el("span", { class: "faint" }, `${origin} `), own),
    el("span", { class: "faint" }, facts.filter(Boolean).join(", ")),
    status && badge(status),
    failure && el("span", { class: "why" }, (failure.known ?? failure.message).slice(0, 300)),
  ];
  return fold({ class: "subject", style: indent(groups.length) }, summary, () => {
    const content = [
      skipped && el("p", {}, `Skipped: ${skipped}`),
      paged(subject.failures, (failure, position) => failureView(lane, failure, position === 0)),
      laneList("Child lanes", childrenOf(lane, subject.key)),
      origin === "snapshot hook" && laneList("Its files are also in the snapshot of", [...lane.tookFor ?? []]),
      artifactsView("Attached", subject.artifacts, 3),
      linesView("History", chronicle(lane, subject), false),
    ].flat().filter(Boolean);
    return content.length > 0 ? content : el("p", { class: "faint" }, "Nothing was recorded.");
  }, isOpen);
}

/** Shows the lane, with the subject of that key open. */
function showPanel(lane, key) {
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
    lane.skipped && `Skipped: ${lane.skipped}`,
    lane.held_back_by && `Not run, since wave ${lane.held_back_by} failed.`,
    lane.log_stops != null && logStops(lane),
    ...(lane.omitted ?? []).map((omitted) => `${count(...omitted)} left out, to keep this page small.`),
  ];
  const all = subjects(lane);
  const headings = ({ origin, name }, previous) => origin === "step" && groupsBegun(name, previous?.name)
    .map(({ group, depth }) => el("h3", { class: "group", style: indent(depth) }, group));
  const views = paged(all, (one, position, isFirst) =>
    [headings(one, isFirst ? null : all[position - 1]), subjectView(lane, one, one.key === key)], all.findIndex((one) => one.key === key));
  const everything = fold({ class: "subject" }, el("b", {}, "The whole lane, in order"), () =>
    linesView(null, chronicle(lane, unpack(lane)), true) || el("p", { class: "faint" }, "Nothing was recorded."), false);

  panel.replaceChildren(title, ...kinView(lane), ...remarks.filter(Boolean).map((text) => el("p", { class: "faint" }, text)), ...views, everything);
  panel.hidden = false;
  const open = panel.querySelector(".subject[open]");
  const fits = !open || open.offsetTop + open.offsetHeight <= panel.clientHeight;
  panel.scrollTop = fits ? 0 : open.offsetTop - title.offsetHeight;
}
