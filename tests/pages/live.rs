//! The page of a run that goes on.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use laneway::{AfterPause, Plan, Report, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;

use crate::browser::Browser;
use crate::runs::secs;

/// A run on a thread of its own, and a follower of its folder.
struct Followed {
    dir: TempDir,
    stage: watch::Sender<u32>,
    follower: JoinHandle<Report>,
}

impl Followed {
    /// Sixty lanes wait. At stage 1 lane 2 starts children, and lane 50 fails and pauses. At stage 2 they all end.
    fn start() -> Self {
        let (dir, (stage, staged)) = (tempfile::tempdir().unwrap(), watch::channel(0));
        let mut child = Plan::<u32>::builder("disks");
        child.step("format", async |_| Ok(()));
        let (child, mut plan, of_pause) =
            (child.build().unwrap(), Plan::<u32>::builder("pools"), staged.clone());
        plan.step("prepare", async |cx| {
            cx.attach("boot.log", (1..=300).map(|n| format!("line {n}\n")).collect::<String>());
            Ok(())
        });
        plan.step("scale", async move |cx| {
            let (lane, wait) = (*cx.target(), |what| cx.wait(what, secs(600)).every(secs(1) / 20));
            wait("nodes")
                .eventually(async || {
                    ensure!(*staged.borrow() > 0, "2 of 3 ready");
                    Ok(())
                })
                .await?;
            ensure!(lane != 50, "quota exceeded");
            if lane == 2 {
                cx.run(child.run(1..=3)).await?;
            }
            Ok(wait("the end")
                .eventually(async || {
                    ensure!(*staged.borrow() > 1);
                    Ok(())
                })
                .await?)
        });
        let run =
            plan.build().unwrap().run(1..=60).report_dir(dir.path()).pause_on_failure(move |_| {
                let mut staged = of_pause.clone();
                async move {
                    let _ = staged.wait_for(|&stage| stage > 1).await;
                    AfterPause::CleanUp
                }
            });
        thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(async { run.await }));

        let (folder, page) = (dir.path().to_owned(), dir.path().join("live.html"));
        let report = eventually(|| Report::load(&folder).ok().filter(Report::is_running));
        let this =
            Self { dir, stage, follower: thread::spawn(|| report.watch_html(page).unwrap()) };
        eventually(|| this.page().exists().then_some(()));
        this
    }

    fn page(&self) -> PathBuf {
        self.dir.path().join("live.html")
    }

    fn end(self) -> (Report, TempDir) {
        self.stage.send_replace(2);
        (self.follower.join().unwrap(), self.dir)
    }
}

fn eventually<T>(look: impl Fn() -> Option<T>) -> T {
    let found = (0..6000).find_map(|_| {
        thread::sleep(Duration::from_millis(10));
        look()
    });
    found.expect("it never came")
}

#[test]
#[ignore = "needs Chromium"]
fn it_follows_the_run_and_the_view_stays_as_it_is() {
    let run = Followed::start();
    let page = Browser::visiting(&run.page());
    page.comes_to_see("header", "60 running");
    page.comes_to_see(".doing", "2 of 3 ready");
    page.sees("h1", "RUNNING");

    page.click("#steps summary");
    page.open("#lane-40");
    page.open("#lane-29&open=step:prepare&order=given");
    page.press_in("#panel .file input", "line 2");
    page.eval("document.querySelector('#panel pre').scrollTop = 333, window.isSamePage = true");
    let state = "[window.isSamePage, history.length, document.querySelector('#steps details').open, \
        document.querySelector('#panel pre').scrollTop, document.activeElement.value, document.activeElement.selectionStart]";
    let seen =
        || (page.eval(state), page.texts("#panel h2")[0].split(' ').next().map(str::to_owned));
    let row_top = || page.top_of(".row[aria-selected=true]");
    let top = row_top();
    let before = seen();
    assert_eq!(
        (&before.0[2], &before.0[3], &before.0[4]),
        (&json!(false), &json!(333), &json!("line 2"))
    );

    run.stage.send_replace(1);
    page.comes_to_see("#first", "quota exceeded");
    page.comes_to_see("#digest", "1 lane paused at 'scale'");
    page.comes_to_see("header", "3 child lanes");
    assert_eq!((seen(), (row_top() - top).abs() < 2.0), (before.clone(), true));

    let (report, _dir) = run.end();
    assert!(!report.is_running() && report.failure().is_some());
    page.comes_to_see("h1", "FAILED");
    assert_eq!((seen(), (row_top() - top).abs() < 2.0), (before.clone(), true));
    // Child lanes have moved its row since.
    page.back();
    page.sees("#panel h2", "41");
    assert!(page.is_uncovered("document.querySelector('.row[aria-selected=true]')"));
    page.open("#q=pause");
    page.sees(".row:has(.bar[data-kind=pause]) .label", "50");
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_that_nothing_updates_does_not_say_running() {
    let (run, copies) = (Followed::start(), tempfile::tempdir().unwrap());
    let copy = copies.path().join("report.html");
    std::fs::copy(run.page(), &copy).unwrap();
    drop(run.end());
    assert!(std::fs::read_to_string(&copy).unwrap().contains(r#"class="verdict">incomplete<"#));

    let page = Browser::visiting(&copy);
    page.comes_to_see("#stale", "Nothing has updated the page since");
    page.sees("h1", "INCOMPLETE");
    assert!(!page.texts("header")[0].contains("running"));
    assert!(page.eval("document.title").as_str().unwrap().starts_with("INCOMPLETE"));
}
