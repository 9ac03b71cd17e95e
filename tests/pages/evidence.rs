//! What the page says of differences, programs, monitors and a run that was killed.

use std::fs;

use laneway::{Monitor, Plan, Report, Retry, Run, StepResult, bail, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::browser::{Browser, ESCAPE};
use crate::runs::{self, secs};

const OPEN: &str = "#panel .subject[open]";

/// Three lanes with a state and a log of 30,000 lines. The last has three lines of its own, and fails.
fn differing() -> Run {
    let mut plan = Plan::<u32>::builder("p");
    plan.state("pool", async |cx| {
        Ok(json!({ "ready": if *cx.target() == 3 { "<b>no</b>" } else { "yes" } }))
    });
    plan.step("serve", async |cx| {
        let line = |n| match (n, cx.target()) {
            (9_000 | 15_000, 3) => format!("{n} error: the disk is full\n"),
            (21_000, 3) => format!("{n} giving up on the journal\n"),
            _ => format!("{n} served a request\n"),
        };
        cx.attach("app.log", (1..=30_000).map(line).collect::<String>());
        ensure!(*cx.target() != 3, "not ready");
        Ok(())
    });
    plan.build().unwrap().run(1..=3)
}

#[tokio::test(start_paused = true)]
async fn the_page_and_junit_have_the_differences_of_the_summary() {
    let report = differing().await;
    for text in [report.to_string(), runs::html(&report), runs::junit(&report)] {
        for part in [
            "differs from the 2 lanes that passed this step",
            "9000 error: the disk is full",
            "first at line 9,000",
        ] {
            assert!(text.contains(part), "no {part:?} in\n{text:.3000}");
        }
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn new_lines_are_marked_in_the_whole_log_and_stepped_through() {
    let page = Browser::showing(&differing().await);
    page.sees("#first .finding", r#""<b>no</b>", not "yes""#);
    page.click("#first a[href$='line=21000']");
    assert_eq!(page.texts("#window .new").len(), 3);
    page.sees("#window pre", "20999 served a request\n");
    for (line, place) in
        [("21000 giving up", "3 of 3"), ("15000 error", "2 of 3"), ("9000 error", "1 of 3")]
    {
        page.sees("#window .current", line);
        page.sees("#window [role=status]", place);
        assert!(page.is_uncovered("document.querySelector('#window .current')"));
        page.click("#window [aria-label='Previous match']");
    }
    page.press(ESCAPE);
    page.click("#first .headline a");
    page.sees(&format!("{OPEN} .finding"), "×2");
}

#[cfg(all(unix, feature = "process"))]
#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_program_has_its_log_and_its_end_and_a_snapshot_leads_to_the_whole_log() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("start", async |cx| -> StepResult {
        let script = "echo first words; seq 100000; echo ready; exec sleep 600";
        let mut command = tokio::process::Command::new("sh");
        let victim = cx.process("victim", command.args(["-c", script])).await?;
        cx.wait("it to be ready", secs(60))
            .every(secs(1) / 20)
            .eventually(async || {
                ensure!(victim.recent_output().contains("ready"));
                Ok(())
            })
            .await?;
        victim.kill().await?;
        bail!("enough")
    });
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    page.open("#lane-0&open=task:victim");
    for part in ["killed", "SIGKILL", "victim.log", "first words"] {
        page.sees(OPEN, part);
    }
    assert!(!page.texts(OPEN)[0].contains("passed"));
    page.open("#");
    assert!(!page.texts("#evidence pre")[0].contains("first words"));
    page.click("#evidence .file a[href^='#log']");
    page.sees("#window pre", "first words");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_monitor_has_the_status_of_its_last_attempt_and_a_known_failure_is_no_skip() {
    let mut plan = Plan::<u8>::builder("p");
    plan.retry_lane(Retry::attempts(2));
    plan.step("watch", async |cx| {
        cx.monitor(Monitor::new("api").every(secs(1)), async |_| Ok(()));
        sleep(secs(5)).await;
        ensure!(cx.lane_attempt() > 1);
        Ok(())
    });
    plan.step("old bug", async |_| -> StepResult {
        sleep(secs(5)).await;
        bail!("still there")
    })
    .known_failure("it is being fixed", |_| true);
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    page.open("#lane-0&open=step:old bug");
    assert_eq!(page.texts("[data-open='monitor:api'] > summary .status"), ["passed"]);
    page.sees(OPEN, "failed in a known way after 5s");
    assert!(page.texts(".bar[data-status=skipped]").is_empty());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn an_outage_has_its_length_and_reason_and_its_link_opens_on_it() {
    let (mut plan, start) = (Plan::<u8>::builder("p"), Instant::now());
    plan.step("serve", async move |cx| {
        cx.monitor(Monitor::new("api").every(secs(1)).outage_budget(secs(60)), async move |cx| {
            cx.note("probing");
            ensure!(!(3..10).contains(&start.elapsed().as_secs()), "502 from the gateway");
            Ok(())
        });
        sleep(secs(400)).await;
        Ok(())
    });
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    page.click("#digest summary");
    page.sees("#digest", "It lasted 7s, from 3s: 502 from the gateway");
    page.click("#digest a");
    page.sees(".outages", "502 from the gateway");
    assert!(page.is_uncovered("document.querySelector('.outages p')"));
}

/// Thirty lanes in two waves, three at a time, killed when one has failed and three are under way.
async fn killed_in_a_wave(fails: bool) -> Report {
    let mut plan = Plan::<u64>::builder("p");
    plan.step("boot", async move |cx| {
        sleep(secs(if *cx.target() == 1 { 7 } else { 99 })).await;
        ensure!(!fails || *cx.target() != 1, "no capacity");
        Ok(())
    });
    let dir = tempfile::tempdir().unwrap();
    drop(
        plan.build()
            .unwrap()
            .run(1..=30)
            .concurrency(3)
            .waves([laneway::Wave::Lanes(10)])
            .report_dir(dir.path())
            .await,
    );
    let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
    let cut = journal.find(&secs(99).as_nanos().to_string()).unwrap();
    fs::write(dir.path().join("cut.jsonl"), &journal[..cut]).unwrap();
    Report::load(dir.path().join("cut.jsonl")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_is_not_said_to_have_ended_or_to_have_failed_its_wave() {
    let summary = killed_in_a_wave(false).await.to_string();
    for part in ["after at least 7s", "Wave 1 of 2, with 10 lanes, was under way."] {
        assert!(summary.contains(part), "{summary}");
    }
    assert!(summary.find("still running") < summary.find("of 'p' not run"), "{summary}");
    assert!(killed_in_a_wave(true).await.to_string().contains("did not pass."));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_lanes_that_were_under_way_come_before_those_that_never_started() {
    let page = Browser::showing(&killed_in_a_wave(true).await);
    page.sees("header", "last record at 7s");
    assert_eq!(page.texts("#digest .what")[0], "3 lanes last seen in 'boot'");
    assert_eq!(page.texts("#first .what"), ["3 lanes in 'boot'", "26 lanes not started"]);
    assert_eq!(page.texts(".doing"), ["last seen in 'boot'"; 3]);
}
