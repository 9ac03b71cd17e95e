//! A worker, its watcher or their parent that dies, and what is then left.

use std::fs;
use std::future::pending;
use std::process;

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Run, StepResult, StopCause, Verdict, ensure};
use tokio::process::Command;

use crate::fixtures::{is_listed, setting, trace};
use crate::package::Package;
use crate::support::{Job, Running, Vars, assert_has, read, until};
use crate::sweeps::Disk;

tests![
    a_worker_that_ends_early_fails_its_test_alone_and_leaves_nothing,
    with_nextest_a_worker_that_exits_fails_its_test,
    with_unshare_a_crash_is_swept_though_the_parent_and_group_have_no_id,
    an_exit_in_a_builder_or_a_cleanup_is_no_pass,
    a_file_size_limit_ends_only_the_worker,
    a_worker_cleans_up_and_reports_when_its_watcher_is_killed,
    a_test_cleans_up_when_only_cargo_is_signalled,
    under_nohup_a_test_outlives_its_parent,
    the_next_run_removes_what_was_left_before_it_starts,
    what_is_kept_is_listed_by_each_later_run_and_not_removed,
    a_ledger_of_another_path_or_machine_is_listed_and_not_removed,
    a_removal_that_crashes_fails_no_later_run_and_is_listed,
    a_signal_to_the_whole_group_counts_once,
    a_test_that_main_names_only_once_leaves_nothing_green,
];

pub fn fixture() {
    let test = |name| Test::new(name, move || suite(name)).sweeps::<Disk>();
    if is_listed("TROUBLE", "forgets") && fs::File::create_new("once").is_err() {
        harness::main([test("b")])
    }
    harness::main([test("a"), test("b")])
}

/// Makes a disk and starts a server. In test `a`, `TROUBLE` then says what goes wrong.
async fn suite(name: &'static str) -> StepResult<Run> {
    let meets = move |trouble| name == "a" && is_listed("TROUBLE", trouble);
    if meets("builder exits") {
        process::exit(0);
    }
    ensure!(!fs::exists(name)? || is_listed("TROUBLE", "reuses"), "the disk is still there");
    let mut plan = Plan::<&str>::builder("nodes");
    plan.step("create", async move |cx| {
        cx.defer_removal(Disk(name.into())).await?;
        fs::write(name, "")?;
        cx.process("server", Command::new("sleep").arg("600")).await?;
        cx.defer("say goodbye", async move |_| {
            (0..2000).for_each(|line| println!("goodbye, line {line:100}"));
            if meets("cleanup exits") {
                process::exit(0);
            }
            Ok(())
        });
        Ok(())
    });
    plan.step("use", async move |cx| {
        cx.note("about to");
        println!("the last words of {name}");
        match setting("TROUBLE").split(',').next().filter(|_| name == "a") {
            Some("exit") => process::exit(0),
            Some("abort") => process::abort(),
            Some("overflow") => _ = overflow(0),
            Some("large file") => fs::write("large", vec![0; 8 << 20])?,
            Some("fail") => return Err("it is full".into()),
            Some("hang") => {
                trace("hanging");
                pending::<()>().await;
            }
            Some("wait") => {
                trace("hanging");
                cx.wait("the word", std::time::Duration::MAX)
                    .until(async || Ok(fs::exists("go")?))
                    .await?;
            }
            _ => {}
        }
        Ok(())
    });
    Ok(plan.build()?.run(["node"]))
}

fn overflow(depth: u64) -> u64 {
    if std::hint::black_box(depth) == u64::MAX {
        0
    } else {
        1 + std::hint::black_box(overflow(depth + 1))
    }
}

const A: &[&str] = &["a", "--exact"];
const FOLDER: &str = "reports/ci-crashes/a";

fn report(job: &Job) -> Report {
    Report::load(job.path(FOLDER)).unwrap()
}

fn hanging(job: &Job, vars: Vars<'_>) -> Running {
    let running = job.start("crashes", A, &[&[("TROUBLE", "hang")], vars].concat());
    job.await_trace("hanging");
    running
}

#[track_caller]
fn assert_nothing_is_left(job: &Job) {
    assert_eq!(
        (job.path("a").exists(), job.path("b").exists(), job.processes()),
        (false, false, vec![])
    );
}

/// A shell that sets a limit, and then is the fixture.
fn limited(job: &Job, limit: &str, trouble: &str, threads: &str) -> Running {
    let mut shell =
        job.command("bash", "crashes", &[("TROUBLE", trouble), ("RUST_TEST_THREADS", threads)]);
    Running::start(
        shell
            .args(["-c", &format!("ulimit {limit}; exec $0")])
            .arg(std::env::current_exe().unwrap()),
    )
}

fn a_worker_that_ends_early_fails_its_test_alone_and_leaves_nothing() {
    for (trouble, threads, cause) in [
        ("exit", "1", "exited with code 0 before its run had ended"),
        ("exit", "2", "exited with code 0 before its run had ended"),
        ("abort", "2", "SIGABRT"),
        ("overflow", "2", "has overflowed its stack"),
        ("hang", "1", "SIGKILL"),
    ] {
        let job = Job::new();
        let mut running = limited(&job, "-c 0", trouble, threads);
        if trouble == "hang" {
            job.await_trace("hanging");
            running.kill_worker();
        }
        let ended = running.end().exits(101).says("1 passed; 1 failed").says("The sweep removed 2");
        for text in [
            ended.out,
            read(job.path(FOLDER).join("junit.xml")),
            read(job.path(FOLDER).join("report.html")).split("<script").next().unwrap().to_owned(),
        ] {
            for part in [cause, "the last words of a", "of nodes/node", "Under way then: step"] {
                assert_has(&text, part);
            }
            assert!(
                !text.contains("Left behind") && text.matches("may be left").count() <= 2,
                "{text}"
            );
        }
        let report = report(&job);
        assert_has(report.failure().unwrap().message(), "step 'use' of nodes/node");
        assert_eq!(
            (report.verdict(), report.lanes()[0].notes()[0].text()),
            (Verdict::Failed, "about to")
        );
        assert_nothing_is_left(&job);
    }
}

fn with_nextest_a_worker_that_exits_fails_its_test() {
    let package = Package::new();
    package.build("");
    let vars = [("FIXTURE", "crashes"), ("TROUBLE", "exit")];
    let ended = package
        .run("cargo nextest run --no-fail-fast", &vars)
        .exits(100)
        .says("1 passed, 1 failed");
    assert!(!ended.says("exited with code 0").says("the last words of a").err.contains("LEAK"));
    assert_nothing_is_left(&package.job);
}

/// In a sandbox, what lies outside the namespace of process ids has the id 0.
fn with_unshare_a_crash_is_swept_though_the_parent_and_group_have_no_id() {
    let job = Job::new();
    let mut sandbox = job.command("unshare", "crashes", &[("TROUBLE", "exit")]);
    sandbox.args(["--map-root-user", "--pid", "--fork", "--mount-proc"]);
    let ended = Running::start(sandbox.arg(std::env::current_exe().unwrap())).end();
    ended.exits(101).says("1 passed; 1 failed").says("The sweep removed 2");
    assert_nothing_is_left(&job);
}

fn an_exit_in_a_builder_or_a_cleanup_is_no_pass() {
    for trouble in ["builder exits", "cleanup exits"] {
        let job = Job::new();
        job.start("crashes", A, &[]).end().exits(0);
        job.start("crashes", A, &[("TROUBLE", trouble)])
            .end()
            .exits(101)
            .says("exited with code 0");
        assert_has(&read(job.path(FOLDER).join("junit.xml")), "exited with code 0");
        assert!(!report(&job).passed());
        assert_nothing_is_left(&job);
    }
}

fn a_file_size_limit_ends_only_the_worker() {
    let job = Job::new();
    limited(&job, "-c 0 -f 2048", "large file", "1").end().exits(101).says("1 passed; 1 failed");
    assert_has(&read(job.path(FOLDER).join("junit.xml")), "SIGXFSZ");
    assert_nothing_is_left(&job);
}

fn a_worker_cleans_up_and_reports_when_its_watcher_is_killed() {
    let job = Job::new();
    let mut running = hanging(&job, &[]);
    until("the output", || job.path(FOLDER).join("output.log").exists());
    running.signal("KILL");
    running.end().says("CANCELLED: 'ci-crashes::a'");

    assert_eq!(report(&job).stop_cause(), Some(StopCause::Cancelled));
    assert!(report(&job).output().ends_with(" 1999\n"));
    let output = read(job.path(FOLDER).join("output.log"));
    assert!(output.starts_with("the last words of a\n") && output.lines().count() == 2001);
    assert!(job.path(FOLDER).join("junit.xml").exists());
    until("the worker to go", || job.processes().is_empty());
    assert_nothing_is_left(&job);
}

fn a_test_cleans_up_when_only_cargo_is_signalled() {
    let package = Package::new();
    package.build("");
    let vars = [("FIXTURE", "crashes"), ("TROUBLE", "hang")];
    // These tests may be under `nohup`, and a child inherits what is ignored.
    let line =
        "exec perl -e '$SIG{HUP} = q(DEFAULT); exec @ARGV' cargo test --test e2e -- a --exact";
    let mut cargo = Running::start(&mut package.script(line, &vars));
    package.job.await_trace("hanging");
    cargo.signal("TERM");
    cargo.end().says("The process that started these tests has ended").says("CANCELLED");
    until("the watcher to go", || package.job.processes().is_empty());
    assert_nothing_is_left(&package.job);
}

fn under_nohup_a_test_outlives_its_parent() {
    let job = Job::new();
    let mut shell = job.command("sh", "crashes", &[("TROUBLE", "wait")]);
    let mut shell = Running::start(
        shell.args(["-c", "nohup $0 a --exact & wait"]).arg(std::env::current_exe().unwrap()),
    );
    job.await_trace("hanging");
    shell.signal("KILL");
    // This is the time in which it would notice, several times over.
    std::thread::sleep(std::time::Duration::from_millis(500));
    fs::write(job.path("go"), "").unwrap();
    shell.end().says("1 passed");
}

fn the_next_run_removes_what_was_left_before_it_starts() {
    for flags in [A, &["a", "--exact", "--force-run-in-process"]] {
        let job = Job::new();
        drop(hanging(&job, &[]));
        until("its server to be stopped", || job.processes().is_empty());
        job.start("crashes", &["b"], &[]).end().exits(0);
        assert!(job.path("a").exists());

        let ended = job.start("crashes", flags, &[("LANEWAY_SHARD", "1/1")]).end().exits(0);
        assert!(!ended.says("The sweep removed 2 resources.").err.contains("Left behind"));
        assert_nothing_is_left(&job);
    }
}

const EARLIER: &str = "Left behind by earlier runs of this test\n  disk \"a\" of nodes/node";

fn what_is_kept_is_listed_by_each_later_run_and_not_removed() {
    for trouble in ["fail", "exit"] {
        let job = Job::new();
        let vars = [("TROUBLE", trouble), ("LANEWAY_KEEP_ON_FAILURE", "1")];
        job.start("crashes", A, &vars).end().exits(101).says("Left behind\n");
        let mut command = String::new();
        for _ in 0..2 {
            let out = job
                .start("crashes", A, &[])
                .end()
                .exits(101)
                .says("is still there")
                .says(EARLIER)
                .out;
            command =
                out.split_once("To remove it, run: ").unwrap().1.lines().next().unwrap().to_owned();
        }
        assert_eq!(job.traced("removing"), 0);
        Running::start(job.command("sh", "crashes", &[]).args(["-c", &command])).end().exits(0);
        assert!(!job.start("crashes", A, &[]).end().exits(0).err.contains("Left behind"));
        assert_nothing_is_left(&job);
    }
}

fn a_ledger_of_another_path_or_machine_is_listed_and_not_removed() {
    let job = Job::new();
    drop(hanging(&job, &[]));
    let copy = process::Command::new("cp")
        .args(["-r", "reports", "copy"])
        .current_dir(job.path(""))
        .status();
    assert!(copy.unwrap().success());
    job.start("crashes", A, &[("LANEWAY_REPORT_DIR", "copy")]).end().exits(101).says(EARLIER);

    let ledger = job.path(FOLDER).join("resources.jsonl");
    fs::write(&ledger, read(&ledger).replacen(r#""machine":""#, r#""machine":"other "#, 1))
        .unwrap();
    job.start("crashes", A, &[]).end().exits(101).says(EARLIER);
    assert_eq!(job.traced("removing"), 0);
    job.start("crashes", A, &[("LANEWAY_SWEEP", "reports")]).end().exits(0);
    assert_nothing_is_left(&job);

    fs::remove_dir_all(job.path("reports")).unwrap();
    fs::remove_file(job.path("trace")).unwrap();
    drop(hanging(&job, &[]));
    for (from, to) in [("a", "a.bak"), ("a.bak", "a.shard-1-of-2")] {
        let suite = job.path("reports/ci-crashes");
        fs::rename(suite.join(from), suite.join(to)).unwrap();
        job.start("crashes", A, &[]).end().exits(101).says("is still there");
    }
    job.start("crashes", A, &[("LANEWAY_SWEEP", "reports")]).end().exits(0);
    assert_nothing_is_left(&job);
}

fn a_removal_that_crashes_fails_no_later_run_and_is_listed() {
    let job = Job::new();
    let ended = job.start("crashes", A, &[("TROUBLE", "exit,sweep exits")]).end().exits(101);
    ended.says("the sweep's process exited with code 0").says("Left behind\n  disk");
    assert_has(&read(job.path(FOLDER).join("junit.xml")), "the sweep after it failed");
    job.start("crashes", A, &[("TROUBLE", "sweep exits"), ("LANEWAY_SWEEP", "reports")])
        .end()
        .exits(101);
    job.start("crashes", A, &[("TROUBLE", "sweep exits,reuses")]).end().exits(0);
    assert_nothing_is_left(&job);
}

fn a_signal_to_the_whole_group_counts_once() {
    let job = Job::new();
    let mut running =
        job.start("crashes", &["a", "--exact", "--no-capture"], &[("TROUBLE", "hang")]);
    job.await_trace("hanging");
    // As with `| tee`, which a Ctrl-C ends too.
    drop((running.child().stdout.take(), running.child().stderr.take()));
    running.signal_group("INT");
    running.end().exits(101);
    assert_eq!(report(&job).verdict(), Verdict::Cancelled);
    assert!(
        report(&job).lanes()[0]
            .cleanups()
            .iter()
            .all(|it| it.status() == laneway::CleanupStatus::Passed)
    );
    assert_nothing_is_left(&job);
}

fn a_test_that_main_names_only_once_leaves_nothing_green() {
    let job = Job::new();
    job.start("crashes", A, &[]).end().exits(0);
    job.start("crashes", A, &[("TROUBLE", "forgets")]).end().exits(101);
    assert_has(&read(job.path(FOLDER).join("junit.xml")), "gave no test of that name");
}
