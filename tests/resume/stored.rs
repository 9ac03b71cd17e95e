//! The saved states and the reports that version 0.3.0 wrote for failed nights. Never regenerate them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::state::*;

fn committed(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/resume").join(path)
}

/// A state is refused on another machine or at another path, so the copy is given those of a new one.
fn copy_of(path: &str) -> State {
    let state = State::new();
    state.go(chain(&["a"], "a"));
    let lines = |folder: &Path| -> Vec<Value> {
        let text = fs::read_to_string(folder.join("resources.jsonl")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let (new, mut old) = (lines(&state.path()), lines(&committed(path)));
    for field in ["machine", "folder", "private"] {
        old[0][field] = new[0][field].clone();
    }
    let ledger: String = old.iter().map(|line| format!("{line}\n")).collect();
    fs::write(state.path().join("resources.jsonl"), ledger).unwrap();
    fs::copy(committed(path).join("steps.jsonl"), state.path().join("steps.jsonl")).unwrap();
    state
}

/// Loads a `report.json`, and checks that none of it is lost.
fn whole(path: &str) -> Report {
    let stored: Value = serde_json::from_slice(&fs::read(committed(path)).unwrap()).unwrap();
    let report = Report::load(committed(path)).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), stored);
    report
}

/// On the bad night, the second child of lane 2 fails.
fn night(is_bad: bool) -> Run {
    let mut setup = Plan::<()>::builder("hub");
    let token = setup.step("start", async |cx| {
        cx.redact("hunter2-hunter2");
        make(&cx, "hub").await.map(|()| ("hunter2-hunter2".to_owned(), 7_u64))
    });
    let token = token.saved().handle();

    let mut pool = Plan::<u64>::builder("pool");
    pool.state("size", async |cx| Ok(json!({"ready": if *cx.target() == 22 { 2 } else { 3 }})));
    pool.step("create", async |cx| make(&cx, &format!("pool {}", cx.target())).await);
    pool.step("scale", async move |cx| Ok(ensure!(!is_bad || *cx.target() != 22, "2 of 3 ready")));
    let pool = pool.build().unwrap();

    let mut cluster = Plan::<u64>::builder("cluster");
    cluster.labels(|&number| (number == 2).then_some("slow"));
    cluster.step("create", async |cx| {
        cx.mark("created");
        make(&cx, &format!("cluster {}", cx.target())).await
    });
    cluster.step("pools", async move |cx| {
        cx.run(pool.run([1, 2].map(|n| 10 * cx.target() + n))).await
    });
    cluster.step("check", async move |cx| {
        ensure_eq!(cx.get(token)?.1, 7);
        cx.note(&cx.get(token)?.0);
        cx.mark("checked");
        Ok(cx.expect_order(&["created", "checked"])?)
    });
    Run::new("nightly").setup(&setup.build().unwrap()).lanes(&cluster.build().unwrap(), [1, 2])
}

#[test]
fn the_state_is_resumed() {
    let state = copy_of("format-1/state");
    let ran = state.of(night(false)).go();
    ran.assert_passed();
    assert_eq!(doings(&ran), "pool 22, cluster 2, hub");
    assert_eq!((&*restored(ran.first()), &*ran.notes()), ("create", "***"));
    state.assert_empty();
}

#[test]
fn the_report_loads() {
    let journal = Report::load(committed("format-1/report/events.jsonl")).unwrap();
    for report in [whole("format-1/report/report.json"), journal] {
        assert_eq!(report.failure().unwrap().lane().unwrap().name(), "2/pools/22");
        assert_eq!(list(report.lane("cluster", "2").unwrap().labels()), "slow");
        assert_says(&report, &["FAILED: 'nightly'", "ready  2, not 3"]);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Night {
    Bad,
    /// Lane 2 fails before it has a child.
    Worse,
    /// Each step that has failed is skipped.
    Skipping,
    Mended,
}

/// Lane 1 fails in a step, and lane 2 in a child. Lane 3 passes a step on a retry, and fails in a later one.
/// A monitor fails lane 4.
fn failures(night: Night) -> Run {
    let end = move |is_affected: bool| match night {
        Night::Bad | Night::Worse if is_affected => bail!("boom"),
        Night::Skipping if is_affected => Err(StepError::skip_step("away")),
        _ => Ok(()),
    };
    let mut plan = chain(&["create"], "");
    let connect = plan.step("connect", async move |cx| {
        let is_ill = *cx.target() == 4 && night == Night::Bad;
        end(*cx.target() == 3 && cx.attempt() == 1)?;
        Ok(cx.monitor(Monitor::new("health"), async move |_| Ok(ensure!(!is_ill || now() < 10.0))))
    });
    connect.retry(retry(2, 1)).rerun_on_resume();
    plan.step("pools", async move |cx| {
        make(&cx, "subnet").await?;
        let is_affected = *cx.target() == 2;
        ensure!(!is_affected || night != Night::Worse, "no quota");
        cx.run(child(async move |cx| end(is_affected && *cx.target() == 1)).lanes(2)).await
    });
    plan.step("upgrade", async move |cx| {
        pass(60).await?;
        ensure!(*cx.target() != 3 || night != Night::Bad, "no image");
        end(*cx.target() == 1)
    });
    plan.lanes(4)
}

#[test]
fn the_failures_in_a_state_must_be_answered() {
    let state = copy_of("format-1-failures/state");
    let skipped = state.of(failures(Night::Skipping)).go();
    let lanes = ["1", "2", "3", "4"].map(|name| skipped.lane("plan", name).unwrap());
    assert_eq!(list(lanes.map(LaneReport::status)), "failed, failed, passed, passed");
    assert_eq!(lanes.map(restored), ["create, pools", "create", "create, pools", "create"]);
    state.of(failures(Night::Mended)).go().assert_passed();
    state.assert_empty();
}

#[test]
fn the_failure_of_a_child_that_a_rerun_did_not_reach_must_be_answered() {
    let earlier = whole("format-1-failures/rerun.json");
    let skipped = failures(Night::Skipping).rerun(&earlier).filter(|lane| lane.name() == "2").go();
    assert_says(&skipped.report, &["step 'work'", "a skip does not answer"]);
    failures(Night::Mended).rerun(&earlier).go().assert_passed();
}
