
// Child lanes and earlier tries, folded under their rows.

/** A family of more children than this starts with only those that went wrong. */
const FEW_CHILDREN = 20;

/** The rows that show beneath this one. */
function shownBeneath({ row, beneath = [], hasTrouble }, { fold, unfold } = view) {
  if (unfold.includes(row)) return beneath;
  if (fold.includes(row) || !hasTrouble) return [];
  return beneath.length <= FEW_CHILDREN ? beneath : beneath.filter((child) => child.hasTrouble || isTrouble(child));
}

/** The folds of a view, with one family opened or closed. */
function withFold({ fold, unfold }, { row }, isOpen) {
  const set = (rows, has) => rows.filter((other) => other !== row).concat(has ? row : []);
  return { fold: set(fold, !isOpen), unfold: set(unfold, isOpen) };
}

/** The rows in their order, each followed by what shows beneath it, with its place among its siblings. */
function withFamilies(roots, sorted) {
  const rows = [];
  const visit = (siblings) => siblings.forEach((lane, position) => {
    [lane.position, lane.siblings] = [position, siblings.length];
    rows.push(lane);
    if (lane.beneath) visit(sorted(shownBeneath(lane)));
  });
  visit(sorted(roots));
  return rows;
}

/** The view with what hides its chosen row unfolded, and no more. A filter's list is flat, and needs none of that. */
function unfolded(state) {
  if (Object.keys(NO_FILTER).some((name) => String(state[name]).trim())) return state;
  for (let row = lanes[state.row]; row?.above; row = row.above) {
    if (!shownBeneath(row.above, state).includes(row)) state = { ...state, ...withFold(state, row.above, true) };
  }
  return state;
}

function foldButton(lane) {
  if (!lane.beneath) return el("span", { class: "fold" });
  const [shown, all] = [shownBeneath(lane).length, lane.beneath.length];
  const title = shown < all ? `Show ${count(all - shown, shown > 0 ? "more row" : "row")}` : `Hide ${count(all, "row")}`;
  return el("span", { class: "fold", title, "data-fold": lane.row }, shown > 0 ? "▾" : "▸");
}

/** How many rows are folded away beneath it. */
function foldedCount(lane) {
  const hidden = (lane.beneath?.length ?? 0) - shownBeneath(lane).length;
  return hidden > 0 && el("span", { class: "count", "data-fold": lane.row }, `+${number(hidden)}`);
}

/** A link to a lane's details, or to one of its subjects. */
function laneLink(lane, key, text = lane.name) {
  const open = key ? `&${new URLSearchParams({ open: key })}` : "";
  return el("a", { href: `#lane-${lane.row}${open}` }, text);
}

/** Rows as links, the worst first. */
function laneList(title, some) {
  const item = (lane) => el("p", {},
    laneLink(lane, null, lane.short_name ?? lane.name),
    el("span", { class: "faint" }, lane.superseded && "superseded"),
    badge(lane.status));
  const sorted = () => some.toSorted((one, another) => !!one.superseded - !!another.superseded || ORDERS.worst(one, another));
  return some.length > 0 && [el("h3", {}, title), el("div", { class: "lanes" }, paged(sorted(), item))];
}

/** The child lanes that a step of the lane started, in any attempt. */
const childrenOf = (lane, key) => (lane.beneath ?? []).filter((child) => child.parent && child.parentKey === key);

/** Where the lane stands among the others, in a sentence or two. */
function kinView(lane) {
  const tries = (lane.beneath ?? []).filter((one) => !one.parent);
  let top = lane;
  while (top.parent?.superseded) top = top.parent;
  const replacement = top.parent ? ["a retry of ", laneLink(top.parent, top.parentKey)] : ["a rerun", top.above && [" of ", laneLink(top.above)]];
  return [
    lane.superseded && el("p", { class: "notice" }, "Superseded by ", replacement, ", so it decides no verdict."),
    lane.parent && el("p", {}, "Child lane of ", laneLink(lane.parent, lane.parentKey), `, from its step '${actors[lane.by].name}'.`),
    tries.length > 0 && el("p", {}, "A rerun superseded ", tries.map((one, position) =>
      [position > 0 && ", ", laneLink(one, null, `try ${position + 1}`), ` (${one.status})`]), "."),
  ].filter(Boolean);
}
