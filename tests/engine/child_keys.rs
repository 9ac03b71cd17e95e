//! Keys between child lanes and their ancestors.

use crate::support::*;

/// Two children whose step logs its start, and declares `key`.
fn declaring(key: &'static str, is_exclusive: bool) -> Run {
    let mut child = Plan::<u64>::builder("child");
    let step = child.step("a", |cx| work(cx.lane().name().to_owned(), 1));
    let _ = if is_exclusive { step.exclusive(move |_| key) } else { step.shared(move |_| key) };
    child.lanes(2)
}

fn starts(ran: &Ran) -> String {
    list(ran.lanes().iter().flat_map(|lane| ran.times(lane.id().name())))
}

#[test]
fn keys_span_the_run() {
    let mut plan = plan();
    plan.step("kids", |cx| cx.run(declaring("key", true)));
    assert_eq!(plan.lanes(2).go().secs(), 4.0);
}

#[test]
fn a_key_that_an_ancestor_holds_is_lent_and_borrowers_exclude_each_other() {
    let [mut declared, mut by_hand, mut kept, mut shared, mut far] = [(); 5].map(|()| plan());
    declared.step("kids", |cx| cx.run(declaring("key", true))).exclusive(|_| "key");
    by_hand.step("kids", async |cx| {
        let _guard = cx.exclusive("key").await?;
        cx.run(declaring("key", true)).await
    });
    kept.step("hold", async |cx| Ok(cx.exclusive("key").await?));
    kept.step("kids", |cx| cx.run(declaring("key", true)));
    for plan in [declared, by_hand, kept] {
        assert_eq!(starts(&plan.lanes(2).go()), "0, 1, 2, 3");
    }
    shared.step("kids", |cx| cx.run(declaring("key", false))).exclusive(|_| "key");
    assert_eq!(starts(&shared.lanes(2).go()), "0, 0, 1, 1");
    far.step("kids", |cx| cx.run(child(|cx| cx.run(declaring("key", true))).lanes(2)))
        .exclusive(|_| "key");
    assert_eq!(starts(&far.go()), "0, 1, 2, 3");
}

#[test]
fn a_shared_key_is_lent_past_a_writer_that_queues_for_it() {
    let mut reader = plan();
    reader
        .step("kids", async |cx| {
            after(1).await;
            cx.run(declaring("key", false)).await
        })
        .shared(|_| "key");
    let mut writer = Plan::<u64>::builder("writer");
    writer.step("a", |_| say("writer")).exclusive(|_| "key");
    assert_eq!(reader.lanes(1).lanes(&writer.build().unwrap(), [2]).go().times("writer"), [2.0]);
}

#[test]
fn any_other_key_or_a_stronger_hold_fails_at_once() {
    let [mut other, mut stronger, mut by_hand] = [(); 3].map(|()| plan());
    other.step("kids", |cx| cx.run(declaring("other", false))).exclusive(|_| "key");
    stronger.step("kids", |cx| cx.run(declaring("key", true))).shared(|_| "key");
    let asks = || child(async |cx| Ok(drop(cx.exclusive("other").await?))).lanes(1);
    by_hand.step("kids", move |cx| cx.run(asks())).exclusive(|_| "key");
    for plan in [other, stronger, by_hand] {
        let ran = plan.go();
        assert_says(ran.message(), &["while plan/1 holds 'key', which could deadlock"]);
        assert_eq!(ran.failure().unwrap().at(), secs(0));
    }
}

#[test]
fn a_key_that_the_parents_other_step_holds_is_waited_for() {
    let mut plan = plan();
    plan.step("beside", |_| pass(3)).exclusive(|_| "key");
    plan.step("kids", |cx| cx.run(declaring("key", false))).needs_nothing();
    assert_eq!(starts(&plan.go()), "3, 3");
}

#[test]
fn the_parent_unlocks_only_when_its_children_have_cleaned_up() {
    let mut plan = plan();
    plan.step("kids", |cx| cx.run(child(|_| hang("c")).lanes(1)))
        .exclusive(|_| "key")
        .timeout(secs(1));
    assert_eq!(plan.lanes(2).go().times("c dropped"), [1.0, 3.0]);
}

#[test]
fn the_parents_step_and_hooks_take_no_key_while_its_children_run() {
    let mut plan = plan();
    plan.snapshot("hook", async |cx, _| say(cx.exclusive("key").await.unwrap_err()).await);
    plan.step("kids", async |cx| {
        let children = cx.run(child(|_| fail(1)).lanes(1));
        let asks = async {
            after(1).await;
            log(cx.exclusive("key").await.unwrap_err());
        };
        tokio::join!(children, asks).0
    });
    let refusal =
        "cannot take lock 'key' while other lanes run within this one, which could deadlock";
    assert_eq!(plan.go().times(refusal), [1.0, 1.0]);
}

#[test]
fn a_key_that_the_parent_comes_to_keep_is_lent_to_children_that_queue_for_it() {
    let mut plan = plan();
    plan.step("hold", async |cx| {
        let guard = cx.exclusive("key").await?;
        pass(3).await.map(|()| guard)
    });
    plan.step("kids", |cx| cx.run(declaring("key", true))).needs_nothing();
    assert_eq!(starts(&plan.go()), "3, 4");
}

#[test]
fn a_key_taken_by_hand_is_held_and_lent_until_the_children_have_cleaned_up() {
    let mut plan = plan();
    plan.step("kids", async |cx| {
        let _guard = cx.exclusive("key").await?;
        log("taken");
        let borrows = |cx: Cx| {
            cx.defer("borrow", async |cx| Ok(drop(cx.exclusive("key").await?)));
            hang("child")
        };
        tokio::try_join!(cx.run(child(borrows).lanes(1)), fail(1)).map(drop)
    });
    let ran = plan.lanes(2).go();
    assert_eq!(
        (ran.times("taken"), &*ran.statuses()),
        (vec![0.0, 2.0], "failed, cancelled, failed, cancelled")
    );
}
