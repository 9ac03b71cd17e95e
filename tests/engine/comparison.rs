//! What the summary says of a failed step in the lanes where it passed.

use crate::support::*;

#[test]
fn a_failure_is_told_beside_the_attempts_that_passed() {
    let mut plan = plan();
    let step = plan.step("a", async |cx| match (cx.target(), cx.attempt()) {
        (1, _) => pass(999).await,
        (2, 1) => fail(50).await,
        (3, _) => end_with(40, StepError::skip_step("no GPU")).await,
        (&seconds, _) => pass(seconds).await,
    });
    step.timeout(secs(300)).retry(retry(2, 70));
    let expected = "\n    this step passed in 3 lanes, taking 4s at the median and 5s at most; \
        here it timed out after 5m";
    assert_says(&*plan.lanes(5).go(), &[expected]);
}

#[test]
fn each_kind_of_failure_is_compared_within_its_own_plan() {
    let build = |name: &str, took| {
        let mut plan = Plan::<u64>::builder(name);
        plan.step(
            "a",
            async move |cx| if *cx.target() == 1 { fail(1).await } else { pass(took).await },
        );
        plan.build().unwrap()
    };
    let ran = Run::new("r").lanes(&build("x", 7), 1..=2).lanes(&build("y", 9), 1..=2).go();
    for took in [7, 9] {
        let line = format!("this step passed in 1 lane, taking {took}s; here it failed after 1s");
        assert_eq!(ran.to_string().matches(&line).count(), 1, "{}", *ran);
    }
}

#[test]
fn a_cleanup_is_not_compared_with_the_step_of_its_name() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.defer("a", |_| fail(1))));
    assert!(!plan.lanes(2).go().to_string().contains("this step"));
}
