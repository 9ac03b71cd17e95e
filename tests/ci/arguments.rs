//! The built-in harness's flags, which cargo gives to every test binary of a workspace.

use std::collections::HashSet;

use crate::support::Job;

tests![
    a_test_runs_if_it_matches_any_filter,
    flags_that_change_nothing_here_are_accepted,
    tests_are_shuffled_in_an_order_that_can_be_repeated,
    fail_fast_starts_no_test_after_a_failure,
    an_unknown_flag_is_refused,
];

const NAMES: (&str, &str) = ("NAMES", "a,ab,b,c,d,e");

fn listed(line: &str) -> (String, String) {
    let args: Vec<_> = line.split(' ').chain(["--list"]).collect();
    let ended = Job::new().start("named", &args, &[NAMES]).end().exits(0);
    (ended.out.replace(": test\n", " ").trim().to_owned(), ended.err)
}

fn a_test_runs_if_it_matches_any_filter() {
    assert_eq!(listed("a c").0, "a ab c");
    assert_eq!(listed("a --exact c d").0, "a c d");
    assert_eq!(listed("a --skip b c").0, "a c");
    let ended = Job::new().start("named", &["c", "d"], &[NAMES]).end().exits(0);
    ended.says("2 passed; 0 failed; 0 ignored; 0 measured; 4 filtered out");
}

fn flags_that_change_nothing_here_are_accepted() {
    let line = "-Zunstable-options --report-time --no-capture --nocapture --exclude-should-panic \
        --force-run-in-process --ensure-time c";
    let args: Vec<_> = line.split(' ').collect();
    let ended = Job::new().start("named", &args, &[NAMES]).end().exits(0);
    ended.says("'ci-fixtures::c' after ").says("1 passed").says("--ensure-time does not apply");
}

fn tests_are_shuffled_in_an_order_that_can_be_repeated() {
    let (order, said) = listed("--shuffle");
    let seed = said.trim().trim_end_matches('.').rsplit(' ').next().unwrap();
    assert_eq!(listed(&format!("--shuffle-seed {seed}")).0, order);
    let orders: HashSet<_> =
        (1..=4).map(|seed| listed(&format!("--shuffle-seed={seed}")).0).collect();
    assert!(orders.len() > 1 && orders.iter().all(|order| order.split(' ').count() == 6));
}

fn fail_fast_starts_no_test_after_a_failure() {
    let job = Job::new();
    let running =
        job.start("named", &["--fail-fast", "--test-threads=1"], &[NAMES, ("BREAK", "pool-1")]);
    running.end().exits(101).says("0 passed; 1 failed; 5 ignored");
    assert_eq!(job.traced("built"), 1);
}

fn an_unknown_flag_is_refused() {
    Job::new().start("named", &["--shufle"], &[NAMES]).end().exits(2).says("--shuffle");
}
