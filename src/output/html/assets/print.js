
// Printing. Paper does not scroll, so it gets the rows all at once, and says which it lacks.

const PRINTED_LANES = 300;
/** The width of the bars on paper, in pixels. `print.css` has it too. */
const PRINTED_WIDTH = 440;
let unfolded = [];

/** Counts the lanes apart from monitors, setups and superseded rows. */
function countRows(some) {
  const own = some.filter((lane) => lane.isCounted).length;
  const parts = [own > 0 && count(own, "lane"), own < some.length && count(some.length - own, own > 0 ? "other row" : "row")];
  return parts.filter(Boolean).join(" and ");
}

addEventListener("beforeprint", () => {
  const printed = view.lanes.slice(0, PRINTED_LANES);
  const listed = new Set(view.lanes);
  const [hidden, beyond] = [lanes.filter((lane) => !listed.has(lane)), view.lanes.slice(PRINTED_LANES)];
  const why = view.matches ? "that the search or a filter hides" : "folded under others";
  const remarks = [
    hidden.length > 0 && `Not printed: ${countRows(hidden)} ${why}.`,
    beyond.length > 0 && `Not printed: ${countRows(beyond)} after the first ${number(PRINTED_LANES)}. Filter the lanes to print others.`,
  ];
  byId("unprinted").textContent = remarks.filter(Boolean).join(" ");
  byId("unprinted").hidden = hidden.length + beyond.length === 0;
  unfolded = [...document.querySelectorAll("#digest details:not([open])")];
  for (const section of unfolded) section.open = true;
  [view.isPrinting, view.width] = [true, PRINTED_WIDTH];
  drawAxis();
  rows.replaceChildren(...printed.map((_, position) => rowNode(position)));
});

addEventListener("afterprint", () => {
  byId("unprinted").hidden = true;
  for (const section of unfolded) section.open = false;
  view.isPrinting = false;
  redraw();
});
