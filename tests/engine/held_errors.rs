//! A task is not dropped while it holds the error of a wait or command, since it may be about to return that.

use std::sync::{Arc, Mutex};

use crate::support::*;

/// A wait that fails after that many seconds.
async fn in_vain(cx: &Cx, seconds: u64) -> StepResult {
    Ok(cx.wait("the backup", secs(seconds)).until(async || Ok(false)).await?)
}

/// A lane whose one step starts a task, and gives `end` after 10 s.
fn beside<Fut: Future<Output = StepResult> + Send + 'static>(
    task: impl Fn(Cx) -> Fut + Copy + Send + Sync + 'static,
    end: fn(Background) -> StepResult,
) -> Ran {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let task = cx.spawn("t", task(cx.clone()));
        pass(10).await?;
        end(task)
    });
    plan.go()
}

/// Has a wait fail, and takes `gathering` seconds to return its error.
async fn gather(cx: Cx, fails_after: u64, gathering: u64) -> StepResult {
    let result = in_vain(&cx, fails_after).await.map_err(|error| error.context("backing up"));
    pass(gathering).await?;
    result
}

#[test]
fn a_task_gathers_its_evidence_whether_its_wait_fails_before_the_steps_end_or_after() {
    for fails_after in [1, 10, 65] {
        let ran = beside(move |cx| gather(cx, fails_after, 59), |_| Ok(()));
        assert_eq!(ran.failure().unwrap().message(), "backing up");
        assert_eq!(ran.duration(), secs(fails_after + 59));
    }
}

#[test]
fn after_a_minute_it_fails_with_what_the_error_said() {
    for (fails_after, length) in [(1, 61), (30, 90)] {
        let ran = beside(move |cx| gather(cx, fails_after, 1000), |_| Ok(()));
        assert_says(ran.failure().unwrap(), &["task 't'", "`stop`", "timed out", "the backup"]);
        assert_eq!(ran.duration(), secs(length));
    }
}

#[test]
fn a_skip_does_not_hide_the_error_but_stop_does() {
    let skipped = beside(|cx| gather(cx, 1, 30), |_| Err(StepError::skip_lane("no")));
    assert_eq!(skipped.failures(), "31 task 't' timeout");
    let stopped = beside(|cx| gather(cx, 1, 30), |task| Ok(task.stop()));
    assert!(stopped.passed() && stopped.duration() == secs(10));
}

#[test]
fn an_error_is_followed_into_others() {
    let task = async |cx: Cx| {
        let probe = async || in_vain(&cx, 1).await.map_err(StepError::fatal);
        let error = cx.wait("it", secs(5)).eventually(probe).await.unwrap_err();
        let error = anyhow::Error::new(error).context("backing up");
        pass(30).await?;
        Err(error.into())
    };
    assert_eq!(beside(task, |_| Ok(())).failure().unwrap().message(), "backing up");
}

#[test]
fn so_is_that_of_consistently() {
    let task = async |cx: Cx| {
        let result = cx.wait("quorum", secs(600)).consistently(|| fail(5)).await;
        pass(30).await?;
        Ok(result?)
    };
    assert_says(beside(task, |_| Ok(())).failure().unwrap(), &["task 't'", "quorum"]);
}

#[test]
fn a_task_that_drops_the_error_has_dealt_with_it() {
    for (holds_for, length) in [(0, 10), (20, 21)] {
        let task = move |cx: Cx| async move {
            let _ = gather(cx, 1, holds_for).await;
            std::future::pending().await
        };
        let ran = beside(task, |_| Ok(()));
        assert!(ran.passed() && ran.warnings().count() == 0);
        assert_eq!(ran.duration(), secs(length));
    }
}

#[test]
fn so_has_one_that_hands_it_to_a_step_which_fails_with_it() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, (tell, told)) = (cx.clone(), tokio::sync::oneshot::channel());
        cx.spawn("t", async move {
            let probe = async || in_vain(&own, 2).await.map_err(StepError::fatal);
            let _ = tell.send(own.wait("it", secs(15)).eventually(probe).await);
            std::future::pending().await
        });
        Ok(told.await??)
    })
    .known_failure("no backups yet", |_| true);
    let ran = plan.go();
    assert!(ran.passed() && ran.duration() == secs(2), "{}", ran.report);
}

#[test]
fn one_error_is_remembered_among_many_that_were_dropped() {
    let task = async |cx: Cx| {
        let first = in_vain(&cx, 1).await;
        for _ in 0..20 {
            let _ = in_vain(&cx, 0).await;
        }
        pass(30).await.and(first)
    };
    assert_eq!(beside(task, |_| Ok(())).failures(), "31 task 't' timeout");
}

#[test]
fn an_error_that_another_task_has_been_handed_is_not_lost_either() {
    let ran = beside(
        async |cx: Cx| {
            let (own, (tell, told)) = (cx.clone(), tokio::sync::oneshot::channel());
            cx.spawn("collector", async move { (told.await?, pass(100).await).0 });
            let _ = tell.send(in_vain(&own, 20).await);
            Ok(())
        },
        |_| Ok(()),
    );
    assert_says(ran.failure().unwrap(), &["task 'collector'", "still held", "the backup"]);
}

#[test]
fn one_that_outlives_the_task_fails_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, errors) = (cx.clone(), Arc::new(Mutex::new(Vec::new())));
        cx.keep(errors.clone());
        cx.spawn("load", async move {
            let error = in_vain(&own, 1).await.unwrap_err();
            errors.lock().unwrap().push(error);
            std::future::pending().await
        });
        pass(100).await
    });
    let ran = plan.go();
    assert!(ran.passed() && ran.duration() == secs(100), "{}", ran.report);
}

#[test]
fn an_old_one_fails_the_task_at_once_unless_the_lane_has_failed() {
    for (fails, failures) in [(false, "100 task 't' error"), (true, "100 step 'a' error")] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            cx.spawn("t", gather(cx.clone(), 1, 1000));
            if fails { fail(100).await } else { pass(100).await }
        });
        assert_eq!(plan.go().failures(), failures);
    }
}

#[test]
fn a_loop_that_tolerates_its_errors_is_only_a_long_series() {
    let task = async |cx: Cx| loop {
        let _ = gather(cx.clone(), 1, 7).await;
    };
    let ran = beside(task, |_| Ok(()));
    assert!(ran.passed(), "{}", ran.report);
    assert_says(list(ran.warnings()), &["a long series"]);
}

#[test]
fn what_a_wait_has_taken_for_not_yet_is_not_held() {
    let task = async |cx: Cx| Ok(cx.wait("it", secs(600)).eventually(|| in_vain(&cx, 1)).await?);
    let ran = beside(task, |_| Err(StepError::skip_lane("no")));
    assert_eq!((ran.first().status(), ran.duration()), (Status::Skipped, secs(10)));
}

/// Who gets an error, and queues it.
#[derive(Clone, Copy, Debug)]
enum Source {
    Step,
    Task,
    Monitor,
    TokioTask,
}

const SOURCES: [Source; 4] = [Source::Step, Source::Task, Source::Monitor, Source::TokioTask];

type Queue = Arc<Mutex<Vec<StepError>>>;

/// An error is queued after 5 s, beside a task that has the queue. The steps end after 10 s.
fn queued<Fut: Future<Output = StepResult> + Send + 'static>(
    source: Source,
    checker: impl Fn(Queue) -> Fut + Copy + Send + Sync + 'static,
) -> Ran {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let (own, queue) = (cx.clone(), Queue::default());
        cx.keep(queue.clone());
        cx.spawn("checker", checker(queue.clone()));
        let work = async move {
            let error = in_vain(&own, 5).await.unwrap_err();
            Ok(queue.lock().unwrap().push(error))
        };
        match source {
            Source::Step => return work.await.and(pass(5).await),
            Source::Task => drop(cx.spawn("worker", work)),
            Source::TokioTask => drop(tokio::spawn(work)),
            Source::Monitor => {
                let work = Arc::new(Mutex::new(Some(work)));
                cx.monitor(Monitor::new("worker"), async move |_| {
                    let first = work.lock().unwrap().take();
                    futures::future::OptionFuture::from(first).await.unwrap_or(Ok(()))
                });
            }
        }
        pass(10).await
    });
    plan.go()
}

#[test]
fn a_task_has_a_minute_to_read_an_error_from_a_queue_whoever_got_it() {
    for source in SOURCES {
        let ran = queued(source, async |queue: Queue| {
            pass(64).await?;
            queue.lock().unwrap().pop().map_or(Ok(()), Err)
        });
        assert_eq!(ran.failures(), "64 task 'checker' timeout", "{source:?}");
    }
}

#[test]
fn or_to_have_it_back_from_a_tokio_task() {
    for source in SOURCES {
        let ran = queued(source, async |queue: Queue| {
            pass(6).await?;
            let error = queue.lock().unwrap().pop().unwrap();
            tokio::spawn(async { pass(30).await.and(Err(error)) }).await?
        });
        assert_eq!(ran.failures(), "36 task 'checker' timeout", "{source:?}");
    }
}

#[test]
fn a_task_that_is_dropped_with_one_fails_whoever_got_it() {
    for source in SOURCES {
        let ran = queued(source, async |queue: Queue| {
            pass(6).await?;
            let error = queue.lock().unwrap().pop().unwrap();
            pass(1000).await.and(Err(error))
        });
        assert_says(ran.failure().unwrap(), &["task 'checker'", "still held", "the backup"]);
    }
}

#[test]
fn one_that_nobody_reads_costs_only_its_minute() {
    for source in SOURCES {
        let ran = queued(source, |_| std::future::pending());
        let outcome = (ran.passed(), ran.duration(), ran.warnings().count());
        assert_eq!(outcome, (true, secs(65), 0), "{source:?}");
    }
}

#[test]
fn one_that_no_task_could_return_costs_nothing() {
    for has_task in [false, true] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            has_task.then(|| cx.spawn("stopped", std::future::pending()).stop());
            Ok(in_vain(&cx, 5).await.unwrap_err())
        });
        assert_eq!(plan.go().duration(), secs(5));
    }
}

#[test]
fn a_load_that_stores_its_errors_keeps_no_other_task_for_ever() {
    let load = async |cx: Cx| {
        let queue = Queue::default();
        cx.keep(queue.clone());
        cx.spawn("idle", std::future::pending());
        loop {
            let error = in_vain(&cx, 1).await.unwrap_err();
            queue.lock().unwrap().push(error);
        }
    };
    let ran = beside(load, |_| Ok(()));
    assert!(ran.passed() && ran.duration() < secs(135), "{}", ran.report);
    assert_eq!(ran.warnings().count(), 1);
}

#[test]
fn a_wait_that_begins_while_a_task_stays_for_an_error_is_finished_too() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, expected) = (cx.clone(), in_vain(&cx, 1).await.unwrap_err());
        cx.spawn("t", async move { pass(50).await.and(in_vain(&own, 30).await) });
        Ok(expected)
    });
    assert_eq!(plan.go().failures(), "81 task 't' timeout");
}

#[test]
fn a_step_or_a_monitor_may_store_its_errors_outside_the_lane() {
    let (outside, mut plan) = (Queue::default(), plan());
    let errors = outside.clone();
    plan.step("a", async move |cx| {
        cx.spawn("idle", std::future::pending());
        let store = async move |cx: Cx| {
            let error = in_vain(&cx, 1).await.unwrap_err();
            Ok(errors.lock().unwrap().push(error))
        };
        let in_probe = store.clone();
        let probe = async move |cx| tokio::spawn(async move { in_probe(cx).await }).await?;
        let monitor = cx.monitor(Monitor::new("health").every(secs(1000)), probe);
        store(cx.clone()).await?;
        monitor.finish().await;
        pass(100).await
    });
    plan.go().assert_passed();
    assert!(outside.lock().unwrap().len() >= 2);
}

#[test]
fn what_a_monitor_has_taken_for_an_outage_is_not_held() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.spawn("idle", std::future::pending());
        let start = tokio::time::Instant::now();
        let probe = async move |cx| match start.elapsed().as_secs() {
            30 => in_vain(&cx, 1).await,
            _ => Ok(()),
        };
        cx.monitor(Monitor::new("health").every(secs(30)).outage_budget(secs(20)), probe);
        pass(32).await
    });
    let ran = plan.go();
    assert!(ran.passed() && ran.duration() == secs(32), "{}", ran.report);
}

#[test]
fn a_series_of_stored_errors_is_left_with_a_warning_however_often_the_tasks_look() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let queue = Queue::default();
        cx.keep(queue.clone());
        cx.monitor(Monitor::new("load").every(secs(5)), async move |cx| {
            let error = in_vain(&cx, 0).await.unwrap_err();
            Ok(queue.lock().unwrap().push(error))
        });
        for pause in (1000..1200).step_by(10).map(Duration::from_millis) {
            let own = cx.clone();
            cx.spawn(format!("watch {pause:?}"), async move {
                loop {
                    tokio::time::sleep(pause).await;
                    own.wait("it", secs(5)).eventually(|| pass(1)).await?;
                }
            });
        }
        pass(10).await
    });
    let ran = plan.go();
    assert!(ran.passed() && ran.duration() < secs(600), "{}", ran.report);
    assert_says(
        list(ran.warnings()),
        &["and 17 more: it stayed in vain for a long series of errors"],
    );
}

#[test]
fn a_cleanups_task_has_time_for_the_error_of_a_step() {
    for (returns_it, failures) in [(true, "6 task 'log' timeout"), (false, "")] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let error = in_vain(&cx, 5).await.unwrap_err();
            cx.defer("report", async move |cx| {
                let log =
                    async move { pass(1).await.and(if returns_it { Err(error) } else { Ok(()) }) };
                Ok(drop(cx.spawn("log", async { tokio::spawn(log).await? })))
            });
            Ok(())
        });
        assert_eq!(plan.go().failures(), failures);
    }
}

#[test]
fn a_loop_that_was_given_up_still_fails_for_an_error_that_it_has_held_for_a_minute() {
    let task = async |cx: Cx| {
        let slow = cx.clone();
        cx.spawn("slow", async move {
            slow.wait("one", secs(60)).eventually(|| pass(55)).await?;
            Ok(slow.wait("another", secs(60)).eventually(|| pass(55)).await?)
        });
        let quick = async || Ok(tokio::time::sleep(Duration::from_millis(100)).await);
        for _ in 0..300 {
            cx.wait("a write", secs(1)).eventually(quick).await?;
        }
        gather(cx, 1, 1000).await
    };
    assert_says(beside(task, |_| Ok(())).failure().unwrap(), &["task 't'", "still held"]);
}

#[test]
fn a_task_that_holds_the_latest_error_of_such_a_loop_has_lost_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, (tell, mut told)) = (cx.clone(), tokio::sync::mpsc::unbounded_channel());
        cx.spawn("load", async move {
            loop {
                tell.send(in_vain(&own, 7).await)?;
            }
        });
        cx.spawn("collector", async move {
            let mut _latest = None;
            loop {
                _latest = told.recv().await;
            }
        });
        Ok(())
    });
    let ran = plan.go();
    assert!(ran.passed() && ran.warnings().count() > 0, "{}", ran.report);
}

#[test]
fn a_task_stays_for_the_error_of_a_child_lane() {
    for (gathering, says) in [(5, "timed out"), (1000, "still held")] {
        let mut parent = Plan::<u64>::builder("parent");
        parent.step("kids", async move |cx| {
            let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
            cx.spawn("collector", async move {
                let result: StepResult = told.recv().await.unwrap();
                pass(gathering).await.and(result)
            });
            let mut child = plan();
            child.step("work", async move |cx| Ok(drop(tell.send(in_vain(&cx, 1).await))));
            cx.run(child.lanes(1)).await
        });
        assert_says(parent.go().failure().unwrap(), &["task 'collector'", says, "the backup"]);
    }
}

#[test]
fn and_for_one_on_the_context_of_its_lanes_parent() {
    for (gathering, says) in [(5, "timed out"), (1000, "still held")] {
        let mut parent = Plan::<u64>::builder("parent");
        parent.step("kids", async move |cx| {
            let (of_parent, mut child) = (cx.clone(), plan());
            child.step("work", async move |cx| {
                let result = in_vain(&of_parent, 1).await;
                Ok(drop(cx.spawn("t", async move { pass(gathering).await.and(result) })))
            });
            cx.run(child.lanes(1)).await
        });
        assert_says(parent.go().failure().unwrap(), &["task 't'", says, "the backup"]);
    }
}

#[test]
fn but_not_for_one_that_a_sibling_keeps() {
    let mut parent = Plan::<u64>::builder("parent");
    parent.step("kids", async |cx| {
        let mut child = plan();
        child.step("work", async |cx| match *cx.target() {
            1 => (cx.spawn("idle", std::future::pending()), pass(2).await).1,
            _ => (in_vain(&cx, 1).await, pass(5).await).1,
        });
        cx.run(child.lanes(2).concurrency(2)).await?;
        Ok(())
    });
    let ran = parent.go();
    assert!(ran.passed() && ran.lane("plan", "1/kids/1").unwrap().duration() == secs(2));
}

/// Lane 1 sends an error to a task of lane 2, whose steps end a second later.
fn sent_to_another_lane(gathering: Duration) -> Run {
    let (tell, told) = tokio::sync::mpsc::unbounded_channel();
    let (told, mut plan) = (Arc::new(tokio::sync::Mutex::new(told)), plan());
    plan.step("work", async move |cx| {
        if *cx.target() == 1 {
            return Ok(drop(tell.send(in_vain(&cx, 1).await.map_err(|it| it.context("copying")))));
        }
        cx.spawn("collector", async move {
            let result: StepResult = told.lock().await.recv().await.unwrap();
            tokio::time::sleep(gathering).await;
            drop(result);
            std::future::pending().await
        });
        pass(2).await
    });
    plan.lanes(2).concurrency(2)
}

#[test]
fn a_task_that_is_dropped_with_the_error_of_any_other_lane_fails() {
    let mut parent = Plan::<u64>::builder("parent");
    parent.step("kids", async |cx| cx.run(sent_to_another_lane(secs(5))).await);
    for ran in [sent_to_another_lane(secs(5)).go(), parent.go()] {
        assert_says(ran.failure().unwrap(), &["task 'collector'", "still held", "the backup"]);
    }
    assert!(sent_to_another_lane(Duration::from_millis(500)).go().passed());
}

#[test]
fn even_of_another_run_and_only_once_for_many() {
    let (errors, mut earlier) = (Arc::new(Mutex::new(Vec::new())), plan());
    let stored = errors.clone();
    earlier.step("a", async move |cx| {
        let result = in_vain(&cx, 1).await;
        Ok(stored.lock().unwrap().push(result))
    });
    assert!(earlier.lanes(3).go().passed());
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let held = std::mem::take(&mut *errors.lock().unwrap());
        Ok(drop(cx.spawn("t", async { pass(5).await.and(held.into_iter().collect()) })))
    });
    assert_eq!(plan.go().failures(), "0 task 't' error");
}
