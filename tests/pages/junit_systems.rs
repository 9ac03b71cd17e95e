//! JUnit, as Jenkins, GitLab, TestGrid and Prow each read it.

use std::collections::HashSet;
use std::fs;

use laneway::{Plan, Retry, Run, StepResult, Stop, bail, ensure};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::runs::{self, junit};

/// GitLab's limit.
const MAX_BYTES: usize = 30_000_000;

#[derive(Debug, Default)]
pub struct Case {
    pub suite: String,
    pub class: String,
    pub name: String,
    /// The name and raw content of each element in it.
    children: Vec<(String, String)>,
}

impl Case {
    pub fn child(&self, name: &str) -> Option<&str> {
        self.children.iter().find(|child| child.0 == name).map(|child| &*child.1)
    }

    pub fn attachments(&self) -> Vec<&str> {
        let lines = self.child("system-out").unwrap_or_default().lines();
        lines.filter_map(|line| line.strip_prefix("[[ATTACHMENT|")?.strip_suffix("]]")).collect()
    }
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> String {
    String::from_utf8(tag.try_get_attribute(name).unwrap().unwrap().value.into()).unwrap()
}

/// The file's cases, once every count in it is known to be right.
pub fn cases(xml: &str) -> Vec<Case> {
    let (mut reader, mut cases, mut open) = (Reader::from_str(xml), Vec::<Case>::new(), Vec::new());
    loop {
        let event = reader.read_event().unwrap();
        match &event {
            Event::Start(tag) | Event::Empty(tag) => match tag.name().as_ref() {
                b"testsuites" | b"testsuite" => open.push((tag.clone(), cases.len())),
                b"testcase" => cases.push(Case {
                    suite: attribute(&open[1].0, "name"),
                    class: attribute(tag, "classname"),
                    name: attribute(tag, "name"),
                    children: Vec::new(),
                }),
                name => {
                    let start = reader.buffer_position() as usize;
                    let end = match event {
                        Event::Start(_) => reader.read_to_end(tag.name()).unwrap().end as usize,
                        _ => start,
                    };
                    let child = (String::from_utf8_lossy(name).into(), xml[start..end].into());
                    if cases.len() > open[1].1 {
                        cases.last_mut().unwrap().children.push(child);
                    }
                }
            },
            Event::End(tag) if tag.name().as_ref() != b"testcase" => {
                let (tag, first) = open.pop().unwrap();
                let with = |name| cases[first..].iter().filter_map(|case| case.child(name)).count();
                let found = [cases.len() - first, with("failure"), with("error"), with("skipped")];
                let stated = ["tests", "failures", "errors", "skipped"];
                assert_eq!(
                    stated.map(|name| attribute(&tag, name).parse::<usize>().unwrap()),
                    found
                );
            }
            Event::Eof => return cases,
            _ => {}
        }
    }
}

pub fn distinct<'a, K: Eq + std::hash::Hash>(
    cases: &'a [Case],
    key: impl Fn(&'a Case) -> K,
) -> usize {
    cases.iter().map(key).collect::<HashSet<_>>().len()
}

fn hosts(run: &str, names: &[&'static str]) -> Run {
    let mut plan = Plan::<u8>::builder("hosts");
    plan.step("connect", async |_| Ok(()));
    Run::new(run).named_lanes(&plan.build().unwrap(), names.iter().map(|&name| (name, 0)))
}

#[tokio::test(start_paused = true)]
async fn runs_that_share_a_plan_and_lanes_stay_apart() {
    let mut all = Vec::new();
    for run in ["hosts", "nightly", "e2e::staging", "e2e::production"] {
        all.extend(cases(&junit(&hosts(run, &["a", "b"]).await)));
    }
    // TestGrid's key, which is also a part of GitLab's and Prow's.
    assert_eq!(distinct(&all, |case| format!("{}.{}", case.suite, case.name)), 8);
    // Jenkins's key, for the tests of a harness.
    assert_eq!(distinct(&all[2..], |case| (&case.class, &case.name)), 6);
    let identity = |at: usize| (&*all[at].suite, &*all[at].class);
    assert_eq!(identity(0), ("hosts/a", "hosts.a"));
    assert_eq!(identity(2), ("nightly: hosts/a", "hosts.a"));
    assert_eq!(identity(4), ("e2e::staging: hosts/a", "e2e::staging.hosts.a"));
}

#[tokio::test(start_paused = true)]
async fn the_cases_of_the_run_stay_apart_between_shards() {
    let mut all = Vec::new();
    for shard in 1..=2 {
        all.extend(cases(&junit(&runs::many(9, 99).shard(shard, 2).cancel_on(async {}).await)));
    }
    assert_eq!(all.iter().filter(|case| case.name == "verdict").count(), 2);
    assert_eq!(distinct(&all, |case| (&case.suite, &case.name)), all.len());
}

#[tokio::test(start_paused = true)]
async fn times_are_seconds_to_the_nearest_millisecond() {
    let passed = hosts("hosts", &["a"]).await;
    for (nanos, time) in [(0, "0.000"), (6_500_000, "0.007"), (120_040_000_000_u64, "120.040")] {
        let xml = junit(&runs::edited(&passed, |stored| stored["duration_ns"] = nanos.into()));
        assert!(
            xml.lines().nth(1).unwrap().ends_with(&format!(r#"+00:00" time="{time}">"#)),
            "{xml}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn jenkins_shows_all_of_a_name_with_dots() {
    let cases = cases(&junit(&hosts("hosts", &["db.example.com", "db_example.com"]).await));
    let shown: Vec<_> = cases.iter().map(|case| case.class.rsplit_once('.').unwrap()).collect();
    assert_eq!(shown, [("hosts", "db_example_com"), ("hosts", "db_example_com (2)")]);
    assert_eq!(cases[0].suite, "hosts/db.example.com");
}

#[tokio::test(start_paused = true)]
async fn an_error_has_a_text_for_gitlab_and_output_for_prow() {
    let dir = tempfile::tempdir().unwrap();
    for (report, text) in
        [(runs::pools().await, "409 Conflict"), (runs::killed(dir.path()).await, "was killed")]
    {
        let cases = cases(&junit(&report));
        let errors: Vec<_> = cases.iter().filter_map(|c| Some((c.child("error")?, c))).collect();
        assert!(errors.iter().any(|(error, _)| error.contains(text)), "{errors:#?}");
        for (error, case) in errors {
            assert!(!error.is_empty() && case.child("system-err").unwrap().starts_with(error));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_one_attachment_that_gitlab_links_is_the_page_or_else_the_snapshot() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| -> StepResult {
        cx.attach("request.txt", "GET /");
        bail!("refused")
    });
    plan.snapshot("state", async |cx, _| {
        cx.attach("state.txt", "down");
        Ok(())
    });
    let dir = tempfile::tempdir().unwrap();
    let plan = plan.build().unwrap();
    let report = plan.run(0..30).report_dir(dir.path()).await;
    let first = |case: &Case| fs::read_to_string(case.attachments()[0]).unwrap();
    assert!(cases(&junit(&report)).iter().all(|case| first(case) == "down"));

    report.write_html(dir.path().join("report.html")).unwrap();
    let cases = cases(&junit(&report));
    assert!(first(&cases[0]).contains("<html") && cases[0].attachments().len() == 3);
    assert_eq!(cases.iter().filter(|case| first(case) == "down").count(), 10);

    // A run's JUnit does not wait for its page.
    let [page, xml] = ["report.html", "junit.xml"].map(|name| dir.path().join(name));
    drop(plan.run(0..30).report_dir(dir.path()).junit(&xml).html(page).await);
    assert!(first(&self::cases(&fs::read_to_string(xml).unwrap())[0]).contains("<html"));
}

/// Lanes whose long names fill a file soon. Lane 1 is flaky, and every `nth` fails at its last step.
async fn wide(lanes: usize, steps: usize, nth: usize) -> (String, Vec<Case>) {
    let mut plan = Plan::<usize>::builder("wide");
    for step in 1..steps {
        plan.step(format!("step {step}"), async |_| Ok(()));
    }
    plan.step("last", async move |cx| {
        ensure!((*cx.target(), cx.attempt()) != (1, 1), "cold start");
        ensure!(cx.target() % nth != 0, "lane {} broke\n{:400}", cx.target(), "");
        Ok(())
    })
    .retry(Retry::attempts(2));
    let lanes = (1..=lanes).map(|lane| (format!("{lane:0>900}"), lane));
    let xml = junit(&Run::new("wide").named_lanes(&plan.build().unwrap(), lanes).await);
    assert!(xml.len() < MAX_BYTES, "{} bytes", xml.len());
    let cases = cases(&xml);
    assert_eq!(distinct(&cases, |case| (&case.class, &case.name)), cases.len());
    (xml, cases)
}

pub fn count(cases: &[Case], child: &str) -> usize {
    cases.iter().filter_map(|case| case.child(child)).count()
}

#[tokio::test(start_paused = true)]
async fn passing_lanes_are_folded_to_keep_the_file_under_gitlabs_limit() {
    let (xml, cases) = wide(1_000, 40, 100).await;
    assert_eq!((count(&cases, "failure"), count(&cases, "flakyFailure")), (10, 1));
    assert_eq!(cases.len(), 11 * 40 + 1);
    let folded = cases.last().unwrap();
    assert_eq!(folded.name, "passed lanes of wide");
    assert_eq!(folded.child("system-out"), Some("989 lanes passed"));
    assert!(xml.contains("To stay under 30 MB"));
}

#[tokio::test(start_paused = true)]
async fn lanes_that_never_ran_are_folded_and_do_not_pass() {
    let xml = junit(&runs::many(30_000, 1).concurrency(1).max_failures(1, Stop::Drain).await);
    let cases = cases(&xml);
    assert_eq!((cases.len(), count(&cases, "failure")), (9, 1));
    assert!(cases[8].child("skipped").is_some() && xml.contains("29,999 lanes not run"));
}

#[tokio::test(start_paused = true)]
async fn the_passing_steps_of_failed_lanes_go_next() {
    let (_, cases) = wide(1_000, 40, 1).await;
    assert_eq!((cases.len(), count(&cases, "failure")), (1_000, 1_000));
    assert!(cases.iter().all(|case| case.child("failure").unwrap().contains("broke")));
}

#[tokio::test(start_paused = true)]
async fn every_failure_keeps_its_case_and_message_when_nothing_else_fits() {
    let (xml, cases) = wide(11_000, 1, 1).await;
    assert_eq!((cases.len(), count(&cases, "failure")), (11_000, 11_000));
    assert!(cases[0].child("failure").unwrap().contains("broke"));
    assert_eq!(cases[10_999].suite, "wide (further failures)");
    assert!(xml.contains(r#"<failure message="lane 11000 broke""#));
}

#[tokio::test(start_paused = true)]
async fn what_jenkins_keeps_of_a_case_that_passed_links_the_page() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |cx| {
        (0..40).for_each(|number| cx.attach(format!("{number}.txt"), "text"));
        Ok(())
    });
    let dir = tempfile::tempdir().unwrap();
    let run = plan.build().unwrap().run([1]).report_dir(dir.path());
    let cases = cases(&junit(&run.html(dir.path().join("report.html")).await));
    assert!(cases[0].child("system-out").unwrap()[..500].contains("report.html]]"));
}
