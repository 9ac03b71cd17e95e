//! Searching the lanes, and reading and searching a log.

use laneway::{Plan, Run, StepResult, bail};
use serde_json::json;

use crate::browser::{Browser, ENTER, ESCAPE};
use crate::{page, runs, scenes};

fn search(page: &Browser, phrase: &str) -> Vec<String> {
    page.open("#");
    page.press_in("#search", phrase);
    page.texts(".label")
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn it_matches_the_phrase_and_puts_an_exact_name_first() {
    let mut plan = Plan::<&str>::builder("p");
    plan.step("s", async |cx| {
        laneway::ensure!(cx.target().is_empty(), "{}", cx.target());
        Ok(())
    });
    let lanes = [
        ("cluster-01", "2 of 3\nready"),
        ("cluster-02", "3 of 2 ready (a+b)"),
        ("other", "lost cluster-0"),
        ("cluster-0", ""),
    ];
    let page = Browser::showing(&Run::new("r").named_lanes(&plan.build().unwrap(), lanes).await);
    assert_eq!(search(&page, "2 OF 3 ready"), ["cluster-01"]);
    assert_eq!(search(&page, "(a+b"), ["cluster-02"]);
    assert_eq!(search(&page, "cluster-0"), ["cluster-0", "cluster-01", "cluster-02", "other"]);
    assert_eq!(page.texts(".reason"), ["error: lost cluster-0"]);
    assert_eq!(page.texts(".row mark"), ["cluster-0"; 4]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn it_covers_kinds_levels_and_outages_and_says_why() {
    let page = Browser::showing(&runs::logged().await);
    for (phrase, lanes, why, subject) in [
        ("timeout", &["pool-3", "pool-6"][..], "timeout: step 'scale up' timed out", "scale up"),
        ("warn cloud", &["pool-3"], "WARN cloud: slow reply", "scale up"),
        ("outage", &["pool-5"], "outage 'ingress' recovered: 503", "ingress"),
        ("503 from", &["pool-5"], "503 from the ingress", "ingress"),
        ("backoff", &["pool-2"], "backoff 'scale up'", "scale up"),
        ("backoff 'scale up'", &["pool-2"], "backoff 'scale up'", "scale up"),
        ("conflict", &["pool-6"], "error: 409 Conflict", "restore size"),
        ("system pool", &["pool-4"], "skipped: a system pool", "scale to zero"),
        ("quota", &["pool-3", "pool-6", "pool-2"], "events.log: ", "scale up"),
    ] {
        assert_eq!(search(&page, phrase), lanes, "{phrase}");
        page.sees(".reason", why);
        page.click(".row .label");
        page.sees("#panel .subject[open] > summary", subject);
    }
}

const LOG: &str = "#evidence .file:nth-of-type(1)";

/// Whether the box is scrolled at all, and whether to its end.
fn scrolled(page: &Browser, selector: &str) -> serde_json::Value {
    let judge = "(e) => [e.scrollTop > 0, e.scrollHeight - e.scrollTop - e.clientHeight < 2]";
    page.eval(&format!("({judge})(document.querySelector({}))", json!(selector)))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_log_opens_at_its_end_and_a_document_at_its_start() {
    let dir = tempfile::tempdir().unwrap();
    let page = Browser::showing(&scenes::chatty("a").await);
    for report in [scenes::chatty("a").await, scenes::chatty("a").report_dir(dir.path()).await] {
        page.show(&report);
        assert!(page.texts(&format!("{LOG} pre"))[0].ends_with("line 30000 is fine"));
        page.sees(LOG, "Cut: its middle is left out.");
        assert_eq!(scrolled(&page, &format!("{LOG} pre")), json!([true, true]));
    }
    page.click("#first a");
    assert_eq!(scrolled(&page, "#panel .lines"), json!([true, true]));
    let document = "#panel .file:nth-of-type(2)";
    page.sees(document, "Cut: its middle is left out.");
    assert_eq!(scrolled(&page, &format!("{document} pre")), json!([false, false]));
    assert_eq!(page.eval("document.querySelector('#panel img').naturalWidth"), 1);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_log_fills_the_window_and_is_searched() {
    let page = Browser::showing(&scenes::chatty("a").await);
    page.click("#first a");
    page.click("#panel .file .enlarge");
    let share = "((e) => e.offsetWidth * e.offsetHeight / innerWidth / innerHeight)";
    assert_eq!(page.eval(&format!("{share}(document.querySelector('#window pre')) > 0.85")), true);
    page.click("#window input");
    page.press("500 (DISK");
    page.sees("#window .current", "line 29500 (disk full)");
    page.click("#window [aria-label='Previous match']");
    page.sees("#window .current", "line 28500 (disk full)");
    assert!(page.is_uncovered("document.querySelector('#window .current mark')"));
    page.press(ESCAPE);
    assert!(page.texts("#window").is_empty());
    page.sees("#panel .current", "line 28500");

    // This note is not among the 200 that the list starts with.
    page.click("#panel .log:has(.lines) input");
    page.press(&["remark 10.", ENTER].concat());
    page.sees("#panel .lines .current", "remark 10.");
    page.sees("#panel .log:has(.lines) [role=status]", "1 of 1");
    page.press("/");
    page.sees("#panel .log:has(.lines) [role=status]", "No match");
}

#[tokio::test(start_paused = true)]
async fn large_logs_do_not_crowd_out_a_small_file() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| -> StepResult {
        (0..10).for_each(|n| cx.attach(format!("{n}.log"), "line\n".repeat(60_000)));
        cx.attach("pool.json", format!("{{\"lane\": {}}}", cx.target()));
        bail!("broke")
    });
    let html = runs::html(&plan.build().unwrap().run(0..6).await);
    assert!(html.len() < 11 << 20, "{} bytes", html.len());
    for lane in page::data(&html)["lanes"].as_array().unwrap() {
        let text = format!("{{\"lane\": {}}}", lane["row"]);
        assert_eq!(lane["artifacts"][10]["body"]["text"], text);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_flaky_lane_says_where_its_log_stops() {
    let page = Browser::showing(&scenes::flaky_with_log().await);
    page.open("#lane-2");
    page.sees("#panel > p", "The log stops at 6s, the lane's last failure.");
    page.sees("#panel .lines", "The log stops at 6s");

    page.show(&runs::logged().await);
    page.click("#first a");
    assert!(!page.texts("#panel")[0].contains("The log stops"));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_phrase_of_compact_json_is_marked_where_the_viewer_has_spaced_it() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| {
        cx.attach("state.json", r#"{"nodes":3,"ready":false}"#);
        Ok(())
    });
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    assert_eq!(search(&page, r#""ready":false"#), ["1"]);
    page.click(".row .label");
    page.sees("#panel mark", r#""ready": false"#);
}
