//! Lanes with very many steps, tasks, marks or cleanups.

use crate::support::*;

const WIDTH: u64 = 2000;

fn pause(millis: u64) -> tokio::time::Sleep {
    tokio::time::sleep(Duration::from_millis(millis))
}

#[test]
fn each_retried_step_of_a_wide_lane_undoes_only_its_own() {
    let mut plan = plan();
    for n in 0..WIDTH {
        plan.step(format!("s{n}"), async move |cx| {
            let attempt = cx.attempt();
            cx.mark("shared");
            cx.mark(format!("{n}.{attempt}"));
            cx.spawn("task", std::future::pending());
            cx.defer("undo", async move |cx| {
                ensure!(cx.expect_order(&[&format!("{n}.1")]).is_err());
                ensure!(cx.expect_order(&[&format!("{n}.2")]).is_ok() == (attempt == 2));
                say(format!("undo {attempt}")).await
            });
            flake(cx, 1).await
        })
        .needs_nothing()
        .retry(retry(2, 1));
    }
    let ran = plan.go();
    assert_eq!(ran.statuses(), "flaky");
    assert_eq!(ran.times("undo 1"), [1.0; WIDTH as usize]);
    assert_eq!(ran.times("undo 2"), [3.0; WIDTH as usize]);
}

#[test]
fn each_of_many_monitors_reports_its_own_breach() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        for n in 0..WIDTH {
            cx.monitor(Monitor::new(format!("m{n}")).keep_going(), async move |_| {
                pause(n).await;
                fail(0).await
            });
        }
        Ok(())
    });
    assert_eq!(plan.go().first().failures().len(), WIDTH as usize);
}

#[test]
fn a_long_chain_of_tasks_that_each_start_the_next_overflows_no_stack() {
    fn relay(cx: &Cx, left: u32) {
        let next = cx.clone();
        cx.spawn("relay", async move {
            if left == 0 {
                log("last")
            } else {
                relay(&next, left - 1)
            }
            Ok(())
        });
    }
    let mut plan = plan();
    plan.step("a", async |cx| {
        relay(&cx, 20_000);
        Ok(())
    });
    let ran = plan.go();
    assert_eq!((&*ran.trace, ran.passed()), ("0 last", true));
}

#[test]
fn each_step_of_a_wide_lane_has_its_own_limit_after_earlier_ones_are_gone() {
    let mut plan = plan();
    for limit in [4, 2, 3] {
        plan.step(format!("quick {limit}"), |_| pass(1)).timeout(secs(limit)).needs_nothing();
    }
    plan.step("slow", |_| pass(8)).timeout(secs(9)).needs_nothing();
    plan.step("hung", |_| pass(99)).timeout(secs(20)).needs_nothing();
    assert_eq!(plan.go().failures(), "20 step 'hung' timeout");
}

#[test]
fn a_waiting_step_is_not_polled_whenever_a_sibling_is_woken() {
    let mut plan = plan();
    for n in 0..200 {
        plan.step(format!("s{n}"), async move |_| {
            let mut wait = std::pin::pin!(pause(n + 1));
            let counted = std::future::poll_fn(|task| {
                log("polled");
                wait.as_mut().poll(task)
            });
            counted.await;
            Ok(())
        })
        .needs_nothing();
    }
    let polls = plan.go().times("polled").len();
    assert!((400..=1000).contains(&polls), "{polls}");
}
