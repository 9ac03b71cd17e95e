//! The `laneway` program, over reports that real test processes wrote.

use std::fs;
use std::process::Command;

use laneway::{Report, Status};
use serde_json::Value;

use crate::support::{Job, assert_has, read};

tests![
    three_processes_merge_into_one_page_with_their_artifacts,
    merge_refuses_a_missing_or_repeated_shard,
    a_shard_that_was_never_built_fails_the_merged_run,
    several_runs_merge_each_on_its_own,
    exit_codes_tell_a_failed_run_from_a_misuse,
    show_prints_json_and_markdown,
    a_damaged_report_does_not_hide_the_others,
    converters_write_where_they_are_told,
    loose_reports_are_converted_each_to_its_own_file,
    standard_output_can_be_the_file,
    a_report_does_not_hide_those_below_it,
    merge_passes_over_no_run_in_its_output,
    risk_exits_by_the_level_allowed,
    risk_takes_a_window,
    a_killed_job_is_not_shown_as_the_pass_beside_it,
    merge_joins_shards_and_their_successive_reruns,
    merge_continues_its_own_output_with_a_rerun,
    a_rerun_that_was_never_built_fails_the_merged_run,
];

const ALL_BUT_THE_FIRST: &str =
    "pool-2,pool-3,pool-4,pool-5,pool-6,pool-7,pool-8,pool-9,pool-10,pool-11,pool-12";

/// Runs the suite's shards at once, each as if on a machine of its own.
fn shards(job: &Job, args: &[&str], broken: &str) {
    let running = [1, 2, 3].map(|index| {
        let (shard, folder) = (format!("{index}/3"), format!("shards/{index}"));
        let vars = [("LANEWAY_SHARD", &*shard), ("LANEWAY_REPORT_DIR", &folder), ("BREAK", broken)];
        job.start("suite", args, &vars)
    });
    for shard in running {
        shard.end().says("test result");
    }
}

fn three_processes_merge_into_one_page_with_their_artifacts() {
    let job = Job::new();
    shards(&job, &["pools", "--exact"], ALL_BUT_THE_FIRST);
    for shard in Report::find(job.path("shards")).unwrap() {
        assert!(Report::load(shard).unwrap().failure().is_some());
    }
    job.laneway("merge shards -o merged").exits(1).says("12 lanes: 11 failed, 1 passed");
    fs::remove_dir_all(job.path("shards")).unwrap();

    let merged = Report::load(job.path("merged")).unwrap();
    let (page, junit) = (read(job.path("merged/report.html")), read(job.path("merged/junit.xml")));
    assert_eq!((merged.shard(), merged.count(Status::Failed)), (None, 11));
    for name in ALL_BUT_THE_FIRST.split(',') {
        let failure = merged.lane("scale", name).unwrap().failure().unwrap();
        let (file, state) = (failure.artifact("pool.txt").unwrap(), format!("the state of {name}"));
        assert_eq!(file.read().unwrap(), state.as_bytes());
        assert_has(&page, &state);
        assert_has(
            &junit,
            file.path().unwrap().strip_prefix(job.path("")).unwrap().to_str().unwrap(),
        );
    }
}

fn merge_refuses_a_missing_or_repeated_shard() {
    let job = Job::new();
    shards(&job, &["pools", "--exact"], "");
    job.laneway("merge shards/1 shards/3 -o merged").exits(2).says("shard 2 of 3 is missing");
    job.laneway("merge shards -o shards/1").exits(2).says("the output folder holds a shard");
    assert!(!job.path("merged").exists());
    for _ in 0..2 {
        job.laneway("merge shards -o shards/all").exits(0);
    }
    job.pools(&[("LANEWAY_SHARD", "3/3")]).exits(0);
    job.laneway("merge shards reports -o shards/all").exits(2).says("shard 3 of 3 is repeated");
}

fn a_shard_that_was_never_built_fails_the_merged_run() {
    let job = Job::new();
    job.pools(&[("LANEWAY_SHARD", "1/2"), ("TROUBLE", "builder errs")]).exits(101);
    job.pools(&[("LANEWAY_SHARD", "2/2")]).exits(0);
    job.laneway("merge reports -o merged").exits(1).says("no credentials");
    assert_eq!(Report::load(job.path("merged")).unwrap().lanes_offered(), 12);
}

fn several_runs_merge_each_on_its_own() {
    let job = Job::new();
    shards(&job, &[], "");
    job.laneway("merge shards -o merged").exits(2).says("--by-run");
    job.laneway("merge shards -o merged --by-run").exits(0);
    for folder in ["merged/ci-fixtures-pools", "merged/ci-fixtures-other-pools"] {
        assert_eq!(Report::load(job.path(folder)).unwrap().count(Status::Passed), 12);
    }
}

fn exit_codes_tell_a_failed_run_from_a_misuse() {
    let job = Job::new();
    job.pools(&[("LANEWAY_REPORT_DIR", "green")]).exits(0);
    job.pools(&[("LANEWAY_REPORT_DIR", "red"), ("BREAK", "pool-1")]).exits(101);
    fs::create_dir(job.path("empty")).unwrap();
    for command in ["show", "html", "junit", "risk --history empty", "merge -o out"] {
        job.laneway(&format!("{command} green")).exits(0);
        job.laneway(&format!("{command} red/ci-fixtures/pools/report.json")).exits(1);
        job.laneway(&format!("{command} green empty")).exits(2).says("there is no report in empty");
        job.laneway(&format!("{command} nowhere")).exits(2).says("cannot read nowhere");
        job.laneway(command).exits(2);
    }
    job.laneway("show red green").exits(1);
    job.laneway("show green --json --markdown").exits(2);
    job.laneway("risk green --history nowhere").exits(2).says("cannot read nowhere");
}

fn show_prints_json_and_markdown() {
    let job = Job::new();
    job.start("named", &[], &[("NAMES", "```,b"), ("BREAK", "pool-1")]).end().exits(101);
    let json = job.laneway("show reports --json").exits(1).out;
    let reports = json.lines().map(|line| serde_json::from_str::<Report>(line).unwrap());
    assert_eq!(reports.map(|report| report.count(Status::Failed)).collect::<Vec<_>>(), [1, 1]);
    job.laneway("show reports --markdown").exits(1).says("````text\nFAILED: 'ci-fixtures::```'");
}

fn a_damaged_report_does_not_hide_the_others() {
    let job = Job::new();
    job.start("named", &[], &[("NAMES", "a,b")]).end().exits(0);
    fs::write(job.folder("a/report.json"), "[").unwrap();
    job.laneway("show reports").exits(2).says("a/report.json").says("PASSED: 'ci-fixtures::b'");
}

fn converters_write_where_they_are_told() {
    let job = Job::new();
    job.start("named", &[], &[("NAMES", "a,b")]).end().exits(0);
    job.laneway("html reports -o page.html").exits(2).says("there are 2 reports");
    job.laneway("html reports/ci-fixtures/a -o page.html").exits(0);
    job.laneway("junit reports/ci-fixtures/b/events.jsonl -o b.xml").exits(0);
    assert_has(&read(job.path("page.html")), "ci-fixtures::a");
    assert_has(&read(job.path("b.xml")), "ci-fixtures::b");
}

fn loose_reports_are_converted_each_to_its_own_file() {
    let job = Job::new();
    job.start("named", &[], &[("NAMES", "a,b")]).end().exits(0);
    for name in ["a", "b"] {
        fs::copy(job.folder(name).join("report.json"), job.path(format!("{name}.json"))).unwrap();
    }
    job.laneway("junit a.json b.json").exits(0);
    assert_has(&read(job.path("a.json.xml")), "ci-fixtures::a");
    assert_has(&read(job.path("b.json.xml")), "ci-fixtures::b");
}

fn standard_output_can_be_the_file() {
    let job = Job::new();
    job.pools(&[]).exits(0);
    job.laneway("junit reports -o -").exits(2).says("/dev/stdout");
    if cfg!(target_os = "linux") {
        job.laneway("junit reports -o /dev/stdout").exits(0).says("</testsuites>");
        let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
        command.args(["junit", "reports", "-o", "/proc/self/fd/1"]).current_dir(job.path(""));
        command.stdout(fs::File::create(job.path("out.xml")).unwrap());
        assert!(command.status().unwrap().success());
        assert!(read(job.path("out.xml")).trim_end().ends_with("</testsuites>"));
    }
}

fn a_report_does_not_hide_those_below_it() {
    let job = Job::new();
    job.pools(&[]).exits(0);
    job.laneway("merge reports -o merged").exits(0);
    job.pools(&[("BREAK", "pool-1")]).exits(101);
    job.laneway("merge reports --by-run -o merged").exits(1);
    job.laneway("show merged").exits(1).says("pool-1 is over its quota");
}

fn merge_passes_over_no_run_in_its_output() {
    for trouble in ["", "builder errs"] {
        let job = Job::new();
        job.pools(&[("LANEWAY_REPORT_DIR", "ci")]).exits(0);
        job.start("suite", &["other"], &[("BREAK", "pool-1"), ("TROUBLE", trouble)])
            .end()
            .exits(101);
        job.laneway("merge ci reports --by-run -o reports").exits(2).says("another run");
        for _ in 0..2 {
            job.laneway("merge ci --by-run -o ci/all").exits(0);
        }
    }
}

fn risk_exits_by_the_level_allowed() {
    let job = Job::new();
    for broken in ["", "pool-1", "pool-1"] {
        job.pools(&[("BREAK", broken)]);
    }
    let risk = |more| job.laneway(&format!("risk reports --history reports {more}"));
    risk("").exits(1).says("Risk LOW").says("Passed 1 of 2 runs").says("seen 1 time before");
    risk("--allow incomplete").exits(2);
    risk("--allow low --markdown").exits(0).says("- **low** `scale/pool-1`");
    let json: Value = serde_json::from_str(&risk("--json").out).unwrap();
    assert_eq!((&json["level"], &json["ratings"][0]["lane"]), (&"low".into(), &"pool-1".into()));

    job.pools(&[("BREAK", "pool-2")]);
    risk("--allow medium").exits(1).says("Risk HIGH").says("only in other lanes");
}

fn risk_takes_a_window() {
    let job = Job::new();
    job.pools(&[("BREAK", "pool-1")]).exits(101);
    let mut old: Value = serde_json::from_str(&read(job.folder("pools/report.json"))).unwrap();
    old["run"]["started"] = "2020-01-01T00:00:00Z".into();
    fs::write(job.path("old.json"), old.to_string()).unwrap();
    let risk = |more| job.laneway(&format!("risk reports --history old.json --allow low {more}"));
    for short in ["", "--window 36h", "--window 30d"] {
        risk(short).exits(1).says("leaves out 1 older report");
    }
    risk("--window all").exits(0);
    risk("--window 9999w").exits(0);
    for bad in ["--window 14", "--window 0d", "--window=-1d", "--window 1y"] {
        risk(bad).exits(2).says("such as 36h");
    }
}

fn merge_joins_shards_and_their_successive_reruns() {
    let job = Job::new();
    shards(&job, &["pools", "--exact"], "pool-3,pool-7");
    let rerun = |from, to, broken| {
        job.pools(&[("LANEWAY_RERUN", from), ("LANEWAY_REPORT_DIR", to), ("BREAK", broken)])
    };
    rerun("shards", "second", "pool-7").exits(101);
    job.laneway("merge second shards -o both").exits(1).says("1 failed, 1 flaky, 10 passed");
    rerun("both", "third", "").exits(0).says("leaves out 11 lanes");
    let merge = job.laneway("merge third shards second -o all").exits(0);
    merge.says("12 lanes: 2 flaky, 10 passed").says("3 tries of 'scale', failed");

    for folder in ["shards", "second", "third", "both"] {
        fs::remove_dir_all(job.path(folder)).unwrap();
    }
    let all = Report::load(job.path("all")).unwrap();
    for lane in all.superseded() {
        let state = lane.failure().unwrap().artifact("pool.txt").unwrap().read().unwrap();
        assert_eq!(state, format!("the state of {}", lane.id().name()).as_bytes());
    }
    assert_has(&read(job.path("all/report.html")), "the state of pool-7");
    let junit = read(job.path("all/junit.xml"));
    assert_eq!((junit.matches("<flakyFailure").count(), junit.contains("<failure")), (3, false));
}

fn merge_continues_its_own_output_with_a_rerun() {
    let job = Job::new();
    shards(&job, &["pools", "--exact"], "pool-3");
    job.laneway("merge shards -o merged").exits(1);
    job.pools(&[("LANEWAY_RERUN", "merged")]).exits(0);
    for _ in 0..2 {
        job.laneway("merge merged reports -o merged").exits(0).says("1 flaky, 11 passed");
    }
    let merged = Report::load(job.path("merged")).unwrap();
    assert_eq!(merged.superseded()[0].artifacts()[0].read().unwrap(), b"the state of pool-3");
}

fn a_rerun_that_was_never_built_fails_the_merged_run() {
    let job = Job::new();
    job.pools(&[("LANEWAY_REPORT_DIR", "first"), ("BREAK", "pool-1")]).exits(101);
    job.pools(&[("LANEWAY_RERUN", "first"), ("TROUBLE", "builder errs")]).exits(101);
    job.laneway("merge first reports -o merged").exits(1).says("12 lanes").says("no credentials");
}

fn a_killed_job_is_not_shown_as_the_pass_beside_it() {
    let job = Job::new();
    job.pools(&[]).exits(0);
    job.pools(&[("LANEWAY_REPORT_DIR", "killed")]).exits(0);
    let journal = read(job.path("killed/ci-fixtures/pools/events.jsonl"));
    fs::write(job.folder("pools/events.jsonl"), &journal[..journal.len() / 2]).unwrap();
    let shown = job.laneway("show reports").exits(1).says("INCOMPLETE");
    assert!(!shown.out.contains("report.html"), "{}", shown.out);
}
