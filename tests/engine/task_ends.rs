//! How a task ends: drained, stopped or joined.

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::*;

/// Reads until a zero, which is a failure.
async fn watch(mut changes: UnboundedReceiver<u32>, yields: bool) -> StepResult {
    while let Some(count) = changes.recv().await {
        ensure!(count > 0, "quorum lost");
        if yields {
            tokio::task::yield_now().await;
        }
    }
    std::future::pending().await
}

#[derive(Clone, Copy, Debug)]
enum End {
    Stop,
    Finish,
    Steps,
    Skip,
}

/// Sends a task a backlog with a failure at its end, and ends the task at once.
async fn flood(cx: Cx, backlog: u32, yields: bool, end: End) -> StepResult {
    let (sender, receiver) = unbounded_channel();
    let task = cx.spawn("t", watch(receiver, yields));
    tokio::task::yield_now().await;
    (0..=backlog).rev().try_for_each(|count| sender.send(count))?;
    match end {
        End::Stop => task.stop(),
        End::Finish => task.finish().await,
        End::Steps => {}
        End::Skip => return Err(StepError::skip_lane("no")),
    }
    Ok(())
}

fn task_status(ran: &Ran) -> Status {
    ran.first().activities().iter().find(|one| one.kind() == ActivityKind::Task).unwrap().status()
}

#[test]
fn a_task_reads_its_whole_backlog_before_it_is_dropped() {
    for end in [End::Stop, End::Finish, End::Steps, End::Skip] {
        for (backlog, yields) in [(0, false), (200_000, false), (5_000, true)] {
            let mut plan = plan();
            plan.step("a", move |cx| flood(cx, backlog, yields, end));
            assert_eq!(plan.go().failures(), "0 task 't' error", "{end:?} {backlog}");
        }
    }
}

#[test]
fn so_it_does_on_real_threads() {
    let mut plan = plan();
    plan.step("a", |cx| {
        let (lane, ends) = (*cx.target(), [End::Stop, End::Finish, End::Steps]);
        flood(cx, 300, lane % 2 == 0, ends[lane as usize % 3])
    });
    assert_eq!(threaded(async || plan.lanes(300).await).count(Status::Failed), 300);
}

#[test]
fn so_does_a_cleanups_task() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.defer("c", |cx| flood(cx, 1000, false, End::Steps))));
    assert_eq!(plan.go().failures(), "0 task 't' error");
}

#[test]
fn an_abort_that_cuts_a_cleanups_task_short_is_no_pass() {
    let passes = |abort_at| {
        let mut plan = plan();
        plan.step("a", async |cx| {
            cx.defer("c", async |cx| {
                let own = cx.clone();
                cx.spawn("t", async move { check(&own, 5).await });
                Ok(())
            });
            Ok(())
        });
        plan.lanes(1).abort_on(after(abort_at)).go().passed()
    };
    assert_eq!([2, 9].map(passes), [false, true]);
}

#[test]
fn a_task_also_reads_what_another_still_had_to_pass_on() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let ((raw, mut unfiltered), (bad, filtered)) = (unbounded_channel(), unbounded_channel());
        cx.spawn("t", watch(filtered, false));
        cx.spawn("filter", async move {
            while unfiltered.recv().await != Some(0) {}
            Ok(bad.send(0)?)
        });
        after(1).await;
        Ok((0..10_000).rev().try_for_each(|count| raw.send(count))?)
    });
    assert_eq!(plan.go().failures(), "1 task 't' error");
}

#[test]
fn a_task_that_is_always_ready_still_ends_with_a_warning() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.spawn("t", async {
            loop {
                tokio::task::yield_now().await;
            }
        });
        Ok(())
    });
    let ran = plan.go();
    assert_eq!((ran.passed(), task_status(&ran)), (true, Status::Cancelled));
    assert_says(list(ran.warnings()), &["task 't': still busy"]);
}

#[test]
fn on_a_real_clock_it_keeps_its_pace_while_its_neighbour_finishes() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let ((sender, turns), own) = (tokio::sync::watch::channel(0), cx.clone());
        cx.spawn("load", async move {
            loop {
                sender.send_modify(|turn| *turn += 1);
                tokio::task::yield_now().await;
            }
        });
        cx.spawn("verify", async move {
            let has_many = async || Ok(*turns.borrow() > 110_000);
            Ok(own.wait("the load", secs(30)).until(has_many).await?)
        });
        Ok(())
    });
    let report = threaded(async || plan.lanes(1).await);
    assert!(report.passed(), "{report}");
}

#[test]
fn only_a_task_that_came_to_its_own_end_has_passed() {
    let run = |length, stops| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let task = cx.spawn("t", pass(length));
            after(2).await;
            Ok(if stops {
                task.stop()
            })
        });
        let ran = plan.go();
        assert_eq!((ran.passed(), ran.warnings().len()), (true, 0));
        task_status(&ran)
    };
    assert_eq!([run(1, false), run(1, true)], [Status::Passed; 2]);
    assert_eq!([run(9, false), run(9, true)], [Status::Cancelled; 2]);
}

#[test]
fn a_task_is_alive_for_the_snapshot_of_what_another_found_at_the_end() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| work("hook", 1)).step("a", async |cx| {
        cx.spawn("idle", hang("idle"));
        flood(cx, 1000, false, End::Steps).await
    });
    assert_eq!(plan.go().trace, "0 hook, 1 hook done, 1 idle dropped");
}

#[test]
fn join_waits_for_the_tasks_own_end() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let task = cx.spawn("t", work("task", 5));
        task.join().await?;
        task.stop();
        task.join().await?;
        say("joined").await
    });
    let ran = plan.go();
    assert_eq!((&*ran.trace, ran.passed()), ("0 task, 5 task done, 5 joined", true));
}

#[test]
fn join_is_an_error_at_the_callers_line_for_a_stopped_task_or_a_monitor() {
    for is_monitor in [false, true] {
        let mut plan = plan();
        let line = line!() + 7;
        plan.step("a", async move |cx| {
            let handle = match is_monitor {
                true => cx.monitor(Monitor::new("m"), |_| pass(5)),
                false => cx.spawn("t", hang("t")),
            };
            handle.stop();
            handle.join().await
        });
        let ran = plan.go();
        assert_eq!(ran.failures(), "0 step 'a' error");
        assert_says(ran.message(), &[if is_monitor { "use `finish`" } else { "'t' was stopped" }]);
        assert_eq!(ran.failure().unwrap().location().unwrap().1, line);
    }
}

#[test]
fn join_is_an_error_for_a_task_that_the_lane_dropped() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let task = cx.spawn("t", hang("t"));
        Ok(cx.defer("c", async move |_| task.join().await))
    });
    assert_eq!(plan.go().message(), "task 't' was stopped before it ended");
}

#[test]
fn join_of_a_failed_task_returns_only_after_the_snapshot() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| work("hook", 5));
    plan.step("a", async move |cx| say(cx.spawn("t", fail(1)).join().await.unwrap_err()).await)
        .grace(secs(9));
    let ran = plan.go();
    assert_eq!(ran.trace, "1 hook, 6 hook done, 6 task 't' failed: boom");
    assert_eq!(ran.failures(), "1 task 't' error");
}

#[test]
fn nothing_that_a_hook_starts_changes_the_verdict() {
    for kind in 0..5 {
        let mut plan = plan();
        plan.snapshot("h", async move |cx, _| {
            match kind {
                0 => drop(cx.spawn("t", fail(0))),
                1 => drop(cx.spawn("t", explode(0))),
                2 => drop(cx.monitor(Monitor::new("m").keep_going(), |_| fail(0))),
                3 => assert!(cx.spawn("t", fail(0)).join().await.is_err()),
                _ => {
                    let bomb = Bomb;
                    cx.spawn("t", async move { hang("t").await.map(|()| drop(bomb)) });
                    return Ok(());
                }
            }
            pass(1).await
        });
        plan.step("a", |cx| flake(cx, 0)).retry(retry(2, 1));
        let ran = plan.go();
        assert_eq!(ran.statuses(), "flaky", "{kind}: {}", *ran);
        assert_says(ran.failures(), &["snapshot hook 'h'", "(not final)"]);
    }
}

/// Its task waits for two things, which come after that many seconds, and is due to end after one.
fn waiting_task(times: [u64; 2], limit: u64, stops_after: Option<u64>) -> Ran {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let (own, start) = (cx.clone(), tokio::time::Instant::now());
        let has_come = move |at: usize| async move { Ok(start.elapsed() >= secs(times[at])) };
        let task = cx.spawn("t", async move {
            own.wait("the replica", secs(limit)).every(secs(1)).until(|| has_come(0)).await?;
            own.wait("the backup", secs(limit)).every(secs(1)).until(|| has_come(1)).await?;
            Ok(own.wait("its health", secs(600)).consistently(async || Ok(())).await?)
        });
        if let Some(time) = stops_after {
            tokio::spawn(async move { (after(time).await, task.stop()) });
        }
        pass(1).await
    });
    plan.go()
}

#[test]
fn a_task_finishes_its_waits_before_it_is_dropped() {
    for (times, end) in [([0, 0], 1), ([5, 20], 20)] {
        let ran = waiting_task(times, 30, None);
        ran.assert_passed();
        assert_eq!((ran.duration(), ran.warnings().count()), (secs(end), 0));
    }
    let ran = waiting_task([5, 99], 30, None);
    assert_says(ran.failure().unwrap(), &["task 't'", "the backup"]);
    assert_eq!(ran.duration(), secs(35));
}

#[test]
fn a_task_that_waits_a_minute_too_long_fails_unless_it_is_stopped() {
    let ran = waiting_task([5, 99], 600, None);
    assert_says(ran.failure().unwrap(), &["task 't'", "a minute after", "`join`"]);
    assert_eq!(ran.duration(), secs(65));
    for (time, end) in [(0, 1), (10, 10)] {
        let ran = waiting_task([5, 99], 600, Some(time));
        ran.assert_passed();
        assert_eq!((ran.duration(), ran.warnings().count()), (secs(end), 0));
    }
}

/// A wait that passes after that many seconds, from one line for all its callers.
async fn check(cx: &Cx, seconds: u64) -> StepResult {
    Ok(cx.wait("a write", secs(59)).eventually(|| pass(seconds)).await?)
}

#[test]
fn a_series_of_waits_goes_on_for_a_minute_or_a_hundred_turns() {
    let run = |length: u64, broken_at: u32| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let own = cx.clone();
            cx.spawn("load", async move {
                for turn in 1.. {
                    let write =
                        async || Ok(tokio::time::sleep(Duration::from_millis(length)).await);
                    own.wait("a write", secs(9)).eventually(write).await?;
                    ensure!(turn != broken_at, "it was lost");
                }
                Ok(())
            });
            Ok(())
        });
        plan.go()
    };
    for (length, turns) in [(4000, 15), (100, 100)] {
        let (whole, broken) = (run(length, turns + 1), run(length, turns));
        assert_eq!((whole.passed(), broken.message()), (true, "it was lost".into()));
        assert_eq!(whole.duration(), Duration::from_millis(length) * turns);
        assert_says(list(whole.warnings()), &["task 'load': dropped in a long series of waits"]);
    }
}

#[test]
fn a_task_checks_what_another_found_as_it_finished() {
    for is_cleanup in [false, true] {
        let start = async |cx: Cx| {
            let ((sender, receiver), own) = (unbounded_channel(), cx.clone());
            cx.spawn("checker", watch(receiver, false));
            cx.spawn("writer", async move {
                check(&own, 5).await?;
                sender.send(0)?;
                hang("writer").await
            });
            Ok(())
        };
        let mut plan = plan();
        plan.step("a", async move |cx| match is_cleanup {
            true => Ok(cx.defer("c", start)),
            false => start(cx).await,
        });
        assert_eq!(plan.go().failures(), "5 task 'checker' error");
    }
}

#[test]
fn a_monitor_watches_while_the_tasks_finish() {
    for is_cleanup in [false, true] {
        let start = async |cx: Cx| {
            let own = cx.clone();
            let probe = async |_| Ok(ensure!(now() < 5.0, "quorum lost"));
            cx.monitor(Monitor::new("m").every(secs(100)), probe);
            cx.spawn("t", async move { check(&own, 5).await });
            Ok(())
        };
        let mut plan = plan();
        plan.step("a", async move |cx| match is_cleanup {
            true => Ok(cx.defer("c", start)),
            false => start(cx).await,
        });
        assert_eq!(plan.go().failures(), "5 monitor 'm' error");
    }
}

#[test]
fn a_task_checks_what_a_monitors_last_probe_found() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let ((sender, mut receiver), own) = (unbounded_channel(), cx.clone());
        let probe = move |_| std::future::ready(sender.send(now()).map_err(StepError::from));
        cx.monitor(Monitor::new("m").every(secs(100)), probe);
        cx.spawn("t", async move {
            while receiver.recv().await == Some(0.0) {}
            check(&own, 5).await.and(fail(0).await)
        });
        pass(1).await
    });
    assert_eq!(plan.go().failures(), "6 task 't' error");
}

#[test]
fn a_task_of_a_skipped_lane_does_not_wait_for_the_steps_that_were_left_out() {
    for known in [None, Some(false), Some(true)] {
        let mut plan = plan();
        if let Some(keeps_going) = known {
            let step = plan.step("k", |_| fail(1)).known_failure("a bug", |_| true);
            keeps_going.then(|| step.keep_going());
        }
        plan.step("a", async |cx| {
            let own = cx.clone();
            cx.spawn("t", async move { check(&own, 99).await });
            end_with(2, StepError::skip_lane("no")).await
        })
        .needs_nothing();
        let ran = plan.go();
        assert_eq!((ran.statuses(), ran.secs()), ("skipped".into(), 2.0), "{known:?}");
    }
}

#[test]
fn a_known_failure_excuses_a_tasks_wait_only_if_it_has_left_a_step_out() {
    for (has_later_step, keeps_going) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let mut plan = plan();
        plan.step("a", async |cx| {
            let own = cx.clone();
            cx.spawn("t", async move { check(&own, 99).await });
            Ok(())
        });
        plan.step("optional", |_| pass(0)).when(|_| Ok(false));
        let known = plan.step("b", |_| fail(1)).known_failure("a bug", |_| true);
        let known = if keeps_going { known.keep_going() } else { known }.handle();
        has_later_step.then(|| plan.step("c", |_| pass(0)).needs(known));
        let ran = plan.go();
        assert_eq!(ran.passed(), has_later_step, "{}", *ran);
    }
}

#[test]
fn tasks_that_start_each_other_for_ever_come_to_an_end() {
    fn relay(cx: Cx, seconds: u64) {
        let own = cx.clone();
        cx.spawn("t", async move {
            tokio::task::yield_now().await;
            check(&own, seconds).await.map(|()| relay(own, seconds))
        });
    }
    for (seconds, end) in [(7, 63.0), (0, 0.0)] {
        let mut plan = plan();
        plan.step("a", async move |cx| Ok(relay(cx, seconds)));
        let ran = plan.go();
        assert_eq!((ran.passed(), ran.secs()), (true, end));
        assert_says(list(ran.warnings()), &["task 't': it began too late"]);
    }
    // What began in time still has its last look.
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.monitor(Monitor::new("m").every(secs(600)), async |_| Ok(ensure!(tally("probe") == 1)));
        relay(cx, 7);
        pass(1).await
    });
    assert_says(plan.go().failure().unwrap(), &["monitor 'm'"]);
}

#[test]
fn so_does_one_that_starts_a_monitor_and_a_task_in_each_turn() {
    for is_cleanup in [false, true] {
        let start = async |cx: Cx| {
            cx.clone().spawn("load", async move {
                loop {
                    let (monitor, own) = (cx.monitor(Monitor::new("m"), |_| pass(1)), cx.clone());
                    cx.spawn("write", async move { check(&own, 30).await }).join().await?;
                    monitor.finish().await;
                }
            });
            Ok(())
        };
        let mut plan = plan();
        plan.step("a", async move |cx| match is_cleanup {
            true => Ok(cx.defer("c", start)),
            false => start(cx).await,
        });
        let ran = plan.go();
        assert!(ran.passed() && ran.secs() < 120.0, "{}", *ran);
        assert_says(list(ran.warnings()), &["it began too late"]);
    }
}

#[test]
fn a_tasks_check_counts_whatever_its_neighbour_does() {
    for is_busy in [false, true] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let ((sender, mut receiver), own, other) =
                (unbounded_channel(), cx.clone(), cx.clone());
            cx.spawn("load", async move {
                if !is_busy {
                    check(&other, 35).await.and(check(&other, 35).await)?;
                }
                sender.send(())?;
                loop {
                    tokio::task::yield_now().await;
                }
            });
            cx.spawn("verify", async move {
                // Its minute does not run while it waits for its neighbour.
                check(&own, 1).await?;
                receiver.recv().await;
                check(&own, 5).await.and(fail(0).await)
            });
            Ok(())
        });
        let ran = plan.go();
        assert_eq!(ran.failures(), format!("{} task 'verify' error", if is_busy { 6 } else { 75 }));
        assert!(!list(ran.warnings()).contains("verify"));
    }
}

#[test]
fn a_task_does_not_leave_its_child_lanes_half_run() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let own = cx.clone();
        cx.spawn("t", async move { own.run(child(|_| fail(5)).lanes(1)).await.map(drop) });
        pass(1).await
    });
    let ran = plan.go();
    assert!(!ran.passed(), "{}", *ran);
}

#[test]
fn a_task_finishes_a_wait_on_the_context_of_another_lane() {
    let mut plan = plan();
    plan.step("kids", async |parent| {
        let own = parent.clone();
        let kids = child(move |cx| {
            let own = own.clone();
            cx.spawn("t", async move { check(&own, 5).await.and(fail(0).await) });
            pass(0)
        });
        parent.run(kids.lanes(1)).await
    });
    assert_says(plan.go().failure().unwrap(), &["task 't'", "boom"]);
}

#[test]
fn a_task_sees_the_end_of_the_monitor_that_started_it() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.monitor(Monitor::new("m").every(secs(100)), async |cx| {
            let own = cx.clone();
            cx.spawn("t", async move { (own.cancelled().await, fail(0).await).1 });
            Ok(())
        });
        pass(5).await
    });
    assert_says(plan.go().failure().unwrap(), &["task 't'", "boom"]);
}

#[test]
fn a_busy_task_lets_a_clock_go_on_that_was_paused_after_the_start() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        tokio::time::pause();
        cx.spawn("load", async {
            loop {
                tokio::task::yield_now().await;
            }
        });
        let (own, start) = (cx.clone(), tokio::time::Instant::now());
        cx.spawn("t", async move {
            let wait = own.wait("the replica", secs(9));
            Ok(wait.until(async || Ok(start.elapsed() >= secs(1))).await?)
        });
        Ok(())
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { plan.lanes(1).await }).assert_passed();
}
