//! What holds across processes while all goes well.

use std::collections::BTreeSet;

use laneway::{Status, StopCause};

use crate::server::Server;
use crate::support::{assert_has, until};
use crate::team::{Team, all_exit, end};

tests![
    three_processes_share_a_key_a_steps_concurrency_and_barriers,
    a_barrier_does_not_wait_for_a_lane_that_failed_elsewhere,
    a_barrier_that_the_slots_can_never_fill_fails_with_the_reason,
    the_runs_concurrency_spans_the_processes,
    a_wave_starts_when_the_last_has_passed_everywhere,
    each_process_runs_the_setup_and_children_run_with_their_parent,
    a_failed_setup_fails_the_run_and_leaves_the_lanes_to_the_others,
    a_setup_that_fails_while_lanes_run_takes_no_more,
    the_run_tests_nothing_and_fails_only_if_every_setup_skips,
    a_process_that_skipped_all_its_lanes_passes_with_the_others,
    twenty_thousand_lanes_outlast_one_history,
];

const ALL: [&str; 3] = ["a", "b", "c"];

fn three_processes_share_a_key_a_steps_concurrency_and_barriers(server: &Server) {
    let team = Team::new(server, "sharing", &[("LANES", "9"), ("LANEWAY_SLOTS", "3")]);
    for ended in all_exit(team.start_all(ALL), 0) {
        let last_progress =
            ended.err.lines().rfind(|line| line.contains("' passed after")).unwrap();
        assert!(last_progress.ends_with(": 3 passed"), "{last_progress}");
    }

    assert_eq!((team.most_at_once("alone"), team.most_at_once("two")), (1, 2));
    let (trace, mut inside) = (team.trace(), [0, 0]);
    for line in &trace {
        match line.what.split_once('-').unwrap() {
            (change, "alone") => inside[0] += if change == "enter" { 1 } else { -1 },
            (change, "shared") => inside[1] += if change == "enter" { 1 } else { -1 },
            _ => {}
        }
        assert!(inside.contains(&0), "the key was shared while it was held alone: {trace:?}");
    }
    let last_before = trace.iter().rposition(|line| line.what == "leave-before").unwrap();
    assert!(last_before < trace.iter().position(|line| line.what == "enter-alone").unwrap());

    let merged = team.merge(&ALL);
    assert_eq!((merged.passed(), merged.count(Status::Passed)), (true, 9));
    for line in team.traces("enter-two") {
        assert_eq!(merged.lane("pools", &line.lane).unwrap().process_name(), Some(&*line.process));
    }
    for name in ALL {
        let report = team.report(name);
        assert_eq!(
            (report.passed(), report.process_name(), report.lanes().len()),
            (true, Some(name), 3)
        );
    }
}

fn a_barrier_does_not_wait_for_a_lane_that_failed_elsewhere(server: &Server) {
    let team =
        Team::new(server, "sharing", &[("LANES", "4"), ("FAIL", "3"), ("LANEWAY_PROCESSES", "2")]);
    all_exit(team.start_all(["a", "b"]), 101);
    let merged = team.merge(&["a", "b"]);
    assert_eq!([Status::Passed, Status::Failed].map(|it| merged.count(it)), [3, 1]);
}

fn a_barrier_that_the_slots_can_never_fill_fails_with_the_reason(server: &Server) {
    let team = Team::new(server, "sharing", &[("LANES", "5"), ("LANEWAY_PROCESSES", "2")]);
    for ended in all_exit(team.start_all(["a", "b"]), 101) {
        ended.says("barrier 'all are ready' cannot open: it needs 5 lanes running at once, but there are slots for only 4, and every process has joined");
    }
    assert_eq!(team.merge(&["a", "b"]).count(Status::Failed), 5);

    let team = Team::new(
        server,
        "sharing",
        &[("LANES", "3"), ("LANEWAY_JOIN_TIMEOUT", "1s"), ("LANEWAY_LOST_AFTER", "10s")],
    );
    team.run("a", &[]).exits(101).says("only 2, and no process has joined for 1s");
    assert_eq!(team.traces("enter-alone").len(), 0);
}

fn the_runs_concurrency_spans_the_processes(server: &Server) {
    let vars = [
        ("LANES", "30"),
        ("WORK", "100"),
        ("LANEWAY_CONCURRENCY", "3"),
        ("LANEWAY_PROCESSES", "3"),
    ];
    let team = Team::new(server, "work", &vars);
    all_exit(team.start_all(ALL), 0);
    assert_eq!((team.most_at_once("work"), team.traces("start").len()), (3, 30));
    team.assert_none_ran_twice();
    assert_eq!(team.leftovers(), BTreeSet::new());
}

fn a_wave_starts_when_the_last_has_passed_everywhere(server: &Server) {
    let vars = [("LANES", "12"), ("WORK", "200"), ("WAVE", "3"), ("LANEWAY_PROCESSES", "3")];
    let team = Team::new(server, "work", &vars);
    team.touch("fail-4");
    all_exit(team.start_all(ALL), 101);

    let trace = team.trace();
    let in_first = |lane: &str| lane.parse::<usize>().unwrap() < 3;
    let first_ends = trace.iter().rposition(|line| in_first(&line.lane)).unwrap();
    assert!(trace[..first_ends].iter().all(|line| in_first(&line.lane)), "{trace:?}");
    let merged = team.merge(&ALL);
    assert_eq!(
        [Status::Passed, Status::Failed, Status::NotRun].map(|it| merged.count(it)),
        [5, 1, 6]
    );
    assert_eq!(merged.stop_cause(), Some(StopCause::Wave));
    assert_has(&merged.to_string(), "Wave 2 of 3, with 3 lanes, did not pass.");
}

fn each_process_runs_the_setup_and_children_run_with_their_parent(server: &Server) {
    let team = Team::new(server, "families", &[("LANES", "12"), ("SETUP", "go")]);
    let processes = team.start_all(ALL);
    team.await_traces("setup", 3);
    team.touch("go");
    all_exit(processes, 0);

    assert_eq!((team.most_at_once("alone"), team.leftovers().len()), (1, 0));
    let merged = team.merge(&ALL);
    assert_eq!((merged.passed(), merged.lanes().len()), (true, 36));
    for child in merged.lanes().iter().filter(|lane| lane.parent().is_some()) {
        let parent = merged.lane("pools", child.parent().unwrap().name()).unwrap();
        assert_eq!(child.process_name().unwrap(), parent.process_name().unwrap());
    }
    let setups: Vec<_> = merged.setups().iter().map(|setup| setup.id().name()).collect();
    assert_eq!(setups, ALL.map(|name| format!("setup (process {name})")));
}

fn a_failed_setup_fails_the_run_and_leaves_the_lanes_to_the_others(server: &Server) {
    let team = Team::new(server, "families", &[("LANES", "4"), ("LANEWAY_PROCESSES", "2")]);
    let [_, good] = all_exit([team.start("a", &[("SETUP", "fails")]), team.start("b", &[])], 101);
    good.says("step 'build' failed in process 'a': no network");
    let merged = team.merge(&["a", "b"]);
    assert_eq!(
        (merged.count(Status::Passed), merged.failure().unwrap().message()),
        (12, "no network")
    );
}

fn a_setup_that_fails_while_lanes_run_takes_no_more(server: &Server) {
    let team = Team::new(server, "families", &[("LANES", "20"), ("LANEWAY_PROCESSES", "2")]);
    let first = team.start("a", &[]);
    team.await_traces("start", 1);
    team.touch("down-a");
    all_exit([first, team.start("b", &[])], 101);
    let merged = team.merge(&["a", "b"]);
    assert_has(merged.failure().unwrap().message(), "the site is down");
    // Only the lanes that were on their way to it are left out.
    let lanes = merged.lanes().iter().filter(|lane| lane.parent().is_none());
    assert!(lanes.filter(|lane| !lane.status().is_success()).count() <= 4, "{merged}");
}

fn the_run_tests_nothing_and_fails_only_if_every_setup_skips(server: &Server) {
    let vars = [("LANES", "4"), ("LANEWAY_PROCESSES", "2"), ("SETUP", "skips")];
    let team = Team::new(server, "families", &vars);
    team.touch("go");
    all_exit([team.start("a", &[]), team.start("b", &[("SETUP", "go")])], 0);
    assert_eq!(team.merge(&["a", "b"]).count(Status::Passed), 12);

    let team = Team::new(server, "families", &vars);
    for ended in all_exit(team.start_all(["a", "b"]), 101) {
        ended.says("the run tested nothing, since every lane was skipped");
    }
}

fn a_process_that_skipped_all_its_lanes_passes_with_the_others(server: &Server) {
    let vars = [
        ("LANES", "2000"),
        ("SKIP", "1"),
        ("LANEWAY_FAIL_ON_WARNINGS", "1"),
        ("LANEWAY_SLOTS", "16"),
        ("LANEWAY_PROCESSES", "2"),
    ];
    let team = Team::new(server, "quick", &vars);
    all_exit(team.start_all(["a", "b"]), 0);
    assert_eq!(team.merge(&["a", "b"]).count(Status::Skipped), 1999);
}

fn twenty_thousand_lanes_outlast_one_history(server: &Server) {
    let team = Team::new(
        server,
        "quick",
        &[("LANES", "20000"), ("LANEWAY_SLOTS", "8"), ("LANEWAY_PROCESSES", "3")],
    );
    let [a, b] = team.start_all(["a", "b"]);
    let list = |status: &str| {
        let query = format!("ExecutionStatus = '{status}'");
        String::from_utf8(server.ask(&["workflow", "list", "--query", &query]).stdout).unwrap()
    };
    until("the workflow to continue as new", || list("ContinuedAsNew").contains(&team.id));
    // This one has to read the executions before the present one.
    end(team.start("c", &[])).exits(0);
    all_exit([a, b], 0);
    let merged = team.merge(&ALL);
    assert_eq!((merged.passed(), merged.count(Status::Passed)), (true, 20_000));
    until("the workflow to complete", || list("Completed").contains(&team.id));
}
