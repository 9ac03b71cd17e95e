//! Programs that a resume takes over.

use std::fs;

use tokio::process::Command;

use crate::state::*;

/// Starts a server that counts aloud, and gives its id in a note of the last step.
fn night<Fut>(
    last: impl FnOnce(Cx, Process) -> Fut + Clone + Send + Sync + 'static,
) -> PlanBuilder<u64>
where
    Fut: Future<Output = StepResult> + Send + 'static,
{
    let mut plan = plan();
    let start = plan.step("start", async |cx| {
        let script = "i=0; while :; do echo tick $((i += 1)); sleep 0.02; done";
        cx.process("clock", Command::new("sh").args(["-c", script])).await
    });
    let server = start.saved().handle();
    plan.step("use", async move |cx| {
        let server = Process::clone(&*cx.get(server)?);
        cx.note(server.id().to_string());
        last(cx, server).await
    });
    plan
}

fn go(run: Run) -> (Report, String) {
    let report = threaded(async || run.await);
    let id = report.lanes().first().and_then(|lane| lane.notes().first());
    let id = id.map_or(String::new(), |note| note.text().to_owned());
    (report, id)
}

fn runs(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn kill(id: impl ToString) {
    let line = format!("kill -s KILL {}", id.to_string());
    assert!(std::process::Command::new("sh").args(["-c", &line]).status().unwrap().success());
}

fn kept() -> (State, String) {
    let state = State::new();
    let (_, id) = go(state.run(night(|_, _| fail(0))));
    assert!(runs(&id));
    (state, id)
}

#[test]
fn the_same_process_goes_on_with_its_log_and_is_stopped_at_the_end() {
    let (state, id) = kept();
    let (report, again) = go(state.run(night(async |cx, server| {
        let ticks = async || Ok(server.recent_output().contains("tick 20"));
        cx.wait("a tick", secs(60)).every(Duration::from_millis(10)).until(ticks).await?;
        bail!("boom")
    })));
    assert_says(evidence(report.failure().unwrap(), "clock.log"), &["tick 1\n", "tick 20\n"]);
    assert!(again == id && runs(&id));

    let (report, again) = go(state.run(night(|_, _| pass(0))));
    report.assert_passed();
    assert!(again == id && !runs(&id));
    state.assert_empty();
}

#[test]
fn one_that_has_died_is_refused_until_its_step_runs_again() {
    let state = State::new();
    let (_, id) = go(state.run(night(async |cx, server| {
        let ticks = async || Ok(server.recent_output().contains("tick 1"));
        cx.wait("a tick", secs(60)).until(ticks).await?;
        bail!("boom")
    })));
    kill(&id);
    while runs(&id) {
        std::thread::yield_now();
    }
    let (report, _) = go(state.run(night(|_, _| pass(0))));
    assert_eq!(report.stop_cause(), Some(StopCause::Refused));
    assert_says(report, &["step 'start'", "has died: it was ended by signal: 9", "tick 1"]);
    go(state.run(night(|_, _| pass(0))).from_step("start")).0.assert_passed();
}

#[test]
fn its_death_fails_the_lane_that_took_it_over_and_the_next_resume_starts_it_anew() {
    let (state, id) = kept();
    let (report, _) = go(state.run(night(async |cx, server| {
        kill(server.id());
        Ok(cx.cancelled().await)
    })));
    assert_eq!(report.failure().unwrap().name(), "clock", "{report}");
    assert_says(report.failure().unwrap(), &["SIGKILL"]);
    let (report, again) = go(state.run(night(|_, _| pass(0))));
    report.assert_passed();
    assert!(again != id && !runs(&again));
}

#[test]
fn one_that_a_passed_step_stopped_is_not_missed() {
    let night = |is_mended: bool| {
        let mut plan = night(async |_, server| server.stop().await.map(drop));
        plan.step("last", async move |_| Ok(ensure!(is_mended)));
        plan
    };
    let state = State::new();
    assert!(!go(state.run(night(false))).0.passed());
    go(state.run(night(true))).0.assert_passed();
}

#[test]
fn one_that_the_failed_attempt_stopped_is_missed() {
    let state = State::new();
    let stops = night(async |_, server| server.stop().await.and(fail(0).await));
    assert!(!go(state.run(stops)).0.passed());
    assert_says(go(state.run(night(|_, _| pass(0)))).0, &["step 'start'", "cannot be restored"]);
}

#[test]
fn a_sweep_of_the_state_stops_it() {
    let (state, id) = kept();
    go(sweep(state.path())).0.assert_passed();
    assert!(!runs(&id));
    state.assert_empty();
}

#[test]
fn its_death_during_the_cleanups_is_told_of_though_it_has_no_status() {
    let (state, id) = kept();
    let (report, _) = go(state.run(night(async move |cx, _| {
        cx.defer("kill it", async move |cx| {
            kill(&id);
            Ok(cx.wait("its end", secs(60)).until(async || Ok(!runs(&id))).await?)
        });
        Ok(())
    })));
    assert_says(report, &["stop clock", "it had ended during the cleanups"]);
}
