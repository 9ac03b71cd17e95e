//! `eventually`, `consistently` and `converge`.

use futures::stream::{self, Stream, StreamExt};

use crate::support::*;

/// Runs one step that is a wait.
fn waiting<Fut>(step: impl FnOnce(Cx) -> Fut + Clone + Send + Sync + 'static) -> Ran
where
    Fut: Future<Output = Result<(), WaitError>> + Send + 'static,
{
    let mut plan = plan();
    plan.step("a", async move |cx| Ok(step(cx).await?));
    plan.go()
}

/// Logs `probe`, takes some seconds, and passes from the `good`-th probe on.
async fn probe(seconds: u64, good: usize) -> StepResult {
    let count = tally("probe");
    after(seconds).await;
    ensure!(count >= good, "saw {count}");
    Ok(())
}

/// Gives an item after each of these pauses, and ends.
fn changes(pauses: &'static [u64]) -> impl Stream + Send {
    stream::iter(pauses).then(|pause| after(*pause))
}

#[test]
fn probes_in_a_row_start_at_once_and_back_off_to_two_seconds() {
    let ran =
        waiting(async |cx| cx.wait("it", secs(99)).in_a_row(2).eventually(|| probe(0, 7)).await);
    assert_eq!(ran.times("probe"), [0.0, 0.1, 0.3, 0.7, 1.5, 3.1, 5.1, 7.1]);
    assert_eq!((&*ran.statuses(), &*ran.failures()), ("passed", ""));
    assert_eq!(ran.first().step("a").unwrap().attempts(), 1);
}

#[test]
fn a_wait_gives_its_probes_value_and_the_probe_may_borrow() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let name = String::from("lane");
        let probe = async || Ok(format!("{name} {}", cx.target()));
        say(cx.wait("it", secs(1)).eventually(probe).await?).await
    });
    assert_eq!(plan.go().trace, "0 lane 1");
}

#[test]
fn probes_are_at_least_a_millisecond_apart() {
    let ran =
        waiting(async |cx| cx.wait("it", secs(9)).every(secs(0)).eventually(|| probe(0, 3)).await);
    assert_eq!(ran.times("probe"), [0.0, 0.001, 0.002]);
}

#[test]
fn retry_after_replaces_one_delay_but_not_the_limit() {
    let ran = waiting(async |cx| {
        let probe = async || match tally("probe") {
            1 => end_with(0, StepError::from("busy").retry_after(secs(5))).await,
            2 => fail(0).await,
            _ => Err(StepError::from("busy").retry_after(Duration::MAX)),
        };
        cx.wait("it", secs(9)).every(secs(1)).eventually(probe).await
    });
    assert_eq!((ran.times("probe"), &*ran.failures()), (vec![0.0, 5.0, 6.0], "9 step 'a' timeout"));
}

#[test]
fn a_probes_panic_is_fatal() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.wait("it", secs(9)).eventually(|| explode(1)).await?))
        .retry(retry(3, 1));
    assert_eq!(plan.go().failures(), "1 step 'a' panic");
}

#[test]
fn a_waits_timeout_says_what_for_how_long_how_often_and_what_was_seen() {
    let line = line!() + 2;
    let ran = waiting(async |cx| {
        cx.wait("the nodes", secs(10)).every(secs(3)).eventually(|| probe(0, 99)).await
    });
    assert_eq!(ran.failures(), "10 step 'a' timeout");
    assert_says(ran.message(), &["the nodes", "10s", "5 probes", "saw 5"]);
    assert_eq!(ran.failure().unwrap().location().unwrap().1, line);
}

#[test]
fn an_outer_timeout_during_a_wait_says_the_same() {
    async fn wait(cx: Cx) -> StepResult {
        cx.wait("something else", secs(9)).eventually(|| pass(2)).await?;
        Ok(cx.wait("the nodes", secs(99)).every(secs(3)).eventually(|| probe(0, 99)).await?)
    }
    let line = line!() - 2;
    let [mut step, mut lane, mut run, mut cleanup] = [plan(), plan(), plan(), plan()];
    step.step("a", wait).timeout(secs(12));
    lane.lane_timeout(secs(12)).step("a", wait);
    run.step("a", wait);
    cleanup.cleanup_timeout(secs(12)).step("a", async |cx| Ok(cx.defer("c", wait)));
    for ran in [step.go(), lane.go(), run.lanes(1).timeout(secs(12)).go(), cleanup.go()] {
        assert_says(ran.message(), &["12s", "the nodes", "10s", "4 probes", "saw 4"]);
        assert_eq!(ran.failure().unwrap().location().unwrap().1, line);
    }
}

#[test]
fn a_timeout_does_not_blame_a_wait_that_is_over_or_was_dropped() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.wait("the past", secs(9)).eventually(|| probe(0, 2)).await?;
        let dropped = cx.wait("the past", secs(9)).eventually(|| fail(0));
        assert!(tokio::time::timeout(secs(1), dropped).await.is_err());
        pass(99).await
    })
    .timeout(secs(5));
    assert!(!plan.go().message().contains("the past"));
}

#[test]
fn a_waits_limit_interrupts_a_hung_probe_and_keeps_what_the_one_before_saw() {
    let ran = waiting(async |cx| {
        let probe = async || if now() == 0.0 { fail(0).await } else { hang("probe").await };
        cx.wait("it", secs(5)).eventually(probe).await
    });
    assert_eq!((&*ran.trace, &*ran.failures()), ("5 probe dropped", "5 step 'a' timeout"));
    assert_says(ran.message(), &["2 probes", "boom"]);
}

#[test]
fn a_probe_that_overruns_its_own_limit_means_not_yet() {
    let ran = waiting(async |cx| {
        let probe = async || if now() == 0.0 { hang("probe").await } else { Ok(()) };
        cx.wait("it", secs(9)).probe_timeout(secs(2)).eventually(probe).await
    });
    assert_eq!((&*ran.trace, &*ran.statuses()), ("2 probe dropped", "passed"));
}

#[test]
fn in_a_row_starts_counting_again_after_a_failed_probe() {
    let run = |limit| {
        waiting(async move |cx| {
            let probe = async || Ok(ensure!(tally("probe") != 3));
            cx.wait("it", secs(limit)).every(secs(2)).in_a_row(3).eventually(probe).await
        })
    };
    assert_eq!((run(99).secs(), run(99).passed()), (10.0, true));
    assert_eq!(run(9).failures(), "9 step 'a' timeout");
}

fn woken(probe_seconds: u64, pauses: &'static [u64]) -> Vec<f64> {
    let ran = waiting(async move |cx| {
        let wait = cx.wait("it", secs(50)).every(secs(99)).wake_on(changes(pauses));
        wait.eventually(|| probe(probe_seconds, 99)).await
    });
    assert_eq!(ran.secs(), 50.0);
    ran.times("probe")
}

#[test]
fn a_change_starts_a_probe_at_once_and_bursts_coalesce() {
    assert_eq!(woken(0, &[3, 0, 0, 0, 4]), [0.0, 3.0, 7.0, 50.0]);
}

#[test]
fn changes_during_a_probe_bring_exactly_one_more() {
    let probes = woken(5, &[1, 1, 1]);
    assert!(probes[2..] == [45.0] && (5.0..=5.001).contains(&probes[1]), "{probes:?}");
}

#[test]
fn a_stream_that_has_ended_is_ignored() {
    let ran = waiting(async |cx| {
        cx.wait("it", secs(9)).every(secs(2)).wake_on(changes(&[])).eventually(|| probe(0, 3)).await
    });
    assert_eq!(ran.times("probe"), [0.0, 2.0, 4.0]);
}

#[test]
fn a_stream_that_is_always_ready_does_not_spin() {
    let ran = waiting(async |cx| {
        cx.wait("it", secs(9)).wake_on(stream::repeat(())).eventually(|| probe(0, 3)).await
    });
    assert_eq!(ran.times("probe"), [0.0, 0.001, 0.002]);
}

#[test]
fn consistently_probes_through_its_window_and_once_at_the_end() {
    let run = |window| {
        waiting(async move |cx| {
            cx.wait("it", secs(window)).every(secs(3)).consistently(|| probe(0, 0)).await
        })
    };
    assert_eq!((run(7).times("probe"), run(7).passed()), (vec![0.0, 3.0, 6.0, 7.0], true));
    assert!(!run(0).times("probe").is_empty());
}

#[test]
fn consistently_fails_at_the_first_failed_probe_even_the_last() {
    for (broken, at) in [(2.0, 3), (6.5, 7)] {
        let ran = waiting(async move |cx| {
            let probe = async || Ok(ensure!(now() < broken, "it broke"));
            cx.wait("calm", secs(7)).every(secs(3)).consistently(probe).await
        });
        assert_eq!(ran.failures(), format!("{at} step 'a' error"));
        assert_says(ran.message(), &["calm", "it broke"]);
    }
}

#[test]
fn consistently_finishes_the_probe_in_flight_and_takes_a_last_one() {
    let ran = waiting(async |cx| cx.wait("it", secs(2)).consistently(|| probe(5, 0)).await);
    assert_eq!((ran.times("probe").len(), ran.secs().floor(), ran.passed()), (2, 10.0, true));
}

#[test]
fn consistently_never_passes_on_a_hang() {
    let ran = waiting(async |cx| cx.wait("it", secs(2)).consistently(|| hang("probe")).await);
    assert_eq!(ran.failures(), "10 step 'a' timeout");
}

/// Converges on a target that is seen as `Busy`, `Differs`, an `Error` or `Matches`, second by
/// second. The last state lasts.
fn converging(states: &'static str, apply: fn() -> StepResult) -> Ran {
    waiting(async move |cx| {
        let observe = async || match states.as_bytes()[(now() as usize).min(states.len() - 1)] {
            b'B' => Ok(Observed::Busy("updating".into())),
            b'D' => Ok(Observed::Differs("2 of 3".into())),
            b'E' => bail!("unreachable"),
            _ => Ok(Observed::Matches("matched")),
        };
        let apply = async || say("apply").await.and(apply());
        cx.wait("the size", secs(9)).every(secs(1)).converge(observe, apply).await.map(log)
    })
}

#[test]
fn converge_applies_only_when_the_target_differs_and_ends_only_on_a_match() {
    assert_eq!(converging("M", || Ok(())).trace, "0 matched");
    let ran = converging("BEBDBBBM", || Ok(()));
    assert_eq!((&*ran.trace, &*ran.notes()), ("3 apply, 7 matched", ""));
}

#[test]
fn converge_applies_again_after_busy_then_differs() {
    assert_eq!(converging("DBDM", || Ok(())).trace, "0 apply, 2 apply, 3 matched");
}

#[test]
fn converge_applies_again_after_two_seconds_of_differing_and_says_so() {
    let ran = converging("DDDDDM", || Ok(()));
    assert_eq!(ran.trace, "0 apply, 2 apply, 4 apply, 5 matched");
    assert_says(ran.notes(), &["swallowed"]);
    assert_eq!(ran.statuses(), "passed");
}

#[test]
fn converge_times_out_with_what_it_last_saw() {
    for (states, seen) in [("DB", "updating"), ("D", "2 of 3"), ("DE", "unreachable")] {
        let ran = converging(states, || Ok(()));
        assert_eq!(ran.failures(), "9 step 'a' timeout");
        assert_says(ran.message(), &["the size", seen]);
    }
}

#[test]
fn an_error_of_apply_means_not_yet_unless_it_is_fatal() {
    let ran = converging("D", || bail!("conflict"));
    assert!(ran.times("apply").len() > 1);
    assert_says(ran.message(), &["conflict"]);
    assert_eq!(converging("D", || Err(StepError::fatal("no"))).failures(), "0 step 'a' error");
}

#[test]
fn the_limit_of_converge_interrupts_a_hung_apply() {
    let ran = waiting(async |cx| {
        let observe = async || Ok(Observed::Differs("no".into()));
        cx.wait("it", secs(5)).converge(observe, || hang("apply")).await
    });
    assert_eq!((&*ran.trace, &*ran.failures()), ("5 apply dropped", "5 step 'a' timeout"));
}

#[test]
fn a_probe_that_blocks_past_its_limit_has_timed_out() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let blocks = async || {
            std::thread::sleep(Duration::from_millis(20));
            Ok(())
        };
        let wait = cx.wait("calm", secs(0)).probe_timeout(Duration::from_millis(5));
        Ok(wait.consistently(blocks).await?)
    });
    let report = threaded(async || plan.lanes(1).await);
    assert_eq!(report.failure().map(Failure::kind), Some(FailureKind::Timeout));
}
