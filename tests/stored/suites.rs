//! Setups, child lanes, known failures and waves in a report folder.

use std::fs;

use crate::files::*;
use crate::support::*;

/// Uses every part of a suite. Of three lanes in two waves, the second has a child that fails.
fn suite() -> Run {
    let mut setup = Plan::builder("hub");
    setup.step("nodes", |cx| cx.run(child(|_| pass(0)).lanes(1)));
    add_hook(&mut setup, 1);
    let mut cluster = Plan::<u64>::builder("cluster");
    add_hook(&mut cluster, 0);
    cluster.group("checks", |plan| {
        plan.step("tags", |_| fail(0)).known_failure("tags are lost", |_| true).keep_going();
    });
    let pools = |cx: Cx| {
        let is_broken = *cx.target() == 2 || cx.attempt() == 1;
        cx.run(
            child(async move |cx| Ok(ensure!(!is_broken || *cx.target() == 1, "no capacity")))
                .lanes(2),
        )
    };
    cluster.step("pools", pools).retry(retry(2, 1));
    (Run::new("nightly").setup(&setup.build().unwrap()))
        .lanes_from(&cluster.build().unwrap(), async |_| Ok(1..=3))
        .waves([Wave::Lanes(2)])
}

fn json(report: &Report) -> serde_json::Value {
    serde_json::to_value(report).unwrap()
}

#[test]
fn the_journal_and_the_report_tell_the_same() {
    let dir = temp();
    let ran = suite().report_dir(dir.path()).go();
    assert_eq!(
        ran.named(),
        "1 flaky, 1/pools/1 #2 passed, 1/pools/2 #2 passed, \
         2 failed, 2/pools/1 #2 passed, 2/pools/2 #2 failed, 3 not run"
    );
    for file in FILES {
        let loaded = Report::load(dir.path().join(file)).unwrap();
        assert_eq!(json(&loaded), json(&ran), "{file}");
        assert_eq!(loaded.to_string(), ran.to_string());
        let first = loaded.failure().unwrap();
        assert_eq!((&*evidence(first, "hub"), &*evidence(first, "cluster")), ("setup", "2"));
        assert_eq!(loaded.lanes()[5].parent(), Some(loaded.lanes()[3].id()));
        assert_eq!(loaded.superseded().len(), 4);
    }
}

#[test]
fn a_journal_that_is_cut_at_any_line_loads_and_is_no_pass() {
    let (dir, cut) = (temp(), temp());
    suite().filter(|lane| lane.name() == "1").report_dir(dir.path()).go().assert_passed();
    let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
    for (end, _) in journal.trim_end().match_indices('\n') {
        fs::write(cut.path().join("events.jsonl"), &journal[..end]).unwrap();
        assert_eq!(Report::load(cut.path()).unwrap().verdict(), Verdict::Incomplete);
    }
}

#[test]
fn rows_that_never_start_are_journalled_as_skipped() {
    let dir = temp();
    let mut setup = Plan::builder("hub");
    setup.step("a", |_| end_with(1, StepError::skip_lane("no quota")));
    let run = child(|_| pass(0)).lanes(2).setup(&setup.build().unwrap());
    let ran = run.monitor(Monitor::new("up"), |_| pass(0)).report_dir(dir.path()).go();
    assert_eq!(json(&Report::load(dir.path().join("events.jsonl")).unwrap()), json(&ran));
}

#[test]
fn a_stored_pass_with_a_failed_setup_is_no_pass() {
    let mut setup = Plan::builder("hub");
    setup.step("a", async |cx| Ok(cx.defer("delete", |_| fail(0))));
    let mut stored = json(&child(|_| pass(0)).lanes(1).setup(&setup.build().unwrap()).go());
    stored["verdict"] = "passed".into();
    assert_eq!(serde_json::from_value::<Report>(stored).unwrap().verdict(), Verdict::Failed);
}

#[test]
fn a_saved_copy_has_the_evidence_of_hosts() {
    let (dir, copy) = (temp(), temp());
    suite().report_dir(dir.path()).go().save(copy.path()).unwrap();
    drop(dir);
    assert_eq!(evidence(Report::load(copy.path()).unwrap().failure().unwrap(), "hub"), "setup");
}

#[test]
fn shards_with_different_setups_do_not_merge() {
    let shard = |index, step| {
        let mut setup = Plan::builder("hub");
        setup.step(step, |_| pass(0));
        child(|_| pass(0)).lanes(9).setup(&setup.build().unwrap()).shard(index, 2).go().report
    };
    assert_says(Report::merge([shard(1, "a"), shard(2, "b")]).unwrap_err(), &["different setups"]);
}

#[test]
fn risk_rates_the_child_and_not_its_parent() {
    let run = |is_broken: bool| {
        let mut plan = plan();
        plan.step("kids", move |cx| cx.run(child(async move |_| Ok(ensure!(!is_broken))).lanes(3)))
            .retry(retry(2, 1));
        plan.lanes(1).go().report
    };
    let mut history = risk::History::new();
    (0..3).for_each(|_| history.add(&run(false)));
    let risk = history.assess(&run(true));
    let rated = risk.ratings().iter().map(|rating| rating.failure().lane().unwrap().name());
    assert_eq!(list(rated), "1/kids/1 #2, 1/kids/2 #2, 1/kids/3 #2");
    assert_eq!(
        (risk.level(), risk.lanes_run(), risk.usual_lanes()),
        (risk::Level::High, 1, Some(1))
    );
}
