
// Printing. Paper does not scroll, so it gets the rows all at once, and says which it lacks.

const PRINTED_LANES = 300;
/** The width of the bars on paper, in pixels. `print.css` has it too. */
const PRINTED_WIDTH = 440;
/** The most pixels of rows under one axis, so that two blocks fit on a sheet. */
const BLOCK = 420;
let opened = [];

/** Counts the lanes apart from monitors, setups and superseded rows. */
function countRows(some) {
  const own = some.filter((lane) => lane.isCounted).length;
  const parts = [own > 0 && count(own, "lane"), own < some.length && count(some.length - own, own > 0 ? "other row" : "row")];
  return parts.filter(Boolean).join(" and ");
}

addEventListener("beforeprint", () => {
  const printed = list.lanes.slice(0, PRINTED_LANES);
  const listed = new Set(list.lanes);
  const [hidden, beyond] = [lanes.filter((lane) => !listed.has(lane)), list.lanes.slice(PRINTED_LANES)];
  const why = list.matches ? "that the search or a filter hides" : "folded under others";
  const remarks = [
    hidden.length > 0 && `Not printed: ${countRows(hidden)} ${why}.`,
    beyond.length > 0 && `Not printed: ${countRows(beyond)} after the first ${number(PRINTED_LANES)}. Filter the lanes to print others.`,
  ];
  byId("unprinted").textContent = remarks.filter(Boolean).join(" ");
  byId("unprinted").hidden = hidden.length + beyond.length === 0;
  opened = [...document.querySelectorAll("#digest details:not([open])")];
  for (const section of opened) section.open = true;
  [scale.isPrinting, scale.width] = [true, PRINTED_WIDTH];
  drawAxis();
  // Each block of rows has its own axis, and is not split over sheets.
  const blocks = [];
  printed.forEach((_, position) => (blocks[Math.floor(list.tops[position] / BLOCK)] ??= []).push(rowNode(position)));
  const ruler = () => el("div", { class: "axis" }, [...axis.children].map((tick) => tick.cloneNode(true)));
  rows.replaceChildren(...blocks.filter(Boolean).map((block) => el("div", { class: "block" }, ruler(), block)));
  // On paper a log has all its lines, which would put off the list of failures.
  if (byId("evidence")) byId("overview").append(byId("evidence"));
});

addEventListener("afterprint", () => {
  byId("unprinted").hidden = true;
  for (const section of opened) section.open = false;
  if (byId("evidence")) byId("first").append(byId("evidence"));
  scale.isPrinting = false;
  redraw();
});
