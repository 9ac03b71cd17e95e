//! What observers are told.

use crate::support::*;

/// Logs each event but those of activities, as `[lane] what`.
fn observed(run: Run) -> Ran {
    let run = run.observe(|event| {
        let what = match event.kind() {
            EventKind::RunStarted { name, lanes, .. } => format!("run {name} of {lanes}"),
            EventKind::LaneStarted { attempt, .. } => format!("lane #{attempt}"),
            EventKind::StepStarted { step, attempt, .. } => format!("{step} #{attempt}"),
            EventKind::StepFinished { step, status, .. } => format!("{step} {status}"),
            EventKind::Failure(failure) => format!("failure of {}", failure.name()),
            EventKind::RetryAbandoned(failure) => format!("no retry of {}", failure.name()),
            EventKind::SnapshotStarted(_) => "snapshot".to_owned(),
            EventKind::SnapshotFinished(one) => format!("snapshot of {}", one.artifacts().len()),
            EventKind::Artifact(artifact) => format!("artifact {}", artifact.name()),
            EventKind::Note(note) => format!("note {}", note.text()),
            EventKind::Mark(mark) => format!("mark {}", mark.name()),
            EventKind::Cleanup(cleanup) => format!("{} {}", cleanup.name(), cleanup.status()),
            EventKind::Outage(outage) => format!("outage {}", outage.recovered()),
            EventKind::Stopping(cause) => format!("{cause:?}"),
            EventKind::LaneFinished(lane) => format!("lane {}", lane.status()),
            EventKind::RunFinished { verdict, .. } => format!("run {verdict}"),
            _ => return,
        };
        assert_eq!(event.at().as_secs_f64(), now());
        log(format!("[{}] {what}", event.lane().map_or("", LaneId::name)));
    });
    let ran = run.go();
    assert_eq!(list(ran.warnings()), "");
    ran
}

#[test]
fn events_tell_a_passing_run_as_it_happens() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        cx.note("n");
        cx.mark("m");
        pass(1).await
    });
    plan.step("b", |_| pass(0)).when(|_| Ok(false));
    assert_eq!(
        observed(plan.lanes(1)).trace,
        "0 [] run plan of 1, 0 [1] lane #1, 0 [1] set up #1, 0 [1] cleanup not started, \
         0 [1] set up passed, 0 [1] a #1, 0 [1] note n, 0 [1] mark m, 1 [1] a passed, \
         1 [1] b skipped, 1 [1] cleanup unfinished, 1 cleanup, 1 [1] cleanup passed, \
         1 [1] lane passed, 1 [] run passed"
    );
}

#[test]
fn a_retried_attempt_ends_in_a_failure_and_its_snapshot() {
    let mut plan = plan();
    plan.step("a", |cx| flake(cx, 1)).retry(retry(2, 1));
    plan.snapshot("h", async |cx, _| pass(1).await.map(|()| cx.attach("x", "")));
    assert_eq!(
        observed(plan.lanes(1)).trace,
        "0 [] run plan of 1, 0 [1] lane #1, 0 [1] a #1, 1 [1] failure of a, 1 [1] snapshot, \
         2 [1] artifact x, 2 [1] snapshot of 1, 3 [1] a #2, 4 [1] a flaky, 4 [1] lane flaky, \
         4 [] run passed"
    );
}

#[test]
fn a_lane_starts_once_for_each_attempt_and_finishes_once() {
    let mut plan = plan();
    plan.retry_lane(retry(3, 1)).step("a", async |cx| {
        cx.defer("c", async |cx| Ok(ensure!(cx.lane_attempt() == 1)));
        fail(0).await
    });
    let ran = observed(plan.lanes(1));
    assert_eq!((ran.times("[1] lane #1"), ran.times("[1] lane #2")), (vec![0.0], vec![1.0]));
    assert_eq!(
        (ran.times("[1] no retry of a"), ran.times("[1] lane failed")),
        (vec![1.0], vec![1.0])
    );
}

#[test]
fn a_stop_is_told_as_it_escalates_and_a_lane_that_never_started_has_no_events() {
    let mut plan = plan();
    plan.step("a", |_| pass(99)).grace(secs(99));
    let run = plan.lanes(2).concurrency(1).cancel_on(after(1)).cancel_on(after(2));
    assert_eq!(
        observed(run.abort_on(after(3))).trace,
        "0 [] run plan of 2, 0 [1] lane #1, 0 [1] a #1, 1 [] Cancelled, 3 [] Aborted, \
         3 [1] a cancelled, 3 [1] lane cancelled, 3 [] run cancelled"
    );
}

#[test]
fn a_refused_run_starts_and_finishes() {
    let ran = observed(Run::new("empty"));
    assert!(ran.trace.starts_with("0 [] run empty of 0, "), "{}", ran.trace);
    assert!(ran.trace.ends_with(", 0 [] run failed"), "{}", ran.trace);
    assert_eq!(ran.times("[] failure of empty"), [0.0]);
}

#[test]
fn a_runs_monitor_has_no_lane_or_step_events() {
    let mut plan = plan();
    plan.step("a", |_| pass(9));
    let ran = observed(plan.lanes(1).monitor(Monitor::new("m"), |_| fail(1)));
    assert_says(&ran.trace, &["1 [] failure of m", "1 [] outage false", "1 [] Monitor"]);
    for absent in ["[m]", "[] lane", "[] m "] {
        assert!(!ran.trace.contains(absent), "{}", ran.trace);
    }
}

#[test]
fn a_wait_tells_what_it_last_saw_as_it_goes() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let probe = async || Ok(ensure!(now() > 3.0, "{} ready", now()));
        Ok(cx.wait("nodes", secs(9)).every(secs(2)).eventually(probe).await?)
    });
    let run = plan.lanes(1).observe(|event| {
        if let EventKind::Activity(activity) = event.kind() {
            log(format!("{} {}", activity.status(), activity.detail().unwrap()));
        }
    });
    assert_says(
        run.go().trace,
        &["0 unknown", "nodes", "0 ready", "2 unknown", "2 ready", "4 passed"],
    );
}

#[test]
fn an_observers_panic_fails_the_run_and_disturbs_no_other() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| pass(1));
    let run = plan.lanes(50).observe(|_| panic!("bang")).observe(|event| {
        if let EventKind::LaneFinished(lane) = event.kind() {
            log(steps(lane));
        }
    });
    let ran = run.go();
    assert_eq!((ran.times("passed, passed").len(), ran.run_failures().len()), (50, 1));
    assert_says(&*ran, &["FAILED", "an observer panicked: bang", "tests/engine/events.rs:"]);
}

#[test]
fn an_observer_can_use_the_context_of_the_lane_that_it_hears_from() {
    let stash = std::sync::Arc::new(std::sync::OnceLock::<Cx>::new());
    let (mut plan, stashed) = (plan(), stash.clone());
    plan.step("a", async move |cx| Ok(stashed.get_or_init(|| cx).mark("m")));
    let run = plan.lanes(1).observe(move |event| {
        if let EventKind::Mark(_) = event.kind() {
            stash.get().unwrap().note("heard");
        }
    });
    assert_eq!(run.go().notes(), "heard");
}
