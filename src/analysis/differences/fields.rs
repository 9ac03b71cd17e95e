//! The fields of a JSON value on which the references agree, and the failed lane does not.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::analysis::groups::with_name_replaced;
use crate::report::ChangedField;
use crate::text::{Count, bounded};

/// The fields by which the items of a list are matched, the best first. One that ends in `name` will do too.
const KEYS: [&str; 6] = ["/name", "/metadata/name", "/type", "/key", "/id", "/kind"];
/// How many unmatched items of the references an unmatched item is compared with.
const PEERS: usize = 30;
/// How many members it looks at, and how many changes it finds, before it gives up.
const MOST: (usize, usize) = (1_000_000, 5_000);

/// A value of a reference, with the name of its lane.
pub(super) type Reference<'a> = (&'a Value, &'a str);

/// `lane` is the name of the lane that `here` is of. Also says whether all of it was compared.
pub(super) fn changes(
    here: &Value,
    lane: &str,
    references: &[Reference<'_>],
) -> (Vec<ChangedField>, bool) {
    let mut walk = FieldWalk { lane, work: 0, changes: Vec::new(), doubtful: Vec::new() };
    walk.compare("", here, references);
    walk.changes.append(&mut walk.doubtful);
    let is_whole = !walk.is_spent();
    (walk.changes, is_whole)
}

struct FieldWalk<'a> {
    lane: &'a str,
    work: usize,
    changes: Vec<ChangedField>,
    /// Those that may be ids or counters, which one reference alone cannot tell.
    doubtful: Vec<ChangedField>,
}

/// The fields of an object or the items of a list, each with what it adds to a path.
type Members<'a> = Vec<(String, &'a Value)>;

impl FieldWalk<'_> {
    fn is_spent(&self) -> bool {
        self.work > MOST.0 || self.changes.len() + self.doubtful.len() > MOST.1
    }

    fn compare(&mut self, path: &str, here: &Value, references: &[Reference<'_>]) {
        if self.is_spent() {
            return;
        }
        let all = || references.iter().map(|(value, _)| *value).chain([here]);
        let size = |it: &Value| {
            it.as_array().map(Vec::len).or(it.as_object().map(|it| it.len())).unwrap_or(1)
        };
        self.work += all().map(size).sum::<usize>();
        let lists: Option<Vec<_>> = all().map(|it| it.as_array().map(Vec::as_slice)).collect();
        let has_objects =
            |lists: &Vec<&[Value]>| lists.iter().any(|it| it.iter().any(Value::is_object));
        if references.is_empty() || references.iter().all(|(value, _)| *value == here) {
        } else if let Some(objects) = all().map(Value::as_object).collect::<Option<Vec<_>>>() {
            let members = objects
                .iter()
                .map(|it| it.iter().map(|(key, value)| (format!(".{key}"), value)).collect());
            self.compare_members(path, members.collect(), references, false);
        } else if let Some(lists) = lists.filter(has_objects) {
            match key_of(&lists) {
                Some(key) => {
                    let label = |item| {
                        (format!("[{}]", text_of(Value::pointer(item, &key).unwrap_or(item))), item)
                    };
                    let members = lists.iter().map(|list| list.iter().map(label).collect());
                    self.compare_members(path, members.collect(), references, true);
                }
                None => self.compare_unnamed(path, &lists, references),
            }
        } else {
            self.compare_whole(path, here, references);
        }
    }

    /// The last of `members` are those of the failed lane.
    fn compare_members(
        &mut self,
        path: &str,
        mut members: Vec<Members<'_>>,
        references: &[Reference<'_>],
        is_list: bool,
    ) {
        let here = members.pop().unwrap_or_default();
        let labels: HashSet<_> = here.iter().map(|(label, _)| label.clone()).collect();
        for (members, (_, lane)) in members.iter_mut().zip(references) {
            let unknown = members.iter_mut().filter(|(label, _)| !labels.contains(label));
            unknown.for_each(|(label, _)| *label = with_name_replaced(label, lane, self.lane));
        }
        let mut holders = HashMap::<&str, Vec<Reference<'_>>>::new();
        for (members, (_, lane)) in members.iter().zip(references) {
            members
                .iter()
                .for_each(|(label, value)| holders.entry(label).or_default().push((value, lane)));
        }
        // Members whose labels are ids have no twin, so each is compared with all such of the references.
        let is_shared = |label: &str| {
            holders.get(label).is_some_and(|it| it.len() == references.len())
                && (!is_one_lane(references) || labels.contains(label) || !is_incidental(label))
        };
        let of_all = || {
            members
                .iter()
                .zip(references)
                .flat_map(|(members, (_, lane))| members.iter().map(move |it| (it, *lane)))
        };
        let is_id = |label: &str| is_list || label.contains(|c: char| c.is_ascii_digit());
        let loose = of_all().filter(|((label, _), _)| !is_shared(label) && is_id(label));
        let (mut peers, mut namesakes) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for ((label, value), lane) in loose {
            for list in [&mut peers, namesakes.entry(stem(label)).or_default()] {
                list.extend((list.len() < PEERS).then_some((*value, lane)));
            }
        }
        let counts: Vec<_> = members.iter().map(Vec::len).collect();
        (!peers.is_empty()).then(|| self.compare_counts(path, here.len(), &counts));
        for (label, value) in &here {
            let path = format!("{path}{label}");
            match holders.get(&**label) {
                Some(twins) if is_shared(label) => self.compare(&path, value, twins),
                _ if !peers.is_empty() && is_id(label) => {
                    self.compare(&path, value, namesakes.get(stem(label)).unwrap_or(&peers))
                }
                Some(_) => {}
                None => self.add(&path, format!("{}, which they lack", brief(value)), false),
            }
        }
        for (label, _) in
            members[0].iter().filter(|(label, _)| is_shared(label) && !labels.contains(label))
        {
            let usual = self.agreed(&holders[&**label]).map(|it| format!(", not {}", brief(&it)));
            self.add(
                &format!("{path}{label}"),
                format!("missing{}", usual.unwrap_or_default()),
                false,
            );
        }
    }

    /// For items with no name: each that no reference has is compared with those that the lane lacks.
    fn compare_unnamed(&mut self, path: &str, lists: &[&[Value]], references: &[Reference<'_>]) {
        let (here, theirs) = lists.split_last().expect("the lane's own is among them");
        self.compare_counts(
            path,
            here.len(),
            &theirs.iter().map(|it| it.len()).collect::<Vec<_>>(),
        );
        let own: HashSet<_> = here.iter().collect();
        let known: HashSet<_> = theirs.iter().copied().flatten().collect();
        let all = theirs
            .iter()
            .zip(references)
            .flat_map(|(list, (_, lane))| list.iter().map(move |it| (it, *lane)));
        let peers: Vec<_> = all.filter(|(item, _)| !own.contains(item)).take(PEERS).collect();
        for (position, item) in here.iter().enumerate().filter(|(_, item)| !known.contains(item)) {
            let path = format!("{path}[{position}]");
            match peers.is_empty() {
                true => self.add(&path, format!("{}, which they lack", brief(item)), false),
                false => self.compare(&path, item, &peers),
            }
        }
    }

    fn compare_counts(&mut self, path: &str, here: usize, theirs: &[usize]) {
        if here != theirs[0] && theirs.iter().all(|&it| it == theirs[0]) {
            self.add(path, format!("{}, not {}", Count(here, "item"), theirs[0]), false);
        }
    }

    fn compare_whole(&mut self, path: &str, here: &Value, references: &[Reference<'_>]) {
        let (own, is_alone) = (in_order(here), is_one_lane(references));
        match self.agreed(references) {
            Some(usual) if usual == own || (is_alone && self.renamed(references[0]) == own) => {}
            Some(usual)
                if is_alone && [&usual, &own].iter().all(|it| is_incidental(&text_of(it))) => {}
            Some(usual) => {
                let has_digits =
                    |it: &&Value| text_of(it).bytes().filter(u8::is_ascii_digit).count() > 2;
                let is_doubtful = is_alone && [&usual, &own].iter().all(has_digits);
                self.add(path, format!("{}, not {}", brief(here), brief(&usual)), is_doubtful);
            }
            None if here.is_null() && references.iter().all(|(it, _)| !it.is_null()) => {
                self.add(path, "null, where each has a value".to_owned(), false)
            }
            None => {}
        }
    }

    /// The value that all have, if need be with the failed lane's name in place of their own.
    fn agreed(&self, references: &[Reference<'_>]) -> Option<Value> {
        let agree = |form: &dyn Fn(Reference<'_>) -> Value| {
            let first = form(references[0]);
            references[1..].iter().all(|&it| form(it) == first).then_some(first)
        };
        agree(&|(value, _)| in_order(value)).or_else(|| agree(&|it| self.renamed(it)))
    }

    fn renamed(&self, (value, lane): Reference<'_>) -> Value {
        match value {
            Value::String(text) => with_name_replaced(text, lane, self.lane).into(),
            Value::Array(items) => {
                in_order(&items.iter().map(|it| self.renamed((it, lane))).collect())
            }
            other => other.clone(),
        }
    }

    fn add(&mut self, path: &str, change: String, is_doubtful: bool) {
        let path = Some(path.strip_prefix('.').unwrap_or(path)).filter(|it| !it.is_empty());
        let field = ChangedField { path: bounded(&path.unwrap_or("the value"), 200), change };
        if is_doubtful { &mut self.doubtful } else { &mut self.changes }.push(field);
    }
}

/// The pointer to a field that each item has, and that no two of one list share.
fn key_of(lists: &[&[Value]]) -> Option<String> {
    let first = lists.iter().find_map(|list| list.first())?.as_object()?;
    let is_like_key = |key: &&String| {
        let key = key.to_ascii_lowercase();
        key.ends_with("name") || KEYS.contains(&&*format!("/{key}"))
    };
    let own = first.keys().filter(is_like_key).map(|key| format!("/{key}"));
    let tells_apart = |key: &str, list: &[Value]| {
        let mut seen = HashSet::new();
        list.iter().all(|item| {
            item.pointer(key)
                .is_some_and(|it| (it.is_string() || it.is_number()) && seen.insert(it))
        })
    };
    KEYS.map(String::from)
        .into_iter()
        .chain(own)
        .find(|key| lists.iter().all(|list| tells_apart(key, list)))
}

fn is_one_lane(references: &[Reference<'_>]) -> bool {
    references.iter().all(|(_, lane)| *lane == references[0].1)
}

/// A label up to its first word with a digit, or else its last word: `[web-` for `[web-7d9f8-xaqze]`.
fn stem(label: &str) -> &str {
    let id = label.find(|c: char| c.is_ascii_digit()).unwrap_or(label.len());
    label[..id].trim_end_matches(']').trim_end_matches(char::is_alphanumeric)
}

/// A list's order says nothing.
fn in_order(value: &Value) -> Value {
    let mut value = value.clone();
    value.as_array_mut().into_iter().for_each(|items| items.sort_by_cached_key(Value::to_string));
    value
}

/// Whether it looks like a time, an address or an id.
fn is_incidental(text: &str) -> bool {
    let is_random = |word: &str| {
        let kinds =
            word.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
        word.len() >= 5 && kinds.count() >= 3
    };
    text.bytes().filter(u8::is_ascii_digit).count() >= 8
        || text.split(|c: char| !c.is_alphanumeric()).any(is_random)
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn brief(value: &Value) -> String {
    bounded(value, 200)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `usual` gives the value of the references, whose lanes are `a`, `b` and `c`.
    fn compared(here: Value, lanes: usize, usual: impl Fn(&str, u64) -> Value) -> Vec<String> {
        let values: Vec<_> =
            ["a", "b", "c"].into_iter().zip(1..).map(|(lane, n)| (usual(lane, n), lane)).collect();
        let references: Vec<_> =
            values.iter().take(lanes).map(|(value, lane)| (value, *lane)).collect();
        changes(&here, "z", &references)
            .0
            .iter()
            .map(|it| format!("{} {}", it.path, it.change))
            .collect()
    }

    #[test]
    fn names_ids_and_times_drop_out_even_with_one_reference() {
        let pool = |lane: &str, n: u64, ready: u32| json!({ "name": format!("pool-{lane}"), "uid": format!("4f{n}a9c"), "at": format!("2026-01-01T00:00:0{n}Z"), "ready": ready });
        for lanes in [1, 3] {
            assert_eq!(
                compared(pool("z", 9, 2), lanes, |lane, n| pool(lane, n, 3)),
                ["ready 2, not 3"]
            );
        }
    }

    #[test]
    fn items_are_matched_by_name_or_type_and_not_by_place() {
        let usual = |lane: &str, _| {
            json!({
                "conditions": [{ "type": "Ready", "status": "True" }, { "type": "Synced", "status": "True" }],
                "nodes": [{ "name": format!("{lane}-0"), "up": true }, { "name": format!("{lane}-1"), "up": true }],
                "zones": ["x", "y"],
            })
        };
        let here = json!({
            "conditions": [{ "type": "Synced", "status": "True" }, { "type": "Ready", "status": "False", "reason": "Quota" }],
            "nodes": [{ "name": "z-0", "up": true }],
            "zones": ["y", "x"],
        });
        let expected = [
            r#"conditions[Ready].reason "Quota", which they lack"#,
            r#"conditions[Ready].status "False", not "True""#,
            r#"nodes[z-1] missing"#,
        ];
        assert_eq!(compared(here, 3, usual), expected);
    }

    #[test]
    fn items_with_random_names_or_none_are_compared_with_all_their_peers() {
        let pod = |id: &str, phase: &str| json!({ "metadata": { "name": format!("web-{id}") }, "phase": phase });
        let usual = |_: &str, n| {
            json!([pod(&format!("x{n}k2p"), "Running"), pod(&format!("y{n}k2p"), "Running")])
        };
        let here = json!([pod("q7w8e", "Running"), pod("r7t8y", "Pending")]);
        for lanes in [1, 3] {
            assert_eq!(
                compared(here.clone(), lanes, usual),
                [r#"[web-r7t8y].phase "Pending", not "Running""#]
            );
        }
        let mixed = |n: u64, phase| json!([pod(&format!("x{n}k2p"), phase), { "metadata": { "name": format!("job-{n}k2p") }, "phase": "Done" }]);
        assert_eq!(
            compared(mixed(9, "Pending"), 3, |_, n| mixed(n, "Running")),
            [r#"[web-x9k2p].phase "Pending", not "Running""#]
        );
        let unnamed =
            |lag| json!([{ "role": "primary", "lag": 0 }, { "role": "standby", "lag": lag }]);
        assert_eq!(compared(unnamed(9), 3, |_, _| unnamed(0)), ["[1].lag 9, not 0"]);
    }
}
