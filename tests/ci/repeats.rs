//! `--repeat` and `--until-failure`.

use std::collections::BTreeSet;

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Retry, Run, StepResult, ensure};

use crate::fixtures::{is_listed, trace};
use crate::support::{Ended, Job, Vars, read, until};

tests![
    failures_are_counted_and_kept_with_one_pass,
    the_summarys_command_tries_that_seed_again,
    until_failure_gives_every_test_its_turns_and_stops_them_all,
    a_signal_ends_it_with_a_summary_and_no_pass,
    what_cannot_be_repeated_is_refused_once,
    a_rerun_must_answer_the_failures_of_every_repetition,
];

pub fn fixture() {
    harness::main(["a", "b"].map(|name| Test::new(name, move || night(name))))
}

/// `BREAK`, `CRASH` and `FLAKE` list runs, such as `a3`.
async fn night(name: &'static str) -> StepResult<Run> {
    trace(name);
    let run = format!("{name}{}", read("trace").lines().filter(|it| *it == name).count());
    let (mut setup, mut plan) = (Plan::<()>::builder("hub"), Plan::<&str>::builder("plan"));
    setup.step("start", async |_| Ok(trace("setup")));
    let check = plan.step("check", async move |cx| {
        if is_listed("CRASH", &run) {
            std::process::exit(0);
        } else if is_listed("SKIP", &run) {
            return Err(laneway::StepError::skip_step("away"));
        }
        ensure!(!is_listed("FLAKE", &run) || cx.attempt() > 1, "it is cold");
        Ok(ensure!(!is_listed("BREAK", &run), "it is broken"))
    });
    check.retry(Retry::attempts(2).fixed(std::time::Duration::ZERO));
    Ok(plan.build()?.run(["lane"]).seed(1).shared_setup(&setup.build()?))
}

fn go(job: &Job, args: &[&str], vars: Vars<'_>) -> Ended {
    job.start("repeated", args, vars).end()
}

fn reports(job: &Job) -> Vec<Report> {
    Report::find(job.path("reports")).unwrap().iter().map(|it| Report::load(it).unwrap()).collect()
}

fn failures_are_counted_and_kept_with_one_pass() {
    let job = Job::new();
    let vars = [("BREAK", "a2,a7"), ("CRASH", "a4"), ("FLAKE", "a5")];
    go(&job, &["a", "--repeat", "8"], &vars)
        .exits(101)
        .says("passed in 5 of 8 runs")
        .says("failed in 2 of 8 runs: 1 lane failed at 'check': it is broken")
        .says("failed in 1 of 8 runs")
        .says("was retried in 1 of 8 runs");
    let kept = reports(&job);
    assert_eq!((kept.len(), kept.iter().filter(|it| it.passed()).count()), (5, 2));
    assert_eq!(kept.iter().map(Report::seed).collect::<BTreeSet<_>>().len(), 5);
    assert_eq!((job.traced("a"), job.traced("setup")), (8, 1));
    job.laneway("show reports").exits(1);

    go(&job, &["a"], &[("LANEWAY_REPEAT", "3")]).exits(0).says("passed in 3 of 3 runs");
    assert_eq!(reports(&job).len(), 1);
}

fn the_summarys_command_tries_that_seed_again() {
    let job = Job::new();
    let vars = [("BREAK", "a2"), ("LANEWAY_JITTER", "1ms"), ("WORD", "hunter2")];
    let out = go(&job, &["a", "--repeat=2", "--filter=lane,hunter2", "--redact=WORD"], &vars)
        .exits(101)
        .out;
    let seed = reports(&job).iter().find(|it| !it.passed()).unwrap().seed();
    let command = out.split_once("seed again, run: ").unwrap().1.lines().next().unwrap();
    let flags = "--filter='lane,***' --jitter=1ms --report-dir=reports --redact=WORD";
    assert!(command.ends_with(&format!(" a --exact {flags} --seed {seed}")), "{command}");
}

fn until_failure_gives_every_test_its_turns_and_stops_them_all() {
    let job = Job::new();
    let ended = go(&job, &["--until-failure", "--test-threads=1"], &[("BREAK", "b3")]).exits(101);
    ended.says("failed in 1 of 3 runs").says("1 passed; 1 failed");
    assert!(job.traced("a") <= 4);
    go(&job, &["--until-failure", "--repeat=2"], &[]).exits(0).says("passed in 2 of 2 runs");
}

fn a_signal_ends_it_with_a_summary_and_no_pass() {
    let job = Job::new();
    let mut running = job.start("repeated", &["a", "--until-failure", "--quiet"], &[]);
    until("some runs", || job.traced("a") > 2);
    running.signal("INT");
    running.end().exits(101).says("before it was interrupted");
}

fn what_cannot_be_repeated_is_refused_once() {
    let job = Job::new();
    let refused = |flag, why| go(&job, &["a", "--until-failure", flag], &[]).exits(101).says(why);
    refused("--resume", "a resume cannot be repeated");
    refused("--rerun=reports", "a rerun cannot be repeated");
    refused("--force-run-in-process", "only in workers");
    refused("--repeat=0", "--repeat is \"0\"");
    assert_eq!(job.traced("a"), 0);
}

fn a_rerun_must_answer_the_failures_of_every_repetition() {
    let (job, rerun) = (Job::new(), ["a", "--rerun=reports"]);
    go(&job, &["a", "--repeat=3", "--test-threads=1"], &[("BREAK", "a2")]).exits(101);
    let skipped = go(&job, &rerun, &[("SKIP", "a4")]).exits(101);
    skipped.says("the earlier run was repeated").says("has not passed since");
    go(&job, &rerun, &[("SKIP", "a5")]).exits(101).says("has not passed since");
    go(&job, &rerun, &[]).exits(0);
}
