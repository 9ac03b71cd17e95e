//! Code that blocks its thread, on the real clock.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::sleep;

use crate::support::*;

/// Longer than the watchdog's patience, even on a busy machine.
const LONG: Duration = Duration::from_secs(3);

fn real(run: Run) -> Report {
    threaded(async || run.await)
}

#[test]
fn the_timers_of_other_lanes_fire_while_a_step_blocks() {
    let (done, is_done) = mpsc::channel();
    let is_done = Arc::new(Mutex::new(is_done));
    let mut plan = plan();
    plan.step("call", async move |cx| {
        // The worker that this timer wakes is the one that was minding the timers.
        tokio::time::sleep(Duration::from_millis(if *cx.target() == 1 { 200 } else { 700 })).await;
        match cx.target() {
            1 => Ok(is_done.lock().unwrap().recv_timeout(secs(60))?),
            _ => Ok(done.send(())?),
        }
    });
    real(plan.lanes(2)).assert_passed();
}

#[test]
fn whoever_blocks_is_named_in_a_warning() {
    let mut plan = plan();
    let line = line!() + 1;
    plan.step("call", async |cx| {
        match cx.target() {
            1 => sleep(LONG),
            2 => cx.defer("undo", async |_| Ok(sleep(LONG))),
            _ => after(2).await,
        }
        Ok(())
    });
    plan.step("then", |_| pass(0)).when(|cx| {
        sleep(if *cx.target() == 3 { LONG } else { Duration::ZERO });
        Ok(true)
    });
    let report = real(plan.lanes(4));
    report.assert_passed();
    let warnings = list(report.warnings());
    let at = format!("blocking.rs:{line}:");
    assert_says(&warnings, &["step 'call' of plan/1", "blocks its thread", &at]);
    assert_says(
        &warnings,
        &["cleanup 'undo' of plan/2", "a condition, drop or observer in plan/3"],
    );
    assert!(!warnings.contains("plan/4") && !warnings.contains("'then'"), "{warnings}");
    assert_says(report.lanes()[0].notes()[0].text(), &["blocked its thread for over"]);
}

#[test]
fn observers_and_the_journal_are_told_while_it_still_blocks_the_only_thread() {
    let dir = tempfile::tempdir().unwrap();
    let (told, is_told) = mpsc::channel();
    let (is_told, folder) = (Arc::new(Mutex::new(is_told)), dir.path().to_owned());
    let mut plan = plan();
    plan.step("call", async move |_| {
        let text: String = is_told.lock().unwrap().recv_timeout(secs(60))?;
        assert_says(&text, &["step 'call' of plan/1: blocks its thread"]);
        while !Report::load(&folder)?.warnings().eq([&*text]) {
            sleep(Duration::from_millis(10));
        }
        Ok(())
    });
    let run = plan.lanes(1).report_dir(dir.path()).observe(move |event| {
        if let EventKind::Blocking { lane, step, text, .. } = event.kind() {
            assert_eq!((lane.name(), step.as_deref()), ("1", Some("call")));
            told.send(text.to_string()).unwrap();
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let report = runtime.block_on(run.into_future());
    assert_eq!((report.passed(), report.warnings().len()), (true, 1), "{report}");
}

#[test]
fn a_busy_step_that_yields_does_not_block() {
    let mut plan = plan();
    plan.step("call", async |_| {
        for _ in 0..100 {
            sleep(LONG / 100);
            tokio::task::yield_now().await;
        }
        Ok(())
    });
    real(plan.lanes(1).fail_on_warnings()).assert_passed();
}

#[test]
fn a_run_on_a_paused_clock_is_not_watched_even_beside_one_that_is() {
    let mut other = plan();
    other.step("wait", |_| pass(3));
    let other = std::thread::spawn(|| real(other.lanes(1)));
    let mut plan = plan();
    plan.step("call", async |_| Ok(sleep(LONG))).timeout(secs(1));
    let ran = plan.lanes(1).observe(|event| assert_eq!(event.at(), Duration::ZERO)).go();
    assert_eq!((ran.passed(), ran.warnings().len(), ran.secs()), (true, 0, 0.0));
    other.join().unwrap().assert_passed();
}
