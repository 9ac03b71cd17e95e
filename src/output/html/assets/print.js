
// Printing. Paper does not scroll, so it gets the rows all at once, and says which it lacks.

const PRINTED_LANES = 300;
/** The width of the bars on paper, in pixels. `print.css` has it too. */
const PRINTED_WIDTH = 440;
let unfolded = [];

addEventListener("beforeprint", () => {
  const printed = view.lanes.slice(0, PRINTED_LANES);
  const [hidden, beyond] = [lanes.length - view.lanes.length, view.lanes.length - printed.length];
  const why = view.matches ? "that the search or a filter hides" : "folded under others";
  const remarks = [
    hidden > 0 && `Not printed: ${count(hidden, "lane")} ${why}.`,
    beyond > 0 && `Not printed: ${count(beyond, "lane")} after the first ${number(PRINTED_LANES)}. Filter the lanes to print others.`,
  ];
  byId("unprinted").textContent = remarks.filter(Boolean).join(" ");
  byId("unprinted").hidden = hidden + beyond === 0;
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
