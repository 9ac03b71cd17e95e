
// A box for a text or a list of lines. A long one can be searched, and can fill the window.

const fullWindow = byId("window");
/** What the reader is looking for in each log, and at which match they are. */
const finds = new Map();
/** How many lines each history had when the reader scrolled away from its end. Later ones must not push the others along. */
const pins = new Map();

/**
 * A log is a `lane`'s artifact or history, and `what` says which. `texts` gives its lines.
 * `draw(pattern, position)` gives the box's content, with the matches marked, and the line at that
 * position, if any, of the class `current`. `marks` are positions and line numbers to step through while nothing is sought.
 */
function logView({ lane, what, title, makeBox, texts, draw, opensAtEnd, isLong, marks = [], lead }, isFull) {
  const [box, status] = [makeBox(), el("span", { class: "faint", role: "status" })];
  const id = `${identity(lane)}\n${what}`;
  let [pattern, stops, current] = [null, [], 0];
  const markAt = (line) => lastPosition(marks.length, (position) => marks[position][1] <= line);
  const place = () => {
    if (stops.length > 0) centre(box, box.querySelector(".current mark") ?? box.querySelector(".current"));
    else box.scrollTop = opensAtEnd ? box.scrollHeight : 0;
  };
  const show = (position) => {
    current = (position + stops.length) % stops.length;
    const which = `${number(current + 1)} of ${number(stops.length)}`;
    status.textContent = pattern ? (stops.length > 0 ? which : "No match") : stops.length > 0 ? `${which} marked, line ${number(marks[current][1])}` : "";
    box.replaceChildren(el("div", {}, draw(stops.length > 0 ? pattern : null, stops[current])));
    place();
  };
  const find = ({ phrase, position }) => {
    [input.value, pattern] = [phrase, phrasePattern(phrase)];
    stops = pattern ? texts().flatMap((text, at) => (pattern.test(text) ? at : [])) : marks.map(([at]) => at);
    show(position < stops.length ? position : !pattern ? markAt(lead) : opensAtEnd ? -1 : 0);
  };
  /** As the reader left it, or else on what the lanes were searched for. */
  const refind = () => find(finds.get(id) ?? { phrase: list.pattern && texts().some((text) => list.pattern.test(text)) ? view.q : "" });
  const remembering = (change) => (event) => {
    change(event);
    finds.set(id, { phrase: input.value, position: current });
  };
  const input = el("input", {
    type: "search",
    placeholder: "Find",
    "aria-label": `Find in ${title}`,
    input: remembering(() => find({ phrase: input.value })),
    keydown: remembering((event) => {
      if (event.key === "Enter") show(current + (event.shiftKey ? -1 : 1));
      if (event.key !== "Escape") return;
      // It clears the phrase, and then leaves the box. A third closes what the log is in.
      event.preventDefault();
      if (input.value) find({ phrase: "" });
      else box.focus({ preventScroll: true });
    }),
  });
  if (isFull && view.line && marks.length > 0) find({ phrase: "", position: markAt(Number(view.line)) });
  else refind();
  onceLaidOut(box, place);
  if (!isFull && !isLong && marks.length < 2) return box;

  const step = (label, by, sign) => el("button", { "aria-label": label, click: remembering(() => show(current + by)) }, sign);
  const click = () => go({ log: isFull ? "" : `${lane.row}.${what}`, line: "" });
  return el("div", { class: "log", refind },
    el("div", { class: "find" },
      el("b", {}, title),
      input,
      step("Previous match", -1, "↑"),
      step("Next match", 1, "↓"),
      status,
      el("button", { class: "enlarge", click }, isFull ? "Close" : "Fill the window")),
    box);
}

/** Whether a text would overflow its box. */
const isLongText = (text) => text.length > 1500 || text.split("\n", 15).length > 14;

/** A text artifact. JSON has colours while nothing is searched for. */
function textLog({ lane, id, name, body: { text: stored, log, marks = [], lead } }) {
  const json = marks.length === 0 && jsonNodes(stored);
  const text = json ? el("pre", {}, json).textContent : stored;
  let lines;
  const texts = () => (lines ??= text.split(/(?<=\n)/));
  const draw = (pattern, current) => {
    if (!pattern && marks.length === 0) return json || text;
    const isMarked = new Set(marks.map(([position]) => position));
    const apart = [...new Set([...isMarked, current])].sort((one, another) => one - another);
    const between = (from, to) => marked(texts().slice(from, to).join(""), pattern);
    const classOf = (position) => [isMarked.has(position) && "new", position === current && "current"].filter(Boolean).join(" ");
    return [
      apart.map((position, at) => [between((apart[at - 1] ?? -1) + 1, position), el("span", { class: classOf(position) }, between(position, position + 1))]),
      between(apart.at(-1) + 1),
    ];
  };
  return { lane, what: id, title: name, makeBox: () => el("pre", { tabindex: 0 }), texts, draw, opensAtEnd: log && !json, isLong: isLongText(text), marks, lead };
}

/** Notes, log lines and bars. `what` is the key of their subject, or `all`. */
function linesLog(lane, what, lines) {
  const [id, namesActors] = [`${identity(lane)}\n${what}`, what === "all"];
  const texts = () => lines.map(({ label, by, text }) => `${label} ${namesActors ? `${by.name}: ` : ""}${text}`);
  const draw = (pattern, current) => paged(lines, ({ at, by, label, text }, position) =>
    el("p", { class: position === current ? "current" : null },
      el("time", {}, time(at)),
      el("b", { "data-label": label }, marked(label, pattern)),
      el("span", {}, namesActors && el("b", {}, marked(`${by.name}: `, pattern)), marked(text, pattern))), current ?? (pins.get(id) ?? lines.length) - 100);
  const isLong = lines.length > 14 || isLongText(texts().join("\n"));
  const scroll = ({ target }) => (isAtEnd(target) ? pins.delete(id) : pins.set(id, pins.get(id) ?? lines.length));
  const makeBox = () => el("div", { class: "lines", tabindex: 0, scroll });
  return { lane, what, title: namesActors ? "the lane" : "History", makeBox, texts, draw, opensAtEnd: true, isLong };
}

/** The log that the address names so, or null. */
function logNamed(name) {
  const [, row, what] = /^(\d+)\.(.+)$/s.exec(name) ?? [];
  const lane = lanes[row];
  if (!lane) return null;
  const file = unpack(lane).artifacts.find(({ id }) => String(id) === what);
  if (file) return textLog({ ...file, body: file.body.as === "text" ? file.body : { text: file.body.why ?? "Not text." } });
  const subject = what === "all" ? unpack(lane) : subjects(lane).find(({ key }) => key === what);
  return subject ? linesLog(lane, what, chronicle(lane, subject)) : null;
}

function showFullWindow() {
  const log = logNamed(view.log);
  if (log) {
    fullWindow.replaceChildren(logView(log, true));
    if (!fullWindow.open) fullWindow.showModal();
    fullWindow.querySelector("pre, .lines").focus();
  } else if (fullWindow.hasChildNodes()) {
    fullWindow.close();
    fullWindow.replaceChildren();
    for (const node of queryAll(".log")) node.dispatchEvent(new Event("refind"));
  }
}
