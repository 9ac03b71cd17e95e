//! Processes that are killed or frozen, and a server that goes away.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use laneway::{Report, Status, StopCause, Verdict};

use crate::server::Server;
use crate::support::{assert_has, number_or, until};
use crate::team::{Team, all_exit, end};

tests![
    a_killed_process_fails_the_run_and_a_survivors_folder_is_enough_to_sweep,
    no_moment_of_a_kill_or_a_freeze_gives_a_pass_or_runs_a_lane_twice,
    a_frozen_process_keeps_its_key_and_cancels_its_lanes_when_it_resumes,
    a_barrier_does_not_open_without_a_lost_lane,
    a_run_outlives_a_restart_of_the_server,
    a_process_that_loses_the_server_cancels_its_lanes,
    a_run_that_all_its_processes_left_expires,
];

const ALL: [&str; 3] = ["a", "b", "c"];
const SOON: (&str, &str) = ("LANEWAY_LOST_AFTER", "4s");

fn lanes_with(report: &Report, status: Status) -> BTreeSet<String> {
    let lanes = report.lanes().iter().filter(|lane| lane.status() == status);
    lanes.map(|lane| lane.id().name().to_owned()).collect()
}

fn a_killed_process_fails_the_run_and_a_survivors_folder_is_enough_to_sweep(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "10"), ("GATED", "1")]);
    let mut first = team.start("a", &[SOON]);
    team.await_traces("enter-work", 2);
    let others = team.start_all(["b", "c"]);
    team.await_traces("enter-work", 6);
    first.signal_group("KILL");
    end(first);
    team.touch("go");

    for ended in all_exit(others, 101) {
        ended
            .says("process 'a' was lost, after 4s without a word from it")
            .says("It had 2 lanes: pools/0, pools/1");
    }
    team.assert_none_ran_twice();
    let lost = BTreeSet::from(["0".to_owned(), "1".to_owned()]);
    for report in [team.report("b"), team.merge(&["b", "c"]), team.merge(&ALL)] {
        assert_eq!(
            (report.verdict(), lanes_with(&report, Status::Unknown)),
            (Verdict::Failed, lost.clone())
        );
        assert_eq!(report.lane("pools", "0").unwrap().process_name(), Some("a"));
    }
    assert_has(&team.merge(&["b", "c"]).to_string(), "the report of process 'a' is missing");
    let merged = team.merge(&ALL);
    assert_eq!((merged.count(Status::Passed), merged.run_failures().len()), (8, 1));
    assert_has(&merged.to_string(), "2 lanes of 'pools' lost at 'work'");

    assert_eq!(team.leftovers(), lost);
    team.sweep("c").exits(0);
    assert_eq!(team.leftovers(), BTreeSet::new());
}

/// `LOSSES` sets how many runs there are, and `SEED` their moments. Four runs cross each signal with
/// a key and with none, and twelve do that for each victim.
fn no_moment_of_a_kill_or_a_freeze_gives_a_pass_or_runs_a_lane_twice(server: &Server) {
    let runs = number_or("LOSSES", 4);
    std::thread::scope(|scope| {
        for first in 0..3 {
            scope.spawn(move || (first..runs).step_by(3).for_each(|run| lose_one(server, run)));
        }
    });
}

fn lose_one(server: &Server, run: usize) {
    let (victim, signal) = (run % 3, ["KILL", "STOP"][run % 2]);
    let key = [("KEY", "cluster"), ("NO_KEY", "")][run / 2 % 2];
    let team = Team::new(server, "work", &[("LANES", "45"), ("WORK", "20"), ("GATED", "1"), key]);
    // One after the other, so that the first is known.
    let start = |(at, name)| {
        let running =
            team.start(name, &[if at == victim { SOON } else { ("LANEWAY_LOST_AFTER", "10s") }]);
        team.await_traces("start", 2 * at + 2);
        running
    };
    let mut processes: Vec<_> = ALL.into_iter().enumerate().map(start).collect();
    let mut lost = processes.remove(victim);
    let survivors: Vec<_> = ALL.into_iter().filter(|name| *name != ALL[victim]).collect();
    let mut random = Rng::with_seed(number_or("SEED", 1_u64) << 32 | run as u64);
    let delay = Duration::from_micros(random.u64(..400_000));
    team.touch("go");
    sleep(delay);
    lost.signal_group(signal);
    let story = format!("{signal} of {} after {delay:?}, with {key:?}", ALL[victim]);

    let codes: Vec<_> = processes.into_iter().map(|running| end(running).code).collect();
    let (merged, started) = (team.merge(&survivors), team.traces("start"));
    if codes == [Some(0); 2] {
        // It had said its last word already.
        assert_eq!((team.traces("cleanup").len(), team.leftovers().len()), (45, 0), "{story}");
    } else {
        assert_eq!(codes, [Some(101); 2], "{story}");
        assert_has(
            merged.failure().unwrap().message(),
            &format!("process '{}' was lost", ALL[victim]),
        );
    }
    assert!(!merged.passed(), "{story}");
    let ended: BTreeSet<_> = team.traces("cleanup").into_iter().map(|line| line.lane).collect();
    let unknown = lanes_with(&merged, Status::Unknown);
    assert!(
        started.iter().all(|line| ended.contains(&line.lane) || unknown.contains(&line.lane)),
        "{story}"
    );

    team.sweep(survivors[random.usize(..2)]).exits(0);
    if signal == "STOP" {
        lost.signal_group("CONT");
        end(lost).exits(101);
    } else {
        end(lost);
    }
    assert_eq!(team.leftovers(), BTreeSet::new(), "{story}");
    team.assert_none_ran_twice();
    assert!(!team.merge(&ALL).passed(), "{story}");
    assert!(key.0 != "KEY" || team.most_at_once("work") == 1, "{story}");
}

fn a_frozen_process_keeps_its_key_and_cancels_its_lanes_when_it_resumes(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "5"), ("GATED", "1"), ("KEY", "cluster")]);
    let mut frozen = team.start("a", &[SOON]);
    let holder = team.await_traces("enter-work", 1).remove(0).lane;
    let other = team.start("b", &[]);
    team.await_traces("start", 4);
    frozen.signal_group("STOP");

    end(other).exits(101).says(&format!(
        "cannot take lock 'cluster': it is held by step 'work' of pools/{holder} in process 'a', which was lost and may still be running"
    ));
    assert_has(team.report("b").failure().unwrap().message(), "process 'a' was lost");
    assert_eq!((team.report("b").count(Status::Failed), team.traces("enter-work").len()), (3, 1));

    frozen.signal_group("CONT");
    end(frozen).exits(101).says("this process was cut off from the run");
    let report = team.report("a");
    assert_eq!(
        (report.stop_cause(), report.count(Status::Cancelled)),
        (Some(StopCause::CutOff), 2)
    );
    assert_eq!((team.traces("cleanup").len(), team.leftovers().len()), (5, 0));
    assert_has(team.merge(&["a", "b"]).failure().unwrap().message(), "process 'a' was lost");
}

fn a_barrier_does_not_open_without_a_lost_lane(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "4"), ("BARRIER", "1")]);
    let mut killed = team.start("a", &[SOON, ("GATED", "1")]);
    team.await_traces("enter-work", 2);
    let other = team.start("b", &[]);
    team.await_traces("leave-work", 2);
    killed.signal_group("KILL");
    end(other)
        .exits(101)
        .says("barrier 'all have worked' cannot open: one of its lanes was lost with process 'a'");
}

fn a_run_outlives_a_restart_of_the_server(_: &Server) {
    let mut server = Server::start();
    let vars = [
        ("LANES", "60"),
        ("WORK", "30"),
        ("KEY", "cluster"),
        ("LANEWAY_PROCESSES", "3"),
        ("LANEWAY_LOST_AFTER", "90s"),
    ];
    let team = Team::new(&server, "work", &vars);
    let processes = team.start_all(ALL);
    team.await_traces("leave-work", 15);
    server.kill();
    server.resume();
    all_exit(processes, 0);
    assert_eq!((team.most_at_once("work"), team.merge(&ALL).count(Status::Passed)), (1, 60));
    team.assert_none_ran_twice();
}

fn a_process_that_loses_the_server_cancels_its_lanes(_: &Server) {
    let mut server = Server::start();
    let team =
        Team::new(&server, "work", &[("LANES", "6"), ("GATED", "1"), ("KEY", "cluster"), SOON]);
    let processes = team.start_all(["a", "b"]);
    team.await_traces("start", 4);
    team.await_traces("enter-work", 1);
    server.kill();
    for ended in all_exit(processes, 101) {
        ended.says(&format!(
            "cut off from the run: it could not reach Temporal at {} for 4s",
            server.address
        ));
    }
    let merged = team.merge(&["a", "b"]);
    assert_eq!(
        (merged.verdict(), merged.count(Status::NotRun), merged.lanes().len()),
        (Verdict::Failed, 2, 6)
    );
    assert_eq!((team.traces("cleanup").len(), team.leftovers().len()), (4, 0));
}

fn a_run_that_all_its_processes_left_expires(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "4"), ("GATED", "1")]);
    let mut only = team.start("a", &[("LANEWAY_LOST_AFTER", "3s")]);
    team.await_traces("enter-work", 2);
    only.signal_group("KILL");
    until("the workflow to expire", || {
        sleep(Duration::from_secs(1));
        let list = server.ask(&["workflow", "list", "--query", "ExecutionStatus = 'TimedOut'"]);
        String::from_utf8(list.stdout).unwrap().contains(&team.id)
    });
    team.run("b", &[]).exits(101).says("a run with this id has expired");
    assert_eq!(team.traces("start").len(), 2);
}
