//! Monitors of a lane whose step blocks its thread, on the real clock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use tokio::runtime::Builder;

use crate::support::*;

type Cx = laneway::Cx<Server>;

/// A system that is down only while a step blocks.
struct Server {
    is_down: AtomicBool,
    /// Tells that a probe has found it down.
    seen: (mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>),
    /// The monitor's closure and each of its probes hold a clone.
    client: Arc<()>,
}

#[derive(Clone, Copy, Debug)]
enum Started {
    ByAnEarlierStep,
    InTheSamePoll,
}

const STARTS: [Started; 2] = [Started::ByAnEarlierStep, Started::InTheSamePoll];

/// Starts a monitor whose probe ends as `when_down` does, if it finds the server down.
fn watch<Fut>(cx: &Cx, when_down: fn() -> Fut)
where
    Fut: Future<Output = StepResult> + Send + 'static,
{
    cx.defer("count clients", async |cx| {
        Ok(cx.note(format!("{} clients", Arc::strong_count(&cx.target().client) - 1)))
    });
    let client = cx.target().client.clone();
    let monitor = Monitor::new("api").every(Duration::from_millis(1)).probe_timeout(secs(600));
    cx.monitor(monitor, async move |cx| {
        let _client = client;
        if !cx.target().is_down.load(SeqCst) {
            return Ok(());
        }
        // Only this worker is free, so the step hears of it once this poll of the monitor is over.
        let seen = cx.target().seen.0.clone();
        tokio::spawn(async move { seen.send(()) });
        when_down().await
    });
}

/// Runs a step that blocks one of two workers through an outage, and then ends as `then` does.
fn block_through_an_outage<Fut>(
    started: Started,
    when_down: fn() -> Fut,
    then: fn() -> StepResult,
) -> Report
where
    Fut: Future<Output = StepResult> + Send + 'static,
{
    let mut plan = Plan::<Server>::builder("plan");
    if let Started::ByAnEarlierStep = started {
        plan.step("watch", async move |cx| Ok(watch(&cx, when_down)));
    }
    plan.step("upgrade", async move |cx| {
        if let Started::InTheSamePoll = started {
            watch(&cx, when_down);
        }
        let server = cx.target();
        server.is_down.store(true, SeqCst);
        let seen = server.seen.1.lock().unwrap().recv_timeout(secs(60));
        server.is_down.store(false, SeqCst);
        seen?;
        then()
    });
    let (tell, told) = mpsc::channel();
    let server = Server { is_down: false.into(), seen: (tell, told.into()), client: Arc::new(()) };
    let run = Run::new("run").named_lanes(&plan.build().unwrap(), [("a", server)]);
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(secs(180), run).await }).expect("it hangs")
}

#[track_caller]
fn assert_first_cause(report: &Report, name: &str, text: &str) {
    let failure = report.failure().expect("nothing failed");
    assert_eq!(failure.name(), name, "{report}");
    assert_says(message(failure), &[text]);
}

#[test]
fn a_step_that_blocks_does_not_blind_a_monitor() {
    for started in STARTS {
        let report = block_through_an_outage(started, || fail(0), || Ok(()));
        assert_first_cause(&report, "api", "boom");
        assert_eq!(report.lanes()[0].outages().len(), 1, "{started:?}");
    }
}

#[test]
fn the_monitors_failure_comes_before_the_error_that_the_step_then_returns() {
    for started in STARTS {
        let report = block_through_an_outage(started, || fail(0), || bail!("connection reset"));
        assert_first_cause(&report, "api", "boom");
    }
}

#[test]
fn nothing_of_the_monitor_is_alive_when_the_cleanups_run() {
    for started in STARTS {
        let ended = block_through_an_outage(started, || fail(0), || Ok(()));
        let in_a_probe = block_through_an_outage(started, std::future::pending, || bail!("reset"));
        assert_first_cause(&in_a_probe, "upgrade", "reset");
        for report in [ended, in_a_probe] {
            let notes = list(report.lanes()[0].notes().iter().map(Note::text));
            assert!(notes.split(", ").any(|note| note == "0 clients"), "{started:?}: {notes}");
        }
    }
}
