//! A user's own log lines carry the run, lane and step.

use std::io::{Read, Seek};
use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing::{Instrument, info, info_span};

use crate::support::*;

fn logs(run: Run) -> String {
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_writer(file.clone())
        .finish();
    // With one subscriber alive, tracing lets another test's thread switch a span off for all.
    let silent = tracing_subscriber::fmt().with_max_level(LevelFilter::OFF).finish();
    let _second = tracing::Dispatch::new(silent);
    paused(async || {
        let _default = tracing::subscriber::set_default(subscriber);
        let _report = run.into_future().instrument(info_span!("suite")).await;
    });
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text
}

async fn speak(word: &str) -> StepResult {
    after(1).await;
    info!("said {word}.");
    Ok(())
}

#[test]
fn log_lines_carry_the_run_the_lane_and_whoever_is_speaking() {
    let mut plan = Plan::<()>::builder("pools");
    plan.snapshot("dump", |_, _| speak("hook"));
    plan.step("scale", async |cx| {
        info!("said {} at once.", cx.attempt());
        cx.defer("restore", |_| speak("cleanup"));
        cx.spawn("watch", speak("task"));
        cx.monitor(Monitor::new("health"), |_| speak("probe"));
        speak("step").await.and(fail(1).await)
    })
    .retry(retry(2, 1));
    plan.step("label", |_| speak("sibling")).needs_nothing();
    let logs = logs(Run::new("nightly").named_lanes(&plan.build().unwrap(), [("pool-7", ())]));

    let speakers = ["scale", "label", "dump", "restore", "watch", "health"];
    for (word, speaker) in
        ["step", "sibling", "hook", "cleanup", "task", "probe"].iter().zip(speakers)
    {
        let line = logs.lines().find(|line| line.ends_with(&format!("said {word}."))).unwrap();
        assert_says(line, &["suite", "nightly", "pools", "pool-7", speaker]);
        assert_eq!(speakers.iter().filter(|name| line.contains(*name)).count(), 1, "{line}");
    }
    for attempt in 1..=2 {
        let line = logs.lines().find(|line| line.ends_with(&format!("said {attempt} at once.")));
        assert_says(line.unwrap(), &["scale", &format!("attempt={attempt}")]);
    }
}

#[test]
fn each_step_of_a_plain_chain_has_its_span() {
    let mut plan = plan();
    plan.step("first", |_| speak("one"));
    plan.step("second", |_| speak("two"));
    let logs = logs(plan.lanes(1));
    for (word, step) in [("one", "first"), ("two", "second")] {
        assert_says(logs.lines().find(|line| line.contains(word)).unwrap(), &[step]);
    }
}
