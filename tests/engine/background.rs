//! Background tasks, and marks.

use crate::support::*;

#[test]
fn a_task_starts_once_outlives_its_step_and_is_dropped_after_the_last_probe() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        cx.spawn("short", work("short", 1));
        cx.spawn("long", hang("long"));
        Ok(())
    });
    plan.step("b", async |cx| {
        after(2).await;
        cx.monitor(Monitor::new("m").every(secs(9)), |_| work("probe", 1));
        pass(3).await
    });
    let ran = plan.go();
    ran.assert_passed();
    assert_eq!(
        ran.trace,
        "0 short, 1 short done, 2 probe, 3 probe done, 5 probe, 6 probe done, 6 long dropped, 6 cleanup"
    );
}

#[test]
fn a_tasks_error_fails_the_lane_and_is_not_its_steps_to_retry() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.spawn("t", fail(2));
        pass(9).await
    })
    .retry(retry(3, 1));
    let ran = plan.go();
    assert_eq!((&*ran.failures(), &*ran.steps()), ("2 task 't' error", "cancelled"));
}

#[test]
fn a_task_of_the_last_step_is_polled_before_it_is_dropped() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(drop(cx.spawn("t", fail(0)))));
    assert_eq!(plan.go().failures(), "0 task 't' error");
}

#[test]
fn a_stopped_task_is_dropped_at_once() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (one, two) = (cx.spawn("one", hang("one")), cx.spawn("two", hang("two")));
        after(1).await;
        one.stop();
        one.stop();
        after(1).await;
        two.finish().await;
        work("step", 1).await
    });
    let ran = plan.go();
    assert_eq!(
        (&*ran.trace, ran.passed()),
        ("1 one dropped, 2 two dropped, 2 step, 3 step done", true)
    );
}

#[test]
fn a_task_can_be_started_from_a_task_or_from_outside_the_lane() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let inner = cx.clone();
        cx.spawn("outer", async move { Ok(drop(inner.spawn("inner", say("inner")))) });
        tokio::spawn(async move { (after(2).await, cx.spawn("foreign", fail(1))) });
        pass(9).await
    });
    let ran = plan.go();
    assert_eq!((&*ran.trace, &*ran.failures()), ("0 inner", "3 task 'foreign' error"));
}

#[test]
fn a_task_that_ends_because_the_lane_does_fails_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let own = cx.clone();
        cx.spawn(
            "t",
            async move { Ok(own.wait("ever", secs(99)).consistently(|| pass(0)).await?) },
        );
        cx.monitor(Monitor::new("m"), |_| pass(1));
        pass(2).await
    });
    plan.go().assert_passed();
}

#[test]
fn what_a_hook_or_cleanup_starts_is_dropped_when_it_ends() {
    async fn starting(cx: Cx, name: &'static str) -> StepResult {
        cx.spawn(name, hang(name));
        pass(2).await
    }
    let mut plan = plan();
    plan.snapshot("h", |cx, _| starting(cx, "hook's")).snapshot("slow", |_, _| pass(5));
    plan.step("a", async |cx| {
        cx.defer("older", |_| pass(9));
        cx.defer("c", |cx| starting(cx, "cleanup's"));
        fail(0).await
    });
    assert_eq!(plan.go().trace, "2 hook's dropped, 7 cleanup's dropped");
}

#[test]
fn a_context_that_outlives_its_run_is_harmless() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut plan = plan();
    let output = plan.step("a", async |_| Ok(1)).handle();
    plan.step("b", async move |cx| Ok(sender.send(cx)?));
    let seen = paused(async move || {
        plan.lanes(1).await.assert_passed();
        let cx: Cx = receiver.recv().unwrap();
        cx.note("late");
        cx.attach("late", "");
        cx.spawn("late", say("ran")).finish().await;
        cx.cancelled().await;
        assert!(cx.get(output).is_err() && cx.exclusive("key").await.is_err());
        assert_eq!(*cx.target(), 1);
        trace()
    });
    assert_eq!(seen, "");
}

fn order(marks: &'static [&'static str], expected: &'static [&'static str]) -> Ran {
    let mut plan = plan();
    plan.step("mark", async move |cx| Ok(marks.iter().for_each(|mark| cx.mark(*mark))));
    plan.step("check", async move |cx| Ok(cx.expect_order(expected)?));
    plan.go()
}

#[test]
fn order_is_that_of_first_occurrences_even_within_one_instant() {
    order(&["removed", "other", "added", "removed"], &["removed", "added"]).assert_passed();
    let ran = order(&["added", "removed", "added"], &["removed", "added"]);
    assert_says(ran.message(), &["removed", "added"]);
    assert!(ran.failure().unwrap().downcast_ref::<OrderError>().is_some());
}

#[test]
fn a_missing_mark_is_an_error() {
    assert_says(order(&["removed"], &["removed", "added"]).message(), &["added"]);
    assert_says(order(&[], &["removed"]).message(), &["removed"]);
}

#[test]
fn a_lane_sees_only_its_own_marks() {
    let mut plan = plan();
    plan.step("mark", async |cx| Ok(cx.mark(cx.lane().name())));
    plan.step("check", async |cx| pass(1).await.and(Ok(cx.expect_order(&["1"])?)));
    assert_eq!(plan.lanes(2).go().statuses(), "passed, failed");
}
