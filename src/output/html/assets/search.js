
// Finding a phrase in a lane, and showing where it was found.

/** Matches the phrase in any case and with any spacing, or is null if there is no phrase. */
function phrasePattern(phrase) {
  const words = phrase.split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  // The viewer of a log puts spaces into compact JSON, where the phrase must still match.
  return words.length > 0 ? new RegExp(words.join("\\s+").replace(/([:,])(?!\\s|$)/g, "$1\\s*"), "i") : null;
}

/** The text as nodes, with its first few hundred matches marked. */
function marked(text, pattern) {
  const nodes = [];
  let from = 0;
  for (const match of pattern ? text.matchAll(new RegExp(pattern, "gi")) : []) {
    if (nodes.push(text.slice(from, match.index), el("mark", {}, match[0])) > 1000) return [...nodes, text.slice(match.index + match[0].length)];
    from = match.index + match[0].length;
  }
  return [...nodes, text.slice(from)];
}

/** A little of the text around its first match. */
function snippet(text, pattern) {
  const { index } = pattern.exec(text);
  const from = index > 32 ? index - 24 : 0;
  return marked(`${from > 0 ? "…" : ""}${text.slice(from, index + 300)}`, pattern);
}

/** What a search cannot reach, as a sentence, or null. */
function unsearched() {
  const files = new Set(lanes.flatMap((lane) => lane.artifacts ?? []).map(({ body }) => body).filter((body) => body.whole === false || body.why?.startsWith("Left out")));
  const entries = lanes.flatMap((lane) => lane.omitted ?? []).reduce((sum, [omitted]) => sum + omitted, 0);
  const parts = [files.size > 0 && `all or part of ${count(files.size, "file")}`, entries > 0 && count(entries, "earlier line")].filter(Boolean);
  return parts.length > 0 ? `The search does not reach what was left out of this page: ${parts.join(", and ")}.` : null;
}

/**
 * A function that says why a lane matches, or gives null. A reason has the `text` that matched,
 * `what` that is and the actor that it is `by`, unless the row shows the match anyway.
 * It reads the packed lists, since it runs over every lane at each key.
 */
function matcher(pattern) {
  const exact = new RegExp(`^${pattern.source}$`, "i");
  const has = (text) => text != null && pattern.test(text);
  const [words, names] = [data.words.map(has), actors.map(({ name }) => has(name))];
  const spansParts = /\\s|'/.test(pattern.source);
  const found = (what, text, by) => (has(text) ? { what, text, by: actors[by] } : null);
  const first = (list, look) => {
    for (let position = 0; position < list?.length; position++) {
      const reason = look(list[position], position);
      if (reason) return reason;
    }
    return null;
  };

  const inFailure = ({ by, headline, message, causes, place, known, kind: [kind] }) =>
    found(data.words[kind], message, by)
    ?? (known == null ? null : found(null, `known failure: ${known}`, by))
    ?? first(causes, (cause) => found("cause", cause, by))
    ?? found("failure", `${data.words[kind]}: ${headline}`, by)
    ?? found("at", place, by);
  const inBar = ([kind, by, , , status, , detail]) => {
    // Every lane has attempts of the same steps, so those tell no lane apart.
    if (data.words[kind] === "attempt" || !(spansParts || detail || words[kind] || words[status] || names[by])) return null;
    const text = `${data.words[kind]} '${actors[by].name}' ${data.words[status]}${detail ? `: ${detail}` : ""}`;
    return found(null, text, by);
  };
  const inCleanup = ([by, status]) => found(null, `cleanup '${actors[by].name}' ${data.words[status]}`, by);
  const inLine = ([, by, label, text]) => found(null, `${data.words[label]} ${text}`, by);
  const inArtifact = (artifact) => {
    const reason = found("file", artifact.name, artifact.by) ?? found(artifact.name, artifact.body.text, artifact.by);
    // A snapshot is shown with its failure, not with the hook that took it.
    return reason && { ...reason, snapshot: artifact.snapshot };
  };

  return (lane) => {
    if (has(fullName(lane))) return { isExact: exact.test(lane.name) || exact.test(fullName(lane)) };
    const reason = first(lane.failures, inFailure)
      ?? first(lane.bars, inBar)
      ?? first(lane.lines, inLine)
      ?? first(lane.cleanups, inCleanup)
      ?? first(lane.artifacts, inArtifact)
      ?? found("skipped", lane.skipped)
      ?? first(lane.steps, ([, , , detail], step) => has(detail?.skipped)
        && { what: "skipped", text: detail.skipped, by: { origin: "step", name: lane.plan.steps[step] } })
      ?? first(lane.steps, ([status, , , detail], step) => {
        const [word, name] = [detail?.restored ? "restored" : detail?.known ? "known" : data.words[status], lane.plan.steps[step]];
        return ["skipped", "restored", "known"].includes(word) && has(word) && { text: `step '${name}' ${word}`, by: { origin: "step", name } };
      })
      ?? first(lane.labels, (label) => found("label", label))
      ?? found("status", said(lane.status))
      ?? found("process", lane.process)
      ?? (lane.wave && exact.test(`wave ${lane.wave}`) ? {} : null);
    const failure = reason?.snapshot != null && lane.failures?.find(({ snapshot }) => snapshot === reason.snapshot);
    return failure ? { ...reason, by: actors[failure.by] } : reason;
  };
}
