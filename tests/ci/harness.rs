//! The harness as a test runner sees it.

use std::fs;
use std::path::PathBuf;

use laneway::{FailureKind, Report, Run, Status, Verdict};

use crate::support::{Job, assert_has, block_on, read};

tests![
    a_builder_that_outlasts_its_limit_fails_with_the_cure,
    listing_builds_and_writes_nothing,
    filters_and_ignored_tests_work_as_in_libtest,
    a_passing_test_writes_its_files_and_prints_their_paths,
    a_failed_lane_fails_the_test_with_its_summary,
    a_builder_that_fails_leaves_only_red_reports,
    a_secret_of_the_environment_is_masked_while_the_run_is_built,
    a_test_killed_in_its_builder_leaves_nothing_green,
    the_folder_has_a_report_or_a_journal_at_every_moment_of_a_test,
    nextest_attempts_are_kept_apart_and_go_stale_together,
    a_retry_takes_the_place_of_earlier_junit_files_once_it_has_its_own,
    a_later_iteration_of_a_stress_run_hides_no_failure,
    no_folder_is_named_as_a_device_of_windows,
    alike_names_get_folders_of_their_own,
    unusable_names_are_refused,
    an_async_main_works_too,
    an_unwritable_folder_fails_the_test_before_it_is_built,
    reports_go_under_the_target_folder_by_default,
];

fn a_builder_that_outlasts_its_limit_fails_with_the_cure() {
    let job = Job::new();
    let ended = job.start("impatient", &[], &[("TROUBLE", "builder hangs")]).end().exits(101);
    ended.says("cannot build the run").says("timed out after 20ms").says("`Test::build_timeout`");
    assert_eq!(job.report("pools").failure().unwrap().kind(), laneway::FailureKind::Timeout);
    job.start("impatient", &[], &[]).end().exits(0);
}

fn listing_builds_and_writes_nothing() {
    let job = Job::new();
    let list = |more: &[&str]| {
        let args = [&["--list", "--format", "terse"], more].concat();
        job.start("suite", &args, &[("LANEWAY_SEED", "bad")]).end().exits(0).out
    };
    assert_eq!(list(&[]), "pools: test\nother pools: test\nsoak: test\n");
    assert_eq!(list(&["--ignored"]), "soak: test\n");
    assert_eq!(fs::read_dir(job.path("")).unwrap().count(), 0);
}

fn filters_and_ignored_tests_work_as_in_libtest() {
    let job = Job::new();
    let run = |args| job.start("suite", args, &[]).end().exits(0);
    run(&[]).says("2 passed; 0 failed; 1 ignored");
    run(&["other", "--no-capture"]).says("1 passed; 0 failed; 0 ignored; 0 measured; 2 filtered");
    run(&["--ignored"]).says("test soak ... ok");
    assert_eq!(job.traced("built"), 4);
}

fn a_passing_test_writes_its_files_and_prints_their_paths() {
    let job = Job::new();
    job.pools(&[]).exits(0).says("pools/report.html").says("pools/junit.xml");
    let report = job.report("pools");
    assert_eq!((report.name(), report.count(Status::Passed)), ("ci-fixtures::pools", 12));
    assert_has(&read(job.folder("pools/junit.xml")), "pool-12");
    assert_has(&read(job.folder("pools/report.html")), "pool-12");
    assert!(!job.folder("pools/earlier").exists());
}

fn a_failed_lane_fails_the_test_with_its_summary() {
    let ended = Job::new().pools(&[("BREAK", "pool-3")]).exits(101).says("pools/report.html");
    ended.says("pool-3 is over its quota").says("the state of pool-3").says("0 passed; 1 failed");
}

fn a_builder_that_fails_leaves_only_red_reports() {
    for (trouble, kind) in [
        ("builder errs", FailureKind::Error),
        ("builder skips", FailureKind::Error),
        ("builder panics", FailureKind::Panic),
    ] {
        let job = Job::new();
        job.pools(&[]).exits(0);
        job.pools(&[("TROUBLE", trouble)]).exits(101).says("no credentials");

        let report = job.report("pools");
        let failure = report.failure().unwrap();
        assert_eq!((report.verdict(), failure.kind()), (Verdict::Failed, kind));
        assert!(failure.location().unwrap().0.ends_with("fixtures.rs"));
        for file in ["pools/junit.xml", "pools/report.html"] {
            assert_has(&read(job.folder(file)), "no credentials");
        }
        assert!(job.report("pools/earlier/1").passed());
        assert!(job.folder("pools/earlier/1/junit.xml").exists());
        assert!(!job.folder("pools/earlier/2").exists());
    }
}

fn a_secret_of_the_environment_is_masked_while_the_run_is_built() {
    for trouble in ["builder errs", "builder panics"] {
        let job = Job::new();
        let vars = [("TROUBLE", trouble), ("WORD", "credentials"), ("LANEWAY_REDACT", "WORD")];
        let ended = job.pools(&vars).exits(101).says("no ***");
        let all = [ended.out, ended.err, read(job.folder("pools/junit.xml"))].concat();
        assert!(!all.contains("credentials"), "{all}");
    }
}

fn a_test_killed_in_its_builder_leaves_nothing_green() {
    let job = Job::new();
    job.pools(&[]).exits(0);
    fs::remove_file(job.path("trace")).unwrap();
    let running = job.start_pools(&[("TROUBLE", "builder hangs")]);
    job.await_trace("built");
    drop(running);

    assert_eq!(job.report("pools").verdict(), Verdict::Incomplete);
    assert!(!job.folder("pools/junit.xml").exists() && !job.folder("pools/report.html").exists());
    job.laneway("show reports").exits(1);
}

/// Otherwise a kill could take the test out of the job's reports, and leave those green.
fn the_folder_has_a_report_or_a_journal_at_every_moment_of_a_test() {
    for trouble in ["", "builder errs"].repeat(3) {
        let job = Job::new();
        let has = |name| job.folder("pools").join(name).exists();
        let mut running = job.start_pools(&[("TROUBLE", trouble)]);
        let mut has_begun = false;
        while running.child().try_wait().unwrap().is_none() {
            let loads = has("report.json") || has("events.jsonl");
            assert!(loads || !has_begun, "{trouble}");
            has_begun |= loads;
        }
        assert!(has("report.json") && !has("earlier"));
    }
}

fn nextest_attempts_are_kept_apart_and_go_stale_together() {
    let job = Job::new();
    let first = [("NEXTEST_ATTEMPT", "1"), ("BREAK", "pool-1")];
    job.pools(&first).exits(101);
    job.pools(&[("NEXTEST_ATTEMPT", "2")]).exits(0).says("pools.attempt-2/report.html");
    assert!(!job.report("pools").passed());
    assert_eq!(Report::find(job.path("reports")).unwrap(), [job.folder("pools.attempt-2")]);

    job.pools(&first).exits(101);
    assert!(!job.folder("pools.attempt-2").exists());
    assert!(job.report("pools/earlier/2").passed());
    assert_eq!(Report::find(job.path("reports")).unwrap(), [job.folder("pools")]);
}

fn a_retry_takes_the_place_of_earlier_junit_files_once_it_has_its_own() {
    let job = Job::new();
    let has_junit = || {
        ["pools", "pools.attempt-2", "pools.attempt-3"]
            .map(|attempt| job.folder(attempt).join("junit.xml").exists())
    };
    job.pools(&[("NEXTEST_ATTEMPT", "1"), ("BREAK", "pool-1")]).exits(101);
    let killed = job.start_pools(&[("NEXTEST_ATTEMPT", "2"), ("HANG", "pool-1")]);
    job.await_trace("hanging");
    drop(killed);
    assert_eq!(has_junit(), [true, false, false]);

    job.pools(&[("NEXTEST_ATTEMPT", "3")]).exits(0);
    assert_eq!(has_junit(), [false, false, true]);
    assert_has(&read(job.folder("pools/report.html")), "pool-1 is over its quota");
}

fn a_later_iteration_of_a_stress_run_hides_no_failure() {
    let job = Job::new();
    for (iteration, broken) in [("0", ""), ("1", "pool-1"), ("2", "")] {
        job.pools(&[("NEXTEST_STRESS_CURRENT", iteration), ("BREAK", broken)]);
    }
    assert_has(&read(job.folder("pools.stress-2/junit.xml")), "pool-1 is over its quota");
    job.laneway("show reports").exits(1);

    job.pools(&[("NEXTEST_STRESS_CURRENT", "none"), ("LANEWAY_RERUN", "reports")]).exits(0);
    assert_eq!(job.report("pools").count(Status::Passed), 12);
    assert_eq!(Report::find(job.path("reports")).unwrap(), [job.folder("pools")]);
    assert!(!job.report("pools/earlier/2").passed());
}

fn no_folder_is_named_as_a_device_of_windows() {
    let job = Job::new();
    let devices = ["aux", "con", "nul", "prn", "com1", "lpt9"];
    let names = format!("{},com10,auxiliary", devices.join(","));
    job.start("named", &[], &[("NAMES", &names), ("LANEWAY_SHARD", "1/1")]).end().exits(0);
    let stem = |folder: PathBuf| {
        folder.file_name().unwrap().to_str().unwrap().split('.').next().unwrap().to_owned()
    };
    let stems: Vec<_> = Report::find(job.path("reports")).unwrap().into_iter().map(stem).collect();
    let kept: Vec<_> =
        stems.iter().filter(|stem| names.split(',').any(|one| one == *stem)).collect();
    assert_eq!(stems.len(), 8);
    assert_eq!(kept, ["auxiliary", "com10"]);

    let _ = block_on(Run::new("AUX").allow_empty().report_dir(job.path("plain")));
    job.laneway("merge plain --by-run -o merged").exits(0);
    assert_eq!(Report::find(job.path("merged")).unwrap(), [job.path("merged/AUX_")]);
}

fn alike_names_get_folders_of_their_own() {
    let job = Job::new();
    let names = "a_b,a b,a/b,A_b,../../a_b,a_b.attempt-2,earlier,7";
    job.start("named", &[], &[("NAMES", names)]).end().exits(0);
    let folders = Report::find(job.path("")).unwrap();
    assert_eq!(folders.len(), 8);
    assert!(folders.iter().all(|folder| folder.parent() == Some(&job.folder(""))));
}

fn unusable_names_are_refused() {
    let job = Job::new();
    let run = |names| job.start("named", &["--list"], &[("NAMES", names)]).end().exits(101);
    run("a,b,a").says("two tests are named \"a\"");
    for names in ["a,", "a\nb", "--all"] {
        run(names).says("cannot name a test");
    }
}

fn an_async_main_works_too() {
    Job::new().start("async main", &["--test-threads=1"], &[]).end().exits(0).says("1 passed");
}

fn an_unwritable_folder_fails_the_test_before_it_is_built() {
    let job = Job::new();
    fs::write(job.path("reports"), "a file").unwrap();
    job.pools(&[]).exits(101).says("reports cannot be written").says("ci-fixtures/pools");
    assert_eq!(job.traced("built"), 0);
}

fn reports_go_under_the_target_folder_by_default() {
    let binary = std::env::current_exe().unwrap();
    for deps in ["debug/deps", "some-platform/debug/deps"] {
        let target = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let deps = target.path().join(deps);
        let link = deps.join(binary.file_name().unwrap());
        fs::create_dir_all(&deps).unwrap();
        fs::hard_link(&binary, &link).unwrap();
        fs::write(target.path().join(".rustc_info.json"), "{}").unwrap();
        let vars = [("NAMES", "a"), ("LANEWAY_REPORT_DIR", "")];
        Job::new().start_binary(&link, "named", &[], &vars).end().exits(0);
        assert!(Report::load(target.path().join("laneway/ci-fixtures/a")).unwrap().passed());
    }
}
