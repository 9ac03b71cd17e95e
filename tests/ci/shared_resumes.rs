//! Resumes of the tests in `shared_setups`.

use std::fs;

use crate::resume::command_after;
use crate::shared_setups::{assert_nothing_is_left, assert_shared, go};
use crate::support::{Ended, Job, read, until};

tests![
    a_test_that_finds_its_server_dead_quotes_the_log,
    it_waits_for_a_test_that_is_to_be_resumed,
    a_kill_as_its_keeper_is_dismissed_leaves_nothing_in_the_way,
    a_resume_goes_on_after_its_steps_are_mended_but_not_skipped,
    another_test_cannot_skip_its_failed_step_either,
    a_skip_that_has_made_something_lasts_while_a_test_is_kept,
    a_resume_runs_again_what_a_panic_or_a_flake_has_put_in_doubt,
    a_resume_does_not_retry_what_a_kept_test_builds_on,
    a_resume_is_refused_once_a_plain_command_has_removed_its_resource,
    a_resume_is_refused_while_its_setup_of_another_name_is_kept,
    a_test_answers_for_its_own_failure_in_a_step_that_each_runs,
    a_failure_of_its_monitor_has_the_resume_start_the_lanes_afresh,
    a_resume_that_has_lost_it_or_goes_back_in_it_is_refused,
];

/// Runs the first command to start afresh that the tests have printed, if there is one.
pub fn start_afresh(job: &Job, ended: &Ended) {
    if ended.out.contains("afresh, run: ") {
        let (mut shell, line) =
            (job.command("sh", "shared", &[]), command_after(ended, "afresh, run: "));
        Ended::from(shell.args(["-c", &line]).output().unwrap()).exits(0);
    }
}

fn a_test_that_finds_its_server_dead_quotes_the_log() {
    let job = Job::new();
    go(&job, &["--resume", "b"], &[("BREAK", "b")]).exits(101);
    let trace = read(job.path("trace"));
    let server = trace.lines().find_map(|line| line.strip_prefix("server ")).unwrap();
    assert!(job.command("kill", "", &[]).arg(server).status().unwrap().success());
    until("its end", || job.processes().is_empty());
    let refused = go(&job, &["--resume", "a"], &[]).exits(101);
    start_afresh(&job, &refused.says("has died").says("the hub is up with ***"));
    go(&job, &["--resume"], &[]).exits(0);
    assert_nothing_is_left(&job);
}

fn a_kill_as_its_keeper_is_dismissed_leaves_nothing_in_the_way() {
    let job = Job::new();
    go(&job, &["--resume", "b"], &[("BREAK", "b")]).exits(101);
    let folder = job.saved_setups().remove(0);
    let leave_dismissal = || fs::write(folder.join("ended.62b977ab2723941b"), "").unwrap();
    leave_dismissal();
    go(&job, &["--resume", "b"], &[]).exits(0);
    assert!(!folder.exists());
    // A sweep that is killed may leave it alone in the folder.
    fs::create_dir_all(&folder).unwrap();
    leave_dismissal();
    go(&job, &["--resume"], &[]).exits(0);
    assert_nothing_is_left(&job);
}

fn it_waits_for_a_test_that_is_to_be_resumed() {
    let job = Job::new();
    go(&job, &["--resume"], &[("BREAK", "b")]).exits(101);
    go(&job, &["--resume", "a"], &[]).exits(0);
    go(&job, &["--resume", "b"], &[]).exits(0);
    assert_shared(&job, 5);
    assert_eq!(job.traced("b"), 1);
    assert_nothing_is_left(&job);

    let failed = go(&job, &["--resume", "b"], &[("BREAK", "b")]).exits(101);
    start_afresh(&job, &failed);
    assert_nothing_is_left(&job);
}

fn a_resume_goes_on_after_its_steps_are_mended_but_not_skipped() {
    let job = Job::new();
    go(&job, &["--resume", "a"], &[("BREAK", "seed")]).exits(101);
    for trouble in ["", "seed makes a disk"] {
        let ended = go(&job, &["--resume"], &[("SKIP", "a,b,c"), ("TROUBLE", trouble)]);
        ended.exits(101).says("0 passed; 3 failed").says("a skip does not answer");
    }
    go(&job, &["--resume"], &[("EXTRA", "a,b,c")]).exits(0);
    assert_eq!((job.traced("start"), job.traced("seed")), (1, 4));
    assert_nothing_is_left(&job);
}

fn another_test_cannot_skip_its_failed_step_either() {
    let job = Job::new();
    go(&job, &["--resume", "a"], &[("BREAK", "seed")]).exits(101);
    go(&job, &["--resume", "b"], &[("SKIP", "b")]).exits(101).says("a skip does not answer");
    go(&job, &["--resume"], &[]).exits(0);
    assert_nothing_is_left(&job);
}

fn a_skip_that_has_made_something_lasts_while_a_test_is_kept() {
    let (job, trouble) = (Job::new(), ("TROUBLE", "seed makes a disk"));
    go(&job, &["--resume", "a"], &[trouble, ("SKIP", "a"), ("BREAK", "a")]).exits(101);
    go(&job, &["--resume", "a"], &[trouble]).exits(0);
    assert_eq!((job.traced("seed"), job.traced("a")), (1, 1));
    assert_nothing_is_left(&job);
}

fn a_resume_runs_again_what_a_panic_or_a_flake_has_put_in_doubt() {
    for trouble in [("TROUBLE", "stray panic"), ("FLAKE", "seed")] {
        let (job, strict) = (Job::new(), ("STRICT", "a"));
        let args = ["--resume", "--test-threads", "1"];
        go(&job, &args, &[trouble, strict, ("BREAK", "b")]).exits(101).says("1 passed; 2 failed");
        assert_shared(&job, 3);
        go(&job, &["--resume", "a"], &[trouble, strict]).exits(101);
        go(&job, &["--resume", "b"], &[]).exits(101).says("changed or removed since");
        go(&job, &[], &[("LANEWAY_SWEEP", "reports")]).exits(0);
        assert_nothing_is_left(&job);
    }
}

fn a_resume_does_not_retry_what_a_kept_test_builds_on() {
    let job = Job::new();
    go(&job, &["--resume", "b"], &[("BREAK", "b")]).exits(101);
    go(&job, &["--resume", "a"], &[("TROUBLE", "connect flakes")]).exits(101);
    go(&job, &["--resume"], &[]).exits(0);
    assert_eq!((job.traced("start"), job.traced("b")), (1, 1));
    assert_nothing_is_left(&job);
}

fn a_resume_is_refused_once_a_plain_command_has_removed_its_resource() {
    for trouble in ["", "unshared"] {
        let job = Job::new();
        go(&job, &["--resume", "b"], &[("BREAK", "b")]).exits(101);
        go(&job, &["a"], &[("TROUBLE", trouble)]).exits(0);
        let refused = go(&job, &["--resume", "b"], &[]).exits(101).says("has been removed");
        start_afresh(&job, &refused);
        assert_nothing_is_left(&job);
    }
}

fn a_resume_is_refused_while_its_setup_of_another_name_is_kept() {
    let (job, renamed) = (Job::new(), [("VERSION", "2")]);
    go(&job, &["--resume", "a"], &[("BREAK", "seed")]).exits(101);
    start_afresh(&job, &go(&job, &["--resume", "a"], &renamed).exits(101).says("no longer has"));
    assert_nothing_is_left(&job);
    go(&job, &["--resume"], &renamed).exits(0);
    assert_nothing_is_left(&job);
}

fn a_test_answers_for_its_own_failure_in_a_step_that_each_runs() {
    let (job, args) = (Job::new(), ["--resume", "--test-threads", "1"]);
    go(&job, &args, &[("REFUSE", "b")]).exits(101).says("2 passed; 1 failed");
    let ended = go(&job, &args, &[("OFFLINE", "a,b")]).exits(101).says("2 passed; 1 failed");
    ended.says("test b ... FAILED").says("a skip does not answer");
    go(&job, &args, &[("OFFLINE", "a"), ("BREAK", "c")]).exits(101).says("2 passed; 1 failed");
    go(&job, &args, &[("OFFLINE", "b")]).exits(0);
    assert_nothing_is_left(&job);
}

fn a_failure_of_its_monitor_has_the_resume_start_the_lanes_afresh() {
    let job = Job::new();
    let running = job.start("shared", &["--resume", "b"], &[("HANG", "b")]);
    job.await_trace("hanging");
    fs::write(job.path("sick"), "").unwrap();
    running.end().exits(101).says("monitor 'health'");
    fs::remove_file(job.path("sick")).unwrap();
    go(&job, &["--resume", "b"], &[]).exits(0);
    assert_eq!(["start", "seed", "b"].map(|it| job.traced(it)), [1, 2, 2]);
    assert_nothing_is_left(&job);
}

fn a_resume_that_has_lost_it_or_goes_back_in_it_is_refused() {
    let job = Job::new();
    go(&job, &["--resume", "b"], &[("BREAK", "b")]).exits(101);
    go(&job, &["--resume", "b"], &[("TROUBLE", "unshared")]).exits(101).says("no longer has");
    go(&job, &["--from", "start", "b"], &[]).exits(101).says("is of the shared setup");
    go(&job, &["--resume", "b"], &[]).exits(0);
    assert_eq!((job.traced("start"), job.traced("b")), (1, 1));
    assert_nothing_is_left(&job);
}
