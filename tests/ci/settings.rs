//! The harness's environment variables.

use laneway::CleanupStatus;

use crate::support::{Job, Vars, assert_has, names, read};

tests![
    a_filter_takes_whole_names_lists_and_stars,
    a_filter_that_matches_nothing_fails,
    concurrency_seed_and_keep_on_failure_reach_the_run,
    keep_on_failure_can_be_turned_off,
    earlier_runs_can_be_limited,
    the_shard_comes_from_ci_only_on_request,
    a_gitlab_job_that_is_not_parallel_runs_every_lane,
    a_bad_value_is_refused_by_name,
];

fn a_filter_takes_whole_names_lists_and_stars() {
    let job = Job::new();
    for (filter, lanes) in [
        ("pool-1", "pool-1"),
        ("pool-2, scale/pool-4", "pool-2 pool-4"),
        ("*-1*", "pool-1 pool-10 pool-11 pool-12"),
        ("s*/p*1*1", "pool-11"),
    ] {
        job.pools(&[("LANEWAY_FILTER", filter)]).exits(0);
        assert_eq!(names(&job.report("pools")).join(" "), lanes);
    }
}

fn a_filter_that_matches_nothing_fails() {
    Job::new().pools(&[("LANEWAY_FILTER", "pool")]).exits(101).says("filter");
}

fn concurrency_seed_and_keep_on_failure_reach_the_run() {
    let job = Job::new();
    let vars = [
        ("LANEWAY_CONCURRENCY", "1"),
        ("LANEWAY_SEED", "42"),
        ("LANEWAY_KEEP_ON_FAILURE", "true"),
        ("LANEWAY_SHARD", ""),
        ("BREAK", "pool-3"),
    ];
    job.pools(&vars).exits(101);
    let report = job.report("pools");
    assert_eq!((report.seed(), job.traced("1 at once")), (42, 12));
    assert_eq!(report.lanes()[2].cleanups()[0].status(), CleanupStatus::Withheld);
}

fn keep_on_failure_can_be_turned_off() {
    let job = Job::new();
    for (keep, status) in [("", CleanupStatus::Withheld), ("0", CleanupStatus::Passed)] {
        let vars = [("TROUBLE", "keeps"), ("BREAK", "pool-1"), ("LANEWAY_KEEP_ON_FAILURE", keep)];
        job.pools(&vars).exits(101);
        assert_eq!(job.report("pools").lanes()[0].cleanups()[0].status(), status);
    }
}

fn earlier_runs_can_be_limited() {
    let job = Job::new();
    (0..4).for_each(|_| _ = job.pools(&[("LANEWAY_KEEP_EARLIER", "1")]).exits(0));
    let kept = |number| job.folder("pools").join(format!("earlier/{number}")).exists();
    assert_eq!([1, 2, 3].map(kept), [false, false, true]);
}

fn the_shard_comes_from_ci_only_on_request() {
    for (request, folder, shard) in [
        ("", "pools", None),
        ("1/2", "pools.shard-1-of-2", Some((1, 2))),
        ("gitlab", "pools.shard-2-of-3", Some((2, 3))),
        ("kubernetes/4", "pools.shard-1-of-4", Some((1, 4))),
    ] {
        let job = Job::new();
        let ci = [("CI_NODE_INDEX", "2"), ("CI_NODE_TOTAL", "3"), ("JOB_COMPLETION_INDEX", "0")];
        job.pools(&[&ci[..], &[("LANEWAY_SHARD", request)]].concat()).exits(0);
        assert_eq!(job.report(folder).shard(), shard);
    }
}

fn a_gitlab_job_that_is_not_parallel_runs_every_lane() {
    let job = Job::new();
    let run = |total| job.pools(&[("LANEWAY_SHARD", "gitlab"), ("CI_NODE_TOTAL", total)]);
    run("1").exits(0);
    assert_eq!(job.report("pools").lanes().len(), 12);
    run("2").exits(101).says("CI_NODE_INDEX is not set");
}

fn a_bad_value_is_refused_by_name() {
    let cases: &[(Vars<'_>, &str)] = &[
        (&[("LANEWAY_CONCURRENCY", "0")], "a whole number from 1"),
        (&[("LANEWAY_SEED", "-1")], "a whole number"),
        (&[("LANEWAY_KEEP_ON_FAILURE", "maybe")], "1, true, 0 or false"),
        (&[("LANEWAY_KEEP_EARLIER", "all")], "a whole number"),
        (&[("LANEWAY_RERUN", "nowhere")], "nowhere"),
        (&[("LANEWAY_SHARD", "2")], "INDEX/COUNT"),
        (&[("LANEWAY_SHARD", "1/0")], "INDEX/COUNT"),
        (&[("LANEWAY_SHARD", "0/3")], "no shard 0 of 3"),
        (&[("LANEWAY_SHARD", "gitlab")], "CI_NODE_INDEX is not set"),
        (&[("LANEWAY_SHARD", "kubernetes/3"), ("JOB_COMPLETION_INDEX", "3")], "no shard 4 of 3"),
        (&[("JOB_COMPLETION_INDEX", "x"), ("LANEWAY_SHARD", "kubernetes/3")], "a whole number"),
    ];
    let job = Job::new();
    job.pools(&[]).exits(0);
    for (vars, why) in cases {
        job.pools(vars).exits(101).says(vars[0].0).says(why);
        assert_has(&read(job.folder("pools/junit.xml")), vars[0].0);
    }
    assert_eq!(job.traced("built"), 1);
}
