
// A box for a text or a list of lines. A long one can be searched, and can fill the window.

const fullWindow = byId("window");
/** The phrase that the lanes were searched for, which a log that has it opens on. */
let sought = "";

/**
 * `texts` gives the lines to search. `draw(pattern, position)` gives the box's content, with the
 * matches marked, and the line at that position, if any, of the class `current`.
 */
function logView({ title, box, texts, draw, opensAtEnd, isLong }) {
  const status = el("span", { class: "faint", role: "status" });
  let [pattern, matches, current] = [null, [], 0];
  const place = () => {
    if (matches.length > 0) centre(box, box.querySelector(".current mark") ?? box.querySelector(".current"));
    else box.scrollTop = opensAtEnd ? box.scrollHeight : 0;
  };
  const move = (by) => {
    current = (current + by + matches.length) % matches.length;
    status.textContent = !pattern ? "" : matches.length === 0 ? "No match" : `${number(current + 1)} of ${number(matches.length)}`;
    box.replaceChildren(el("div", {}, draw(matches.length > 0 ? pattern : null, matches[current])));
    place();
  };
  const find = (phrase) => {
    pattern = phrasePattern(phrase);
    matches = pattern ? texts().flatMap((text, position) => (pattern.test(text) ? position : [])) : [];
    current = opensAtEnd ? matches.length - 1 : 0;
    move(0);
  };
  const wanted = phrasePattern(sought);
  const phrase = wanted && texts().some((text) => wanted.test(text)) ? sought : "";
  find(phrase);
  onceLaidOut(box, place);
  if (!isLong) return box;

  const input = el("input", {
    type: "search",
    value: phrase,
    placeholder: "Find",
    "aria-label": `Find in ${title}`,
    input: () => find(input.value),
    keydown: ({ key, shiftKey }) => key === "Enter" && move(shiftKey ? -1 : 1),
  });
  const enlarge = el("button", { class: "enlarge", click: () => (fullWindow.open ? fullWindow.close() : fill()) }, "Fill the window");
  const view = el("div", { class: "log" },
    el("div", { class: "find" },
      el("b", {}, title),
      input,
      el("button", { "aria-label": "Previous match", click: () => move(-1) }, "↑"),
      el("button", { "aria-label": "Next match", click: () => move(1) }, "↓"),
      status,
      enlarge),
    box);

  function fill() {
    // A stand-in of the same height keeps the page beneath from moving.
    const standIn = el("div", { style: `height:${view.offsetHeight}px` });
    view.replaceWith(standIn);
    fullWindow.replaceChildren(view);
    enlarge.textContent = "Close";
    fullWindow.showModal();
    place();
    box.focus();
    fullWindow.addEventListener("close", () => {
      standIn.replaceWith(view);
      enlarge.textContent = "Fill the window";
      place();
      enlarge.focus({ preventScroll: true });
    }, { once: true });
  }
  return view;
}

/** Whether a text would overflow its box. */
const isLongText = (text) => text.length > 1500 || text.split("\n", 15).length > 14;

/** `nodes` is the text with colours, which it shows while nothing is searched for. */
function textView(title, text, nodes, opensAtEnd) {
  let lines;
  const texts = () => (lines ??= text.split(/(?<=\n)/));
  const draw = (pattern, position) => (!pattern ? nodes ?? text : [
    marked(texts().slice(0, position).join(""), pattern),
    el("span", { class: "current" }, marked(texts()[position], pattern)),
    marked(texts().slice(position + 1).join(""), pattern),
  ]);
  return logView({ title, box: el("pre", { tabindex: 0 }), texts, draw, opensAtEnd, isLong: isLongText(text) });
}

function linesView(title, lines, namesActors) {
  if (lines.length === 0) return null;
  const said = ({ by, text }) => (namesActors ? `${by.name}: ${text}` : text);
  const texts = () => lines.map((line) => `${line.label} ${said(line)}`);
  const draw = (pattern, current) => paged(lines, ({ at, by, label, text }, position) =>
    el("p", { class: position === current ? "current" : null },
      el("time", {}, time(at)),
      el("b", { "data-label": label }, marked(label, pattern)),
      el("span", {}, namesActors && el("b", {}, marked(`${by.name}: `, pattern)), marked(text, pattern))), current ?? lines.length);
  const isLong = lines.length > 14 || isLongText(texts().join("\n"));
  const box = el("div", { class: "lines", tabindex: 0 });
  return [title && el("h3", {}, title), logView({ title: title ?? "the lane", box, texts, draw, opensAtEnd: true, isLong })];
}
