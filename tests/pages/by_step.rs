//! The view by step, the plan's graph, and a failure beside the lanes that passed.

use laneway::{Plan, Report, Retry, Run, ensure};
use serde_json::json;

use crate::browser::Browser;
use crate::{runs, scenes};

const COMPARED: &str = "his step passed in 19 lanes, taking 10s at the median and 19s at most; here it timed out after 5m";

fn row(page: &Browser, step: usize) -> Vec<String> {
    page.texts(&format!(".table > :nth-child({}) > div", step + 2))
}

fn figure(step: usize, name: &str) -> String {
    format!(".table > :nth-child({}) [data-figure='{name}']", step + 2)
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn each_step_has_its_counts_and_times() {
    let page = Browser::showing(&scenes::diamond().await);
    assert_eq!(
        row(&page, 1),
        ["network", "20", "", "", "2s", "2s", "2s", "", "10 lanes, up to 2s", ""]
    );
    // The 100 s of backoff in the flaky lane are no part of its time.
    assert_eq!(row(&page, 3), ["boot", "19", "1", "1", "10s", "19s", "19s", "5m", "", ""]);
    assert_eq!(row(&page, 4)[9], "1 not run");

    page.show(&runs::many(100, 999).await);
    assert_eq!(row(&page, 0)[1..7], ["100", "", "", "3s", "5s", "5s"]);
    assert!(page.texts(".waited").is_empty());

    page.show(&runs::many(3, 999).concurrency(1).await);
    assert_eq!(page.texts(".waited a"), ["2 lanes, up to 45s"]);
    page.click(".waited a");
    assert_eq!(page.texts(".label"), ["host-3", "host-2"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn each_figure_leads_to_its_lanes() {
    let page = Browser::showing(&scenes::diamond().await);
    for (step, name, lanes, first) in [
        (3, "failed", "1 of 20", "cluster-20"),
        (3, "retried", "1 of 20", "cluster-3"),
        (4, "not run", "1 of 20", "cluster-20"),
        (1, "queued", "10 of 20", "cluster-"),
        (3, "passed", "19 of 20", "cluster-19"),
        (3, "p95", "1 of 20", "cluster-19"),
        (3, "longest", "1 of 20", "cluster-19"),
        (3, "median", "10 of 20", "cluster-19"),
    ] {
        page.click(&figure(step, name));
        page.sees("#shown", lanes);
        assert!(page.texts(".label")[0].starts_with(first), "{name}");
    }
    page.reload();
    page.sees("#picked", "10s or more in 'boot'");
    assert_eq!(page.texts(".took")[..2], ["19s", "18s"]);
    page.click(".row .label");
    page.sees("#panel .subject[open] > summary", "boot");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_step_that_restarted_its_lane_counts_as_retried() {
    let mut plan = Plan::<u8>::builder("p");
    plan.retry_lane(Retry::attempts(2));
    plan.step("fine", async |_| Ok(()));
    plan.step("shaky", async |cx| {
        ensure!(cx.lane_attempt() > 1);
        Ok(())
    });
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    assert_eq!(row(&page, 0)[..4], ["fine", "1", "", ""]);
    assert_eq!(row(&page, 1)[..4], ["shaky", "1", "", "1"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_page_and_the_summary_compare_a_failure_alike() {
    let report = scenes::diamond().await;
    assert!(report.to_string().contains(COMPARED), "{report}");
    let page = Browser::showing(&report);
    page.sees("#first .comparison", COMPARED);
    page.click("#first a");
    page.sees("#panel .comparison", COMPARED);
    page.open("#lane-2");
    page.sees("#panel .comparison", "here it failed after 3s");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_graph_is_drawn_from_a_loaded_and_merged_report() {
    let dir = tempfile::tempdir().unwrap();
    let mut shards = Vec::new();
    for index in 1..=2 {
        let folder = dir.path().join(index.to_string());
        let _ = scenes::diamond().shard(index, 2).report_dir(&folder).await;
        shards.push(Report::load(folder.join("events.jsonl")).unwrap());
    }
    let merged = Report::merge(shards).unwrap();
    let page = Browser::showing(&merged);
    let nodes = "[...document.querySelectorAll('.node')]";
    let columns =
        page.eval(&format!("{nodes}.map((one, _, all) => one.offsetLeft / all[1].offsetLeft)"));
    assert_eq!(columns, json!([0, 1, 1, 2, 3]));
    assert_eq!(page.eval(&format!("{nodes}[4].title")), "bill, after account, boot");
    assert_eq!(page.texts(".node[data-status=failed] :is(b, a)"), ["boot", "1", "1", "19"]);
    page.click(".node [data-figure=failed]");
    assert_eq!(page.texts(".label"), ["cluster-20"]);

    // A report of 0.1.0 must not be drawn as a chain.
    page.show(&runs::edited(&merged, |stored| stored["run"]["plans"] = json!([])));
    assert!(page.texts(".node").is_empty());
    page.sees("#steps", "This report does not hold the plan's graph.");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn each_plan_has_its_own_steps_and_a_monitor_has_none() {
    let page = Browser::showing(&scenes::cancelled().await);
    assert_eq!(page.texts("#steps h2"), ["Steps of east", "Steps of west"]);
    page.click("#steps details:last-child .table [data-figure=cancelled]");
    assert_eq!(page.texts(".label > :is(.name, .faint)"), ["15", "west"]);

    let mut other = Plan::<u64>::builder("east");
    for step in ["account", "network", "disks", "boot", "bill"] {
        other.step(step, async |_| Ok(()));
    }
    let run = Run::new("r").lanes(&scenes::clusters("east"), [1]);
    page.show(&run.lanes(&other.build().unwrap(), [2]).await);
    page.sees("#steps", "Plans of this name have different graphs.");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_killed_run_counts_the_steps_that_were_under_way() {
    let dir = tempfile::tempdir().unwrap();
    let page = Browser::showing(&runs::killed(dir.path()).await);
    assert_eq!(page.texts(".node").len(), 4);
    page.click(&figure(2, "unknown"));
    page.click(".row .label");
    page.sees("#panel .subject[open]", "scale down");
    page.sees("#panel .subject[open]", "did not end");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_long_plan_opens_on_the_step_that_failed() {
    let mut plan = Plan::<u8>::builder("long");
    for step in 0..900 {
        plan.step(format!("step {step}"), async move |_| {
            ensure!(step < 700);
            Ok(())
        });
    }
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    page.sees("#steps", "The plan's graph is too large to draw.");
    assert_eq!(page.texts("[role=rowheader]").len(), 200);
    page.sees(".failing > div", "step 700");
    assert!(page.is_uncovered("document.querySelector('.failing > div')"));
}
