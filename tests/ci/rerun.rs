//! `LANEWAY_RERUN` and `LANEWAY_SPLIT`, which read earlier reports.

use std::fs;

use crate::support::{Job, names};

tests![
    reruns_in_place_narrow_to_what_still_fails,
    a_rerun_reads_unmerged_shards_and_refuses_a_gap,
    another_tests_report_leaves_nothing_out,
    a_failure_outside_the_lanes_reruns_them_all,
    a_failed_lane_does_not_stand_for_a_failed_monitor,
    another_tests_folder_may_be_between_two_reports,
    a_damaged_report_is_refused,
    a_rerun_says_why_it_leaves_nothing_out,
    a_folder_may_hold_a_run_and_its_rerun,
    the_environment_splits_by_count_or_by_duration,
    a_bad_split_is_refused,
];

const IN_PLACE: (&str, &str) = ("LANEWAY_RERUN", "reports");

fn reruns_in_place_narrow_to_what_still_fails() {
    let job = Job::new();
    job.pools(&[("BREAK", "pool-3,pool-7")]).exits(101);
    for (broken, code, ran) in [("pool-7", 101, "pool-3 pool-7"), ("", 0, "pool-7"), ("", 0, "")] {
        job.pools(&[IN_PLACE, ("BREAK", broken)]).exits(code);
        assert_eq!(names(&job.report("pools")).join(" "), ran);
    }
}

fn a_rerun_reads_unmerged_shards_and_refuses_a_gap() {
    let job = Job::new();
    for shard in ["1/3", "2/3", "3/3"] {
        let vars = [("LANEWAY_SHARD", shard), ("LANEWAY_REPORT_DIR", "ci"), ("BREAK", "pool-5")];
        job.pools(&vars);
    }
    job.pools(&[("LANEWAY_RERUN", "ci")]).exits(0).says("leaves out 11 lanes");
    assert_eq!(names(&job.report("pools")), ["pool-5"]);

    fs::remove_dir_all(job.path("ci/ci-fixtures/pools.shard-2-of-3")).unwrap();
    job.pools(&[("LANEWAY_RERUN", "ci")]).exits(101).says("shard 2 of 3 is missing");
}

fn another_tests_report_leaves_nothing_out() {
    let job = Job::new();
    job.start("suite", &["other"], &[]).end().exits(0);
    job.pools(&[IN_PLACE]).exits(0).says("so all run");
    assert_eq!(job.report("pools").lanes().len(), 12);
}

fn a_failure_outside_the_lanes_reruns_them_all() {
    for trouble in ["monitor fails", "builder errs"] {
        let job = Job::new();
        job.pools(&[]).exits(0);
        job.pools(&[("TROUBLE", trouble)]).exits(101);
        job.pools(&[IN_PLACE]).exits(0);
        assert_eq!(job.report("pools").lanes().len(), 12);
    }
}

fn a_failed_lane_does_not_stand_for_a_failed_monitor() {
    let job = Job::new();
    job.pools(&[("TROUBLE", "monitor fails"), ("BREAK", "pool-1")]).exits(101);
    job.pools(&[IN_PLACE]).exits(0);
    assert_eq!(job.report("pools").lanes().len(), 12);
}

fn another_tests_folder_may_be_between_two_reports() {
    let job = Job::new();
    fs::create_dir_all(job.path("ci/other/earlier/1")).unwrap();
    job.pools(&[("LANEWAY_RERUN", "ci/other")]).exits(0).says("passes over a report");
    assert_eq!(job.report("pools").lanes().len(), 12);
}

fn a_damaged_report_is_refused() {
    let job = Job::new();
    job.start("suite", &[], &[]).end().exits(0);
    fs::write(job.folder("pools/report.json"), "[").unwrap();
    job.pools(&[IN_PLACE]).exits(101).says("LANEWAY_RERUN cannot be used").says("report.json");
}

fn a_rerun_says_why_it_leaves_nothing_out() {
    let job = Job::new();
    job.pools(&[]).exits(0);
    let rerun = job.pools(&[IN_PLACE, ("TROUBLE", "monitor fails")]).exits(101);
    rerun.says("so all run: the earlier run had no monitor 'api'");
    assert_eq!(job.report("pools").lanes().len(), 12);
}

fn a_folder_may_hold_a_run_and_its_rerun() {
    let job = Job::new();
    let from = ("LANEWAY_RERUN", "ci");
    job.pools(&[("LANEWAY_REPORT_DIR", "ci/1"), ("BREAK", "pool-3,pool-7")]).exits(101);
    job.pools(&[from, ("LANEWAY_REPORT_DIR", "ci/2"), ("BREAK", "pool-7")]).exits(101);
    job.pools(&[from]).exits(0);
    assert_eq!(names(&job.report("pools")), ["pool-7"]);
}

fn the_environment_splits_by_count_or_by_duration() {
    let job = Job::new();
    let shard = |index, split| {
        let ended =
            job.pools(&[("LANEWAY_SHARD", &format!("{index}/2")), ("LANEWAY_SPLIT", split)]);
        (ended.exits(0), job.report(&format!("pools.shard-{index}-of-2")).lanes().len())
    };
    assert_eq!([1, 2].map(|index| shard(index, "count").1), [6, 6]);
    let merged = job.laneway("merge reports -o merged --json").exits(0).out;

    fs::create_dir(job.path("last")).unwrap();
    shard(1, "duration:last").0.says("so it splits by count");
    let mut slow: serde_json::Value = serde_json::from_str(&merged).unwrap();
    slow["lanes"][0]["end_ns"] = (u64::MAX / 2).into();
    fs::write(job.path("last/report.json"), slow.to_string()).unwrap();
    assert_eq!(shard(1, "duration:last").1, 1);
    job.laneway("merge reports -o merged").exits(2).says("split the lanes differently");
    assert_eq!(shard(2, "duration:last").1, 11);
    job.laneway("merge reports -o merged").exits(0);
}

fn a_bad_split_is_refused() {
    for value in ["even", "duration", "duration:", "duration:nowhere"] {
        let job = Job::new();
        job.pools(&[("LANEWAY_SPLIT", value)]).exits(101).says("LANEWAY_SPLIT");
        assert_eq!(job.traced("built"), 0);
    }
}
