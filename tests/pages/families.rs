//! A setup, child lanes and superseded tries, used in headless Chromium.

use laneway::{Plan, Retry, Run, StepResult, bail};
use serde_json::json;

use crate::browser::{Browser, DOWN, END, ENTER, ESCAPE};
use crate::suites;

const OPEN: &str = "#panel .subject[open]";

/// Each row that is drawn, indented by its depth.
fn tree(page: &Browser) -> Vec<String> {
    let row = "(row) => ' '.repeat((row.ariaLevel ?? 1) - 1) \
        + [...row.querySelectorAll('.name')].map((part) => part.textContent).join('')";
    let all = format!("[...document.querySelectorAll('.row')].map({row})");
    serde_json::from_value(page.eval(&all)).unwrap()
}

/// The selector of the row of that plan and name.
fn row(name: &str) -> String {
    format!(".row[aria-label^='{name},']")
}

async fn upgrade() -> Browser {
    let page = Browser::showing(&suites::upgrade().await);
    page.eval("document.getElementById('rows').scrollIntoView()");
    page
}

const AT_FIRST: [&str; 8] =
    ["setup", "west", " pools/spot", " pools/system", "north", "south", "canary", "east"];

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_first_failure_is_the_childs_and_leads_to_its_parent() {
    let page = upgrade().await;
    page.sees("#first .headline", "pool/west/pools/spot: step 'scale' failed");
    for part in ["machines.log", "events.log", "from cluster/west", "from hub/setup"] {
        page.sees("#evidence", part);
    }
    page.sees("#first .ancestors", "Child lane of cluster/west at 'pools'");
    page.click("#first .ancestors a");
    page.sees(OPEN, "1 of 2 child lanes failed");
    page.sees(OPEN, "events of west.");
    page.click("#panel .lanes a");
    page.sees("#panel h2", "west/pools/spot");
    for part in ["machines of west/pools/spot.", "events of west.", "controllers of setup."] {
        page.sees(OPEN, part);
    }
    assert_eq!(page.texts("#first .comparison"), page.texts("#panel .comparison"));
    page.click("#panel > p a");
    page.sees("#panel .subject[open] > summary", "pools");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_setup_has_a_row_and_is_not_counted_as_a_lane() {
    let page = upgrade().await;
    assert_eq!(page.texts(".label .setup"), ["setup"]);
    page.sees("header", "5 lanes and 8 child lanes");
    assert_eq!(page.texts("#shown"), ["13 lanes"]);
    page.click(&format!("{} .bar[data-kind=snapshot]", row("hub/setup")));
    page.sees("#panel .facts", "setup of the run");
    page.sees(OPEN, "controllers of setup.");
    page.sees("#panel .lanes", "pools/spot");

    page.show(&suites::unlisted().await);
    page.sees("#first", "the API is down");
    page.click("#first a");
    page.sees(OPEN, "list the lanes of pool");
    assert!(page.texts("#steps").is_empty());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn only_a_family_with_a_failure_starts_open_and_the_address_holds_the_folds() {
    let page = upgrade().await;
    assert_eq!(tree(&page), AT_FIRST);
    page.click(&format!("{} .fold", row("cluster/west")));
    page.click(&format!("{} .count", row("cluster/east")));
    let folded =
        ["setup", "west", "north", "south", "canary", "east", " pools/system", " pools/spot"];
    assert_eq!(tree(&page), folded);
    assert!(page.texts("#panel").is_empty());
    page.reload();
    assert_eq!(tree(&page), folded);
    page.click("#order [value=given]");
    assert_eq!(tree(&page)[..5], ["setup", "canary", "east", " pools/system", " pools/spot"]);

    // A link unfolds what hides its lane.
    page.click("#first a");
    page.sees(".row[aria-selected=true]", "spot");
    for _ in 0..3 {
        page.post("/back", json!({}));
    }
    page.eval("document.getElementById('rows').scrollIntoView()");
    assert_eq!(tree(&page), AT_FIRST);
    page.open("#lane-1");
    assert_eq!(tree(&page)[..2], ["setup", " nodes/control"]);

    // One of the children that a parent's timeout cut short is its cause.
    page.show(&suites::overdue().await);
    page.press(&["/", ENTER].concat());
    assert_eq!(tree(&page), ["1", " pools/b", " pools/c", " pools/a"]);

    let first = suites::overdue().await;
    let second = suites::overdue().rerun(&first).await;
    page.show(&first.with_rerun(second).unwrap());
    page.press(&["/", ENTER].concat());
    assert_eq!(tree(&page)[..2], ["1", " pools/b"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_grandchild_that_a_retry_superseded_stays_with_its_parent_after_a_rerun() {
    fn run(is_broken: bool) -> Run {
        let mut node = Plan::<u8>::builder("node");
        node.step("boot", async |_| -> StepResult { bail!("no disk") });
        let (node, mut pool) = (node.build().unwrap(), Plan::<u8>::builder("pool"));
        pool.step("nodes", move |cx| cx.run(node.run([1]))).retry(Retry::attempts(2));
        let (pool, mut cluster) = (pool.build().unwrap(), Plan::<u8>::builder("cluster"));
        cluster.step("pools", move |cx| cx.run(pool.run([if is_broken { 1 } else { 2 }])));
        cluster.build().unwrap().run([1])
    }
    let first = run(true).await;
    let second = run(false).rerun(&first).await;
    let page = Browser::showing(&first.with_rerun(second).unwrap());
    page.press(&["/", "nodes/1"].concat());
    for pool in ["1/pools/1", "1/pools/2"] {
        for node in ["nodes/1", "nodes/1 #2"] {
            page.click(&format!("{} .label", row(&format!("node/{pool}/{node}"))));
            page.sees("#panel", &format!("{pool}, from its step 'nodes'"));
        }
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn search_and_filters_reach_folded_children() {
    let page = upgrade().await;
    page.click("#filters [data-status=failed]");
    assert_eq!(tree(&page), ["west/pools/spot", "west", "north"]);
    page.click("#filters [data-status=failed]");
    page.press(&["/east/pools/spot", ENTER, ENTER].concat());
    assert_eq!(tree(&page), ["east/pools/spot"]);
    page.press_in("#search", &"\u{e003}".repeat(15));
    page.sees(".row[aria-selected=true]", "spot");
    assert_eq!(tree(&page).len(), AT_FIRST.len() + 2);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn space_folds_and_paper_says_what_is_folded() {
    let page = upgrade().await;
    page.press(&["/", ENTER, DOWN, DOWN].concat());
    page.sees(".row[aria-selected=true]", "spot");
    page.press(" ");
    page.sees(".row[aria-selected=true][aria-expanded=false]", "west");
    page.press(" ");
    assert_eq!(tree(&page), AT_FIRST);
    let unprinted = "Not printed: 6 lanes and 3 other rows folded under others.";
    assert_eq!(page.print(), json!([8, unprinted]));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_large_family_starts_with_only_its_failures_among_100_000_rows() {
    let page = Browser::showing(&suites::families(100, 1000, 70_001).await);
    page.press(&["/", ENTER].concat());
    assert_eq!(tree(&page)[..3], ["71", " nodes/70001", "1"]);
    page.sees(&row("rack/71"), "+999");
    page.press(" ");
    assert_eq!(tree(&page)[..3], ["71", " nodes/70001", " nodes/70002"]);

    let racks: Vec<_> = (0..100).map(|rack| (rack * 1001).to_string()).collect();
    page.open(&format!("#order=given&unfold={}", racks.join(",")));
    page.press(END);
    page.sees(".row[aria-selected=true][aria-posinset='1000']", "100000");
    assert!(tree(&page).len() < 100);
    page.press(&["/is stuck", ENTER, ENTER].concat());
    page.sees(OPEN, "node 70001 is stuck");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn the_children_of_a_retried_attempt_keep_their_evidence() {
    let page = upgrade().await;
    page.click("#filters [data-status=superseded]");
    assert_eq!(tree(&page), ["canary/warm up/spot", "canary/warm up/system"]);
    page.click(".row .name");
    page.sees("#panel .notice", "Superseded by a retry of canary");
    for part in ["throttled", "machines of canary/warm up/spot."] {
        page.sees(OPEN, part);
    }
    page.click("#panel .notice a");
    assert_eq!(page.texts("#panel .lanes a").len(), 4);
    page.press(ESCAPE);
    page.click(&format!("{} .fold", row("cluster/canary")));
    assert_eq!(page.texts(".superseded .name"), ["warm up/spot", "warm up/system"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn what_a_rerun_superseded_is_in_reach() {
    let page = Browser::showing(&suites::mended().await);
    page.sees("header[data-status=passed]", "not left out of the rerun: monitor 'api'");
    for part in ["The run itself failed", "junit.xml", "no capacity", "502 from the gateway"] {
        page.sees("#digest details[open]", part);
    }
    page.click("#digest details[open] a[title=api]");
    page.sees("#panel .notice", "Superseded by a rerun of api");
    page.sees(OPEN, "GET /healthz");
    page.sees(OPEN, "controllers of setup.");
    page.press(ESCAPE);
    page.click("#digest details[open] a[title='west/pools/spot']");
    page.sees(OPEN, "machines of west/pools/spot.");
    assert!(
        tree(&page).ends_with(&["west", " pools/spot", " west", "  pools/spot"].map(String::from))
    );
    page.click("#panel .notice a");
    page.sees("#panel", "A rerun superseded try 1 (failed).");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn groups_nest_in_the_panel_and_in_the_view_by_step() {
    let page = upgrade().await;
    let outline = |selector: &str| {
        let line =
            "(e) => ' '.repeat(getComputedStyle(e).getPropertyValue('--depth')) + e.textContent";
        page.eval(&format!("[...document.querySelectorAll('{selector}')].map({line}).slice(0, 11)"))
    };
    let expected = json!([
        "before", " reads", " storage", "  writes", "warm up", "pools", "after", " reads",
        " storage", "  writes", " tags"
    ]);
    assert_eq!(outline("[aria-label$=cluster] [role=rowheader]"), expected);
    page.click(&format!("{} .name", row("cluster/north")));
    assert_eq!(outline("#panel .group, #panel .subject > summary b"), expected);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn known_and_soft_failures_are_all_in_sight() {
    let page = upgrade().await;
    for part in ["dns is off", "quota is off", "Known: the provider drops tags"] {
        page.sees("#digest", part);
    }
    page.click(&format!("{} .name", row("cluster/north")));
    page.sees(OPEN, "dns is off");
    assert_eq!(page.texts("#panel .why"), ["quota is off"]);
    page.press(ESCAPE);
    page.click(".table [data-figure=known]");
    assert_eq!(tree(&page), ["east"]);
    page.press(&["/drops tags", ENTER, ENTER].concat());
    for part in ["Known: the provider drops tags", "the tags are gone", "events of east."] {
        page.sees(OPEN, part);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn waves_are_in_the_digest_and_on_their_rows() {
    let page = upgrade().await;
    for part in ["Wave 1: 1 flaky", "Wave 2: 2 failed, 1 passed", "Wave 3: 1 not run"] {
        page.sees("#digest", part);
    }
    page.sees(&row("cluster/south"), "not run, since wave 2 failed");
    page.press("/wave 2");
    assert_eq!(tree(&page), ["west", "north", "east"]);
    page.sees(&row("cluster/east"), "wave 2");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium"]
async fn a_family_fits_a_phone() {
    let page = upgrade().await;
    page.resize(390, 800);
    page.click(&format!("{} .name", row("pool/west/pools/system")));
    let is_cut =
        "[...document.querySelectorAll('.label .name')].some((e) => e.scrollWidth > e.clientWidth)";
    assert_eq!(page.eval(is_cut), false);
    assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);
}
