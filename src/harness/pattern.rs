//! The patterns of `LANEWAY_FILTER`.

use crate::report::LaneId;

/// Whether an item of the comma-separated list matches the lane's name, or its `plan/name`.
pub(super) fn selects(list: &str, lane: &LaneId) -> bool {
    let full = format!("{}/{}", lane.plan(), lane.name());
    // The whole list is tried too, for a name with a comma in it.
    let mut patterns = list.split(',').map(str::trim).chain([list]);
    patterns.any(|pattern| matches(pattern, lane.name()) || matches(pattern, &full))
}

/// Whether all of `text` fits `pattern`, in which `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let consume = |inner| {
        middle.split('*').try_fold(inner, |left: &str, part| Some(left.split_once(part)?.1))
    };
    inner.and_then(consume).is_some()
}
