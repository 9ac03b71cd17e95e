// The helpers that every part uses.

const byId = (id) => document.getElementById(id);
const queryAll = (selector) => [...document.querySelectorAll(selector)];

/** An element. Strings among its children become text nodes, so they are never markup. */
function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** A `<details>` whose content is built when it first opens. */
function fold(attributes, summary, build, isOpen) {
  const node = el("details", attributes, el("summary", {}, summary));
  const fill = () => node.open && node.children.length === 1 && node.append(el("div", {}, build()));
  node.addEventListener("toggle", (node.fill = fill));
  setOpen(node, isOpen);
  return node;
}

/** Opens or closes a `<details>`, without waiting for its event to fill it. */
function setOpen(node, isOpen) {
  node.open = isOpen;
  node.fill?.();
}

/** Renders the items around one position, with buttons for the rest. `render` is told if an item begins a page. */
function paged(items, render, around = 0) {
  const PAGE = 200;
  const range = (from, to, start) => {
    const end = Math.min(to, start + PAGE);
    const more = (first, last, next) => first < last && el("button", {
      "data-more": first < start ? "earlier" : "later",
      click({ target }) {
        (target.parentNode.pagesShown ??= []).push(target.dataset.more);
        target.replaceWith(...range(first, last, next));
      },
    }, `Show more (${number(last - first)})`);
    const shown = items.slice(start, end).map((item, offset) => render(item, start + offset, offset === 0));
    return [more(from, start, Math.max(from, start - PAGE)), shown, more(end, to, end)].flat(Infinity).filter(Boolean);
  };
  return range(0, items.length, clamp(around - PAGE / 2, 0, Math.max(0, items.length - PAGE)));
}

/** Calls back when the node first has a size, which it needs before it can be scrolled, unless an update has placed it. */
function onceLaidOut(node, callback) {
  const observer = new ResizeObserver(() => {
    if (node.isConnected && node.clientHeight === 0) return;
    observer.disconnect();
    if (!node.isPlaced) callback();
  });
  observer.observe(node);
}

/** Scrolls the box, and not the page, to bring a node that is out of sight to its middle. */
function centre(box, node) {
  if (!node) return;
  const [outer, inner] = [box, node].map((one) => one.getBoundingClientRect());
  const shift = (start, end) =>
    (inner[start] < outer[start] || inner[end] > outer[end] ? (inner[start] + inner[end] - outer[start] - outer[end]) / 2 : 0);
  box.scrollBy(inner.width < outer.width ? shift("left", "right") : 0, shift("top", "bottom"));
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 2;

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const badge = (status) => el("span", { class: "status", "data-status": status }, said(status));
/** While the run goes, what has no end is running. */
const said = (status) => (isRunning && ["unknown", "unfinished"].includes(status) ? "running" : status);

/** Microseconds as people say them. On the axis, `digits` tells close ticks apart. */
function time(micros, digits) {
  const cut = (value, places) => Math.floor(value * 10 ** places + 1e-7) / 10 ** places;
  if (micros === 0) return "0s";
  if (micros < 1e3) return `${Math.round(micros)}µs`;
  if (micros < 1e6) return `${cut(micros / 1e3, digits ? 3 : 0)}ms`;
  const seconds = micros / 1e6;
  if (seconds < 60) return `${cut(seconds, digits ?? 2)}s`;
  const minutes = Math.floor(micros / 60e6);
  const parts = [[Math.floor(minutes / 60), "h"], [minutes % 60, "m"], [cut(Math.floor(micros % 60e6) / 1e6, digits ?? 0), "s"]];
  return parts.filter(([amount]) => amount).map((part) => part.join("")).join(" ");
}

function size(bytes) {
  if (bytes < 1024) return count(bytes, "byte");
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

const measurer = document.createElement("canvas").getContext("2d");

/**
 * A name for a box of the class `fitted`. Where it must be cut, what tells it from the others stays
 * in sight. `names` gives them all, sorted.
 */
function fitted(name, names, font, pattern) {
  const [SHORT, KEPT] = [8, 7];
  if (name.length <= SHORT) return marked(name, pattern);
  const all = names();
  const place = lastPosition(all.length, (position) => all[position] <= name);
  const common = (other = "") => {
    let length = 0;
    while (length < name.length && name[length] === other[length]) length++;
    return length;
  };
  const differs = Math.max(common(all[place - 1]), common(all[place + 1]));
  let cut = Math.min(differs - 1, name.length - KEPT);
  if (name.codePointAt(cut - 1) > 0xffff) cut--;
  // A match is marked in one piece.
  const match = pattern?.exec(name);
  if (match && match.index < cut && cut < match.index + match[0].length) cut = match.index;
  if (cut < 3) return marked(name, pattern);
  measurer.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const [rest, kept] = [name.slice(cut), `${name.slice(cut, cut + KEPT)}…`].map((text) => measurer.measureText(text).width);
  // A box that fits the name has just its width, and must not cut it for the half pixel that guards against rounding.
  const whole = measurer.measureText(name).width;
  const style = `max-width:max(100% - ${Math.min(rest, kept) + 0.5}px, (100% - ${whole - 0.5}px) * 9999)`;
  return [el("span", { style }, marked(name.slice(0, cut), pattern)), marked(name.slice(cut), pattern)];
}

/** The last position that passes the test, or else 0. All before it must pass too. */
function lastPosition(length, test) {
  let [low, high] = [0, length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (test(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
}
