//! JUnit, read as text.

use std::fs;

use laneway::{Monitor, Plan, Report, Retry, Run, StepError, StepResult, bail, ensure};
use tokio::time::sleep;

use crate::runs::{self, edited, junit, secs};

/// The element of one case.
#[track_caller]
fn case<'a>(xml: &'a str, class: &str, name: &str) -> &'a str {
    let start = format!(" name=\"{}\" classname=\"{class}\"", name.replace('\'', "&apos;"));
    let found = xml.split("<testcase").find(|case| case.starts_with(&start));
    found.unwrap_or_else(|| panic!("no case{start} in\n{xml}"))
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.replace("&apos;", "'").contains(part), "no {part:?} in\n{text}");
}

pub fn is_red(xml: &str) -> bool {
    xml.contains("<failure ") || xml.contains("<error ")
}

#[tokio::test(start_paused = true)]
async fn a_passing_run_has_one_case_for_each_step_and_nothing_else() {
    let xml = junit(&runs::many(3, 99).await);
    has(&xml, r#"<testsuites name="fleet" tests="24" skipped="0" failures="0" errors="0""#);
    assert_eq!(xml.matches("<testsuite ").count(), 3);
    has(case(&xml, "fleet.host-1", "step 2"), r#"time="4.000""#);
}

#[tokio::test(start_paused = true)]
async fn each_step_tells_how_it_ended() {
    let xml = junit(&runs::pools().await);
    let case = |pool, name| case(&xml, &format!("scale pools.pool-{pool}"), name);
    for part in ["<failure ", r#"type="timeout""#, "3 of 4 ready", "runs.rs", "asked for 4 nodes"] {
        has(case(3, "scale up"), part);
    }
    has(case(3, "scale up"), "quota exceeded");
    has(case(3, "scale down"), r#"<skipped message="not run: step 'scale up' timed out""#);
    has(case(2, "scale up"), r#"<flakyFailure message="429 Too Many Requests""#);
    has(case(4, "scale to zero"), r#"<skipped message="a system pool""#);
    has(case(5, "scale to zero"), "monitor 'ingress' saw an outage of 1m: 503 from the ingress");
    has(case(6, "cleanup 'restore size'"), r#"<error message="(secondary) 409 Conflict"#);
    has(&xml, r#"tests="33" skipped="5" failures="2" errors="1""#);
}

#[tokio::test(start_paused = true)]
async fn attempts_before_a_final_failure_are_reruns() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| -> StepResult { bail!("try {}", cx.attempt()) })
        .retry(Retry::attempts(3));
    let xml = junit(&plan.build().unwrap().run([1]).await);
    has(&xml, r#"<failure message="try 3""#);
    has(&xml, r#"<rerunFailure message="try 1""#);
    has(&xml, r#"<rerunFailure message="try 2""#);
}

#[tokio::test(start_paused = true)]
async fn a_lane_retry_makes_the_failed_step_flaky() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| {
        ensure!(cx.lane_attempt() > 1, "cold start");
        Ok(())
    });
    plan.retry_lane(Retry::attempts(2));
    let xml = junit(&plan.build().unwrap().run([1]).await);
    has(&xml, r#"<flakyFailure message="cold start""#);
    assert!(!is_red(&xml));
}

#[tokio::test(start_paused = true)]
async fn monitors_and_tasks_that_fail_are_cases() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| {
        match cx.target() {
            1 => cx.monitor(Monitor::new("up"), async |_| bail!("down")),
            _ => cx.spawn("watch", async { bail!("lost") }),
        };
        sleep(secs(9)).await;
        Ok(())
    });
    let xml = junit(&plan.build().unwrap().run([1, 2]).await);
    has(case(&xml, "p.1", "monitor 'up'"), "<failure ");
    has(case(&xml, "p.1", "s"), r#"<skipped message="cancelled: monitor 'up' failed""#);
    has(case(&xml, "p.2", "task 'watch'"), r#"<failure message="lost""#);

    let xml = junit(&runs::many(1, 9).monitor(Monitor::new("api"), async |_| bail!("gone")).await);
    has(&xml, r#"<testsuite name="fleet (run)" tests="1" skipped="0" errors="0" failures="1""#);
    has(&xml, "gone");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_did_not_pass_is_red_even_if_no_step_failed() {
    let cancelled = runs::many(2, 9).cancel_on(sleep(secs(3))).await;
    has(case(&junit(&cancelled), "fleet", "verdict"), "Stopped early: the run was cancelled.");

    let refused = Run::new("empty").await;
    has(case(&junit(&refused), "empty", "run"), "<error ");

    let passed = runs::many(2, 9).await;
    for verdict in ["failed", "cancelled", "incomplete", "from the future"] {
        let xml = junit(&edited(&passed, |stored| stored["verdict"] = verdict.into()));
        has(case(&xml, "fleet", "verdict"), "<error ");
    }
}

#[tokio::test(start_paused = true)]
async fn a_passing_run_with_no_lanes_still_has_a_case() {
    let xml = junit(&Run::new("none").allow_empty().await);
    has(&xml, r#"tests="1" skipped="0" failures="0" errors="0""#);
}

#[tokio::test(start_paused = true)]
async fn steps_under_way_in_a_killed_run_are_errors() {
    let dir = tempfile::tempdir().unwrap();
    let xml = junit(&runs::killed(dir.path()).await);
    has(case(&xml, "scale pools.pool-3", "scale up"), "pool.json]]");
    has(case(&xml, "scale pools.pool-6", "cleanup 'restore size'"), r#"type="unfinished""#);
    has(case(&xml, "scale pools.pool-8", "scale down"), r#"type="unknown""#);
    has(case(&xml, "nightly", "verdict"), r#"type="incomplete""#);
}

#[tokio::test(start_paused = true)]
async fn withheld_cleanups_warnings_and_failed_hooks_are_told() {
    let report = runs::pools().keep_on_failure().await;
    let xml = junit(&edited(&report, |stored| stored["warnings"] = ["an observer fell"].into()));
    let cleanup = case(&xml, "scale pools.pool-3", "cleanup 'restore size'");
    has(cleanup, r#"<skipped message="withheld, so something may be left""#);
    has(&xml, "warning: an observer fell");

    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |_| -> StepResult { Err(StepError::fatal("broke")) });
    plan.snapshot("dump", async |_, _| bail!("no route"));
    let xml = junit(&plan.build().unwrap().run([1]).await);
    has(case(&xml, "p.1", "s"), "no route");
    has(&xml, r#"tests="1" skipped="0" failures="1" errors="0""#);
}

#[tokio::test(start_paused = true)]
async fn attachments_name_files_that_exist() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("junit.xml");
    let _ = runs::pools().report_dir(dir.path()).junit(&file).await;
    let xml = fs::read_to_string(&file).unwrap();
    let case = case(&xml, "scale pools.pool-3", "scale up");
    let paths =
        case.lines().filter_map(|line| line.strip_prefix("[[ATTACHMENT|")?.strip_suffix("]]"));
    let contents: Vec<_> = paths.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert_eq!(contents.len(), 2);
    has(&contents[0], "pool-3");

    fs::remove_dir_all(dir.path().join("artifacts")).unwrap();
    let xml = junit(&Report::load(dir.path()).unwrap());
    has(&xml, "its file cannot be read");
    assert!(!xml.contains("[[ATTACHMENT|"));
}

#[tokio::test(start_paused = true)]
async fn no_text_passes_for_an_attachment() {
    assert!(!junit(&runs::hostile().await).contains("[[ATTACHMENT|"));
}

#[tokio::test(start_paused = true)]
async fn the_file_stays_small_and_the_earliest_failure_stays_whole() {
    let xml = junit(&runs::bulky(150, 100_000).await);
    assert!(xml.len() < 8 << 20, "{} bytes", xml.len());
    let (first, last) = (case(&xml, "bulk.149", "dump"), case(&xml, "bulk.0", "dump"));
    assert!(first.contains(&"m".repeat(100_000)) && first.contains(&"x".repeat(100_000)));
    for part in ["lane 0 broke", "[cut at", "[left out, to keep this file small]"] {
        has(last, part);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_written_fails_the_run() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), "").unwrap();
    let report = runs::many(1, 9).junit(dir.path().join("file/junit.xml")).await;
    assert!(!report.passed());
    has(&report.to_string(), "junit.xml");
}

#[tokio::test(start_paused = true)]
async fn log_lines_go_with_the_primary_failure() {
    let xml = junit(&runs::logged().await);
    let line = "<system-err>[1m 20s] WARN step 'scale up' cloud: slow reply";
    has(case(&xml, "scale pools.pool-3", "scale up"), line);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_only_saw_a_monitor_fail_is_not_flaky() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |_| {
        sleep(secs(5)).await;
        Ok(())
    });
    plan.snapshot("state", async |cx, _| {
        cx.attach("state.txt", "fine");
        Ok(())
    });
    let run =
        plan.build().unwrap().run([1]).monitor(Monitor::new("api").keep_going(), async |_| {
            sleep(secs(1)).await;
            bail!("no answer")
        });
    let xml = junit(&run.await);
    assert!(!xml.contains("<flaky"), "{xml}");
    has(case(&xml, "p.1", "s"), "state.txt");
    has(&xml, r#"tests="2" skipped="0" failures="1" errors="0""#);
}

#[tokio::test(start_paused = true)]
async fn each_long_text_keeps_both_ends_and_loses_its_colours() {
    let long = |name: &str| {
        format!("{name} starts\n{}\x1b[31m{name}\x1b[0m ends", "fine\n".repeat(100_000))
    };
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async move |cx| -> StepResult {
        cx.attach("log", long("log"));
        cx.note(long("note"));
        Err(laneway::StepError::from(long("cause")).context(long("message")))
    });
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    plan.build().unwrap().run([1]).await.write_junit(&file).unwrap();
    let xml = std::fs::read_to_string(&file).unwrap();
    for name in ["log", "note", "cause", "message"] {
        assert!(xml.contains(&format!("{name} starts")) && xml.contains(&format!("{name} ends")));
    }
}
