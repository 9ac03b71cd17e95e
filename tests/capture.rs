//! Log lines filed under their lane and attempt.

use std::time::Duration;

use laneway::{CaptureLayer, LaneReport, Limits, Origin, Plan, Report, Retry, ensure};
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, Level, info, warn};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

fn capture() -> DefaultGuard {
    tracing_subscriber::registry().with(CaptureLayer::new()).set_default()
}

fn texts(lane: &LaneReport) -> Vec<&str> {
    lane.logs().iter().map(|line| line.text()).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_lanes_that_fail_keep_their_own_lines() {
    let _guard = capture();
    let mut plan = Plan::<u32>::builder("logs");
    plan.step("talk", async |cx| {
        info!(target: "app", number = cx.target(), "before");
        tokio::task::yield_now().await;
        warn!("after {}", cx.target());
        ensure!(cx.target() % 2 == 0);
        Ok(())
    });
    let report = plan.build().unwrap().run(0..200).await;

    for (number, lane) in report.lanes().iter().enumerate() {
        let expected = [format!("before number={number}"), format!("after {number}")];
        assert_eq!(texts(lane), &expected[..2 * (number % 2)]);
    }
    let line = &report.lanes()[1].logs()[0];
    assert_eq!((line.level(), line.target(), line.by().name()), ("INFO", "app", "talk"));
}

#[tokio::test(start_paused = true)]
async fn lines_name_their_attempt_hook_or_cleanup() {
    let _guard = capture();
    let mut plan = Plan::<u32>::builder("logs");
    plan.step("flap", async |cx| {
        cx.defer("undo", async |_| {
            info!("undoing");
            Ok(())
        });
        tokio::spawn(async { info!("from a task") }.instrument(tracing::info_span!("inner")))
            .await?;
        ensure!(*cx.target() == 0);
        Ok(())
    })
    .retry(Retry::attempts(2));
    plan.snapshot("look", async |_, _| {
        info!("looking");
        Ok(())
    });
    let report = plan.build().unwrap().run([1]).await;

    let logs = report.lanes()[0].logs();
    let filed: Vec<_> = logs.iter().map(|line| (line.by().origin(), line.by().attempt())).collect();
    let attempt = |n| [(Origin::Step, n), (Origin::Snapshot, n), (Origin::Cleanup, n)];
    assert_eq!(filed, [attempt(1), attempt(2)].concat());
}

#[tokio::test(start_paused = true)]
async fn the_latest_lines_are_kept_and_the_cut_is_marked() {
    let _guard = capture();
    let mut plan = Plan::<u32>::builder("logs");
    plan.step("chatter", async |_| {
        (1..=10).for_each(|n| info!("line {n}"));
        info!("{}", "x".repeat(100));
        std::future::pending::<laneway::StepResult>().await
    })
    .timeout(Duration::from_secs(1));
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits::new().log_lines(3).note_bytes(8);
    let report = plan.build().unwrap().run([1]).limits(limits).report_dir(folder.path()).await;

    let cut = "[cut: 8 earlier lines are left out (Limits::log_lines)]";
    let expected = [cut, "line 9", "line 10", "xxxxxxxx… [cut at 8 bytes]"];
    assert_eq!(texts(&report.lanes()[0]), expected);
    let journal = Report::load(folder.path().join("events.jsonl")).unwrap();
    assert_eq!(texts(&journal.lanes()[0]), expected);
    assert!(report.to_string().contains("log: INFO line 10"), "{report}");
}

#[tokio::test]
async fn a_level_filter_drops_lines_but_not_their_lane() {
    let layer = CaptureLayer::new().with_filter(LevelFilter::from(Level::WARN));
    let _guard = tracing_subscriber::registry().with(layer).set_default();
    let mut plan = Plan::<u32>::builder("logs");
    plan.step("talk", async |cx| {
        info!("quiet");
        warn!("loud");
        ensure!(*cx.target() == 0);
        Ok(())
    });
    let report = plan.build().unwrap().run([1]).await;
    assert_eq!(texts(&report.lanes()[0]), ["loud"]);
}

#[tokio::test(start_paused = true)]
async fn the_last_of_many_attempts_has_its_own_lines_and_no_others() {
    let _guard = capture();
    for last_is_silent in [false, true] {
        let mut plan = Plan::<u32>::builder("logs");
        plan.step("flap", async move |cx| {
            if cx.attempt() < 120 || !last_is_silent {
                (1..=2).for_each(|n| info!("line {n} of attempt {}", cx.attempt()));
                cx.note("tried");
            }
            ensure!(*cx.target() == 0);
            Ok(())
        })
        .retry(Retry::attempts(120));
        let report = plan.build().unwrap().run([1]).limits(Limits::new().entries(100)).await;

        let (summary, last) = (report.to_string(), if last_is_silent { 119 } else { 120 });
        let lines = texts(&report.lanes()[0]);
        assert_eq!((lines.len(), lines[99]), (100, &*format!("line 2 of attempt {last}")));
        assert_eq!(summary.matches("log: INFO").count(), if last_is_silent { 0 } else { 2 });
        assert!(summary.contains("in another attempt: tried"), "{summary}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_spans_that_were_open_with_their_fields() {
    let _guard = capture();
    let mut plan = Plan::<u32>::builder("spans");
    plan.step("scale", async |cx| {
        let pause = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
        pause(2).instrument(tracing::info_span!("log in")).await;
        let drain = async {
            pause(99)
                .instrument(tracing::info_span!("evict", pod = "web", token = "hunter2hunter2"))
                .await
        };
        drain.instrument(tracing::info_span!("drain", node = cx.target())).await;
        Ok(())
    })
    .timeout(Duration::from_secs(10));
    let report = plan.build().unwrap().run([1, 2]).redact("hunter2hunter2").await;

    let message = report.lanes()[1].failure().unwrap().message();
    let lines: Vec<_> = message.lines().skip(1).collect();
    assert!(lines.len() == 2 && !message.contains("hunter2"), "{message}");
    assert!(lines[0].starts_with("in drain{node=2} for 8s, at tests"), "{message}");
    assert!(lines[1].starts_with("  in evict{pod="), "{message}");
    assert_eq!(report.failure_groups().len(), 1);
}
