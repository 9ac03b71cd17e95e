//! The address, the digest's links, zoom, the panel, small screens and paper.

use std::time::Duration;

use laneway::Plan;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::browser::{Browser, DOWN, END, ENTER, TAB};
use crate::{runs, scenes};

const SUBJECT: &str = "#panel .subject[open] > summary b";

/// All that the address should hold: the controls, and what they led to.
fn choices(page: &Browser) -> Value {
    let controls = page.eval("['search', 'order'].map((id) => document.getElementById(id).value)");
    let shown = ["#filters [aria-pressed=true]", "#picked", "#shown", "#panel h2", SUBJECT];
    json!([controls, shown.map(|selector| page.texts(selector))])
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn back_reload_and_a_shared_link_give_the_same_view() {
    let page = Browser::showing(&runs::pools().await);
    let mut seen = vec![choices(&page)];
    let moves: [&dyn Fn(); 6] = [
        &|| page.click("#digest [data-rows]"),
        &|| page.click("#filters [data-status=failed]"),
        &|| page.click("#order [value=longest]"),
        &|| page.press_in("#search", "3 of 4"),
        &|| page.click("#row-5 .bar[data-kind=cleanup]"),
        &|| page.click("#row-2 .bar[data-status=passed]"),
    ];
    for step in moves {
        step();
        assert!(!seen.contains(&choices(&page)));
        seen.push(choices(&page));
    }
    let (last, address) = (seen.pop().unwrap(), page.eval("location.href"));
    assert_eq!(page.texts(".label"), ["pool-6", "pool-3"]);
    page.reload();
    assert_eq!(choices(&page), last);
    for earlier in seen.iter().rev() {
        page.post("/back", json!({}));
        assert_eq!(choices(&page), *earlier);
    }
    for url in [json!("about:blank"), address] {
        page.post("/url", json!({ "url": url }));
    }
    assert_eq!(choices(&page), last);
    assert_eq!(page.texts(".label"), ["pool-6", "pool-3"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn an_address_that_the_report_cannot_meet_hides_no_lane() {
    let page = Browser::showing(&runs::pools().await);
    for hash in ["#lane-99", "#pick=9.9.failed", "#pick=0.0.constructor&order=toString&status=%"] {
        page.open(hash);
        assert_eq!(page.texts(".label").len(), 8, "{hash}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_digest_link_opens_its_own_subject() {
    let page = Browser::showing(&runs::pools().await);
    for (section, subject) in
        [(2, "cleanup restore size"), (3, "cleanup restore size"), (5, "monitor ingress")]
    {
        page.open("#");
        page.eval("document.querySelectorAll('#digest details').forEach((one) => one.open = true)");
        page.click(&format!("#digest details:nth-child({section}) a"));
        assert_eq!(page.texts(SUBJECT), [subject]);
    }
    page.open("#");
    page.click("#first .entries a");
    assert_eq!(page.texts(SUBJECT), ["scale down"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn zoom_follows_the_chosen_lane() {
    let page = Browser::showing(&runs::many(30, 2).concurrency(1).await);
    let has_bars = || !page.texts(".row[aria-selected=true] .bar").is_empty();
    page.press(&["/", ENTER, END, "++++++"].concat());
    assert!(has_bars());
    assert!(page.texts("#row-1 .bar").is_empty());
    page.click("#row-1 .label");
    page.sees(".row[aria-selected=true] .bar[data-status=failed]", "step 5");
    page.press(DOWN);
    assert!(has_bars());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn opening_the_panel_moves_no_row() {
    let page = Browser::showing(&runs::pools().await);
    page.resize(1280, 800);
    // The second place is one that the panel comes to cover.
    for (x, subject) in [(100, "scale up"), (790, "cleanup restore size")] {
        page.open("#");
        page.eval("document.getElementById('row-5').scrollIntoView({ block: 'end' })");
        let top = || page.eval("document.getElementById('row-5').getBoundingClientRect().top");
        let before = top();
        page.double_click(x, before.as_f64().unwrap() as u32 + 14);
        assert_eq!(top(), before);
        page.sees("#panel h2", "pool-6");
        assert_eq!(page.texts(SUBJECT), [subject]);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_digest_tells_plans_apart_and_a_cancel_has_its_time() {
    let page = Browser::showing(&scenes::cancelled().await);
    let expected = [
        "east: 2 lanes cancelled at 'boot'",
        "1 monitor cancelled at 'api'",
        "west: 1 lane cancelled at 'boot'",
    ];
    assert_eq!(page.texts("#digest .what"), expected);
    page.sees("header", "Stopped early, 10s into the run: the run was cancelled.");
    page.sees("#axis .stop", "cancelled");
    let edge = |selector: &str, side: &str| {
        let all = format!("document.querySelector('#row-2 {selector}').getBoundingClientRect()");
        page.eval(&format!("{all}.{side}")).as_f64().unwrap()
    };
    assert!((edge(".stop", "left") - edge("[data-status=cancelled].bar", "right")).abs() < 3.0);

    page.click("#digest details:last-child summary");
    page.click("#digest details:last-child a");
    page.sees("#panel .subject[open]", "502 from the gateway");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn printing_has_every_lane_or_says_how_many_it_lacks() {
    let page = Browser::showing(&runs::many(70, 7).await);
    let print = || page.print();
    assert_eq!(print(), json!([70, ""]));
    assert!(page.texts(".row").len() < 70);
    page.click("#filters [data-status=failed]");
    assert_eq!(print(), json!([10, "Not printed: 60 lanes that the search or a filter hides."]));
    page.show(&runs::many(305, 7).await);
    let printed = print();
    assert_eq!(printed[0], 300);
    assert!(printed[1].as_str().unwrap().contains("5 lanes after the first 300"));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn on_a_phone_the_axis_stays_in_sight_and_long_names_fit() {
    let page = Browser::showing(&runs::many(200, 7).await);
    page.resize(390, 800);
    page.press(&["/", ENTER, END].concat());
    assert!(page.is_uncovered("document.getElementById('axis')"));
    assert!(page.is_uncovered("document.querySelector('.row[aria-selected=true]')"));

    let name = "long".repeat(250);
    for report in [
        scenes::chatty(&name).await,
        laneway::Run::new(&*name).lanes(&scenes::clusters(&name), [20]).await,
    ] {
        page.show(&report);
        page.click("#first a");
        assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);
        assert!(page.is_uncovered("document.querySelector('#panel .subject[open] > summary')"));
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_focus_is_never_hidden() {
    let page = Browser::showing(&runs::pools().await);
    for width in [390, 1280] {
        page.resize(width, 800);
        page.open("#");
        page.open("#lane-5");
        page.press(ENTER);
        // Through the panel, off the end of the page, and on through what the panel lies over.
        for _ in 0..70 {
            let row = "document.querySelector('#rows:focus .row[aria-selected=true]')";
            let focus = format!("({row} ?? document.activeElement)");
            if page.eval("document.activeElement !== document.body") == true {
                assert!(page.is_uncovered(&focus), "{}", page.eval(&format!("{focus}.outerHTML")));
            }
            page.press(TAB);
        }
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_time_just_short_of_a_minute_or_an_hour_is_not_rounded_up_in_part() {
    for (millis, shown) in [(3_599_998, "59m 59s"), (119_999, "1m 59s")] {
        let mut plan = Plan::<u64>::builder("p");
        plan.step("s", async |cx| {
            sleep(Duration::from_millis(*cx.target())).await;
            Ok(())
        });
        let page = Browser::showing(&plan.build().unwrap().run([millis]).await);
        page.click(".row .label");
        let panel = &page.texts("#panel")[0];
        assert!(panel.contains(shown) && !panel.contains("1h 59m"), "{panel}");
        assert!(!panel.contains("2m 59s") && !panel.contains("60s"), "{panel}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_label_filters_the_rows_and_is_in_the_address() {
    const ODD: &str = "<b>\"odd\"</b>";
    let mut plan = Plan::<u32>::builder("pools");
    plan.labels(|lane| [if lane % 2 == 1 { ODD } else { "even" }]).step("a", async |_| Ok(()));
    let page = Browser::showing(&plan.build().unwrap().run(1..=3).await);
    let options = page.eval("[...document.getElementById('label').options].map((it) => it.text)");
    assert_eq!(options, json!(["Any label", ODD, "even"]));
    page.click("#label option:nth-child(2)");
    page.reload();
    assert_eq!(page.texts(".label"), ["1", "3"]);
    page.click("#row-2 .bar");
    page.sees("#panel .facts", ODD);
    page.open("#label=unknown");
    assert_eq!(page.texts(".label"), ["1", "2", "3"]);
}
