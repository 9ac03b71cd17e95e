
// Child lanes and earlier tries, folded under their rows.

/** A family of more children than this starts with only those that went wrong. */
const FEW_CHILDREN = 20;
/** What the reader has folded (false) and unfolded (true). Other families follow their failures. */
const folds = new Map();

/** The rows that show beneath this one. */
function shownBeneath(lane) {
  const { beneath = [], hasTrouble } = lane;
  if (folds.has(lane) || !hasTrouble) return folds.get(lane) ? beneath : [];
  return beneath.length <= FEW_CHILDREN ? beneath : beneath.filter((child) => child.hasTrouble || isTrouble(child));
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

/** Unfolds what hides the row, and no more. */
function unfoldTo(lane) {
  for (let row = lane; row.above; row = row.above) if (!shownBeneath(row.above).includes(row)) folds.set(row.above, true);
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
