//! The page that follows a test, under the harness and through the program.

use std::fs;
use std::process::Command;

use crate::support::{Job, Running, assert_has, read, until};

tests![
    the_page_follows_a_test_from_its_build_to_its_end,
    watching_a_folder_ends_with_its_run_even_if_that_is_killed,
];

const LIVE: &str = "data-written=";

fn await_page(job: &Job, page: &str, parts: &[&str]) {
    let has_all = |text: String| parts.iter().all(|part| text.contains(part));
    until("the page", || fs::read_to_string(job.path(page)).is_ok_and(has_all));
}

fn the_page_follows_a_test_from_its_build_to_its_end() {
    const PAGE: &str = "reports/ci-fixtures/pools/report.html";
    for (vars, parts) in [
        (&[("TROUBLE", "builder hangs")][..], &[LIVE][..]),
        (
            &[("HANG", "pool-1"), ("BREAK", "pool-2")],
            &[LIVE, "First failure", "1 lane in &#39;grow&#39;"],
        ),
    ] {
        let job = Job::new();
        let mut running = job.start_pools(vars);
        running.await_stderr("Follow it in");
        await_page(&job, PAGE, parts);
        running.signal("INT");
        drop(running.end());
        assert!(!read(job.path(PAGE)).contains(LIVE));
        assert!(!job.folder("pools/earlier").exists());
    }
}

fn watching_a_folder_ends_with_its_run_even_if_that_is_killed() {
    let job = Job::new();
    let mut running = job.start_pools(&[("HANG", "pool-1")]);
    job.await_trace("hanging");
    let mut command: Command = job.command(env!("CARGO_BIN_EXE_laneway"), "", &[]);
    let watcher =
        Running::start(command.args(["html", "--watch", "reports", "-o", "watched.html"]));
    await_page(&job, "watched.html", &[LIVE]);
    job.laneway("html --watch reports -o /dev/null").exits(2).says("it is no plain file");

    running.kill_worker();
    drop(running.end());
    watcher.end().exits(1);
    let page = read(job.path("watched.html"));
    assert_has(&page, "pool-1");
    assert!(!page.contains(LIVE));
}
