//! Real signals, sent to a child.

use std::env;
use std::time::Duration;

use laneway::{CleanupStatus, Report, Status, StopCause, Verdict};

use crate::support::{Ended, Job, Running, assert_has, read, until};

tests![
    the_first_signal_takes_snapshots_cleans_up_and_reports,
    the_second_signal_gives_up_the_cleanups_and_still_reports,
    the_third_signal_ends_a_process_that_is_stuck,
    the_second_signal_writes_the_reports_and_exits_whatever_is_stuck,
    a_stuck_test_leaves_no_later_test_green,
    a_hangup_stays_ignored_under_nohup,
    a_signal_fails_a_builder_and_the_tests_after_it,
    a_killed_test_can_still_be_given_a_page,
    a_timeout_says_that_the_process_was_suspended,
    progress_and_the_journal_name_a_step_that_blocks_for_good,
];

/// A flood of output then fills the harness's own standard error.
const SHOWN: &[&str] = &["pools", "--exact", "--no-capture"];

/// Signals until the child ends, since signals that come together count as one.
fn insist(mut running: Running, signal: &str) -> Ended {
    until("the child to end", || {
        let ended = running.child().try_wait().unwrap().is_some();
        if !ended {
            running.signal(signal);
        }
        ended
    });
    running.end()
}

fn the_first_signal_takes_snapshots_cleans_up_and_reports() {
    for signal in ["INT", "TERM", "HUP"] {
        let job = Job::new();
        // These tests may be under `nohup`, and a child inherits what is ignored.
        let mut command = job.command("perl", "suite", &[("HANG", "pool-2")]);
        command.args(["-e", "$SIG{HUP} = 'DEFAULT'; exec @ARGV"]).arg(env::current_exe().unwrap());
        let mut running = Running::start(command.args(["pools", "--exact"]));
        job.await_trace("hanging");
        running.signal(signal);
        running.end().exits(101).says("pools/report.html");

        let report = job.report("pools");
        let lane = &report.lanes()[1];
        assert_eq!(report.stop_cause(), Some(StopCause::Cancelled));
        assert_eq!((report.verdict(), lane.status()), (Verdict::Cancelled, Status::Cancelled));
        assert_eq!(lane.snapshots()[0].artifacts()[0].read().unwrap(), b"the state of pool-2");
        assert_eq!(lane.cleanups()[0].status(), CleanupStatus::Passed);
        assert_has(&read(job.folder("pools/junit.xml")), "cancelled");
    }
}

fn the_second_signal_gives_up_the_cleanups_and_still_reports() {
    let job = Job::new();
    let mut running = job.start_pools(&[("HANG", "pool-2"), ("TROUBLE", "cleanup hangs")]);
    job.await_trace("hanging");
    running.interrupt("TERM");
    job.await_trace("restoring pool-2");
    running.signal("INT");
    running.end().exits(101).says("Interrupted: taking").says("'restore' abandoned in");

    let report = job.report("pools");
    assert_eq!(report.stop_cause(), Some(StopCause::Aborted));
    assert_eq!(report.lanes()[1].cleanups()[0].status(), CleanupStatus::Abandoned);
    assert!(job.folder("pools/junit.xml").exists() && job.folder("pools/report.html").exists());
}

fn the_third_signal_ends_a_process_that_is_stuck() {
    // Nobody reads the child's standard error until it ends, so a flood blocks that too.
    for trouble in ["step blocks", "step floods"] {
        let job = Job::new();
        let running = job.start("suite", SHOWN, &[("HANG", "pool-2"), ("TROUBLE", trouble)]);
        job.await_trace("hanging");
        until("the journal", || Report::load(job.folder("pools")).is_ok());
        insist(running, "TERM").exits(130);
        assert!(!job.report("pools").passed());
    }
}

/// Two signals, and no more. After the first is answered, output is not read until the child has ended.
fn interrupt_twice(mut running: Running) -> Ended {
    running.interrupt("INT");
    running.signal("TERM");
    until("the child to end", || running.child().try_wait().unwrap().is_some());
    running.end()
}

fn the_second_signal_writes_the_reports_and_exits_whatever_is_stuck() {
    for trouble in ["step blocks", "step floods"] {
        let job = Job::new();
        // With one lane at a time, the first has failed when the second takes the only worker.
        let one = [("TOKIO_WORKER_THREADS", "1"), ("LANEWAY_CONCURRENCY", "1")];
        let vars = [("BREAK", "pool-1"), ("HANG", "pool-2"), ("TROUBLE", trouble)];
        let running = job.start("suite", SHOWN, &[&one[..], &vars].concat());
        job.await_trace("hanging");
        let ended = interrupt_twice(running).exits(130);
        if trouble == "step blocks" {
            ended.says("pool-1 is over its quota").says("pools/report.html");
        }

        let report = job.report("pools/report.json");
        assert_eq!(report.verdict(), Verdict::Incomplete);
        assert_eq!(report.stop_cause(), Some(StopCause::Aborted));
        assert_eq!(report.lanes()[1].cleanups()[0].status(), CleanupStatus::Pending);
        let state = report.failure().unwrap().artifact("pool.txt").unwrap();
        assert_eq!(state.read().unwrap(), b"the state of pool-1");
        for file in ["pools/junit.xml", "pools/report.html"] {
            assert_has(&read(job.folder(file)), "pool-1 is over its quota");
        }
    }
}

fn a_stuck_test_leaves_no_later_test_green() {
    let job = Job::new();
    job.start("named", &[], &[("NAMES", "a,b,c")]).end().exits(0);
    std::fs::remove_file(job.path("trace")).unwrap();
    let vars = [("NAMES", "a,b,c"), ("TROUBLE", "builder blocks")];
    let running = job.start("named", &["--test-threads=1", "--skip=c"], &vars);
    job.await_trace("built");
    interrupt_twice(running).exits(130);

    for test in ["a", "b"] {
        assert!(!job.report(test).passed());
        assert_has(&read(job.folder(test).join("junit.xml")), "<error ");
    }
    assert!(job.report("c").passed());
}

fn a_hangup_stays_ignored_under_nohup() {
    let job = Job::new();
    let mut nohup = job.command("nohup", "suite", &[("HANG", "pool-2")]);
    nohup.arg(env::current_exe().unwrap()).args(["pools", "--exact"]);
    let mut running = Running::start(&mut nohup);
    job.await_trace("hanging");
    running.signal("HUP");
    // The system discards an ignored signal as it is sent, so this one can never be heard.
    #[cfg(target_os = "linux")]
    {
        let status = read(format!("/proc/{}/status", running.child().id()));
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        assert_eq!(u64::from_str_radix(ignored.trim(), 16).unwrap() & 1, 1, "SIGHUP is bit 0");
    }
    assert_eq!(job.traced("restoring pool-2"), 0);
    running.signal("TERM");
    running.end().exits(101);
    assert_eq!(job.report("pools").stop_cause(), Some(StopCause::Cancelled));
}

fn a_signal_fails_a_builder_and_the_tests_after_it() {
    let job = Job::new();
    let vars = [("TROUBLE", "builder hangs"), ("RUST_TEST_THREADS", "1")];
    let mut running = job.start("suite", &[], &vars);
    job.await_trace("built");
    running.signal("INT");
    running.end().exits(101).says("0 passed; 2 failed");

    assert_eq!(job.traced("built"), 1);
    let folders = Report::find(job.path("reports")).unwrap();
    assert_eq!(folders.len(), 2);
    for folder in folders {
        assert_has(&read(folder.join("junit.xml")), "interrupted before the run started");
    }
}

fn a_killed_test_can_still_be_given_a_page() {
    let job = Job::new();
    let mut running = job.start_pools(&[("HANG", "pool-2"), ("BREAK", "pool-1")]);
    let has_failed = |report: Report| report.failure().is_some();
    until("the failure", || Report::load(job.folder("pools")).is_ok_and(has_failed));
    running.signal_group("KILL");
    assert_eq!(running.end().code, None);

    job.laneway("show reports").exits(1).says("INCOMPLETE");
    for (command, file) in [("html", "pools/report.html"), ("junit", "pools/junit.xml")] {
        job.laneway(&format!("{command} reports")).exits(1).says(file);
        assert_has(&read(job.folder(file)), "pool-1 is over its quota");
    }
}

fn a_timeout_says_that_the_process_was_suspended() {
    let job = Job::new();
    let mut running = job.start("timeouts", &[], &[]);
    until("both lanes", || job.traced("hanging") == 2);
    running.signal_group("STOP");
    // This is the suspension itself, which must outlast the limit of the wait.
    std::thread::sleep(Duration::from_secs(4));
    running.signal_group("CONT");
    running.end().exits(101);

    let report = job.report("timeouts");
    for lane in report.lanes() {
        assert_has(lane.failure().unwrap().message(), "the whole process was suspended for about");
    }
    assert_eq!(report.warnings().len(), 0);
}

fn progress_and_the_journal_name_a_step_that_blocks_for_good() {
    const NAMED: &str = "step 'wait' of timeouts/wait: blocks its thread";
    let job = Job::new();
    let vars = [("TROUBLE", "step blocks"), ("LANEWAY_CONCURRENCY", "1")];
    let mut running = job.start("timeouts", &[], &vars);
    running.await_stderr(NAMED);
    until("the journal", || job.report("timeouts").warnings().len() > 0);
    drop(running);
    job.laneway("show reports").exits(1).says(NAMED);
}
