//! How a wait ends.

use crate::support::*;

/// A 60 s wait whose probes look, take `length` seconds, and pass if they looked from `ready` on.
fn boot(every: u64, length: u64, ready: u64) -> Ran {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let probe = async || {
            let is_up = now() >= ready as f64;
            after(length).await;
            Ok(is_up)
        };
        Ok(cx.wait("the node", secs(60)).every(secs(every)).until(probe).await?)
    });
    plan.go()
}

#[test]
fn a_wait_sees_what_became_true_a_probes_length_before_its_end() {
    for every in [1, 7, 30, 59, 60, 99] {
        for length in [0, 1, 8, 25] {
            let (seen, missed) = (boot(every, length, 60 - length), boot(every, length, 61));
            assert!(seen.passed(), "every {every}, length {length}: {}", *seen);
            assert_eq!(missed.failures(), "60 step 'a' timeout", "every {every}, length {length}");
        }
    }
}

#[test]
fn a_probe_of_over_half_the_limit_still_gets_its_last_look() {
    boot(1, 40, 20).assert_passed();
}

#[test]
fn the_last_look_may_be_slower_than_the_probes_that_failed_but_cannot_hang() {
    let run = |length| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let probe = async || if now() < 31.0 { fail(0).await } else { pass(length).await };
            Ok(cx.wait("it", secs(60)).every(secs(30)).eventually(probe).await?)
        });
        plan.go()
    };
    assert_eq!((run(2).passed(), run(2).secs()), (true, 62.0));
    assert_eq!(run(999).failures(), "66 step 'a' timeout");
}

#[test]
fn converge_looks_last_too_and_applies_nothing_then() {
    let run = |ready| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let observe = async || match now() >= ready {
                true => Ok(Observed::Matches(())),
                false => Ok(Observed::Differs("2 of 3".into())),
            };
            Ok(cx.wait("it", secs(60)).every(secs(40)).converge(observe, || say("apply")).await?)
        });
        plan.go()
    };
    run(59.0).assert_passed();
    assert_eq!(
        (&*run(61.0).trace, &*run(61.0).failures()),
        ("0 apply, 40 apply", "60 step 'a' timeout")
    );
}

#[test]
fn until_tells_a_timeout_that_the_condition_was_false() {
    assert_says(boot(1, 0, 99).message(), &["the node", "the condition was false"]);
}

#[test]
fn a_wait_that_passed_tells_of_no_failing_state() {
    let ran = boot(1, 0, 3);
    let activities = ran.first().activities();
    let wait = activities.iter().find(|one| one.kind() == ActivityKind::Wait).unwrap();
    assert_eq!((wait.status(), wait.detail()), (Status::Passed, Some("waiting for the node")));
}

#[test]
fn the_long_form_of_an_error_says_each_cause_once() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let probe = || end_with(0, StepError::from("refused").context("dialling"));
        log(format!("{:#}", probe().await.unwrap_err()));
        let eventually = cx.wait("it", secs(0)).eventually(probe).await.unwrap_err();
        let consistently = cx.wait("it", secs(0)).consistently(probe).await.unwrap_err();
        log(format!("{:#}", StepError::from(eventually).context("booting")));
        say(format!("{:#}", StepError::from(consistently))).await
    });
    assert_eq!(
        plan.go().trace,
        "0 dialling: refused, \
         0 booting: timed out after 0s waiting for it; 1 probe ran; the last saw: dialling: refused, \
         0 expected it throughout 0s, but after 0s probe 1 saw: dialling: refused"
    );
}
