
// The details of one lane, in a drawer over the edge of the window.

const panel = byId("panel");

function subjectView(lane, subject, isOpen) {
  const { origin, name, status, attempts, took, skipped } = subject;
  const facts = [attempts > 1 && count(attempts, "attempt"), (attempts || took > 0) && status !== "unknown" && time(took)];
  const summary = [
    el("b", {}, origin !== "step" && el("span", { class: "faint" }, `${origin} `), name),
    el("span", { class: "faint" }, facts.filter(Boolean).join(", ")),
    status && badge(status),
  ];
  return fold({ class: "subject" }, summary, () => {
    const content = [
      skipped && el("p", {}, `Skipped: ${skipped}`),
      paged(subject.failures, (failure, position) => failureView(lane, failure, position === 0)),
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
    lane.log_stops != null && logStops(lane),
    ...(lane.omitted ?? []).map((omitted) => `${count(...omitted)} left out, to keep this page small.`),
  ];
  const all = subjects(lane);
  const views = paged(all, (one) => subjectView(lane, one, one.key === key), all.findIndex((one) => one.key === key));
  const everything = fold({ class: "subject" }, el("b", {}, "The whole lane, in order"), () =>
    linesView(null, chronicle(lane, unpack(lane)), true) || el("p", { class: "faint" }, "Nothing was recorded."), false);

  panel.replaceChildren(title, ...remarks.filter(Boolean).map((text) => el("p", { class: "faint" }, text)), ...views, everything);
  panel.hidden = false;
  const open = panel.querySelector(".subject[open]");
  const fits = !open || open.offsetTop + open.offsetHeight <= panel.clientHeight;
  panel.scrollTop = fits ? 0 : open.offsetTop - title.offsetHeight;
}
