//! The saved state and the report folder that version 0.3.0 wrote for a failed night. Never regenerate them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::state::*;

fn committed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/resume/format-1")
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
    // A state is refused on another machine or at another path, so the copy is given those of a new one.
    let state = State::new();
    state.go(chain(&["a"], "a"));
    let lines = |folder: &Path| -> Vec<Value> {
        let text = fs::read_to_string(folder.join("resources.jsonl")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let (new, mut old) = (lines(&state.path()), lines(&committed().join("state")));
    for field in ["machine", "folder", "private"] {
        old[0][field] = new[0][field].clone();
    }
    let ledger: String = old.iter().map(|line| format!("{line}\n")).collect();
    fs::write(state.path().join("resources.jsonl"), ledger).unwrap();
    fs::copy(committed().join("state/steps.jsonl"), state.path().join("steps.jsonl")).unwrap();

    let ran = state.of(night(false)).go();
    ran.assert_passed();
    assert_eq!(doings(&ran), "pool 22, cluster 2, hub");
    assert_eq!((&*restored(ran.first()), &*ran.notes()), ("create", "***"));
    state.assert_empty();
}

#[test]
fn the_report_loads() {
    for file in ["report.json", "events.jsonl"] {
        let report = Report::load(committed().join("report").join(file)).unwrap();
        assert_eq!(report.failure().unwrap().lane().unwrap().name(), "2/pools/22");
        assert_eq!(list(report.lane("cluster", "2").unwrap().labels()), "slow");
        assert_says(&report, &["FAILED: 'nightly'", "ready  2, not 3"]);
    }
    let path = committed().join("report/report.json");
    let stored: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(serde_json::to_value(Report::load(path).unwrap()).unwrap(), stored);
}
