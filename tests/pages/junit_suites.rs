//! A setup, child lanes, groups, known failures, waves and superseded tries in JUnit.

use std::fs;

use laneway::{Cx, Plan, Report, Retry, Run, StepResult, Wave, bail, ensure};

use crate::junit::is_red;
use crate::junit_systems::{Case, cases, count, distinct};
use crate::runs::{self, junit};
use crate::suites;

#[track_caller]
fn case<'a>(cases: &'a [Case], class: &str, name: &str) -> &'a Case {
    let found = cases.iter().find(|case| case.class == class && case.name == name);
    found.unwrap_or_else(|| panic!("no {class} {name} in {cases:#?}"))
}

#[track_caller]
fn has(case: &Case, child: &str, part: &str) {
    assert!(case.child(child).is_some_and(|text| text.contains(part)), "no {part:?} in {case:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_child_that_failed_comes_first_with_all_that_was_taken_for_it() {
    let xml = junit(&suites::upgrade().await);
    let all = cases(&xml);
    assert_eq!(all[0].suite, "nightly: pool/west/pools/spot");
    for part in ["machines of west/pools/spot.", "events of west.", "controllers of setup."] {
        has(&all[0], "system-out", part);
        assert_eq!(xml.matches(part).count(), 1);
    }
    assert!(xml.contains(r#"message="(secondary) 1 of 2 child lanes failed: spot: no capacity""#));
    has(case(&all, "cluster.west", "pools"), "system-out", "[quoted in pool/west/pools/spot]");
    has(case(&all, "hub.setup", "nodes"), "system-out", "for another lane&apos;s failure");
    assert_eq!((count(&all, "failure"), count(&all, "error")), (4, 0));
    // TestGrid's key, and Jenkins's.
    assert_eq!(distinct(&all, |case| format!("{}.{}", case.suite, case.name)), all.len());
    assert_eq!(distinct(&all, |case| (&case.class, &case.name)), all.len());
}

#[tokio::test(start_paused = true)]
async fn groups_soft_and_known_failures_and_waves_tell_what_they_are() {
    let xml = junit(&suites::upgrade().await);
    let all = cases(&xml);
    for name in ["before::storage::writes", "after::storage::writes"] {
        assert!(case(&all, "cluster.north", name).child("skipped").is_none());
        assert!(case(&all, "cluster.south", name).child("skipped").is_some());
    }
    has(case(&all, "cluster.north", "after::dns"), "failure", "dns is off");
    has(case(&all, "cluster.north", "after::quota"), "failure", "quota is off");
    has(case(&all, "cluster.east", "after::tags"), "system-out", "the tags are gone");
    assert!(xml.contains(r#"<skipped message="known failure: the provider drops tags""#));
    assert_eq!(xml.matches(r#"message="not run: wave 2 had a failed lane""#).count(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_was_not_run_blames_no_wrong_cause() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("a", async |_| -> StepResult { bail!("off") }).keep_going();
    let b = plan.step("b", async |_| -> StepResult { bail!("off") }).keep_going().handle();
    plan.step("c", async |_| Ok(())).needs(b);
    let xml = junit(&plan.build().unwrap().run([1]).await).replace("&apos;", "'");
    assert!(xml.contains("not run: 2 steps failed: 'a', 'b'"), "{xml}");

    let xml = junit(&suites::overdue().await).replace("&apos;", "'");
    assert!(
        xml.contains("not run: the child lanes of '1' were stopped early, at 'pools'"),
        "{xml}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_retried_child_keeps_its_name_and_links_its_earlier_snapshot() {
    let dir = tempfile::tempdir().unwrap();
    let all = cases(&junit(&suites::upgrade().report_dir(dir.path()).await));
    assert!(all.iter().all(|case| !case.suite.contains('#') && !case.class.contains('#')));
    let spot = case(&all, "pool.canary/warm up/spot", "scale");
    has(spot, "flakyFailure", "throttled");
    let first = fs::read_to_string(spot.attachments()[0]).unwrap();
    assert_eq!(first, "machines of canary/warm up/spot.");
}

/// A parent of two attempts, each with a child of the given name. A child fails up to `last_fault`.
async fn retried(names: [&'static str; 2], last_fault: u32) -> Vec<Case> {
    let mut child = Plan::<u32>::builder("child");
    child.step("work", async move |cx| {
        ensure!(*cx.target() > last_fault, "try {}", cx.target());
        Ok(())
    });
    let child = child.build().unwrap();
    let mut plan = Plan::<u8>::builder("parent");
    let kids = move |cx: Cx<u8>| {
        let lane = (names[cx.attempt() as usize - 1], cx.attempt());
        cx.run(Run::new("kids").named_lanes(&child, [lane]))
    };
    plan.step("kids", kids).retry(Retry::attempts(2));
    cases(&junit(&plan.build().unwrap().run([1]).await))
}

#[tokio::test(start_paused = true)]
async fn a_retried_childs_failure_goes_with_its_successor_or_else_its_parent() {
    let all = retried(["node #7", "node #7"], 2).await;
    has(case(&all, "child.1/kids/node #7", "work"), "failure", "try 2");
    has(case(&all, "child.1/kids/node #7", "work"), "rerunFailure", "try 1");

    let all = retried(["old", "new #2"], 1).await;
    assert_eq!((all.len(), count(&all, "failure")), (2, 0));
    assert!(case(&all, "child.1/kids/new #2", "work").child("flakyFailure").is_none());
    has(case(&all, "parent.1", "kids"), "flakyFailure", "child/1/kids/old");
}

#[tokio::test(start_paused = true)]
async fn each_shards_setup_has_the_name_that_a_merge_gives_it() {
    let shard = |index| runs::many(4, 9).setup(&suites::hub()).shard(index, 2);
    let shards = [shard(1).await, shard(2).await];
    let keys = |report: &Report| {
        cases(&junit(report)).into_iter().map(|case| (case.suite, case.class, case.name))
    };
    let mut apart: Vec<_> = shards.iter().flat_map(keys).collect();
    let mut merged: Vec<_> = keys(&Report::merge(shards).unwrap()).collect();
    apart.sort();
    merged.sort();
    assert_eq!(apart, merged);
    assert!(merged.iter().any(|(_, class, _)| class == "pool.setup (shard 2)/nodes/control"));
}

#[tokio::test(start_paused = true)]
async fn a_setup_with_no_steps_has_a_suite_only_if_it_failed() {
    let all = cases(&junit(&suites::unlisted().await));
    assert_eq!((all.len(), &*all[0].suite), (1, "nightly/setup"));
    has(&all[0], "failure", "the API is down");

    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |_| Ok(()));
    let listed = Run::new("p").lanes_from(&plan.build().unwrap(), async |_| Ok([1]));
    assert_eq!(junit(&listed.await).matches("<testsuite ").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_rerun_superseded_is_told_once_and_fails_nothing() {
    let xml = junit(&suites::mended().await);
    let all = cases(&xml);
    assert!(!is_red(&xml));
    assert_eq!(xml.matches(r#"<flakyFailure message="no capacity""#).count(), 1);
    has(case(&all, "nightly.api", "api"), "flakyFailure", "502 from the gateway");
    has(case(&all, "nightly.api", "api"), "system-out", "GET /healthz");
    assert!(xml.contains("superseded: run &apos;nightly&apos; failed"), "{xml}");
}

#[tokio::test(start_paused = true)]
async fn a_merged_report_blames_no_wave_of_another_shard() {
    let shard = async |number, failing: u8| {
        let mut plan = Plan::<u8>::builder("p");
        plan.step("s", async move |cx| {
            ensure!(*cx.target() != failing);
            Ok(())
        });
        let run = plan.build().unwrap().run(0..6).split_by_count().shard(number, 2);
        run.waves([Wave::Lanes(1); 2]).await
    };
    let (early, late) = (shard(1, 0).await, shard(2, 3).await);
    assert!(junit(&early).contains("wave 1 had a") && junit(&late).contains("wave 2 had a"));
    let xml = junit(&Report::merge([early, late]).unwrap());
    assert!(!xml.contains("wave 1 had a"), "{xml}");
}
