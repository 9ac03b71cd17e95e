//! Flags for the settings, labels, and listing lanes.

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Run, StepResult};
#[cfg(unix)]
use serde_json::{Value, json};

use crate::fixtures::{setting, trace};
use crate::support::{Ended, Job, Vars, assert_has, names, read};

tests![
    the_help_and_the_manual_have_the_same_settings,
    a_flag_overrules_its_variable_and_is_named_in_a_refusal,
    a_test_with_no_selected_lane_is_ignored_and_leaves_no_report,
    an_ignored_test_leaves_its_earlier_reports_alone,
    a_test_that_had_failed_is_not_ignored_in_a_rerun,
    a_tests_own_empty_selection_is_not_excused,
    the_command_fails_if_no_test_has_a_selected_lane,
    a_wrong_expression_fails_before_anything_is_built,
    #[cfg(unix)]
    a_listing_leaves_out_the_tests_that_have_no_selected_lane,
    #[cfg(unix)]
    with_nextest_only_a_test_whose_lanes_come_later_fails_for_having_none,
    #[cfg(unix)]
    lanes_are_listed_as_text_or_json_and_nothing_runs,
    the_longest_lanes_of_the_last_run_start_first,
];

pub fn fixture() {
    harness::main([
        Test::new("pools", async || Ok(plan("pools")?.run([3, 200]))).labels(["smoke"]),
        Test::new("disks", async || match &*setting("TROUBLE") {
            "typo" => Ok(plan("disks")?.run([7]).select("typo")),
            "empty" => Ok(plan("disks")?.run([]).allow_empty()),
            _ => Ok(plan("disks")?.run([7])),
        }),
        Test::new("late", async || Ok(Run::new("").lanes_from(&plan("late")?, async |_| Ok([5])))),
        Test::new("soak", async || Ok(plan("soak")?.run([1]))).ignore(),
    ])
}

fn plan(name: &'static str) -> StepResult<Plan<u64>> {
    println!("building {name}");
    trace(&format!("built {name}"));
    let mut plan = Plan::<u64>::builder(name);
    plan.labels(|&size| (size > 100).then_some("slow")).step("grow", async |cx| {
        trace("grown");
        laneway::ensure!(setting("BREAK") != cx.lane().plan());
        Ok(tokio::time::sleep(std::time::Duration::from_millis(*cx.target())).await)
    });
    Ok(plan.build()?)
}

fn go(job: &Job, args: &[&str], vars: Vars<'_>) -> Ended {
    job.start("labelled", args, vars).end()
}

fn pools(job: &Job) -> Report {
    Report::load(job.path("reports/ci-selecting/pools")).unwrap()
}

fn the_help_and_the_manual_have_the_same_settings() {
    let settings = |text: &str| {
        let words = text.split(|it: char| !it.is_ascii_uppercase() && it != '_');
        let all = words.filter(|word| word.starts_with("LANEWAY_") && word.len() > 8);
        all.map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let help = go(&Job::new(), &["--help"], &[]).exits(0).out;
    let page = |name| read(format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(settings(&help), settings(&(page("harness") + &page("temporal"))));
    for variable in
        settings(&help).iter().filter(|it| !it.ends_with("API_KEY") && !it.ends_with("PROXY"))
    {
        assert_has(&help, &format!("--{}", variable[8..].to_lowercase().replace('_', "-")));
    }
}

fn a_flag_overrules_its_variable_and_is_named_in_a_refusal() {
    let job = Job::new();
    let args = ["--filter", "3", "--seed=7", "--keep-on-failure=0", "--fail-on-warnings", "pools"];
    go(&job, &args, &[("LANEWAY_FILTER", "200"), ("LANEWAY_SEED", "bad")]).exits(0);
    assert_eq!((names(&pools(&job)), pools(&job).seed()), (vec!["3"], 7));
    go(&job, &["--concurrency=0"], &[]).exits(101).says("--concurrency is \"0\", but must be");
    go(&job, &["--slots=3"], &[]).exits(101).says("--slots needs --temporal");
    go(&job, &["--select", ""], &[]).exits(2).says("it is empty");
    go(&job, &["--report-dir", "other", "disks"], &[]).exits(0);
    go(&job, &["--sweep", "other"], &[]).exits(0).says("The sweep removed 0 resources");
    go(&job, &["--redact=WORD", "disks"], &[("WORD", "grow")]).exits(101).says("holds a secret");
}

fn a_test_with_no_selected_lane_is_ignored_and_leaves_no_report() {
    for flag in ["--select=smoke & !slow", "--filter=pools/3"] {
        let job = Job::new();
        go(&job, &[flag], &[]).exits(0).says("1 passed; 0 failed; 3 ignored");
        assert!(!job.path("reports/ci-selecting/disks").exists());
        job.laneway("show reports").exits(0);
        assert_eq!(pools(&job).lanes()[0].labels().collect::<Vec<_>>(), ["smoke"]);
        assert_eq!((job.traced("grown"), job.traced("built disks")), (1, 1));
    }
}

fn an_ignored_test_leaves_its_earlier_reports_alone() {
    let job = Job::new();
    go(&job, &[], &[]).exits(0);
    let before = read(job.path("reports/ci-selecting/disks/report.json"));
    go(&job, &["--select=smoke", "--keep-earlier=0"], &[]).exits(0);
    assert_eq!(read(job.path("reports/ci-selecting/disks/report.json")), before);
    go(&job, &["--rerun=reports"], &[]).exits(0);
}

fn a_test_that_had_failed_is_not_ignored_in_a_rerun() {
    let (job, flags) = (Job::new(), ["--rerun=reports", "--select=smoke"]);
    go(&job, &[], &[("BREAK", "disks")]).exits(101);
    go(&job, &[&flags[..], &["--list"]].concat(), &[]).exits(0).says("disks: test");
    go(&job, &flags, &[]).exits(101).says("disks/7 failed in the earlier run");
}

fn a_tests_own_empty_selection_is_not_excused() {
    for flag in ["--filter=*", "--select=smoke"] {
        go(&Job::new(), &[flag], &[("TROUBLE", "typo")]).exits(101).says("`typo`");
        let listed = go(&Job::new(), &[flag, "--list"], &[("TROUBLE", "typo")]);
        listed.says("disks: test");
    }
    go(&Job::new(), &["--select=typo"], &[("TROUBLE", "empty")])
        .exits(101)
        .says("no lane of any test");
}

fn the_command_fails_if_no_test_has_a_selected_lane() {
    let ways = [&[][..], &["--list-lanes", "--skip=late"], &["--force-run-in-process"]];
    for more in ways.into_iter().chain(cfg!(unix).then_some(&["--repeat=3"][..])) {
        let ended = go(&Job::new(), &[&["--select=gpu"], more].concat(), &[]).exits(101);
        ended.says("no lane of any test is selected; the labels are slow, smoke");
    }
}

fn a_wrong_expression_fails_before_anything_is_built() {
    let job = Job::new();
    go(&job, &["--select", "smoke slow"], &[]).exits(101).says("in --select").says("      ^");
    assert!(!job.path("trace").exists());
}

// Only on Unix is what a builder prints kept out of the list.
#[cfg(unix)]
fn a_listing_leaves_out_the_tests_that_have_no_selected_lane() {
    let job = Job::new();
    let listed = go(&job, &["--list", "--format=terse"], &[("LANEWAY_SELECT", "slow")]).exits(0);
    assert_eq!(listed.out, "pools: test\nlate: test\nsoak: test\n");
    assert_eq!((job.traced("grown"), job.traced("built soak")), (0, 0));
    assert!(!job.path("reports").exists());
}

#[cfg(unix)]
fn with_nextest_only_a_test_whose_lanes_come_later_fails_for_having_none() {
    let package = crate::package::Package::new();
    package.build("");
    let vars = [("FIXTURE", "labelled"), ("LANEWAY_SELECT", "slow")];
    let ended = package.run("cargo nextest run --no-fail-fast", &vars).exits(100);
    ended.says("2 tests run: 1 passed, 1 failed").says("`slow` selects none");
}

// Only on Unix is what a builder prints kept out of the list.
#[cfg(unix)]
fn lanes_are_listed_as_text_or_json_and_nothing_runs() {
    let job = Job::new();
    let text = go(&job, &["--list-lanes", "--no-capture", "--skip=disks"], &[]).exits(0).out;
    let expected = "pools: 2 lanes
  plan 'pools', with the steps: grow
    3  [smoke]
    200  [slow, smoke]
late: 0 lanes so far
  plan 'late', with the steps: grow
    its lanes are known only once the setup has run
";
    assert_eq!(text, expected);

    let args = ["--list-lanes", "--format=json", "--split=count", "--shard=1/2", "pools"];
    let listed: Value = serde_json::from_str(&go(&job, &args, &[]).exits(0).out).unwrap();
    let lane = json!({"plan": "pools", "name": "200", "labels": ["slow", "smoke"], "steps": ["grow"], "shard": "1/2"});
    assert_eq!(listed, json!([{"test": "pools", "lanes": [lane], "later": []}]));
    assert!(job.traced("grown") == 0 && !job.path("reports").exists());
}

fn the_longest_lanes_of_the_last_run_start_first() {
    let job = Job::new();
    for order in [["3", "200"], ["200", "3"]] {
        go(&job, &["--longest-first", "pools"], &[]).exits(0);
        assert_eq!(names(&pools(&job)), order);
    }
    go(&job, &["--longest-first", "--list-lanes"], &[]).says("200  [slow, smoke]\n    3");
}
