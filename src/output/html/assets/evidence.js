
// Failures, artifacts and lines, as the first failure and the panel show them.

/** JSON indented and coloured token by token, so that long numbers keep every digit. */
function jsonNodes(text) {
  if (!/^\s*[[{]/.test(text)) return null;
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  const tokens = text.match(/"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},:]|[^\s"[\]{},:]+/g);
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  const opens = (token) => token === "{" || token === "[";
  const closes = (token) => token === "}" || token === "]";
  const nodes = tokens.map((token, position) => {
    const [before, after] = [tokens[position - 1], tokens[position + 1]];
    if (opens(token)) return (depth++, closes(after) ? token : token + newline());
    if (closes(token)) return (depth--, opens(before) ? token : newline() + token);
    if (token === ",") return token + newline();
    if (token === ":") return ": ";
    // Colouring a huge document would take longer than it is worth.
    if (tokens.length > 20000) return token;
    return el("span", { class: after === ":" ? "key" : token[0] === '"' ? "string" : "literal" }, token);
  });
  return tokens.length > 20000 ? nodes.join("") : nodes;
}

function artifactView(artifact, isOpen) {
  const { name, body, link } = artifact;
  const facts = [
    size(artifact.size),
    artifact.cut_from != null && `cut from ${size(artifact.cut_from)}`,
    `at ${time(artifact.at)}`,
    artifact.taker != null && `from ${fullName(lanes[artifact.taker])}`,
    artifact.after != null && `read after '${artifact.after}' passed, to compare other lanes with`,
  ];
  const summary = [el("b", {}, name), el("span", { class: "faint" }, facts.filter(Boolean).join(", "))];
  return fold({ class: "file" }, summary, () => {
    const remark = body.why ?? (body.whole === false && (body.marks ? "Cut: lines far from any mark are left out." : "Cut: its middle is left out."));
    const whole = wholeLog(artifact);
    const links = [
      link && el("a", { href: `./${link.map(encodeURIComponent).join("/")}` }, "Open the file"),
      whole && el("a", { href: `#log=${whole.lane.row}.${whole.id}` }, "The whole log"),
      body.as === "download" && el("a", { href: body.url, download: name }, "Download"),
    ].filter(Boolean);
    return [
      body.as === "text" && logView(textLog(artifact)),
      body.as === "image" && el("img", { src: body.url, alt: name }),
      (remark || links.length > 0) && el("p", {}, remark && `${remark} `, links),
    ];
  }, isOpen);
}

/** The log that a snapshot's file is the end of, if it is one. */
function wholeLog({ lane, taker, name, by, snapshot }) {
  if (snapshot == null || name !== `${by.name}.log`) return null;
  return unpack(lanes[taker] ?? lane).artifacts.find((one) => one.name === name && one.snapshot == null);
}

/** The first few are open, and the first that has what was searched for. */
function artifactsView(title, artifacts, open) {
  const { pattern } = list;
  const found = artifacts.findIndex(({ name, body }) => pattern?.test(name) || pattern?.test(body.text ?? ""));
  const views = paged(artifacts, (artifact, position) => artifactView(artifact, position < open || position === found), found);
  return artifacts.length > 0 && [el("h3", {}, title), views];
}

function snapshotView(lane, failure, open) {
  if (failure.left_out) return [el("h3", {}, "Snapshot"), el("p", { class: "faint" }, "Left out, past max_snapshots.")];
  const taken = unpack(lane).artifacts.filter(({ snapshot }) => snapshot != null && snapshot === failure.snapshot);
  return artifactsView("Snapshot", taken, open);
}

function failureView(lane, failure, isLeading) {
  return el("div", { class: "failure" },
    el("p", { class: "headline" }, `${failure.headline} `, el("span", { class: "role" }, failure.role)),
    failure.known != null && el("p", { class: "notice" }, `Known: ${failure.known}`),
    el("div", { class: "error", tabindex: 0 },
      el("pre", {}, failure.message),
      failure.causes.map((cause) => el("pre", { class: "cause" }, cause))),
    failure.place && el("p", { class: "place" }, failure.place),
    comparison(lane, failure),
    failure.role === "primary" && byId(`findings-${lane.row}`)?.content.cloneNode(true),
    snapshotView(lane, failure, isLeading ? 3 : 0));
}

/** A bar in words. */
function barText({ kind, by, took, status, detail }) {
  if (kind === "mark") return detail;
  const laneAttempt = by.laneAttempt > 1 ? ` in lane attempt ${by.laneAttempt}` : "";
  const which = kind === "attempt" ? `#${by.attempt}${laneAttempt} ` : "";
  const isPlain = status === "passed" && ["queue", "pause", "backoff", "snapshot"].includes(kind);
  const how = took == null ? (isRunning ? "is under way" : "did not end") : isPlain ? `took ${time(took)}` : `${status === "known" ? "failed in a known way" : status} after ${time(took)}`;
  return `${which}${how}${detail ? `: ${detail}` : ""}`;
}

const logStops = (lane) => `The log stops at ${time(lane.log_stops)}, the lane's last failure. Later lines are kept only if a lane fails.`;

/** Bars, notes and log lines in the order of their times. */
function chronicle(lane, { bars, lines }) {
  const spans = bars.map((bar) => ({ ...bar, label: bar.kind, text: barText(bar) }));
  const last = lane.failures?.findLast(({ at }) => at === lane.log_stops);
  const isRunning = spans.some(({ at, took }) => took == null || at + took >= lane.log_stops);
  const stop = last && isRunning ? [{ at: last.at, by: actors[last.by], label: "log", text: logStops(lane) }] : [];
  return [...spans, ...lines, ...stop].sort((one, another) => one.at - another.at);
}

/** A titled list of lines, or nothing if there are none. */
const linesView = (title, log) => log.texts().length > 0 && [title && el("h3", {}, title), logView(log)];

/** Puts what the target looked like beside the first failure. */
function showFirstEvidence() {
  const lane = lanes[byId("first")?.dataset.row];
  if (!lane) return;
  const { failures: [failure], artifacts, lines } = unpack(lane);
  const attached = artifacts.filter(({ by, snapshot }) => by === failure.by && snapshot == null);
  const snapshot = snapshotView(lane, failure, 1);
  const evidence = el("div", { id: "evidence" },
    snapshot,
    artifactsView("Attached", attached, snapshot ? 0 : 1),
    linesView("Just before", { ...linesLog(lane, "latest", lines.filter(({ at }) => at <= failure.at).slice(-4)), isLong: false }));
  if (evidence.hasChildNodes()) byId("first").append(evidence);
}
