//! A lane does not queue behind a key that it keeps.

use crate::support::*;

async fn keep_key(cx: Cx) -> StepResult {
    Ok(drop(cx.keep(cx.exclusive("key").await?)))
}

fn keeping() -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("hold", keep_key);
    plan
}

#[test]
fn a_kept_key_is_lent_to_later_steps_and_stays_closed_to_other_lanes() {
    let mut plan = keeping();
    plan.step("declared", |cx| work(*cx.target(), 1)).exclusive(|_| "key");
    plan.step("shared", |_| pass(1)).shared(|_| "key");
    plan.step("by hand", async |cx| Ok(drop(cx.exclusive("key").await?)));
    plan.step("in a task", async |cx| cx.clone().spawn("t", keep_key(cx)).join().await);
    let ran = plan.lanes(2).go();
    assert_eq!((&*ran.trace, ran.passed()), ("0 1, 1 1 done, 2 2, 3 2 done", true));
}

#[test]
fn so_is_one_that_a_step_returned_or_leaked() {
    let [mut returned, mut leaked] = [plan(), plan()];
    returned.step("hold", async |cx| {
        cx.spawn("unrelated", hang("t"));
        Ok(cx.exclusive("key").await?)
    });
    leaked.step("hold", async |cx| Ok(std::mem::forget(cx.exclusive("key").await?)));
    for mut plan in [returned, leaked] {
        plan.step("a", |_| pass(1)).exclusive(|_| "key");
        plan.go().assert_passed();
    }
}

#[test]
fn borrowers_exclude_each_other_as_usual() {
    let mut plan = plan();
    let hold = plan.step("hold", keep_key).handle();
    plan.step("a", |_| work("a", 1)).exclusive(|_| "key").needs(hold);
    plan.step("b", |_| work("b", 1)).shared(|_| "key").needs(hold);
    plan.step("c", |_| work("c", 1)).shared(|_| "key").needs(hold);
    assert_eq!(plan.go().sorted(), "0 a, 1 a done, 1 b, 1 c, 2 b done, 2 c done");
}

#[test]
fn a_step_that_is_already_queued_gets_the_key_once_its_sibling_has_ended() {
    let mut plan = plan();
    plan.step("hold", async |cx| keep_key(cx).await.and(pass(3).await));
    plan.step("again", async |cx| keep_key(cx).await.and(work("again", 2).await)).needs_nothing();
    plan.step("a", |_| say("a")).exclusive(|_| "key").needs_nothing();
    assert_eq!(plan.go().trace, "3 again, 5 again done, 5 a");
}

#[test]
fn a_loan_outlasts_the_lenders_guard() {
    let mut plan = plan();
    let guard =
        plan.step("hold", async |cx| Ok(std::sync::Mutex::new(Some(cx.exclusive("key").await?))));
    let guard = guard.handle();
    plan.step("a", async move |cx| {
        cx.get(guard)?.lock().unwrap().take();
        work(*cx.target(), 1).await
    })
    .exclusive(|_| "key");
    assert_eq!(plan.lanes(2).go().trace, "0 1, 1 1 done, 1 2, 2 2 done");
}

#[test]
fn a_guard_that_was_handed_to_a_task_is_waited_for() {
    let mut plan = plan();
    plan.step("hold", async |cx| {
        let guard = cx.exclusive("key").await?;
        Ok(drop(cx.spawn("t", async move { work("task", 3).await.map(|()| drop(guard)) })))
    });
    plan.step("a", |_| say("a")).exclusive(|_| "key");
    assert_eq!(plan.go().trace, "0 task, 3 task done, 3 a");
}

#[test]
fn a_cleanup_before_a_retry_borrows_what_an_earlier_step_keeps() {
    let mut plan = keeping();
    plan.step("a", async |cx| {
        cx.defer("undo", async |cx| Ok(drop(cx.exclusive("key").await?)));
        flake(cx, 0).await
    })
    .retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("flaky", 1.0));
}
