//! Keyed locks and a step's concurrency, alone and crossed with everything else.

use crate::support::*;

/// Logs the lane's number, and passes some seconds later.
async fn hold(cx: Cx, seconds: u64) -> StepResult {
    log(cx.target());
    pass(seconds).await
}

/// Adds a lane `plan/1` to the run whose step asks for `key` at that time, and logs `rival`.
fn with_rival(holder: PlanBuilder<u64>, at: u64) -> Run {
    let mut rival = Plan::builder("rival");
    rival.step("delay", move |_| pass(at));
    rival.step("take", |_| say("rival")).exclusive(|_| "key");
    holder.lanes(1).lanes(&rival.build().unwrap(), [1])
}

/// Runs lane `plan/1` while lane `hog/9` holds `key` for the first ten seconds.
fn behind_hog(waiter: PlanBuilder<u64>) -> Run {
    let mut hog = Plan::builder("hog");
    hog.step("hogging", |_| pass(10)).exclusive(|_| "key");
    hog.build().unwrap().run([9]).lanes(&waiter.build().unwrap(), [1])
}

#[test]
fn only_lanes_with_the_same_key_take_turns() {
    let mut plan = plan();
    plan.step("a", |cx| hold(cx, 2)).exclusive(|lane| format!("key {}", lane % 2));
    assert_eq!(plan.lanes(5).go().sorted(), "0 1, 0 2, 2 3, 2 4, 4 5");
}

#[test]
fn readers_share_a_key_across_plans_but_do_not_overtake_a_waiting_writer() {
    let (mut readers, mut writers) = (plan(), Plan::builder("writers"));
    for plan in [&mut readers, &mut writers] {
        plan.step("arrive", |cx| pass(*cx.target()));
    }
    readers.step("read", |cx| hold(cx, 10)).shared(|_| "key");
    writers.step("write", |cx| hold(cx, 10)).exclusive(|_| "key");
    let run = readers.build().unwrap().run([1, 2, 4, 5]).lanes(&writers.build().unwrap(), [3, 6]);
    assert_eq!(run.go().sorted(), "1 1, 2 2, 12 3, 22 4, 22 5, 32 6");
}

#[test]
fn readers_go_ahead_when_the_writer_before_them_gives_up() {
    let (mut readers, mut writer) = (plan(), Plan::builder("writer"));
    for plan in [&mut readers, &mut writer] {
        plan.step("arrive", |cx| pass(*cx.target()));
    }
    readers.step("read", |cx| hold(cx, 10)).shared(|_| "key");
    writer.lane_timeout(secs(5)).step("write", |cx| hold(cx, 10)).exclusive(|_| "key");
    let run = readers.build().unwrap().run([1, 3]).lanes(&writer.build().unwrap(), [2]);
    assert_eq!(run.go().trace, "1 1, 5 3");
}

#[test]
fn a_steps_concurrency_spans_the_run_and_limits_no_other_step() {
    let mut plan = plan();
    plan.step("narrow", |cx| hold(cx, 1)).concurrency(2);
    plan.step("wide", |_| pass(10));
    let plan = plan.build().unwrap();
    let ran = plan.run([1, 2, 3]).lanes(&plan, [4, 5]).go();
    assert_eq!((&*ran.sorted(), ran.secs()), ("0 1, 0 2, 1 3, 1 4, 2 5", 13.0));
}

#[test]
fn keys_in_opposite_orders_do_not_deadlock() {
    let mut plan = plan();
    plan.step("a", |_| pass(1))
        .exclusive(|lane| ["x", "y", "z"][*lane as usize % 3])
        .concurrency(2)
        .exclusive(|lane| ["y", "z", "x"][*lane as usize % 3]);
    let ran = plan.lanes(12).go();
    assert_eq!((ran.passed(), ran.secs()), (true, 12.0));
}

#[test]
fn a_repeated_key_merges_and_exclusive_wins() {
    let mut plan = plan();
    plan.step("a", |cx| hold(cx, 1)).shared(|_| "key").exclusive(|_| "key").shared(|_| "key");
    assert_eq!(plan.lanes(2).go().trace, "0 1, 1 2");
}

#[test]
fn steps_of_one_lane_take_turns_too() {
    let mut plan = plan();
    for name in ["a", "b"] {
        plan.step(name, move |_| work(name, 1)).needs_nothing().exclusive(|_| "key");
    }
    assert_eq!(plan.go().trace, "0 a, 1 a done, 1 b, 2 b done");
}

#[test]
fn a_key_or_slot_is_held_through_snapshot_grace_and_undo_but_not_the_backoff() {
    for slot in [false, true] {
        let mut plan = plan();
        plan.snapshot("h", |_, _| pass(2));
        let step = plan.step("a", async |cx| {
            if (*cx.target(), cx.attempt()) != (1, 1) {
                return hold(cx, 0).await;
            }
            cx.defer("undo", |_| pass(8));
            pass(99).await
        });
        let step = step.timeout(secs(1)).grace(secs(4)).retry(retry(2, 16));
        _ = if slot { step.concurrency(1) } else { step.exclusive(|_| "key") };
        assert_eq!(plan.lanes(2).go().trace, "15 2, 31 1");
    }
}

#[test]
fn a_key_is_held_through_a_final_snapshot_and_released_before_the_cleanups() {
    for panics in [false, true] {
        let mut plan = plan();
        plan.snapshot("h", |_, _| pass(2));
        plan.step("a", async move |cx| {
            cx.defer("slow", |_| pass(9));
            if panics { explode(2).await } else { fail(2).await }
        })
        .exclusive(|_| "key");
        assert_eq!(with_rival(plan, 1).go().trace, "4 rival");
    }
}

#[test]
fn a_sibling_that_passes_during_a_snapshot_unlocks_only_after_it() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| pass(5)).step("holder", |_| pass(3)).exclusive(|_| "key");
    plan.step("a", |_| fail(2)).needs_nothing();
    assert_eq!(with_rival(plan, 1).go().trace, "7 rival");
}

#[test]
fn a_lane_that_is_kept_on_failure_releases_its_locks() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.keep(cx.exclusive("key").await?);
        Ok(())
    });
    plan.step("b", |_| fail(2)).exclusive(|_| "other");
    plan.step("c", |_| pass(0));
    assert_eq!(with_rival(plan, 1).keep_on_failure().go().trace, "2 rival");
}

#[test]
fn a_lane_holds_no_key_during_its_own_backoff() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 9)).step("a", |_| fail(2)).exclusive(|_| "key");
    assert_eq!(with_rival(plan, 1).go().trace, "2 rival");
}

#[test]
fn a_false_condition_skips_the_queue() {
    let mut plan = plan();
    plan.step("a", |_| pass(0)).exclusive(|_| "key").when(|_| Ok(false));
    assert_eq!(behind_hog(plan).go().lanes()[1].duration(), secs(0));
}

#[test]
fn time_in_the_queue_counts_toward_neither_timeout_nor_within() {
    let mut plan = plan();
    plan.step("a", |_| pass(1))
        .exclusive(|_| "key")
        .timeout(secs(2))
        .retry(retry(2, 1).within(secs(2)));
    let ran = behind_hog(plan).go();
    ran.assert_passed();
    let lane = &ran.lanes()[1];
    assert_eq!(lane.step("a").unwrap().duration(), secs(1));
    let queue = &lane.activities()[0];
    assert_eq!((queue.kind(), queue.end()), (ActivityKind::Queue, Some(secs(10))));
}

#[test]
fn a_timeout_in_the_queue_names_the_key_and_its_holder() {
    let (mut declared, mut by_hand) = (plan(), plan());
    declared.lane_timeout(secs(3)).step("a", |_| say("started")).shared(|_| "key");
    by_hand.step("a", async |cx| Ok(drop(cx.exclusive("key").await?))).timeout(secs(3));
    for plan in [declared, by_hand] {
        let ran = behind_hog(plan).go();
        assert_eq!((&*failures(&ran.lanes()[1]), &*ran.trace), ("3 step 'a' timeout", ""));
        assert_eq!(steps(&ran.lanes()[1]), "failed");
        assert_says(ran.message(), &["'key'", "hog/9"]);
    }
}

#[test]
fn a_timeout_in_the_queue_for_a_slot_names_its_holder() {
    let mut plan = plan();
    plan.step("a", |_| pass(9)).concurrency(1);
    let ran = plan.lanes(2).timeout(secs(3)).go();
    assert_says(message(ran.lanes()[1].failure().unwrap()), &["slot", "plan/1"]);
}

#[test]
fn within_runs_out_in_the_queue_before_a_retry() {
    let mut plan = plan();
    plan.step("a", async |cx| if *cx.target() == 1 { fail(1).await } else { pass(20).await })
        .exclusive(|_| "key")
        .retry(retry(2, 1).within(secs(9)));
    let ran = plan.lanes(2).go();
    assert_eq!(ran.failures(), "1 step 'a' error (retry), 9 step 'a' timeout");
}

#[test]
fn a_queued_step_is_not_run_when_its_lane_stops() {
    let mut plan = plan();
    plan.step("queued", |_| say("started")).exclusive(|_| "key").grace(secs(99));
    plan.step("a", |_| fail(2)).needs_nothing();
    let plan_of_two = behind_hog(plan).go();
    assert_eq!(steps(&plan_of_two.lanes()[1]), "not run, failed");
    assert_eq!((plan_of_two.lanes()[1].duration(), &*plan_of_two.trace), (secs(2), ""));
}

#[test]
fn a_key_that_comes_free_during_the_waiters_snapshot_starts_nothing_and_is_not_lost() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| pass(20)).step("queued", |_| say("started")).exclusive(|_| "key");
    plan.step("a", |_| fail(2)).needs_nothing();
    let mut last = Plan::builder("last");
    last.step("take", |_| say("last")).exclusive(|_| "key");
    let ran = behind_hog(plan).lanes(&last.build().unwrap(), [1]).go();
    assert_eq!((&*ran.statuses(), ran.times("started").len()), ("passed, failed, passed", 0));
}

#[test]
fn cancellation_empties_the_queue_at_once_and_starts_nobody() {
    let mut plan = plan();
    plan.step("a", |cx| hold(cx, 99)).exclusive(|_| "key").grace(secs(5));
    let ran = plan.lanes(3).cancel_on(after(1)).go();
    assert_eq!((&*ran.trace, &*ran.statuses()), ("0 1", "cancelled, cancelled, cancelled"));
    assert_eq!((&*steps(&ran.lanes()[2]), ran.lanes()[2].duration()), ("not run", secs(1)));
}

#[test]
fn a_failure_that_cancels_the_run_hands_its_key_to_nobody() {
    let mut plan = plan();
    plan.step("a", async |cx| hold(cx, 1).await.and(fail(0).await)).exclusive(|_| "key");
    assert_eq!(plan.lanes(3).max_failures(1, Stop::Cancel).go().trace, "0 1");
}

#[test]
fn a_key_taken_by_hand_is_the_same_lock_and_is_released_at_its_drop() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let guard = cx.exclusive("key").await?;
        after(3).await;
        drop(guard);
        after(3).await;
        Ok(drop(cx.exclusive("key").await?))
    });
    let ran = with_rival(plan, 1).go();
    assert_eq!((&*ran.trace, ran.passed()), ("3 rival", true));
}

#[test]
fn a_guard_can_be_dropped_and_another_taken_in_one_poll() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        for key in ["key", "key", "other"] {
            drop(cx.exclusive(key).await?);
        }
        Ok(())
    });
    plan.lanes(2).go().assert_passed();
}

#[test]
fn a_guard_dropped_by_a_failing_step_is_held_through_the_snapshot() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| pass(5)).step("a", async |cx| {
        let _guard = cx.exclusive("key").await?;
        fail(2).await
    });
    assert_eq!(with_rival(plan, 1).go().trace, "7 rival");
}

#[test]
fn asking_for_a_key_while_holding_one_is_an_error() {
    async fn twice(cx: Cx) -> StepResult {
        let _guard = cx.exclusive("held").await?;
        Ok(drop(cx.exclusive("asked").await?))
    }
    let (mut declared, mut by_hand, mut cleanup) = (plan(), plan(), plan());
    declared.step("a", async |cx| Ok(drop(cx.exclusive("asked").await?))).shared(|_| "held");
    by_hand.step("a", twice);
    cleanup.step("a", async |cx| Ok(cx.defer("c", twice)));
    for plan in [declared, by_hand, cleanup] {
        let ran = plan.go();
        assert_says(ran.message(), &["held", "asked"]);
        assert!(ran.failure().unwrap().downcast_ref::<LockError>().is_some());
    }
}

#[test]
fn a_wait_for_a_key_can_be_given_up_and_ends_at_cancellation() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        assert!(tokio::time::timeout(secs(1), cx.exclusive("key")).await.is_err());
        say(cx.exclusive("key").await.is_ok()).await
    })
    .timeout(secs(3))
    .grace(secs(99));
    assert_eq!(behind_hog(plan).go().trace, "3 false");
}

#[test]
fn a_final_cleanup_queues_for_its_steps_key_even_in_a_cancelled_run() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("c", async |cx| {
            let _guard = cx.exclusive("key").await?;
            work("cleanup", 2).await
        });
        pass(99).await
    })
    .shared(|_| "key");
    assert_eq!(plan.lanes(2).cancel_on(after(1)).go().times("cleanup"), [1.0, 3.0]);
}

#[test]
fn a_cleanup_before_a_retry_is_lent_only_the_key_that_its_attempt_holds_exclusively() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        if cx.attempt() == 1 {
            for key in ["other", "read", "key"] {
                cx.defer(key, async move |cx| work(cx.exclusive(key).await.is_ok(), 1).await);
            }
        }
        flake(cx, 2).await
    })
    .exclusive(|_| "key")
    .shared(|_| "read")
    .retry(retry(2, 1));
    let ran = with_rival(plan, 1).go();
    assert_eq!((ran.times("true"), ran.times("false")), (vec![2.0], vec![3.0, 4.0]));
    assert_eq!(ran.times("rival"), [5.0]);
}

#[test]
fn a_hook_may_take_a_key_only_if_its_lane_holds_and_awaits_none() {
    for (sibling_key, expected) in
        [(None, "1 true"), (Some("own"), "1 false"), (Some("key"), "1 false")]
    {
        let mut plan = plan();
        plan.snapshot("h", async |cx, _| say(cx.exclusive("free").await.is_ok()).await);
        if let Some(key) = sibling_key {
            plan.step("sibling", |_| pass(5)).exclusive(move |_| key);
        }
        plan.step("a", |_| fail(1)).needs_nothing();
        assert_eq!(behind_hog(plan).go().trace, expected);
    }
}

#[test]
fn a_guard_that_escapes_its_lane_blocks_nobody() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(std::mem::forget(cx.exclusive("key").await?)));
    plan.step("b", |_| pass(2));
    with_rival(plan, 1).go().assert_passed();
}

#[test]
fn a_guard_that_is_kept_or_returned_is_lent_to_the_final_cleanups() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.keep(cx.exclusive("kept").await?)));
    plan.step("b", async |cx| Ok(cx.exclusive("returned").await?));
    plan.step("c", async |cx| {
        for key in ["kept", "returned"] {
            cx.defer(key, async move |cx| Ok(drop(cx.exclusive(key).await?)));
        }
        Ok(())
    });
    plan.go().assert_passed();
}

#[test]
fn a_kept_guard_is_held_through_the_cleanups_before_a_retry_and_lent_to_them() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.keep(cx.exclusive("key").await?);
        if cx.attempt() == 1 {
            cx.defer("undo", async |cx| work(cx.exclusive("key").await.is_ok(), 3).await);
        }
        flake(cx, 2).await
    })
    .retry(retry(2, 9));
    assert_eq!(with_rival(plan, 1).go().trace, "2 true, 5 true done, 5 rival");
}

#[test]
fn a_cancelled_step_holds_its_key_through_its_grace() {
    let mut plan = plan();
    plan.step("holder", |_| hang("holder")).exclusive(|_| "key").grace(secs(3));
    plan.step("a", |_| fail(2)).needs_nothing();
    assert_eq!(with_rival(plan, 1).go().trace, "5 holder dropped, 5 rival");
}

#[test]
fn a_step_that_skips_releases_its_key() {
    for skip in [|| StepError::skip_step("no"), || StepError::skip_lane("no")] {
        let mut plan = plan();
        plan.step("a", move |_| end_with(2, skip())).exclusive(|_| "key");
        plan.step("b", |_| pass(9));
        assert_eq!(with_rival(plan, 1).go().trace, "2 rival");
    }
}

#[test]
fn a_cleanup_that_times_out_in_the_queue_names_the_holder() {
    let mut plan = plan();
    plan.cleanup_timeout(secs(3));
    plan.step("a", async |cx| Ok(cx.defer("c", async |cx| Ok(drop(cx.exclusive("key").await?)))));
    assert_says(behind_hog(plan).go().message(), &["3s", "'key'", "hog/9"]);
}

#[test]
fn a_cleanup_that_was_lent_a_key_is_refused_a_second() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("c", async |cx| {
            let first = cx.exclusive("key").await?;
            ensure!(cx.exclusive("key").await.is_err());
            drop(first);
            Ok(cx.exclusive("key").await.map(drop)?)
        });
        flake(cx, 0).await
    })
    .exclusive(|_| "key")
    .retry(Retry::attempts(2));
    assert_eq!(plan.go().statuses(), "flaky");
}
