//! The page, used in headless Chromium. Any error in its console fails a test.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::browser::{Browser, DOWN, END, ENTER, ESCAPE, RIGHT};
use crate::{odd, runs};

const OPEN: &str = "#panel .subject[open]";
const SELECTED: &str = ".row[aria-selected=true] .label";

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn it_opens_on_the_first_failure_and_its_snapshot() {
    let page = Browser::showing(&runs::logged().await);
    page.sees("#first", "3 of 4 ready");
    page.sees("#evidence", "cloud: slow reply");
    page.sees("#evidence", "\n  \"name\": \"pool-3\",\n");
    page.sees("#evidence", &u64::MAX.to_string());
    assert_eq!(page.texts(".label")[..3], ["pool-3", "pool-6", "pool-2"]);
    for kind in ["attempt", "queue", "backoff", "snapshot", "cleanup", "monitor", "outage", "mark"]
    {
        assert!(!page.texts(&format!(".row .bar[data-kind={kind}]")).is_empty(), "{kind}");
    }
    assert_eq!(page.eval("performance.getEntriesByType('resource').length"), 0);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_click_on_a_step_gives_its_error_notes_and_artifacts() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("report.html");
    let page = Browser::showing(&runs::pools().report_dir(dir.path()).html(&file).await);
    page.visit(&file);
    page.click("#row-5 .bar[data-kind=attempt][data-status=failed]");
    for part in ["3 of 4 ready", "asked for 4 nodes", "\"pool-6\"", "quota exceeded", "primary"] {
        page.sees(OPEN, part);
    }
    page.click("#row-5 .bar[data-kind=cleanup]");
    page.sees(OPEN, "409 Conflict");
    page.sees(OPEN, "secondary");

    page.click("#row-1 .bar[data-status=failed]");
    page.sees(OPEN, "429 Too Many Requests");
    page.reload();
    page.sees("#panel h2", "pool-2");
    page.click("#panel .file a");
    page.sees("body", "\"pool-2\"");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn search_filters_and_groups_narrow_the_rows() {
    let page = Browser::showing(&runs::pools().await);
    page.click("#filters [data-status=failed]");
    assert_eq!(page.texts(".label"), ["pool-3", "pool-6"]);
    page.click("#filters [data-status=flaky]");
    page.sees("#shown", "3 of 8 lanes");
    page.press("/CONFLICT");
    assert_eq!(page.texts(".label"), ["pool-6"]);
    page.press(" nowhere");
    page.sees("#nothing", "No lane matches.");

    page.click("#digest [data-rows]");
    assert_eq!(page.texts(".label"), ["pool-3", "pool-6"]);
    page.click("#picked");
    page.click("#order [value=given]");
    assert_eq!(page.texts(".label")[..2], ["pool-1", "pool-2"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_keyboard_reaches_every_step() {
    let page = Browser::showing(&runs::pools().await);
    page.press(&["/pool", ENTER, DOWN].concat());
    assert_eq!(page.texts(SELECTED), ["pool-6"]);
    page.press(RIGHT);
    page.sees(OPEN, "scale down");
    page.sees(OPEN, "not run");
    page.press(ENTER);
    assert_eq!(page.eval("document.activeElement.matches('.subject[open] > summary')"), true);
    page.press(ESCAPE);
    assert!(page.texts("#panel").is_empty());
    page.press(END);
    assert_eq!(page.texts(SELECTED), ["pool-8"]);

    let whole = page.texts("#axis span");
    page.press("++]");
    assert_ne!(page.texts("#axis span"), whole);
    page.press("0");
    assert_eq!(page.texts("#axis span"), whole);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn it_follows_the_system_theme_and_fits_a_phone() {
    let page = Browser::showing(&runs::pools().await);
    let emulate = |cmd: &str, params| {
        page.post(
            "/goog/cdp/execute",
            json!({ "cmd": format!("Emulation.{cmd}"), "params": params }),
        )
    };
    let background = || page.eval("getComputedStyle(document.body).backgroundColor");
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let feature = json!({ "name": "prefers-color-scheme", "value": scheme });
        emulate("setEmulatedMedia", json!({ "features": [feature] }));
        background()
    });
    assert_ne!(light, dark);
    page.click("#theme");
    assert_eq!(background(), light);

    let phone = json!({ "width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": false });
    emulate("setDeviceMetricsOverride", phone);
    page.click("#first a");
    page.sees(OPEN, "3 of 4 ready");
    assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn hostile_text_stays_text() {
    let page = Browser::showing(&runs::hostile().await);
    page.click("#first a");
    page.eval("document.querySelectorAll('details').forEach((one) => one.open = true)");
    for place in [
        "h1",
        "#first .error",
        "#digest",
        ".label",
        "#panel h2",
        "#panel .file pre",
        "#panel .lines",
    ] {
        page.sees(place, "</script><!--<img src=x");
    }
    assert_eq!(page.eval("[document.images.length, document.scripts.length]"), json!([0, 1]));
    assert!(page.eval("document.title").as_str().unwrap().starts_with("FAILED"));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn ten_thousand_lanes_are_drawn_a_screenful_at_a_time() {
    let page = Browser::showing(&runs::many(10_000, 7).await);
    page.sees("#digest", "1,428 lanes failed at 'step 5'");
    page.eval("scrollTo(0, document.body.scrollHeight)");
    assert_eq!(page.texts(".label").last().unwrap(), "host-10000");
    assert!(page.texts(".row").len() < 100);
    page.press(&["/host-9996", ENTER, ENTER].concat());
    page.sees(OPEN, "host 9996 refused the connection");
}

#[test]
#[ignore = "needs Chromium"]
fn odd_reports_break_no_script() {
    let (reports, mut runner) = (odd::reports(), TestRunner::deterministic());
    let mut next = || reports.new_tree(&mut runner).unwrap().current();
    let page = Browser::showing(&next());
    for _ in 0..8 {
        let report = next();
        page.show(&report);
        page.press(&["/", ENTER, RIGHT, DOWN, DOWN, "++]"].concat());
        page.eval("document.querySelectorAll('details').forEach((one) => one.open = true)");
        page.sees("#shown", &format!("{} lanes", report.lanes().len()));
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_lane_of_thousands_of_steps_stays_light_and_shows_its_failure() {
    let mut plan = laneway::Plan::<u8>::builder("long");
    for step in 0..5_000 {
        plan.step(format!("step {step}"), async move |cx| {
            tokio::time::sleep(runs::secs(1)).await;
            cx.mark("tick");
            laneway::ensure!(step < 4_000, "worn out");
            Ok(())
        });
    }
    let page = Browser::showing(&plan.build().unwrap().run([1]).await);
    assert!(page.eval("document.querySelectorAll('.bar').length").as_u64().unwrap() < 2_000);
    page.click(".cross");
    page.sees(OPEN, "worn out");
    assert_eq!(page.texts(".subject").len(), 201);
    page.click("#panel > button");
    assert_eq!(page.texts(".subject").len(), 401);
}
