//! What a sweep removes, in which order, and what it leaves.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::cloud::*;
use crate::support::*;

#[test]
fn lanes_are_swept_side_by_side_newest_first_and_only_once() {
    let dir = temp();
    drop(keeping(&["a#", "b#"], 2, dir.path().join("deep/down")).go());
    assert_eq!(sweep(dir.path()).go().sorted(), "1 b1, 1 b2, 2 a1, 2 a2");
    assert_eq!(swept(dir.path()), "");
}

#[test]
fn what_an_abort_abandoned_is_swept() {
    let dir = temp();
    let run = creating(&["a", "b", "c"]).lanes(1).report_dir(dir.path());
    let ran = run.abort_on(async { tokio::time::sleep(Duration::from_millis(1500)).await }).go();
    assert_eq!(ran.trace, "1 c");
    assert_says(&*ran, &["Left behind\n  bucket \"a\" of plan/1\n  bucket \"b\" of plan/1\n"]);
    assert_eq!(swept(dir.path()), "1 b, 2 a");
}

#[test]
fn a_folders_runs_are_swept_newest_first_and_folders_side_by_side() {
    let dir = temp();
    let (one, other) = (dir.path().join("one"), dir.path().join("other"));
    leave(&["oldest"], &one);
    (0..9).for_each(|_| leave(&[], &one));
    leave(&["older"], &one);
    leave(&["latest"], &one);
    leave(&["other"], &other);
    assert_eq!(sweep(dir.path()).go().sorted(), "1 latest, 1 other, 2 older, 3 oldest");
}

#[test]
fn a_monitors_resources_go_after_those_of_the_lanes_at_any_concurrency() {
    for (concurrency, expected) in [(1, "1 1, 2 2, 3 probe"), (9, "1 1, 1 2, 2 probe")] {
        let dir = temp();
        let mut plan = plan();
        plan.step("create", async |cx| {
            after(1).await;
            cx.defer_removal(bucket(cx.target())).await?;
            pass(9).await
        });
        let probe = async |cx: laneway::Cx<()>| cx.defer_removal(bucket("probe")).await;
        let run = plan.lanes(2).monitor(Monitor::new("api").every(secs(60)), probe);
        drop(run.report_dir(dir.path()).abort_on(after(5)).go());
        assert_eq!(sweep(dir.path()).concurrency(concurrency).go().sorted(), expected);
    }
}

#[test]
fn one_description_is_removed_once() {
    let dir = temp();
    drop(keeping(&["same"], 2, dir.path()).go());
    assert_eq!(swept(dir.path()), "1 same");
}

#[test]
fn a_removal_that_fails_stops_no_other_and_is_tried_again() {
    let dir = temp();
    leave(&["a", "endless", "cursed", "locked", "b"], dir.path());
    let again = || Sweep::new(dir.path()).kind::<Bucket>().cleanup_timeout(secs(5)).run().go();
    let ran = again();
    assert_eq!((ran.verdict(), &*ran.trace), (Verdict::Failed, "1 b, 9 a"));
    assert_says(&*ran, &["'remove bucket \"locked\"'", "boom", "bang", "timeout of 5s"]);
    let ran = again();
    assert_eq!((ran.first().failures().len(), &*ran.trace), (3, ""));
}

#[test]
fn a_removal_that_failed_in_its_run_is_left_to_a_sweep() {
    let dir = temp();
    let ran = creating(&["a", "locked"]).lanes(1).report_dir(dir.path()).go();
    assert_says(&*ran, &["Left behind\n  bucket \"locked\" of plan/1\n  To remove it"]);
    assert_eq!(sweep(dir.path()).go().cleanups(), "remove bucket \"locked\" failed");
}

#[test]
fn a_sweep_that_is_cut_short_loses_nothing() {
    let dir = temp();
    leave(&["a", "b", "c"], dir.path());
    let ran = sweep(dir.path())
        .abort_on(async { tokio::time::sleep(Duration::from_millis(1500)).await })
        .go();
    assert_eq!((ran.passed(), &*ran.trace), (false, "1 c"));
    assert_eq!(swept(dir.path()), "1 b, 2 a");
}

#[derive(Serialize, Deserialize)]
struct NumberedBucket(u32);

impl Resource for NumberedBucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, _: laneway::Cx<()>) -> StepResult {
        say(self.0).await
    }
}

#[test]
fn a_kind_or_a_description_that_it_does_not_know_fails_it_by_name() {
    let dir = temp();
    leave(&["a"], dir.path());
    let new = || Sweep::new(dir.path());
    let ran = new().run().go();
    assert_says(ran.failure().unwrap(), &["bucket \"a\"", "not given the kind 'bucket'"]);
    let ran = new().kind::<NumberedBucket>().run().go();
    assert_says(ran.failure().unwrap(), &["bucket \"a\"", "no description of a 'bucket'", "u32"]);
    let ran = new().kind::<Bucket>().kind::<NumberedBucket>().run().go();
    assert_says(ran.message(), &["cloud::Bucket and", "NumberedBucket are both of kind 'bucket'"]);
    assert_eq!(new().kind::<Bucket>().kind::<Bucket>().run().go().trace, "1 a");
}

#[test]
fn an_empty_folder_passes_and_a_missing_one_fails() {
    let dir = temp();
    assert_eq!(swept(dir.path()), "");
    assert_says(sweep(dir.path().join("typo")).go().message(), &["cannot sweep", "typo"]);
    leave(&["a"], dir.path());
    assert_says(sweep(dir.path().join(LEDGER)).go().message(), &["not a directory"]);
}

#[test]
fn plain_cleanups_that_never_ran_are_warnings() {
    let dir = temp();
    let mut plan = with_cleanup(creating(&["#"]));
    plan.step("check", |_| fail(0));
    drop(plan.lanes(3).keep_on_failure().report_dir(dir.path()).go());
    let ran = sweep(dir.path()).go();
    assert_eq!((ran.passed(), ran.warnings().len(), &*ran.sorted()), (true, 1, "1 1, 1 2, 1 3"));
    assert_says(&*ran, &["cleanup 'cleanup' (withheld) of plan/1 and 2 other lanes"]);
}

#[test]
fn a_sweep_follows_a_run_that_is_displaced_meanwhile() {
    let dir = temp();
    leave(&["old"], dir.path());
    let begun = sweep(dir.path());
    leave(&["new"], dir.path());
    assert_eq!(begun.go().trace, "1 old");
    assert_eq!(swept(dir.path()), "1 new");
}

#[test]
fn a_ledger_among_a_runs_artifacts_is_only_evidence() {
    let dir = temp();
    leave(&["a"], dir.path().join("run/artifacts/inner"));
    leave(&["b"], dir.path().join("artifacts"));
    with_cleanup(plan()).lanes(1).report_dir(dir.path().join("run")).go().assert_passed();
    assert_eq!(swept(dir.path()), "1 b");
}

#[test]
fn an_earlier_run_is_kept_until_it_is_swept() {
    let dir = temp();
    let prune = || creating(&["b"]).lanes(1).report_dir(dir.path()).keep_earlier(0).go().passed();
    let kept = || fs::read_dir(dir.path().join("earlier")).unwrap().count();
    leave(&["a"], dir.path());
    assert_eq!((prune(), prune(), kept()), (true, true, 1));
    assert_eq!(swept(dir.path()), "1 a");
    assert_eq!((prune(), kept()), (true, 0));

    // As after a kill in the middle of setting it aside.
    leave(&["c"], dir.path());
    for file in ["report.json", "events.jsonl"] {
        fs::remove_file(dir.path().join(file)).unwrap();
    }
    assert_eq!((prune(), prune(), kept()), (true, true, 1));
    assert_eq!(sweep(dir.path()).go().trace, "1 c");
}

#[test]
fn a_ledger_is_no_history_for_risk() {
    let dir = temp();
    leave(&["a"], dir.path());
    assert_eq!(risk::History::load(dir.path()).unwrap().unreadable().count(), 0);
}

#[test]
fn children_go_before_their_parents_and_the_setup_last() {
    /// It registers `<name> early`, runs its children, and registers `<name> late` meanwhile.
    fn nested<T: Send + Sync + 'static>(
        name: &'static str,
        children: Option<Plan<u64>>,
    ) -> Plan<T> {
        let mut plan = Plan::builder(name);
        plan.step("create", async move |cx| {
            cx.defer_removal(bucket(format!("{name} early"))).await?;
            let children = async { cx.run(children.ok_or("none")?.run([1])).await };
            let late = async {
                after(1).await;
                cx.defer_removal(bucket(format!("{name} late"))).await
            };
            let (_, late) = tokio::join!(children, late);
            late.and(pass(if name == "setup" { 0 } else { 99 }).await)
        });
        plan.build().unwrap()
    }

    let dir = temp();
    let parent = nested::<u64>("parent", Some(nested("child", Some(nested("grandchild", None)))));
    let run = parent.run([1]).setup(&nested("setup", None)).report_dir(dir.path());
    assert_eq!(run.abort_on(after(9)).go().trace, "");
    assert_eq!(
        swept(dir.path()),
        "1 grandchild late, 2 grandchild early, 3 child late, 4 child early, \
         5 parent late, 6 parent early, 7 setup late, 8 setup early"
    );
}

#[test]
fn a_context_that_outlives_its_removal_holds_up_no_other() {
    let dir = temp();
    leave(&["older"], dir.path());
    leave(&["clingy"], dir.path());
    assert_eq!(swept(dir.path()), "1 older");
}

#[test]
fn a_sweep_can_run_as_child_lanes_and_keeps_its_warnings() {
    let dir = temp();
    let mut kept = with_cleanup(creating(&["a"]));
    kept.step("check", |_| fail(0));
    drop(kept.lanes(1).keep_on_failure().report_dir(dir.path()).go());
    let (mut plan, folder) = (plan(), dir.path().to_owned());
    plan.step("sweep", move |cx| cx.run(sweep(folder)));
    let ran = plan.go();
    assert_eq!((&*ran.trace, ran.passed()), ("1 a", true));
    assert_says(list(ran.warnings()), &["'cleanup'"]);
}

#[test]
fn a_temporary_folder_stays_for_as_long_as_a_removal_may_need_it() {
    for is_the_setups in [false, true] {
        let (dir, made) = (temp(), std::sync::Arc::new(std::sync::OnceLock::new()));
        let (mut setup, mut plan) = (Plan::<()>::builder("setup"), plan());
        let (one, other) = (made.clone(), made.clone());
        setup.step("folder", async move |cx| {
            let folder = cx.temp_dir().await?;
            is_the_setups.then(|| one.set(folder));
            Ok(())
        });
        plan.step("create", async move |cx| {
            let _ = other.set(cx.temp_dir().await?);
            cx.defer_removal(bucket("locked")).await
        });
        let ran = plan.lanes(1).setup(&setup.build().unwrap()).report_dir(dir.path()).go();
        assert_says(&ran.report, &["it is left for a sweep", "temporary folder"]);
        let folder = made.get().unwrap();
        assert!(folder.is_dir());
        assert!(!sweep(dir.path()).go().passed() && folder.is_dir());

        fs::write(dir.path().join(LEDGER), ledger(dir.path()).replace("locked", "open")).unwrap();
        assert_eq!((&*swept(dir.path()), folder.exists()), ("1 open", false));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_kept_run_holds_no_file_open() {
    let dir = temp();
    leave(&["a"], dir.path());
    let open = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let mut open = open.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    assert_eq!(open.find(|file| file.starts_with(dir.path())), None);
}
