
// Groups of steps, which show only in the steps' names: `after upgrade::verify`.

/** The groups that a step is in, outermost first, and its own name. */
function splitStep(name) {
  const groups = name.split("::");
  return groups.includes("") ? { groups: [], own: name } : { own: groups.pop(), groups };
}

/** The groups that begin at a step of a list, each with its depth. At the top of a page they all do. */
function groupsBegun(name, previous) {
  const [{ groups }, before] = [splitStep(name), previous == null ? [] : splitStep(previous).groups];
  const first = groups.findIndex((group, depth) => group !== before[depth]);
  return first < 0 ? [] : groups.map((group, depth) => ({ group, depth })).slice(first);
}

/** A style that indents an entry of a list. */
const indent = (depth) => (depth > 0 ? `--depth:${Math.min(depth, 8)}` : null);
