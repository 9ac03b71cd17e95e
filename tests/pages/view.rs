//! Going back and forth: where the page stands, and what is drawn.

use laneway::{Plan, Run};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::browser::{Browser, ENTER, ESCAPE, TAB};
use crate::runs::{self, secs};
use crate::scenes;

const CHOSEN: &str = "document.querySelector('.row[aria-selected=true]')";

/// The scroll, the axis, and each bar's place and width.
fn picture(page: &Browser) -> Value {
    let boxes = "[...document.querySelectorAll('.row .bar, #axis span')].map((e) => [e.offsetLeft, e.offsetWidth, e.textContent])";
    page.eval(&format!("[scrollY, {boxes}, document.getElementById('panel').innerText]"))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn back_gives_the_same_place_and_the_same_drawing() {
    let page = Browser::showing(&runs::many(400, 7).await);
    page.click("#first .headline a");
    assert!(page.is_uncovered(CHOSEN));
    page.back();
    assert_eq!(page.eval("scrollY"), 0);

    page.open("#lane-300");
    let before = picture(&page);
    page.press("/host-55");
    page.press(&[ENTER, ENTER].concat());
    page.sees("#panel h2", "host-55");
    page.back();
    page.back();
    assert_eq!(picture(&page), before);
    assert!(page.is_uncovered(CHOSEN));

    page.eval("document.querySelector('#filters [data-status=failed]').click()");
    page.back();
    assert_eq!(picture(&page), before);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn open_steps_the_zoom_the_theme_and_a_full_window_outlast_a_reload() {
    let page = Browser::showing(&runs::pools().await);
    page.click("#theme");
    page.click("#row-5 .label");
    page.press("++");
    page.click("#panel [data-open='step:read size'] > summary");
    let seen =
        || json!([picture(&page), page.eval("getComputedStyle(document.body).backgroundColor")]);
    let before = seen();
    page.reload();
    assert_eq!(seen(), before);
    assert_eq!(page.texts(".subject[open] > summary b"), ["read size", "scale up"]);

    page.show(&scenes::chatty("a").await);
    page.click("#evidence .enlarge");
    page.reload();
    page.sees("#window", "line 30000 is fine");
    page.back();
    assert!(page.texts("#window").is_empty());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn each_search_is_a_step_of_back_and_clearing_one_keeps_the_open_lane() {
    let page = Browser::showing(&runs::many(400, 7).await);
    let sought = || page.eval("document.getElementById('search').value");
    page.press("/host-12");
    page.eval("document.getElementById('search').select()");
    page.press("host-300");
    page.back();
    assert_eq!(sought(), "host-12");
    page.press(&[ENTER, "/host-300", ENTER, ENTER].concat());
    assert_eq!(sought(), "host-300");
    page.press(&["/", "\u{e003}"].concat());
    assert_eq!(sought(), "");
    assert!(page.is_uncovered(CHOSEN));
    page.sees(".row[aria-selected=true]", "host-300");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn zoom_goes_to_the_attempt_and_not_its_queue_and_rows_outside_say_so() {
    let mut plan = Plan::<u32>::builder("p");
    plan.step("turn", async |_| {
        sleep(secs(10)).await;
        Ok(())
    })
    .concurrency(1);
    plan.step("done", async |_| Ok(()));
    let page = Browser::showing(&plan.build().unwrap().run(0..20).await);
    page.click("#row-18 .bar[data-kind=attempt]");
    page.press("+++++");
    assert_eq!(page.texts("#row-18 .bar[data-kind=attempt]"), ["turn"]);
    assert_eq!(page.texts("#row-2 .plot"), ["‹ earlier"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn an_empty_filter_can_be_cleared_and_the_focus_shows_without_a_row() {
    let page = Browser::showing(&runs::many(3, 9).await);
    for way_out in ["#nothing button", "#filters [data-status=failed]"] {
        page.open("#status=failed");
        assert!(page.texts(".label").is_empty());
        page.click(way_out);
        assert_eq!(page.texts(".label").len(), 3);
    }
    page.open("#lane-1&q=host-3");
    page.eval("document.querySelector('.zoom :last-child').focus()");
    page.press(TAB);
    assert_eq!(page.eval("getComputedStyle(document.getElementById('rows')).outlineWidth"), "2px");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn escape_clears_a_find_box_then_leaves_it_then_closes_the_panel() {
    let page = Browser::showing(&scenes::chatty("a").await);
    page.click("#first a");
    page.press_in("#panel .file input", &["disk", ESCAPE].concat());
    assert!(page.texts("#panel .current").is_empty());
    page.press(ESCAPE);
    assert_eq!(page.eval("document.activeElement.tagName"), "PRE");
    page.press(ESCAPE);
    assert!(page.texts("#panel").is_empty());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_search_finds_skipped_steps_and_says_what_it_cannot_reach() {
    let page = Browser::showing(&runs::pools().await);
    page.open("#q=skipped");
    assert_eq!(page.texts(".label"), ["pool-4"]);
    assert!(page.texts("#unsearched").is_empty());
    page.show(&scenes::chatty("a").await);
    page.open("#q=line 15000");
    page.sees("#unsearched", "all or part of 2 files");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn what_tells_long_names_apart_stays_in_sight() {
    let names = ["east", "west"]
        .map(|it| (format!("production-europe-cluster-{it}-general-purpose-workers"), 1));
    let page = Browser::showing(&Run::new("r").named_lanes(&scenes::clusters("c"), names).await);
    // Where the letters `east` are drawn, and where the label ends.
    let places = "((name, range = document.createRange(), text = name.lastChild) => (\
        range.setStart(text, text.data.indexOf('east')), range.setEnd(text, text.data.indexOf('east') + 4), \
        range.getBoundingClientRect().right <= name.getBoundingClientRect().right))";
    for width in [1280, 390] {
        page.resize(width, 800);
        page.open("#row=0");
        assert_eq!(page.eval(&format!("{places}(document.querySelector('#row-0 .name'))")), true);
    }
    // Only the start is cut of a name that differs at its end, and nothing of one that fits.
    let names = [
        format!("{}-1", "long".repeat(20)),
        format!("{}-2", "long".repeat(20)),
        "short-name-1".into(),
        "short-name-2".into(),
    ];
    page.resize(1280, 800);
    page.show(&Run::new("r").named_lanes(&scenes::clusters("c"), names.map(|it| (it, 1))).await);
    let cuts = "[...document.querySelectorAll('#row-0 .name, #row-2 .name')].map((e) => { \
        const range = document.createRange(); range.selectNode(e.lastChild); \
        return [e.firstChild.scrollWidth > e.firstChild.clientWidth, range.getBoundingClientRect().right > e.getBoundingClientRect().right + 0.02] })";
    assert_eq!(page.eval(cuts), json!([[true, false], [false, false]]));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn on_paper_the_failures_lead_and_each_block_of_rows_has_its_axis() {
    let page = Browser::showing(&scenes::chatty("a").lanes(&scenes::clusters("c"), 1..=60).await);
    page.click("#evidence .enlarge");
    page.post(
        "/goog/cdp/execute",
        json!({ "cmd": "Emulation.setEmulatedMedia", "params": { "media": "print" } }),
    );
    page.eval("dispatchEvent(new Event('beforeprint'))");
    assert!(page.top_of("#digest") < page.top_of("#evidence"));
    assert!(page.texts("#window").is_empty());
    let blocks = page.texts(".block").len();
    assert!(blocks > 2 && page.texts(".block > .axis").len() == blocks);
}
