//! Faults that random scenarios have found, each cut down to the behaviour that it is about.

use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use laneway::{
    CleanupStatus, EventKind, Monitor, Origin, Plan, Report, Retry, Run, Status, StepError, Stop,
    bail,
};
use serde_json::to_value;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

async fn finish(run: Run) -> Report {
    timeout(SECOND * 3600, run).await.expect("the run hung")
}

#[tokio::test(start_paused = true)]
async fn a_hook_whose_cleanup_always_fails_does_not_run_for_ever() {
    let mut plan = Plan::<u8>::builder("plan");
    plan.cleanup_timeout(SECOND * 60).step("fail", async |_| -> Result<(), _> { bail!("down") });
    plan.snapshot("debug pod", async |cx, _| {
        cx.defer("delete pod", async |cx| {
            cx.defer("delete volume", |_| pending());
            pending().await
        });
        Ok(())
    });
    let report = finish(plan.build().unwrap().run([0])).await;

    let lane = &report.lanes()[0];
    let cleanups: Vec<_> = lane.cleanups().iter().map(|cleanup| cleanup.status()).collect();
    assert_eq!(cleanups, [CleanupStatus::Failed; 2]);
    assert_eq!(lane.snapshots().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_skips_during_the_snapshot_of_a_cancel_is_skipped() {
    let mut plan = Plan::<u8>::builder("plan");
    plan.step("skip", async |_| -> Result<(), _> {
        sleep(SECOND * 2).await;
        Err(StepError::skip_lane("not here"))
    });
    plan.snapshot("slow", async |_, _| {
        sleep(SECOND * 5).await;
        Ok(())
    });
    let run = plan.build().unwrap().run([0]).snapshot_on_cancel().cancel_on(sleep(SECOND));
    let report = finish(run).await;

    let lane = &report.lanes()[0];
    assert_eq!((lane.status(), lane.skip_reason()), (Status::Skipped, Some("not here")));
}

#[tokio::test(start_paused = true)]
async fn a_skip_ends_a_lane_that_kept_going_after_its_monitor_failed() {
    let mut plan = Plan::<u8>::builder("plan");
    plan.step("skip", async |cx| -> Result<(), _> {
        cx.monitor(Monitor::new("writes").keep_going(), async |_| bail!("down"));
        sleep(SECOND).await;
        Err(StepError::skip_lane("not here"))
    });
    plan.step("next", async |_| Ok(()));
    let report = finish(plan.build().unwrap().run([0])).await;

    let lane = &report.lanes()[0];
    assert_eq!(lane.status(), Status::Failed);
    assert_eq!(lane.step("next").unwrap().status(), Status::NotRun);
}

#[tokio::test(start_paused = true)]
async fn no_step_starts_after_a_failure_because_a_sibling_spent_the_budget() {
    let hooked = Arc::new(AtomicBool::new(false));
    let mut plan = Plan::<Arc<AtomicBool>>::builder("plan");
    plan.step("spin", async |_| {
        for _ in 0..1000 {
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    })
    .timeout(Duration::ZERO);
    plan.step("sibling", async |cx| {
        cx.note(if cx.target().load(Ordering::Relaxed) { "late" } else { "in time" });
        Ok(())
    })
    .needs_nothing();
    plan.snapshot("hook", |cx, _| {
        cx.target().store(true, Ordering::Relaxed);
        async { Ok(()) }
    });
    let report = finish(Run::new("run").named_lanes(&plan.build().unwrap(), [("a", hooked)])).await;

    let lane = &report.lanes()[0];
    assert_eq!(lane.status(), Status::Failed);
    assert!(lane.notes().iter().all(|note| note.text() != "late"), "{lane:?}");
}

#[tokio::test(start_paused = true)]
async fn a_monitor_that_keeps_going_has_its_first_probe_captured_before_the_next_step() {
    let mut plan = Plan::<u8>::builder("plan");
    plan.step("watch", async |cx| {
        cx.monitor(Monitor::new("writes").keep_going(), async |_| bail!("down"));
        Ok(())
    });
    plan.step("next", async |cx| {
        cx.mark("next");
        Ok(())
    });
    plan.snapshot("hook", async |cx, _| {
        cx.mark("hook");
        Ok(())
    });
    let report = finish(plan.build().unwrap().run([0])).await;

    let marks: Vec<_> = report.lanes()[0].marks().iter().map(|mark| mark.name()).collect();
    assert_eq!(marks, ["hook", "next"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_counts_until_the_good_probe_really_starts() {
    const MS: Duration = Duration::from_millis(1);
    let mut plan = Plan::<u8>::builder("plan");
    plan.step("watch", async |cx| {
        let probes = Arc::new(AtomicU32::new(0));
        // Two probes and the least gap between them use up the budget, and the next gap passes it.
        let monitor = Monitor::new("writes").every(Duration::ZERO).outage_budget(MS * 3);
        cx.monitor(monitor, async move |_| {
            sleep(MS).await;
            if probes.fetch_add(1, Ordering::Relaxed) >= 2 { Ok(()) } else { bail!("down") }
        });
        sleep(MS * 10).await;
        Ok(())
    });
    let report = finish(plan.build().unwrap().run([0])).await;

    assert_eq!(report.failure().map(|failure| failure.origin()), Some(Origin::Monitor));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_fails_for_an_unanswered_child_names_the_deepest_cause() {
    let mut node = Plan::<u8>::builder("node");
    node.step("boot", async |_| -> Result<(), _> { bail!("no quota") });
    let (node, mut pool) = (node.build().unwrap(), Plan::<u8>::builder("pool"));
    pool.step("nodes", async move |cx| cx.run(node.run([0])).await);
    let (pool, mut plan) = (pool.build().unwrap(), Plan::<u8>::builder("cluster"));
    plan.step("pools", async move |cx| match cx.attempt() {
        1 => cx.run(pool.run([0])).await,
        _ => bail!("a known fault"),
    })
    .retry(Retry::attempts(2))
    .known_failure("it is known", |_| true);
    let report = finish(plan.build().unwrap().run([0])).await;

    let message = report.failure().unwrap().message();
    assert!(message.ends_with("has not passed since: no quota"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_child_is_the_first_failure_if_its_parents_retry_is_skipped() {
    let mut pool = Plan::<u8>::builder("pool");
    pool.step("scale", async |_| -> Result<(), _> { bail!("no quota") });
    let (pool, mut plan) = (pool.build().unwrap(), Plan::<u8>::builder("cluster"));
    plan.step("pools", async move |cx| match cx.attempt() {
        1 => cx.run(pool.run([0])).await,
        _ => Err(StepError::skip_step("no pool is left")),
    })
    .retry(Retry::attempts(2));
    let report = finish(plan.build().unwrap().run([0])).await;

    let first = report.failure().unwrap();
    assert_eq!((first.name(), first.message()), ("scale", "no quota"), "{report}");
    assert!(report.superseded().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_while_a_step_is_being_stopped_blames_that_step() {
    for is_known in [false, true] {
        let mut plan = Plan::<u8>::builder("plan");
        plan.lane_timeout(SECOND * 5).step("skipped", async |_| Ok(())).when(|_| Ok(false));
        plan.step("soft", |_| pending::<Result<(), _>>())
            .timeout(SECOND)
            .grace(SECOND * 10)
            .known_failure("it hangs", move |_| is_known)
            .keep_going();
        plan.step("last", async |_| Ok(()));
        let report = finish(plan.build().unwrap().run([0])).await;

        let lane = &report.lanes()[0];
        assert_eq!(lane.step("skipped").unwrap().status(), Status::Skipped);
        let last = lane.failures().last().unwrap();
        let message = "the lane's timeout of 5s passed while the step was being stopped";
        assert_eq!((last.name(), last.message()), ("soft", message));
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_was_held_back_ends_once_when_an_ancestor_is_skipped() {
    let mut node = Plan::<u8>::builder("node");
    node.step("boot", async |_| -> Result<(), _> {
        sleep(SECOND * 2).await;
        bail!("no quota")
    })
    .exclusive(|_| "quota");
    let (node, mut pool) = (node.build().unwrap(), Plan::<u8>::builder("pool"));
    pool.step("nodes", async move |cx| cx.run(node.run(0..2).max_failures(1, Stop::Drain)).await);
    // The nodes run on meanwhile, and hear of the skip afterwards.
    pool.snapshot("slow", async |_, _| {
        sleep(SECOND * 5).await;
        Ok(())
    });
    let (pool, mut plan) = (pool.build().unwrap(), Plan::<u8>::builder("cluster"));
    plan.step("pools", async move |cx| cx.run(pool.run([0])).await)
        .timeout(SECOND)
        .known_failure("it is slow", |_| true);
    let (folder, (ends, ended)) = (TempDir::new().unwrap(), mpsc::channel());
    let run = plan.build().unwrap().run([0]).report_dir(folder.path()).observe(move |event| {
        if let EventKind::LaneFinished(lane) = event.kind()
            && lane.id().name().ends_with("nodes/1")
        {
            ends.send(lane.status()).unwrap();
        }
    });
    let report = finish(run).await;

    assert_eq!(ended.try_iter().collect::<Vec<_>>(), [Status::NotRun], "{report}");
    let replayed = Report::load(folder.path().join("events.jsonl")).unwrap();
    assert_eq!(to_value(replayed).unwrap()["lanes"], to_value(report).unwrap()["lanes"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_being_stopped_may_start_another_during_a_second_snapshot() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }
    let mut plan = Plan::<u8>::builder("plan");
    plan.snapshot("slow", async |_, _| {
        sleep(SECOND * 2).await;
        Ok(())
    });
    plan.step("watch", async |cx| {
        let own = cx.clone();
        cx.spawn("starter", async move {
            sleep(SECOND * 3).await;
            own.spawn("late", pending());
            Ok(())
        });
        cx.spawn("brittle", async {
            let _guard = PanicsOnDrop;
            pending().await
        });
        Ok(())
    });
    plan.step("fail", async |_| -> Result<(), _> { bail!("down") });
    let report = finish(plan.build().unwrap().run([0])).await;
    let failed: Vec<_> = report.lanes()[0].failures().map(|it| it.name()).collect();
    assert_eq!(failed, ["fail", "brittle"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_counts_though_its_rerun_was_joined_to_a_later_one_first() {
    let night = |error: fn() -> StepError| {
        let mut plan = Plan::<u8>::builder("plan");
        plan.step("create", async |_| Ok(()));
        plan.step("check", async move |_| Err::<(), _>(error()))
            .known_failure("a known bug", |failure| failure.message() == "bug 7");
        plan.build().unwrap().run([0])
    };
    let first = finish(night(|| "down".into())).await;
    let second = finish(night(|| "bug 7".into()).rerun(&first)).await;
    let third = finish(night(|| StepError::skip_step("away")).rerun(&second)).await;
    assert!(!first.clone().with_rerun(third.clone()).unwrap().passed());
    let joined = first.with_rerun(second.with_rerun(third).unwrap()).unwrap();
    assert_eq!((joined.passed(), joined.lanes()[0].status()), (true, Status::Flaky), "{joined}");
}
