//! A task is not dropped with work in hand, and is reported and joined as it went.

use laneway::{ActivityKind, Status};

use super::Checked;
use super::view::*;

pub fn check(lane: &Lane<'_>) -> Checked {
    let is_untroubled = lane.report.status().is_success() && lane.failures.is_empty();
    let activities = lane.report.activities();
    for &task in lane.calls.iter().filter(|call| matches!(call.role, Role::Task)) {
        // What is spawned on a cancelled context never starts.
        let is_drained = task.outcome.is_some() || !task.is_ready || task.cancelled <= task.began;
        require!(
            is_drained || !is_untroubled,
            "a task reads all that is ready before it is dropped",
            "{task}"
        );
        let mut own = activities.iter().filter(|one| one.kind() == ActivityKind::Task);
        let status = own.find(|one| one.by().name() == task.name).map(|one| one.status());
        let came_to_its_end = task.outcome == Some(Outcome::Ok) && !task.drop_panicked;
        require!(
            status != Some(Status::Passed) || came_to_its_end,
            "only a task that came to its own end has passed",
            "{task}"
        );
        for join in lane.trace.joins.iter().filter(|join| join.task == task.id) {
            require!(
                task.ended() < join.at && join.passed == (status == Some(Status::Passed)),
                "join tells how a task ended",
                "{task}"
            );
            let failed = lane.failures_of(task).find(|fail| fail.counts() && !fail.is_late(lane));
            let window = failed
                .and_then(|fail| lane.snapshots.iter().find(|it| same(it.failure, fail.report)));
            require!(
                window.is_none_or(|it| !it.spans(join.at)),
                "join waits for the snapshot of a task's failure",
                "{task}"
            );
        }
    }
    Ok(())
}
