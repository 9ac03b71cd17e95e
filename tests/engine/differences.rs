//! What the outputs say is different about a lane that failed.

use std::future::pending;

use laneway::{Cx, PlanBuilder, Report, Run, StepResult, bail, ensure};
use serde_json::{Value, json};

use crate::support::*;

/// The last lane of four fails at `check`, and `state` is read in each.
fn with_state(state: fn(u64) -> Value) -> Run {
    let mut plan = plan();
    plan.state("pool", async move |cx| Ok(state(*cx.target())));
    plan.step("check", async |cx| {
        after(*cx.target()).await;
        ensure!(*cx.target() != 4, "not ready");
        Ok(())
    });
    plan.lanes(4)
}

/// Lanes that attach `app.log`, of which those in `failing` then fail.
fn with_logs(lanes: u64, failing: &'static [u64], log: fn(u64, bool) -> Vec<u8>) -> Run {
    let mut plan = plan();
    plan.step("check", async move |cx| {
        let fails = failing.contains(cx.target());
        cx.attach("app.log", log(*cx.target(), fails));
        ensure!(!fails, "not ready");
        Ok(())
    });
    plan.lanes(lanes)
}

fn log_with_cause(lane: u64, fails: bool) -> Vec<u8> {
    let line = |n: u64| match n {
        88..500 if fails => format!("12:00:{n} failed to pull image app:{n}: 401 Unauthorized\n"),
        7 => format!("12:00:{n} error: no config, using the defaults\n"),
        _ => format!("12:00:{n} served request {:x} in {}ms\n", n * lane * 7919, n % 13),
    };
    String::from_iter((1..=2000).map(line)).into()
}

#[test]
fn a_state_shows_the_fields_on_which_only_the_failed_lane_disagrees() {
    let ran = with_state(|lane| {
        let ready = json!({ "type": "Ready", "status": if lane == 4 { "False" } else { "True" } });
        let mut conditions = [ready, json!({ "type": "Scaled", "status": "True" })];
        conditions.rotate_left(lane as usize % 2);
        let replicas = if lane == 4 { 2 } else { 3 };
        json!({ "uid": lane * 977, "status": { "replicas": replicas, "conditions": conditions } })
    })
    .go();
    let summary = ran.to_string();
    assert_says(
        &summary,
        &["pool.json differs from the 3 lanes that passed this step:", "2, not 3"],
    );
    assert_says(&summary, &["status.conditions[Ready]", r#""False", not "True""#]);
    assert!(!summary.contains("uid") && !summary.contains("Scaled"), "{summary}");
}

#[test]
fn a_state_is_read_in_only_the_first_three_lanes_to_pass_each_step() {
    let mut plan = plan();
    plan.state("pool", async |cx| Ok(log(cx.target())));
    plan.step("a", |cx| pass(*cx.target()));
    plan.step("b", |cx| pass(100 - 2 * *cx.target()));
    let ran = plan.lanes(9).go();
    let reads: Vec<_> = (1..=9).map(|lane| ran.times(&lane.to_string()).len()).collect();
    assert_eq!(reads, [1, 1, 1, 0, 0, 0, 1, 1, 1]);
}

#[test]
fn a_state_that_fails_panics_or_hangs_in_a_passing_lane_changes_nothing() {
    let mut plan = plan();
    plan.state("errs", async |_| -> StepResult<u8> { bail!("no such pool") });
    plan.state("panics", async |_| -> StepResult<u8> { panic!("no such pool") });
    plan.state("hangs", |_| pending::<StepResult<u8>>());
    plan.lane_timeout(secs(5));
    plan.step("a", |_| pass(2));
    plan.step("b", |_| pass(2));
    let ran = plan.lanes(4).fail_on_warnings().go();
    assert_eq!(ran.statuses(), "passed, passed, passed, passed", "{}", *ran);
    assert!(ran.passed() && ran.lanes().iter().all(|lane| lane.failures().len() == 0));
}

#[test]
fn a_log_is_reduced_to_the_kinds_of_line_that_no_passing_lane_has() {
    let summary = with_logs(4, &[2], log_with_cause).go().to_string();
    assert_says(&summary, &["app.log has 1 kind of line that no passing lane has:"]);
    assert_says(
        &summary,
        &["×412  12:00:88 failed to pull image", "first at line 88", "| 12:00:2000"],
    );
    assert!(!summary.contains("no config") && summary.lines().count() < 15, "{summary}");
}

#[test]
fn a_new_word_among_a_few_is_news_and_one_among_ids_is_not() {
    fn log(lane: u64, fails: bool) -> Vec<u8> {
        let mut dice = fastrand::Rng::with_seed(lane);
        let parts =
            "cache order user stock pool queue email job index shard lease route token quota";
        let mut lines: Vec<_> = parts
            .split(' ')
            .cycle()
            .take(300)
            .map(|it| format!("ERROR the {it} lookup failed"))
            .collect();
        lines.extend((0..300).map(|_| {
            format!("logged in as user a{}z", String::from_iter((0..5).map(|_| dice.lowercase())))
        }));
        lines.splice(9..9, fails.then(|| "ERROR the certificate lookup failed".to_owned()));
        lines.join("\n").into()
    }
    assert_says(
        &*with_logs(4, &[2], log).go(),
        &["has 1 kind of line", "the certificate lookup failed"],
    );
}

#[test]
fn neither_a_stack_trace_nor_the_fields_of_a_json_line_hide_the_message() {
    fn log(_: u64, fails: bool) -> Vec<u8> {
        let frames =
            (1..60).map(|n| format!("\tat app.{}ErrorHandler(App.java)\n", "so.".repeat(n)));
        let json = json!({ "host": "h".repeat(400), "message": "disk quota exceeded", "trace": "t".repeat(400) });
        let trouble = format!(
            "IllegalStateException: no key\n{}read-only from now\n{json}\n",
            String::from_iter(frames)
        );
        format!("started\n{}{}", if fails { &trouble } else { "" }, "serving\n".repeat(9)).into()
    }
    let summary = with_logs(2, &[2], log).go().to_string();
    assert_says(
        &summary,
        &["no key", "read-only from now", r#"{"message": "disk quota exceeded", …}"#],
    );
    assert_eq!(summary.matches("ErrorHandler").count(), 3, "{summary}");
}

#[test]
fn the_errors_of_a_log_from_a_cleanup_are_shown_with_nothing_to_compare() {
    let mut plan = plan();
    plan.step("check", async |cx| {
        cx.defer("collect", async |cx| Ok(cx.attach("app.log", log_with_cause(1, true))));
        fail(0).await
    });
    assert_says(&*plan.go(), &["12:00:88 failed to pull image"]);
}

#[test]
fn slow_states_use_up_no_more_than_a_twentieth_of_the_runs_limit() {
    let mut plan = plan();
    plan.state("slow", |_| pass(10));
    (0..20).for_each(|step| _ = plan.step(step.to_string(), |_| pass(10)));
    let ran = plan.lanes(4).timeout(secs(212)).go();
    assert!(ran.passed(), "{}", *ran);
}

#[test]
fn a_secret_that_the_baseline_did_not_know_is_masked() {
    let dir = tempfile::tempdir().unwrap();
    let run = |token: &'static str| {
        let mut plan = plan();
        plan.state("login", async move |_| Ok(json!({ "token": token })));
        plan.step("check", async move |_| Ok(ensure!(!token.is_empty())));
        plan.lanes(1).report_dir(dir.path())
    };
    assert!(run("swordfish").go().passed());
    assert_says(&*run("").redact("swordfish").go(), &[r#"token  "", not "***""#]);
}

#[test]
fn a_log_with_nothing_new_gets_one_line() {
    let summary = with_logs(4, &[2], |lane, _| log_with_cause(lane, false)).go().to_string();
    assert!(summary.ends_with("bytes): nothing new"), "{summary}");
}

#[test]
fn with_nothing_to_compare_repeats_are_folded_and_trouble_leads() {
    let summary = with_logs(1, &[1], log_with_cause).go().to_string();
    assert_says(&summary, &["3 kinds of line in 2,000 lines, and nothing to be compared with"]);
    assert!(summary.find("×412") < summary.find("×1,587"), "{summary}");
}

#[test]
fn if_no_lane_passed_an_earlier_run_or_a_given_one_is_the_baseline() {
    let dir = tempfile::tempdir().unwrap();
    let (own, other) = (dir.path().join("own"), dir.path().join("other"));
    assert!(with_logs(2, &[], log_with_cause).report_dir(&own).go().passed());
    for _ in 0..2 {
        let summary = with_logs(2, &[1, 2], log_with_cause).report_dir(&own).go().to_string();
        assert_says(&summary, &["1 kind of line that no passing lane in the baseline has"]);
        assert_says(
            &summary,
            &["The baseline is the run of", &own.join("earlier").join("1").to_string_lossy()],
        );
        assert_eq!(Report::load(&own).unwrap().to_string(), summary);
    }

    let alone = with_logs(2, &[1, 2], log_with_cause).report_dir(&other).go().report;
    assert_says(&alone, &["nothing to be compared with"]);
    assert!(alone.clone().with_baseline(dir.path().join("typo")).is_err());
    assert_says(alone.with_baseline(&own).unwrap(), &["no passing lane in the baseline has"]);
}

#[test]
fn a_rehearsal_serves_as_a_baseline() {
    let plan = |replicas: u8| {
        let mut plan = plan();
        plan.state("pool", async move |_| Ok(json!({ "replicas": replicas })));
        plan.step("check", async move |_| Ok(ensure!(replicas == 3)));
        plan.build().unwrap()
    };
    let dir = tempfile::tempdir().unwrap();
    assert!(plan(3).rehearse(|_| 1).report_dir(dir.path()).go().passed());
    let summary = plan(2).run([1]).report_dir(dir.path()).go().to_string();
    assert_says(summary, &["replicas  2, not 3", "The baseline is the rehearsal of"]);
}

#[test]
fn what_cannot_be_compared_gets_a_note() {
    let binary = with_logs(2, &[2], |lane, _| vec![0, 159, lane as u8]).go();
    assert_says(&*binary, &["app.log (3 bytes): not text"]);
    let huge = with_logs(2, &[2], |lane, _| format!("{lane} word ").repeat(200_000).into()).go();
    assert_says(&*huge, &["one line, too long to compare"]);
    let deep = with_state(|lane| (0..200).fold(json!(lane), |inner, _| json!([inner]))).go();
    assert_says(&*deep, &["nested too deeply to compare"]);
}

#[test]
fn secrets_stay_masked_in_fields_and_lines() {
    const SECRET: &str = "hunter2hunter2";
    let state = with_state(|lane| json!({ "token": if lane == 4 { SECRET } else { "none" } }));
    let logs = with_logs(2, &[2], |_, fails| {
        format!("{} {SECRET}\n", if fails { "denied" } else { "fine" }).into()
    });
    for (run, part) in [(state, "token"), (logs, "×1  denied")] {
        let summary = run.redact(SECRET).go().to_string();
        assert!(summary.contains(part) && !summary.contains("hunter2"), "{summary}");
    }
}

/// Lanes in four zones that begin `update` at scattered times, and fail it after `slow` seconds if `fails` says so.
fn updates(
    slow: u64,
    fails: impl Fn(&Cx<u64>) -> bool + Clone + Send + Sync + 'static,
) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.labels(|lane| [format!("zone-{}", lane % 4)]);
    plan.step("wait", |cx| pass(*cx.target() * 37 % 200));
    plan.step("update", async move |cx| if fails(&cx) { fail(slow).await } else { pass(5).await });
    plan
}

fn beside_others(updates: PlanBuilder<u64>, lanes: u64) -> Run {
    let mut tags = laneway::Plan::<u64>::builder("tags");
    for (name, seconds) in
        [("idle", 50), ("retag", 20), ("verify", 40), ("audit", 30), ("rest", 90)]
    {
        tags.step(name, move |_| pass(seconds));
    }
    updates.lanes(lanes).lanes(&tags.build().unwrap(), [0])
}

#[test]
fn a_label_or_an_overlapping_step_that_sets_the_failures_apart_is_named() {
    let ran = updates(5, |cx| cx.target() % 4 == 1).lanes(40).go();
    assert_says(
        &*ran,
        &["It failed in 10 of the 10 lanes labelled 'zone-1', and in 0 of the 30 others."],
    );
    let ran = beside_others(updates(5, |_| (46.0..70.0).contains(&now())), 200).go();
    assert_says(
        &*ran,
        &[
            "It failed in 24 of the 24 lanes that overlapped 'tags/retag', and in 0 of the 176 others.",
        ],
    );
}

#[test]
fn failures_at_random_are_seldom_given_a_cause_however_long_they_take() {
    const RUNS: u64 = 400;
    let has_cause = |&seed: &u64| {
        let draw = move |lane: u64| fastrand::Rng::with_seed(seed << 20 | lane).u64(..100);
        let plan =
            updates([5, 120][seed as usize % 2], move |cx| draw(*cx.target()) < 10 + seed % 40);
        beside_others(plan, 60).go().to_string().contains("It failed in")
    };
    let blamed = (0..RUNS).filter(has_cause).count() as u64;
    assert!(blamed < RUNS / 100, "{blamed} of {RUNS}");
}

#[test]
fn ensure_eq_shows_long_values_as_a_diff() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let wanted: Vec<_> = (0..if *cx.target() == 1 { 100 } else { 2 }).collect();
        let found: Vec<_> = wanted.iter().map(|&n| if n % 50 == 1 { -n } else { n }).collect();
        Ok(laneway::ensure_eq!(found, wanted))
    });
    let ran = plan.lanes(2).go();
    let [long, short] = [0, 1].map(|lane| ran.lanes()[lane].failure().unwrap().message());
    assert_says(long, &["(- left, + right)", "\n      50,\n-     -51,\n+     51,\n      52,"]);
    assert!(long.lines().count() < 20, "{long}");
    assert_says(short, &["(left: [0, -1], right: [0, 1])"]);
}
