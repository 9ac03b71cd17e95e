//! Tower services and layers as steps.

use std::task::{Context, Poll};

use futures::future::{BoxFuture, FutureExt};
use tower::layer::layer_fn;
use tower::limit::ConcurrencyLimitLayer;
use tower::timeout::TimeoutLayer;
use tower::util::{MapRequestLayer, service_fn};

use crate::support::*;

/// A service that must be made ready, and that gives how often this clone was called.
#[derive(Clone)]
struct Strict {
    readiness: fn() -> Poll<Result<(), BoxError>>,
    ready: bool,
    calls: u32,
}

fn strict(readiness: fn() -> Poll<Result<(), BoxError>>) -> Strict {
    Strict { readiness, ready: false, calls: 0 }
}

impl tower::Service<Cx> for Strict {
    type Response = u32;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<u32, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.ready = true;
        (self.readiness)()
    }

    fn call(&mut self, cx: Cx) -> Self::Future {
        assert!(self.ready);
        self.calls += 1;
        let outcome = if cx.attempt() == 1 { Err("cold".into()) } else { Ok(self.calls) };
        std::future::ready(outcome).boxed()
    }
}

#[test]
fn a_service_is_cloned_and_made_ready_for_each_attempt() {
    let mut plan = plan();
    let calls = plan.service("s", strict(|| Poll::Ready(Ok(())))).retry(retry(2, 1)).handle();
    plan.step("read", async move |cx| say(cx.get(calls)?).await);
    assert_eq!(plan.go().trace, "1 1");
}

#[test]
fn a_service_that_cannot_get_ready_fails_its_step() {
    let outcome = |service| {
        let mut plan = plan();
        plan.service("s", service).timeout(secs(3));
        plan.go().failures()
    };
    assert_eq!(outcome(strict(|| Poll::Ready(Err("closed".into())))), "0 step 's' error");
    assert_eq!(outcome(strict(|| panic!("bang"))), "0 step 's' panic");
    assert_eq!(outcome(strict(|| Poll::Pending)), "3 step 's' timeout");
}

#[test]
fn a_service_may_return_a_step_error() {
    let mut plan = plan();
    plan.service("s", service_fn(|_: Cx| end_with(0, StepError::skip_lane("no"))));
    assert_eq!(plan.go().statuses(), "skipped");
}

#[test]
fn a_layer_is_built_once_and_its_state_spans_lanes() {
    let built = std::sync::atomic::AtomicU32::new(0);
    let counting = layer_fn(|inner| {
        built.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        inner
    });
    let mut plan = plan();
    plan.step("a", |_| work("a", 1)).layer(ConcurrencyLimitLayer::new(2)).layer(counting);
    assert_eq!(plan.lanes(5).go().times("a"), [0.0, 0.0, 1.0, 1.0, 2.0]);
    assert_eq!(built.into_inner(), 1);
}

#[test]
fn layers_wrap_each_attempt_with_the_latest_outermost() {
    let logging = |name| {
        MapRequestLayer::new(move |cx: Cx| {
            log(name);
            cx
        })
    };
    let mut plan = plan();
    plan.step("a", |cx| flake(cx, 0))
        .layer(logging("inner"))
        .retry(retry(2, 1))
        .layer(logging("outer"));
    assert_eq!(plan.go().trace, "0 outer, 0 inner, 1 outer, 1 inner");
}

#[test]
fn towers_timeout_drops_the_step_before_the_snapshot() {
    let mut plan = plan();
    plan.step("a", |_| hang("a")).layer(TimeoutLayer::new(secs(2)));
    plan.snapshot("h", |_, _| say("hook"));
    let ran = plan.go();
    assert_eq!(ran.trace, "2 a dropped, 2 hook");
    assert!(ran.failure().unwrap().downcast_ref::<tower::timeout::error::Elapsed>().is_some());
}

/// Gives its result at once, if it has one, and panics when it is dropped.
struct Explosive(Option<StepResult>, Bomb);

impl Future for Explosive {
    type Output = StepResult;

    fn poll(mut self: std::pin::Pin<&mut Self>, _: &mut Context<'_>) -> Poll<StepResult> {
        self.0.take().map_or(Poll::Pending, Poll::Ready)
    }
}

#[test]
fn a_panicking_drop_under_a_layer_is_final_like_any_other() {
    let failures = |result: fn() -> Option<StepResult>, layered| {
        let mut plan = plan();
        let step = plan.step("a", move |_| Explosive(result(), Bomb)).retry(retry(3, 1));
        let _ = if layered { step.layer(TimeoutLayer::new(secs(2))) } else { step };
        plan.go().failures()
    };
    for layered in [false, true] {
        assert_eq!(failures(|| Some(Ok(())), layered), "0 step 'a' panic");
        let after_an_error = failures(|| Some(Err("boom".into())), layered);
        assert_eq!(after_an_error, "0 step 'a' error (retry abandoned), 0 step 'a' panic");
    }
    assert_eq!(failures(|| None, true), "2 step 'a' error (retry abandoned), 2 step 'a' panic");
}

#[test]
fn a_panicking_drop_of_a_probe_that_a_wait_gives_up_on_is_final() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        Ok(cx.wait("it", secs(2)).eventually(|| Explosive(None, Bomb)).await?)
    })
    .retry(retry(3, 1));
    assert_eq!(plan.go().failures(), "2 step 'a' timeout (retry abandoned), 2 step 'a' panic");
}
