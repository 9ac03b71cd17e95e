//! An error keeps its type, line and class, whatever it passes through.

use crate::support::*;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("quota exceeded")]
struct Quota;

#[derive(Debug, thiserror::Error)]
#[error("the call failed")]
struct Call(#[source] BoxError);

/// Each way for an error to travel. The last ones go through a wait or a tower layer.
const ROUTES: std::ops::Range<usize> = 0..8;

async fn travel(route: usize, cx: Cx, error: StepError) -> StepResult {
    match route {
        1 => Err(error.context("outer")),
        2 => Err(error.into_std())?,
        3 => Err(anyhow::Error::new(error.into_std()).context("outer"))?,
        4 => Err(Call(error.into_std().into()))?,
        5 => Err(BoxError::from(error.into_std()))?,
        6 => {
            let mut error = Some(error);
            // With `in_a_row`, no last look cuts the pause short.
            let wait = cx.wait("it", secs(1)).every(secs(9)).in_a_row(2);
            Ok(wait.eventually(|| end_with(0, error.take().unwrap())).await?)
        }
        _ => Err(error),
    }
}

/// Runs a step of two attempts, a second apart, whose error takes the route.
fn sent(route: usize, error: fn() -> StepError) -> Ran {
    let mut plan = plan();
    let step = plan.step("a", move |cx| travel(route, cx, error())).retry(retry(2, 1));
    if route == 7 {
        step.layer(tower::timeout::TimeoutLayer::new(secs(99)));
    }
    plan.go()
}

#[test]
fn a_fatal_error_keeps_its_type_line_and_class() {
    for route in ROUTES {
        let (ran, line) = (sent(route, || StepError::fatal(Quota)), line!());
        let failure = ran.failure().unwrap();
        assert_eq!(ran.failures(), "0 step 'a' error", "route {route}");
        assert_eq!(failure.downcast_ref(), Some(&Quota), "route {route}");
        assert_eq!(failure.location().map(|at| (at.0, at.1)), Some((file!(), line)), "{route}");
        assert_says(ran.message(), &["quota exceeded"]);
    }
}

#[test]
fn an_ordinary_error_keeps_its_type() {
    for route in ROUTES {
        let ran = sent(route, || Quota.into());
        assert_eq!(ran.failure().unwrap().downcast_ref(), Some(&Quota), "route {route}");
        assert_eq!(ran.failure().unwrap().attempt(), 2, "route {route}");
    }
}

#[test]
fn a_skip_stays_a_skip() {
    for route in ROUTES {
        let ran = sent(route, || StepError::skip_step("no quota"));
        assert_eq!((&*ran.statuses(), &*ran.steps()), ("passed", "skipped"), "route {route}");
        assert_says(ran.first().step("a").unwrap().skip_reason().unwrap(), &["no quota"]);
        let ran = sent(route, || StepError::skip_lane("no quota"));
        assert_eq!(ran.statuses(), "skipped", "route {route}");
    }
}

#[test]
fn a_delay_stays_a_delay() {
    // In a wait, the delay is that of the next probe.
    for route in ROUTES.filter(|&route| route != 6) {
        let ran = sent(route, || StepError::from(Quota).retry_after(secs(7)));
        assert_eq!(ran.secs(), 7.0, "route {route}");
    }
}

#[test]
fn a_waits_timeout_stays_a_timeout() {
    for route in ROUTES {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let error = cx.wait("it", secs(1)).eventually(|| fail(0)).await.unwrap_err();
            assert!(error.is_timeout());
            travel(route, cx, error.into()).await
        });
        assert_eq!(plan.go().failure().unwrap().kind(), FailureKind::Timeout, "route {route}");
    }
}

#[test]
fn a_failure_has_the_line_of_the_question_mark_and_the_chain_of_causes() {
    let mut plan = plan();
    let line = line!() + 1;
    plan.step("a", async |_| Ok(Err::<(), _>(anyhow::Error::new(Call(Quota.into())))?));
    let ran = plan.go();
    let failure = ran.failure().unwrap();
    assert_eq!(failure.message(), "the call failed");
    assert_eq!(list(failure.causes()), "quota exceeded");
    assert_eq!(failure.location().unwrap().1, line);
    assert!(failure.downcast_ref::<Call>().is_some() && failure.downcast_ref::<Quota>().is_some());
    assert!(failure.downcast_ref::<std::fmt::Error>().is_none());
}

#[test]
fn ensure_gives_its_own_line() {
    let mut plan = plan();
    let line = line!() + 2;
    plan.step("a", async |cx| {
        ensure!(*cx.target() > 1);
        Ok(())
    });
    let ran = plan.go();
    assert_eq!(ran.message(), "condition failed: *cx.target() > 1");
    assert_eq!(ran.failure().unwrap().location().map(|at| (at.0, at.1)), Some((file!(), line)));
}

#[test]
fn a_report_loses_only_the_errors_type_in_serde() {
    let ran = sent(1, || Quota.into());
    let loaded: Report = serde_json::from_str(&serde_json::to_string(&*ran).unwrap()).unwrap();
    assert_eq!(loaded.to_string(), ran.to_string());
    assert_eq!(loaded.failure().unwrap().downcast_ref::<Quota>(), None);
}

#[test]
fn a_lane_report_is_whole_by_itself_in_serde() {
    let mut plan = plan();
    plan.step("a", |_| fail(1));
    plan.step("b", |_| pass(0));
    plan.snapshot("h", async |cx, _| {
        cx.attach("binary", [0xff, 0]);
        Ok(())
    });
    let json = serde_json::to_string(plan.go().first()).unwrap();
    let lane: LaneReport = serde_json::from_str(&json).unwrap();
    assert_eq!(steps(&lane), "failed, not run");
    assert_eq!(lane.failure().unwrap().lane(), Some(lane.id()));
    assert_eq!(lane.failure().unwrap().artifact("binary").unwrap().read().unwrap(), [0xff, 0]);
}

#[test]
fn ensure_eq_shows_both_values_evaluates_them_once_and_has_its_line() {
    let mut plan = plan();
    let line = line!() + 3;
    plan.step("a", async |_| {
        ensure_eq!(tally("left"), 1);
        ensure_eq!(String::from("{a}"), "b", "in lane {}", 1);
        pass(0).await
    });
    let ran = plan.go();
    assert_eq!(
        (&*ran.trace, &*ran.message()),
        ("0 left", r#"in lane 1 (left: "{a}", right: "b")"#)
    );
    assert_eq!(ran.failure().unwrap().location().unwrap().1, line);
}
