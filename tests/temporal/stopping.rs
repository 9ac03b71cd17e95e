//! What stops one process stops them all.

use laneway::{CleanupStatus, FailureKind, Report, Status, StopCause, Verdict};

use crate::server::Server;
use crate::support::{Running, assert_has, until};
use crate::team::{Team, all_exit};

tests![
    max_failures_counts_every_process_and_cancels_after_the_snapshot,
    a_failure_counts_before_its_lane_has_cleaned_up,
    max_failures_can_let_running_lanes_finish,
    a_signal_to_one_process_cancels_the_others,
    a_monitors_failure_has_every_process_take_snapshots,
    the_timeout_counts_from_the_first_process,
    cancelling_the_workflow_cancels_the_run,
    terminating_the_workflow_cuts_every_process_off,
];

const ALL: [&str; 3] = ["a", "b", "c"];

/// Three processes, with two lanes each at work and two more that wait their turn.
fn at_work(server: &Server, vars: &[(&str, &str)]) -> (Team, [Running; 3]) {
    let team = Team::new(server, "work", &[&[("LANES", "8"), ("GATED", "1")], vars].concat());
    let processes = team.start_all(ALL);
    team.await_traces("enter-work", 6);
    (team, processes)
}

fn lane_of(team: &Team, process: &str) -> String {
    team.traces("start").into_iter().find(|line| line.process == process).unwrap().lane
}

#[track_caller]
fn assert_all_took_snapshots_and_cleaned_up(team: &Team, merged: &Report) {
    for lane in merged.lanes().iter().filter(|lane| lane.status() != Status::NotRun) {
        let state = lane.snapshots()[0].artifacts()[0].read().unwrap();
        assert_eq!(state, format!("state of {}", lane.id().name()).as_bytes());
        assert!(lane.cleanups().iter().all(|one| one.status() == CleanupStatus::Passed));
    }
    assert_eq!(
        (team.traces("cleanup").len(), team.leftovers().len()),
        (team.traces("start").len(), 0)
    );
}

fn max_failures_counts_every_process_and_cancels_after_the_snapshot(server: &Server) {
    let (team, processes) = at_work(server, &[("CANCEL_AT", "2")]);
    let [first, second] = ["a", "b"].map(|process| lane_of(&team, process));
    team.touch(&format!("fail-{first}"));
    team.await_traces("enter-work", 7);
    team.touch(&format!("fail-{second}"));
    let [.., other] = all_exit(processes, 101);

    other
        .says(&format!("pools/{first}: step 'work' failed in process 'a': no quota"))
        .says("Another process failed.");
    let merged = team.merge(&ALL);
    assert_eq!(
        [Status::Failed, Status::Cancelled, Status::NotRun].map(|it| merged.count(it)),
        [2, 5, 1]
    );
    assert_eq!(merged.failure().unwrap().lane().unwrap().name(), first);
    assert_eq!(
        (merged.stop_cause(), merged.run_failures().len()),
        (Some(StopCause::MaxFailures), 0)
    );
    assert_all_took_snapshots_and_cleaned_up(&team, &merged);
    assert_eq!(team.traces("snapshot")[1].lane, second);
}

fn a_failure_counts_before_its_lane_has_cleaned_up(server: &Server) {
    let (team, mut processes) = at_work(server, &[("CANCEL_AT", "1"), ("STUCK", "1")]);
    team.touch(&format!("fail-{}", lane_of(&team, "a")));
    team.await_traces("cleanup", 6);

    // No cleanup ever ends, so only an abort, which also reaches the others, can end the run.
    processes[1].interrupt("TERM");
    processes[1].signal("TERM");
    all_exit(processes, 101);
    assert_eq!(team.report("c").stop_cause(), Some(StopCause::Aborted));
}

fn max_failures_can_let_running_lanes_finish(server: &Server) {
    let (team, processes) = at_work(server, &[("DRAIN_AT", "1")]);
    team.touch(&format!("fail-{}", lane_of(&team, "a")));
    until("the others to hear", || ALL.iter().all(|name| team.report(name).stop_cause().is_some()));
    team.touch("go");
    all_exit(processes, 101);
    let merged = team.merge(&ALL);
    assert_eq!(
        [Status::Failed, Status::Passed, Status::NotRun].map(|it| merged.count(it)),
        [1, 5, 2]
    );
}

fn a_signal_to_one_process_cancels_the_others(server: &Server) {
    let (team, mut processes) = at_work(server, &[]);
    processes[1].signal("TERM");
    all_exit(processes, 101);
    for report in ALL.map(|name| team.report(name)) {
        assert_eq!(
            (report.verdict(), report.stop_cause()),
            (Verdict::Cancelled, Some(StopCause::Cancelled))
        );
    }
    let merged = team.merge(&ALL);
    assert_eq!([Status::Cancelled, Status::NotRun].map(|it| merged.count(it)), [6, 2]);
    assert_all_took_snapshots_and_cleaned_up(&team, &merged);
}

fn a_monitors_failure_has_every_process_take_snapshots(server: &Server) {
    let (team, processes) = at_work(server, &[("MONITOR", "1")]);
    team.touch("down-b");
    let [other, ..] = all_exit(processes, 101);
    other.says("monitor 'is up' failed in process 'b'").says("the site is down");
    let merged = team.merge(&ALL);
    assert_eq!(
        (merged.stop_cause(), merged.count(Status::Cancelled)),
        (Some(StopCause::Monitor), 6)
    );
    assert_all_took_snapshots_and_cleaned_up(&team, &merged);
    let witness = merged.lane("pools", &lane_of(&team, "a")).unwrap().failures().next().unwrap();
    assert_has(witness.message(), "(in process 'b')");
}

fn the_timeout_counts_from_the_first_process(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "6"), ("GATED", "1"), ("TIMEOUT", "8")]);
    let first = team.start("a", &[]);
    team.await_traces("enter-work", 2);
    // This is how late the second process is.
    std::thread::sleep(std::time::Duration::from_secs(3));
    all_exit([first, team.start("b", &[])], 101);

    let late = team.report("b");
    assert!(late.lanes()[0].failure().unwrap().at().as_secs_f64() < 7.0, "{late}");
    let merged = team.merge(&["a", "b"]);
    assert_eq!([Status::Failed, Status::NotRun].map(|it| merged.count(it)), [4, 2]);
    assert_eq!(
        (merged.failure().unwrap().kind(), merged.run_failures().len()),
        (FailureKind::Timeout, 1)
    );
}

/// Has Temporal's own program do something to the team's workflow.
fn ask(server: &Server, team: &Team, verb: &str) {
    let mut id = None;
    until("the workflow to be listed", || {
        let list = String::from_utf8(server.ask(&["workflow", "list"]).stdout).unwrap();
        id = list.split_whitespace().find(|word| word.contains(&team.id)).map(str::to_owned);
        id.is_some()
    });
    assert!(server.ask(&["workflow", verb, "--workflow-id", &id.unwrap()]).status.success());
}

fn cancelling_the_workflow_cancels_the_run(server: &Server) {
    let (team, processes) = at_work(server, &[]);
    ask(server, &team, "cancel");
    all_exit(processes, 101);
    let merged = team.merge(&ALL);
    assert_eq!(merged.verdict(), Verdict::Cancelled);
    assert_all_took_snapshots_and_cleaned_up(&team, &merged);
}

fn terminating_the_workflow_cuts_every_process_off(server: &Server) {
    let (team, processes) = at_work(server, &[]);
    ask(server, &team, "terminate");
    for ended in all_exit(processes, 101) {
        ended.says("this process was cut off from the run: the run's workflow was terminated");
    }
    assert_all_took_snapshots_and_cleaned_up(&team, &team.merge(&ALL));
}
