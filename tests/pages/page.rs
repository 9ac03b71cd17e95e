//! The page, read as text.

use std::fs;

use laneway::{Cx, Monitor, Plan, Report, Resource, Run, StepResult, Sweep, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runs::{self, edited, html};
use crate::{scenes, suites};

const DATA: &str = r#"<script id="data" type="application/json">"#;

/// What shows without scripts.
fn top(page: &str) -> String {
    let (_, body) = page.split_once("<body>").unwrap();
    body.split_once(DATA).unwrap().0.replace("&#39;", "'")
}

pub fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(DATA).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

pub fn is_green(page: &str) -> bool {
    page.contains(r#"<header data-status="passed">"#)
}

#[track_caller]
fn in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} next in\n{text}")).1;
    }
}

#[tokio::test(start_paused = true)]
async fn the_verdict_and_the_first_failure_lead() {
    let expected = [
        ">failed<",
        "First failure",
        "scale pools/pool-3",
        "step 'scale up' timed out on attempt 1, 8m 10s into the run",
        "3 of 4 ready",
        "runs.rs:",
        "4 lanes in 'scale down'",
        "2 lanes failed at 'scale up'",
        "1 lane with 'restore size' failed",
        "409 Conflict",
        "429 Too Many Requests",
        "1 lane with an outage of 'ingress'",
    ];
    in_order(&top(&html(&runs::pools().await)), &expected);
}

#[tokio::test(start_paused = true)]
async fn only_a_run_that_passed_is_green() {
    let passed = runs::many(2, 9).await;
    assert!(is_green(&html(&passed)));
    for verdict in ["failed", "cancelled", "incomplete", "from the future"] {
        assert!(!is_green(&html(&edited(&passed, |stored| stored["verdict"] = verdict.into()))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_shows_its_snapshot_and_where_the_lanes_were() {
    let dir = tempfile::tempdir().unwrap();
    let page = html(&runs::killed(dir.path()).await);
    let expected =
        ["incomplete", "it was killed", "pool-3", "last seen in 'scale down'", "unfinished"];
    in_order(&top(&page), &expected);
    assert!(page.contains("quota exceeded"));
}

#[tokio::test(start_paused = true)]
async fn withheld_cleanups_warnings_and_run_monitors_are_shown() {
    let report = runs::pools().keep_on_failure().await;
    let page = html(&edited(&report, |stored| stored["warnings"] = ["an observer fell"].into()));
    in_order(
        &top(&page),
        &["2 lanes with 'restore size' withheld", "Warnings", "an observer fell"],
    );

    let page = html(&runs::many(1, 9).monitor(Monitor::new("api"), async |_| bail!("gone")).await);
    in_order(
        &top(&page),
        &["a monitor of the run failed", "#lane-0", "monitor 'api' failed", "gone"],
    );
}

#[tokio::test(start_paused = true)]
async fn users_text_adds_no_markup() {
    let page = html(&runs::hostile().await);
    assert_eq!(page.matches("</script").count(), 2);
    for markup in ["<img", "<!--", "\0", "\x1b", "\u{202e}"] {
        assert!(!page.contains(markup), "{markup:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_goes_to_the_earliest_failures() {
    let page = html(&runs::bulky(150, 100_000).await);
    assert!(page.len() < 21 << 20, "{} bytes", page.len());
    assert!(page.contains(&format!("dump of 149. {}", "x".repeat(100_000))));
    assert!(!page.contains("dump of 0."));
    in_order(&page, &["lane 0 broke", "[cut at", "Left out, to keep this page small."]);
}

#[tokio::test(start_paused = true)]
async fn artifacts_are_shown_as_what_they_are() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| -> StepResult {
        cx.attach("long", "é".repeat(200_000));
        cx.attach("latin-1", *b"the caf\xe9 is closed");
        cx.attach("shot", *b"\x89PNG\r\n\x1a\n\0\0\0\r");
        cx.attach("core", [0, 1, 2]);
        cx.attach("huge", vec![0; 2 << 20]);
        Ok(())
    });
    let data = data(&html(&plan.build().unwrap().run([1]).await));
    let body = |position: usize| &data["lanes"][0]["artifacts"][position]["body"];
    let half = "é".repeat((64 << 10) - 5);
    assert!(body(0)["text"] == format!("{half}\n… [cut here] …\n{half}"));
    assert_eq!(body(0)["whole"], false);
    assert_eq!(body(1)["text"], "the caf\u{fffd} is closed");
    assert_eq!(body(2)["url"], "data:image/png;base64,iVBORw0KGgoAAAAN");
    assert_eq!(body(3)["url"], "data:application/octet-stream;base64,AAEC");
    assert_eq!(body(4)["why"], "Too large for this page.");
}

#[tokio::test(start_paused = true)]
async fn files_are_linked_by_relative_path_if_they_are_there() {
    let dir = tempfile::tempdir().unwrap();
    let (folder, file) = (dir.path().join("run"), dir.path().join("site/deep/index.html"));
    let _ = runs::pools().report_dir(&folder).html(&file).await;
    let page = fs::read_to_string(&file).unwrap();
    assert!(!page.contains(dir.path().to_str().unwrap()));
    let link = data(&page)["lanes"][0]["artifacts"][0]["link"].take();
    let link = serde_json::from_value::<Vec<String>>(link).unwrap().join("/");
    assert!(link.starts_with("../../run/artifacts/"), "{link}");
    assert!(fs::read_to_string(file.with_file_name(link)).unwrap().contains("pool-3"));

    fs::remove_dir_all(folder.join("artifacts")).unwrap();
    let missing = data(&html(&Report::load(&folder).unwrap()))["lanes"][0]["artifacts"][0].take();
    assert!(missing["link"].is_null());
    assert!(missing["body"]["why"].as_str().unwrap().starts_with("Its file cannot be read"));
}

#[tokio::test(start_paused = true)]
async fn a_page_that_cannot_be_written_fails_the_run() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), "").unwrap();
    let report = runs::many(1, 9).html(dir.path().join("file/report.html")).await;
    assert!(!report.passed());
    assert!(report.to_string().contains("report.html"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_file_that_two_rows_list_is_held_once() {
    let dir = tempfile::tempdir().unwrap();
    let in_memory = suites::upgrade().await;
    drop(suites::upgrade().report_dir(dir.path()).await);
    for report in [edited(&in_memory, |_| {}), in_memory, Report::load(dir.path()).unwrap()] {
        let page = html(&report);
        for text in ["controllers of setup.", "events of west.", "events of canary."] {
            assert_eq!(page.matches(text).count(), 1, "{text}");
        }
    }
    let page = html(&suites::mended().await);
    assert_eq!(page.matches("controllers of setup.").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn every_soft_failure_of_a_lane_is_listed() {
    let mut plan = Plan::<u8>::builder("p");
    for check in 1..=80 {
        plan.step(format!("check {check}"), async |_| -> StepResult { bail!("off") }).keep_going();
    }
    let top = top(&html(&plan.build().unwrap().run([1]).await));
    assert!((1..=80).all(|check| top.contains(&format!("'check {check}'"))), "{top}");
}

#[tokio::test(start_paused = true)]
async fn the_children_of_merged_setups_fold_under_their_own() {
    let shard = |index| runs::many(4, 9).setup(&suites::hub()).shard(index, 2);
    let data = data(&html(&Report::merge([shard(1).await, shard(2).await]).unwrap()));
    let rows = data["lanes"].as_array().unwrap();
    let children = rows.iter().filter(|row| row["name"] == "setup/nodes/control");
    let parent = |child: &Value| rows.iter().find(|row| row["row"] == child["above"]).unwrap();
    let parents: Vec<_> = children.map(|child| &parent(child)["name"]).collect();
    assert_eq!(parents, ["setup (shard 1)", "setup (shard 2)"]);
}

#[derive(Serialize, Deserialize)]
struct Bucket(String);

impl Resource for Bucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, _: Cx<()>) -> StepResult {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_left_behind_is_listed_with_its_command_until_it_is_swept() {
    let dir = tempfile::tempdir().unwrap();
    let (folder, file) = (dir.path().join("it's run"), dir.path().join("report.html"));
    let mut plan = Plan::<u8>::builder("p");
    plan.step("create", async |cx| -> StepResult {
        cx.defer_removal(Bucket("<img>".into())).await?;
        bail!("boom")
    });
    let _ = plan.build().unwrap().run([1]).keep_on_failure().report_dir(&folder).html(&file).await;
    let expected = [
        "1 lane with 'remove bucket' withheld",
        "<h2>Left behind</h2>",
        "bucket &#34;&#60;img&#62;&#34; of p/1",
        "To remove it, run <code>laneway::Sweep::new(",
        "it's run&#34;)</code> with each kind.",
    ];
    in_order(&top(&fs::read_to_string(&file).unwrap()), &expected);

    // Under the harness, the ledger names the test binary.
    let ledger = folder.join("resources.jsonl");
    let opening = r#""format":1,"program":"/deps/<e2e>""#;
    let lines = fs::read_to_string(&ledger).unwrap().replacen(r#""format":1"#, opening, 1);
    fs::write(&ledger, lines).unwrap();
    let report = Report::load(&folder).unwrap();
    let summary = report.to_string();
    let command = summary.split_once("To remove it, run: ").unwrap().1.lines().next().unwrap();
    assert!(command.starts_with("LANEWAY_SWEEP=") && command.contains("<e2e>"), "{command}");
    let escaped = command.replace('<', "&#60;").replace('>', "&#62;");
    in_order(&top(&html(&report)), &["Left behind", &format!("run: <code>{escaped}</code>")]);

    Sweep::new(&folder).kind::<Bucket>().run().await.assert_passed();
    let top = top(&html(&Report::load(&folder).unwrap()));
    assert!(!top.contains("Left behind") && !top.contains("may be left"), "{top}");
}

/// What a section's heading says that it covers.
#[track_caller]
fn reach(top: &str, title: &str) -> String {
    let (_, rest) = top.split_once(&format!(r#"{title}</h2> <span class="count">"#)).expect(top);
    rest.split_once('<').unwrap().0.to_owned()
}

#[tokio::test(start_paused = true)]
async fn monitors_and_setups_are_not_counted_as_lanes() {
    let cancelled = top(&html(&scenes::cancelled().await));
    assert_eq!(reach(&cancelled, "Unfinished"), "3 lanes and 1 monitor");

    let leaky = |name| {
        let mut plan = Plan::<()>::builder(name);
        plan.step("create", async |cx| {
            cx.defer("delete", async |_| bail!("409 Conflict"));
            Ok(())
        });
        plan.build().unwrap()
    };
    let lanes = [("east", ()), ("west", ())];
    let run = Run::new("nightly").setup(&leaky("hub")).named_lanes(&leaky("pool"), lanes);
    let leaked = top(&html(&run.await));
    assert_eq!(reach(&leaked, "All failures"), "2 lanes and 1 setup");
    in_order(&leaked, &["failed in 2 lanes", "failed in 1 setup", "may be left"]);
    assert_eq!(reach(&leaked, "may be left"), "2 lanes and 1 setup");

    let run = runs::many(2, 9).setup(&suites::hub()).cancel_on(tokio::time::sleep(runs::secs(50)));
    let in_setup = top(&html(&run.await));
    assert_eq!(reach(&in_setup, "Unfinished"), "2 lanes, 1 setup and 1 child lane of the setup");
}

#[tokio::test(start_paused = true)]
async fn skipped_lanes_are_listed_with_their_reason() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |_| -> StepResult { Err(laneway::StepError::skip_lane("no GPUs here")) });
    let top = top(&html(&plan.build().unwrap().run([1, 2]).await));
    in_order(&top, &["Skipped lanes", "2 lanes skipped", "no GPUs here"]);
}
