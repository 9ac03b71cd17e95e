//! A failure stands until something answers it.

use crate::support::*;

type Step = fn(Cx) -> StepResult;

const PASSES: Step = |_| Ok(());
const FAILS: Step = |_| bail!("boom");
const IS_KNOWN: Step = |_| bail!("bug 7");
const SKIPS_STEP: Step = |_| Err(StepError::skip_step("no"));
const SKIPS_LANE: Step = |_| Err(StepError::skip_lane("no"));

fn is_bug_7(failure: &Failure) -> bool {
    failure.message() == "bug 7"
}

/// A lane of the plan, then one that passes, so that the run has always tested something.
fn beside_a_pass(plan: PlanBuilder<u64>) -> Run {
    let mut sound = Plan::builder("sound");
    sound.step("a", |_| pass(0));
    plan.lanes(1).lanes(&sound.build().unwrap(), [2])
}

fn outcome(report: &Report) -> (Status, bool) {
    (report.lanes()[0].status(), report.passed())
}

/// The outcome of a step that fails and then is `next`: in a step's retry, a lane's, and a rerun.
fn after_a_failure(next: Step) -> [(Status, bool); 3] {
    let run = |first: Step, attempts, lane_attempts| {
        let mut plan = plan();
        plan.retry_lane(retry(lane_attempts, 1));
        plan.step("a", async move |cx| if tally("a") == 1 { first(cx) } else { next(cx) })
            .retry(retry(attempts, 1))
            .known_failure("known", is_bug_7);
        beside_a_pass(plan)
    };
    let failed = run(FAILS, 1, 1).go().report;
    let rerun = run(next, 1, 1).rerun(&failed).go().report;
    let own_verdict = rerun.passed();
    let joined = failed.with_rerun(rerun).unwrap();
    assert_eq!(own_verdict, joined.passed());
    [outcome(&run(FAILS, 2, 1).go()), outcome(&run(FAILS, 1, 2).go()), outcome(&joined)]
}

#[test]
fn a_later_pass_of_the_same_step_answers_its_failure() {
    assert_eq!(after_a_failure(PASSES), [(Status::Flaky, true); 3]);
}

#[test]
fn a_later_known_failure_of_the_same_step_answers_its_failure() {
    assert_eq!(after_a_failure(IS_KNOWN), [(Status::Flaky, true); 3]);
}

#[test]
fn a_later_skip_of_the_step_answers_nothing() {
    assert_eq!(after_a_failure(SKIPS_STEP), [(Status::Failed, false); 3]);
}

#[test]
fn a_later_skip_of_the_lane_answers_nothing() {
    assert_eq!(after_a_failure(SKIPS_LANE), [(Status::Failed, false); 3]);
}

#[test]
fn a_condition_that_turns_false_answers_nothing() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1));
    plan.step("a", |_| fail(0)).when(|cx| Ok(cx.lane_attempt() == 1));
    plan.step("b", |_| pass(0));
    assert_eq!(outcome(&plan.go()), (Status::Failed, false));
}

#[test]
fn a_try_that_ends_before_the_failed_step_answers_nothing() {
    for ends in [SKIPS_LANE, IS_KNOWN] {
        let mut plan = plan();
        plan.retry_lane(retry(2, 1));
        plan.step("a", async move |cx| if cx.lane_attempt() == 1 { Ok(()) } else { ends(cx) })
            .known_failure("known", is_bug_7);
        plan.step("b", |_| fail(0));
        assert_eq!(outcome(&beside_a_pass(plan).go()), (Status::Failed, false));
    }
}

#[test]
fn a_sibling_that_ends_the_lane_during_a_backoff_answers_nothing() {
    for ends in [SKIPS_LANE, IS_KNOWN] {
        let mut plan = plan();
        plan.step("a", |_| fail(0)).retry(retry(3, 2));
        plan.step("b", async move |cx| pass(1).await.and_then(|()| ends(cx)))
            .needs_nothing()
            .known_failure("known", is_bug_7);
        assert_eq!(outcome(&beside_a_pass(plan).go()), (Status::Failed, false));
    }
}

#[test]
fn a_known_failure_and_a_failed_hook_fail_nothing() {
    let mut plan = plan();
    plan.snapshot("hook", |_, _| fail(0));
    plan.step("a", async |cx| IS_KNOWN(cx)).known_failure("known", is_bug_7);
    assert_eq!(outcome(&plan.go()), (Status::Skipped, true));
}

#[test]
fn a_rehearsed_failure_fails_nothing() {
    let mut plan = plan();
    plan.step("a", |_| pass(0));
    assert_eq!(outcome(&plan.build().unwrap().rehearse(|_| 1).go()), (Status::Passed, true));
}

/// Starts something beside the steps, which fails if it is told to.
type Starter = fn(&Cx, bool);

async fn fail_if(fails: bool) -> StepResult {
    if fails { fail(1).await } else { pass(1).await }
}

const TASK: Starter = |cx, fails| drop(cx.spawn("task", fail_if(fails)));
const MONITOR: Starter = |cx, fails| drop(cx.monitor(Monitor::new("m"), move |_| fail_if(fails)));
const CLEANUP: Starter = |cx, fails| cx.defer("cleanup", move |_| fail_if(fails));

/// What `start` starts fails in the first try. In a later one, its step runs only if `starts`, and
/// the last step is `last`.
fn with_background(start: Starter, starts: bool, last: Step, is_rerun: bool) -> PlanBuilder<u64> {
    let is_first = move |cx: &Cx| cx.lane_attempt() == 1 && !is_rerun;
    let mut plan = plan();
    plan.step("start", async move |cx| Ok(start(&cx, is_first(&cx))))
        .when(move |cx| Ok(starts || is_first(cx)));
    plan.step("wait", |_| pass(5));
    plan.step("last", async move |cx| if is_first(&cx) { Ok(()) } else { last(cx) })
        .known_failure("known", is_bug_7);
    plan
}

const LATER_TRIES: [(bool, Step, (Status, bool)); 4] = [
    (true, PASSES, (Status::Flaky, true)),
    (false, PASSES, (Status::Failed, false)),
    (true, SKIPS_LANE, (Status::Failed, false)),
    (true, IS_KNOWN, (Status::Failed, false)),
];

#[test]
fn a_task_or_monitor_is_answered_by_a_retry_that_starts_it_and_passes_to_its_end() {
    for start in [TASK, MONITOR] {
        for (starts, last, expected) in LATER_TRIES {
            let mut plan = with_background(start, starts, last, false);
            plan.retry_lane(retry(2, 1));
            assert_eq!(outcome(&beside_a_pass(plan).go()), expected);
        }
    }
}

#[test]
fn a_task_monitor_or_cleanup_is_answered_by_a_rerun_that_starts_it_and_passes_to_its_end() {
    for start in [TASK, MONITOR, CLEANUP] {
        for (starts, last, expected) in LATER_TRIES {
            let run = |is_rerun| beside_a_pass(with_background(start, starts, last, is_rerun));
            let failed = run(false).go().report;
            let rerun = run(true).rerun(&failed).go().report;
            assert_eq!(rerun.passed(), expected.1);
            assert_eq!(outcome(&failed.with_rerun(rerun).unwrap()), expected);
        }
    }
}

#[test]
fn a_try_in_which_a_known_failure_excuses_a_tasks_wait_does_not_answer_for_that_task() {
    for (known, leaves_out, is_answered) in
        [("start", false, false), ("last", true, false), ("last", false, true)]
    {
        let run = |is_first: fn(&Cx) -> bool, tries| {
            let end = move |cx: &Cx, step| Ok(ensure!(is_first(cx) || step != known, "bug 7"));
            let mut plan = plan();
            plan.retry_lane(retry(tries, 1));
            let start = plan.step("start", async move |cx| {
                let (own, due) = (cx.clone(), now() + if is_first(&cx) { 99.0 } else { 3.0 });
                cx.spawn("t", async move {
                    Ok(own.wait("it", secs(9)).until(async || Ok(now() >= due)).await?)
                });
                pass(1).await.and(end(&cx, "start"))
            });
            start.known_failure("known", is_bug_7).keep_going();
            let last = plan.step("last", async move |cx| end(&cx, "last"));
            let last = last.known_failure("known", is_bug_7).keep_going().handle();
            leaves_out.then(|| plan.step("more", |_| pass(0)).needs(last));
            plan.step("optional", |_| pass(0)).when(|_| Ok(false));
            plan.lanes(1)
        };
        let rerun = run(|_| false, 1).rerun(&run(|_| true, 1).go());
        for run in [run(|cx| cx.lane_attempt() == 1, 2), rerun] {
            let ran = run.go();
            assert_eq!(ran.passed(), is_answered, "{known} {leaves_out}");
            // A later release must know a step that was left out by these words.
            let reason = ran.first().step("more").and_then(|step| step.skip_reason());
            let words = "it needs a step that has a known failure: known";
            assert_eq!(reason, leaves_out.then_some(words));
        }
    }
}

#[test]
fn only_a_parent_that_passes_later_answers_for_its_earlier_children() {
    let retried = |second: Step| {
        let mut plan = plan();
        plan.step("kids", async move |cx| {
            let (work, lanes) = if cx.attempt() == 1 { (FAILS, [1]) } else { (second, [2]) };
            cx.run(child(async move |cx| work(cx)).build().unwrap().run(lanes)).await
        })
        .retry(retry(2, 1));
        outcome(&beside_a_pass(plan).go())
    };
    assert_eq!(retried(PASSES), (Status::Flaky, true));
    assert_eq!(retried(SKIPS_LANE), (Status::Failed, false));
}

#[test]
fn a_parents_own_known_failure_does_not_answer_for_its_children() {
    let mut plan = plan();
    plan.step("kids", async |cx| match cx.attempt() {
        1 => cx.run(child(|_| fail(0)).lanes(1)).await,
        _ => IS_KNOWN(cx),
    })
    .retry(retry(2, 1))
    .known_failure("known", is_bug_7);
    assert!(!beside_a_pass(plan).go().passed());
}

#[test]
fn a_lane_that_is_cancelled_while_a_retry_is_due_stays_cancelled() {
    for (attempts, lane_attempts) in [(2, 1), (1, 2)] {
        let mut plan = plan();
        plan.retry_lane(retry(lane_attempts, 9));
        plan.step("a", |_| fail(0)).retry(retry(attempts, 9));
        assert_eq!(outcome(&plan.lanes(1).cancel_on(after(1)).go()), (Status::Cancelled, false));
    }
}

#[test]
fn the_journal_the_stored_report_and_a_merge_agree_with_the_run() {
    let run = || {
        let mut plan = plan();
        plan.step("a", async |cx| if cx.attempt() == 1 { FAILS(cx) } else { SKIPS_STEP(cx) })
            .retry(retry(2, 1));
        beside_a_pass(plan)
    };
    let folder = tempfile::tempdir().unwrap();
    let live = run().report_dir(folder.path()).go().report;
    let load = |file| Report::load(folder.path().join(file)).unwrap();
    let merged = Report::merge([1, 2].map(|shard| run().shard(shard, 2).go().report)).unwrap();
    for report in [live, load("report.json"), load("events.jsonl"), merged] {
        let status = report.lane("plan", "1").unwrap().status();
        assert_eq!((status, report.verdict()), (Status::Failed, Verdict::Failed));
    }
}

#[test]
fn a_panic_in_a_steps_drop_is_never_its_known_failure() {
    let mut plan = plan();
    plan.step("a", |_| {
        let bomb = Bomb;
        std::future::poll_fn(move |_| {
            let _held = &bomb;
            std::task::Poll::Ready(Ok(()))
        })
    })
    .known_failure("known", |_| true);
    assert_eq!(outcome(&beside_a_pass(plan).go()), (Status::Failed, false));
}

#[test]
fn an_output_that_waits_for_aborted_children_is_dropped_under_a_guard() {
    let mut plan = plan();
    plan.step("kids", async |cx| {
        let kids = child(async |cx| {
            cx.defer("slow", |_| pass(9));
            pass(9).await
        });
        let _ = tokio::time::timeout(secs(1), cx.run(kids.lanes(1))).await;
        Ok(Bomb)
    });
    assert_eq!(outcome(&plan.lanes(1).abort_on(after(2)).go()), (Status::Failed, false));
}

#[test]
fn a_childs_failure_stands_when_reruns_are_joined_to_each_other_first() {
    let run = |inner: Step, shard: Option<usize>| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            cx.run(child(async move |cx| inner(cx)).lanes(1)).await?;
            IS_KNOWN(cx)
        })
        .known_failure("known", is_bug_7);
        let run = plan.lanes(1);
        if let Some(index) = shard { run.shard(index, 2) } else { run }
    };
    let shards = [1, 2].map(|index| run(|_| Ok(()), Some(index)).go().report);
    let failed = run(FAILS, None).rerun(&Report::merge(shards.clone()).unwrap()).go().report;
    let skipped = run(SKIPS_STEP, None).rerun(&failed).go().report;
    let all = Report::merge_with_reruns(shards.into_iter().chain([failed, skipped])).unwrap();
    assert_eq!(all.verdict(), Verdict::Failed);
}

#[test]
fn an_inner_runs_refusal_stands_though_its_step_is_cancelled_before_it_can_say_so() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let _ = cx.run(child(|_| pass(0)).lanes(0)).await;
        hang("a").await
    });
    assert_eq!(outcome(&plan.lanes(1).cancel_on(after(1)).go()), (Status::Failed, false));
}

#[test]
fn an_empty_list_fails_a_run_that_is_stopped_before_its_other_lists_have_come() {
    let mut plan = plan();
    plan.step("a", |_| pass(0));
    let plan = plan.build().unwrap();
    let run = Run::new("lists").lanes_from(&plan, async |_| Ok([]));
    let run = run.lanes_from(&plan, async |_| pass(60).await.map(|()| [1]));
    assert_says(run.cancel_on(after(5)).go().message(), &["is empty"]);
}

#[test]
fn children_that_passed_count_as_tested_though_their_parent_then_skips() {
    let (mut child, mut plan) = (Plan::<u64>::builder("child"), plan());
    child.step("a", |_| pass(1));
    let child = child.build().unwrap();
    plan.step("children", async move |cx| cx.run(child.run([1])).await);
    plan.step("more", async |_| StepResult::<()>::Err(StepError::skip_lane("no GPU")));
    plan.go().assert_passed();
}

#[test]
fn a_child_that_runs_again_must_answer_its_own_failure() {
    for (next, passes) in [(PASSES, true), (SKIPS_STEP, false), (SKIPS_LANE, false)] {
        let run = |first: Step, attempts, lane_attempts| {
            let mut plan = plan();
            plan.retry_lane(retry(lane_attempts, 1));
            plan.step("kids", async move |cx| {
                let work = if tally("kids") == 1 { first } else { next };
                let kids = child(async move |cx| if *cx.target() == 1 { work(cx) } else { Ok(()) });
                cx.run(kids.lanes(2)).await
            })
            .retry(retry(attempts, 1));
            plan.lanes(1)
        };
        let rerun = run(next, 1, 1).rerun(&run(FAILS, 1, 1).go());
        let of_rerun = run(next, 1, 1).rerun(&rerun.go());
        for run in [run(FAILS, 2, 1), run(FAILS, 1, 2), run(FAILS, 3, 1), of_rerun] {
            let ran = run.go();
            assert_eq!(ran.passed(), passes, "{}", ran.report);
            (!passes).then(|| assert_says(ran.message(), &["a skip does not answer"]));
        }
    }
}

#[test]
fn a_step_that_runs_on_each_resume_may_skip_only_once_it_has_answered() {
    for (second, passes) in [(PASSES, true), (SKIPS_STEP, false)] {
        let state = tempfile::tempdir().unwrap();
        let run = |connect: Step, next: Step| {
            let mut plan = plan();
            plan.step("connect", async move |cx| connect(cx)).rerun_on_resume();
            plan.step("next", async move |cx| next(cx));
            plan.lanes(1).resume(state.path()).go().passed()
        };
        let all = [run(FAILS, PASSES), run(second, FAILS), run(SKIPS_STEP, PASSES)];
        assert_eq!(all, [false, false, passes]);
    }
}

#[test]
fn a_child_whose_own_name_has_a_number_is_known_again_in_any_order() {
    const ORDERS: [[&str; 2]; 2] = [["node", "node #2"], ["node #2", "node"]];
    let run = |tries: Vec<([&'static str; 2], Step)>| {
        let (mut plan, attempts) = (plan(), tries.len() as u32);
        plan.step("kids", move |cx| {
            let (names, work) = tries[cx.attempt() as usize - 1];
            let kids = child(async move |cx| if *cx.target() == 1 { work(cx) } else { Ok(()) });
            let lanes = names.map(|name| (name, u64::from(name == "node #2")));
            cx.run(Run::new("kids").named_lanes(&kids.build().unwrap(), lanes))
        })
        .retry(retry(attempts, 1));
        plan.lanes(1)
    };
    for (first, second) in [(0, 1), (1, 0), (1, 1)].map(|(a, b)| (ORDERS[a], ORDERS[b])) {
        let folder = tempfile::tempdir().unwrap();
        run(vec![(first, FAILS)]).report_dir(folder.path()).go();
        // A later release must read the field by this name.
        let stored = std::fs::read_to_string(folder.path().join("report.json")).unwrap();
        assert_says(stored, &[r#""own_numbers":1"#]);
        for (next, passes) in [(PASSES, true), (SKIPS_LANE, false)] {
            assert_eq!(run(vec![(first, FAILS), (second, next)]).go().passed(), passes);
            for file in ["report.json", "events.jsonl"] {
                let failed = Report::load(folder.path().join(file)).unwrap();
                assert_eq!(run(vec![(second, next)]).rerun(&failed).go().passed(), passes);
            }
        }
    }
}

#[test]
fn children_with_like_names_answer_only_their_own_failures() {
    // The second child fails once and then is `next`, and the first is `other` throughout.
    let passes = |calls: &'static [&'static [&str]], other: Step, next: Step, is_rerun: bool| {
        let run = |first: Step, attempts| {
            let mut plan = plan();
            plan.step("kids", async move |cx| {
                let mut works = [other, if cx.attempt() == 1 { first } else { next }].into_iter();
                let mut kids = Plan::<Step>::builder("child");
                let parent = cx.clone();
                kids.step("first", |_| pass(0));
                kids.step("work", async move |kid| kid.target()(parent));
                let kids = kids.build()?;
                for names in calls {
                    let lanes: Vec<_> = names.iter().copied().zip(&mut works).collect();
                    cx.run(Run::new("kids").named_lanes(&kids, lanes)).await?;
                }
                Ok(())
            })
            .retry(retry(attempts, 1));
            plan.lanes(1)
        };
        match is_rerun {
            true => run(next, 1).rerun(&run(FAILS, 1).go()).go().passed(),
            false => run(FAILS, 2).go().passed(),
        }
    };
    const NAMES: [&[&[&str]]; 3] =
        [&[&["node #1", "node #2"]], &[&["node", "node #2"]], &[&["x"], &["x"]]];
    for calls in NAMES {
        for is_rerun in [false, true] {
            assert!(passes(calls, SKIPS_STEP, PASSES, is_rerun), "{calls:?}");
            assert!(!passes(calls, PASSES, SKIPS_STEP, is_rerun), "{calls:?}");
        }
    }
}

#[test]
fn a_grandchild_is_known_again_though_its_parents_plan_has_the_same_name() {
    let mut plan = plan();
    plan.step("kids", async |cx| {
        let work = if cx.attempt() == 1 { FAILS } else { SKIPS_STEP };
        let inner = async move |cx: Cx| if *cx.target() == 1 { work(cx) } else { Ok(()) };
        cx.run(child(async move |cx| cx.run(child(inner).lanes(2)).await).lanes(1)).await
    })
    .retry(retry(2, 1));
    assert_says(plan.go().message(), &["a skip does not answer"]);
}
