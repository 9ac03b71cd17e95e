
// A plan's graph, drawn from left to right with each step's counts.

/** Pixels: the height of a step's box and of a passing edge, and the gaps between them. */
const [BOX_HEIGHT, PASSAGE, GAP_X, GAP_Y] = [46, 4, 26, 10];
/** A box is as wide as there is room for, within these. */
const BOX_WIDTHS = [120, 190];

/**
 * Puts each step in the column after its last need. An edge that spans columns gets a place of
 * its own in each, shared by the edges from one step, so that it passes behind no box.
 */
function layOut({ steps, edges }, room) {
  const boxes = steps.map(() => ({ column: 0, height: BOX_HEIGHT, from: new Set() }));
  // Edges come in the order of the steps that they lead to, so one pass settles every column.
  for (const [need, step] of edges) boxes[step].column = Math.max(boxes[step].column, boxes[need].column + 1);
  const places = [...boxes];
  for (const [need, step] of edges) {
    let last = boxes[need];
    while (last.column + 1 < boxes[step].column) {
      if (!last.onward) places.push((last.onward = { column: last.column + 1, height: PASSAGE, from: new Set([last]) }));
      last = last.onward;
    }
    boxes[step].from.add(last);
  }

  const columns = [];
  for (const place of places) (columns[place.column] ??= []).push(place);
  const boxWidth = clamp(Math.floor((room + GAP_X) / columns.length) - GAP_X, ...BOX_WIDTHS);
  let height = 0;
  for (const column of columns) {
    // Each goes level with those that lead to it, or as near as there is room.
    for (const place of column) place.y = [...place.from].reduce((sum, { y }) => sum + y / place.from.size, 0);
    let top = 0;
    for (const place of column.sort((one, another) => one.y - another.y)) {
      place.x = place.column * (boxWidth + GAP_X);
      place.y = Math.max(place.y, top + place.height / 2);
      top = place.y + place.height / 2 + GAP_Y;
    }
    height = Math.max(height, top - GAP_Y);
  }
  return { boxes, places, boxWidth, height, width: columns.length * (boxWidth + GAP_X) - GAP_X };
}

function edgePath(from, to, boxWidth) {
  const [start, middle] = [from.x + boxWidth, from.x + boxWidth + GAP_X / 2 - 3];
  const end = to.height === PASSAGE ? `h${boxWidth + 6}` : "h5m-4-4l4 4l-4 4";
  return `M${start} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${to.x - 6} ${to.y}${end}`;
}

function drawGraph(plan) {
  // The card less its padding, and less the scrollbar that the rows are about to bring.
  const room = byId("steps").clientWidth - 56;
  const { boxes, places, boxWidth, width, height } = layOut(plan, room);
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  path.setAttribute("d", places.flatMap((to) => [...to.from].map((from) => edgePath(from, to, boxWidth))).join(""));
  svg.append(path);
  const ownNames = () => plan.steps.map((step) => splitStep(step).own).sort();
  const box = ({ x, y }, position) => {
    const stats = statsOf(plan, position);
    const needs = plan.edges.filter(([, step]) => step === position).map(([need]) => plan.steps[need]);
    const { groups, own } = splitStep(plan.steps[position]);
    const counts = ["failed", "retried", "passed"].filter((figure) => stats[figure]);
    return el("div", {
      class: "node",
      style: `left:${x}px;top:${y - BOX_HEIGHT / 2}px;width:${boxWidth}px;height:${BOX_HEIGHT}px`,
      title: `${plan.steps[position]}${needs.length > 0 ? `, after ${needs.join(", ")}` : ""}`,
      "data-status": ["failed", "unknown", "cancelled", "passed", "restored"].find((status) => stats[status]) ?? "not run",
    },
    el("div", { class: "name" }, groups.length > 0 && el("span", { class: "faint" }, `${groups.join(" › ")} ›`), el("b", { class: "fitted" }, fitted(own, ownNames, "bold 12px"))),
    el("span", {}, [...counts, ...OTHER_OUTCOMES.filter((figure) => stats[figure])].slice(0, 3).map((figure) => countLink(plan, position, figure))));
  };
  const graph = el("div", { class: "graph", tabindex: 0, role: "group", "aria-label": `Graph of ${plan.name}` },
    el("div", { style: `width:${width}px;height:${height}px;--width:${width}` }, svg, boxes.map(box)));
  onceLaidOut(graph, () => centre(graph, graph.querySelector('.node[data-status="failed"]') ?? graph.querySelector('.node:not([data-status="passed"])')));
  return graph;
}
