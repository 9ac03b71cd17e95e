//! What reruns and retries replaced.

use std::collections::BTreeMap;

use super::leftovers;
use crate::report::groups::FailureGroup;
use crate::report::place::RowKind;
use crate::report::run::Report;
use crate::text::{Number, Plain, names};

pub(super) fn superseded(report: &Report) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Vec<&str>>::new();
    for lane in report.superseded().iter().filter(|lane| lane.kind == RowKind::Lane) {
        kinds.entry((lane.status.to_string(), lane.id.plan())).or_default().push(lane.id.name());
    }
    let lanes = kinds.into_iter().map(|((status, plan), lanes)| {
        let tries = match lanes.len() {
            1 => "1 try".to_owned(),
            count => format!("{} tries", Number(count)),
        };
        format!("{tries} of '{}', {status}: {}", Plain(plan), names(&lanes))
    });
    // The lanes' failures are told of as retried ones.
    let others = report.superseded().iter().filter(|lane| lane.kind != RowKind::Lane);
    let outside = others.filter_map(|one| one.failure()).chain(report.superseded_failures());
    let outside = FailureGroup::of(outside).into_iter().map(|group| group.to_string());
    let left = leftovers(report, report.superseded().iter());
    let left = left.into_iter().map(|line| format!("cleanup {line}, so something may be left"));
    left.chain(outside).chain(lanes).collect()
}
