//! JUnit, read back by Python's junitparser.

use std::collections::HashSet;
use std::process::Command;

use laneway::{Plan, Report, Run};
use serde::Deserialize;

use crate::{runs, suites};

const SCRIPT: &str = r#"
import json, sys
from junitparser.xunit2 import JUnitXml

cases = []
for suite in JUnitXml.fromfile(sys.argv[1]):
    stated = (suite.tests, suite.failures, suite.errors, suite.skipped)
    suite.update_statistics()
    assert stated == (suite.tests, suite.failures, suite.errors, suite.skipped), suite.name
    cases += [{
        "class": case.classname,
        "name": case.name,
        "results": [type(result).__name__ for result in case.result],
        "text": "".join(result.text or "" for result in case.result),
        "flaky": len(case.flaky_failures()),
    } for case in suite]
json.dump(cases, sys.stdout)
"#;

#[derive(Debug, Deserialize)]
struct Case {
    class: String,
    name: String,
    results: Vec<String>,
    text: String,
    flaky: usize,
}

/// The cases, once they are known to be unique.
fn read_back(report: &Report) -> Vec<Case> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("junit.xml");
    report.write_junit(&file).unwrap();
    let output = Command::new("python3").args(["-c", SCRIPT]).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases: Vec<Case> = serde_json::from_slice(&output.stdout).unwrap();
    let names: HashSet<_> =
        cases.iter().map(|case| (case.class.trim(), case.name.trim())).collect();
    assert_eq!(names.len(), cases.len(), "{cases:#?}");
    cases
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Python's junitparser"]
async fn it_sees_each_outcome() {
    let cases = read_back(&runs::pools().await);
    let count = |result: &str| cases.iter().filter(|case| case.results == [result]).count();
    assert_eq!((cases.len(), count("Failure"), count("Error"), count("Skipped")), (33, 2, 1, 5));
    let flaky: Vec<_> = cases.iter().filter(|case| case.flaky > 0).collect();
    assert_eq!((flaky.len(), &*flaky[0].class), (1, "scale pools.pool-2"));
    assert!(flaky[0].results.is_empty());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Python's junitparser"]
async fn it_sees_a_suites_failures_and_its_flaky_child() {
    let cases = read_back(&suites::upgrade().await);
    let classes = |has: fn(&Case) -> bool| -> Vec<_> {
        cases.iter().filter(|case| has(case)).map(|case| &*case.class).collect()
    };
    let failed = ["pool.west/pools/spot", "cluster.west", "cluster.north", "cluster.north"];
    assert_eq!(classes(|case| case.results == ["Failure"]), failed);
    assert_eq!(classes(|case| case.flaky > 0), ["cluster.canary", "pool.canary/warm up/spot"]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Python's junitparser"]
async fn hostile_text_comes_back_as_text() {
    let cases = read_back(&runs::hostile().await);
    assert_eq!(cases.len(), 4);
    for case in cases {
        assert!(case.text.contains("</script><!--<img src=x"), "{case:?}");
        assert!(case.text.contains(r"]]> &amp; \u{0}\u{202e}\u{ffff}"), "{case:?}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Python's junitparser"]
async fn every_character_makes_valid_xml() {
    let mut plan = Plan::<u8>::builder("p");
    plan.step("s", async |_| -> laneway::StepResult {
        Err(('\0'..='\u{10010}').collect::<String>().into())
    });
    let cases = read_back(&plan.build().unwrap().run([1]).await);
    assert!(cases[0].text.contains('\u{10010}'));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Python's junitparser"]
async fn names_that_clean_alike_stay_apart() {
    let names = ["a", "a ", "a (2)", "a\t", "a\0", r"a\u{0}", "a\n", r"a\n", "b.a"];
    let mut run = Run::new("p.a");
    for name in ["p", "p ", "p.b"] {
        let mut plan = Plan::<u8>::builder(name);
        for name in names {
            plan.step(name, async |_| Ok(()));
        }
        run = run.named_lanes(&plan.build().unwrap(), names.map(|name| (name, 0)));
    }
    assert_eq!(read_back(&run.await).len(), 3 * names.len() * names.len());
}
