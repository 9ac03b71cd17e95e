//! The committed folders with the fields that format 1 has gained. Never regenerate them.
//!
//! No one report can have all the fields. So `night` is a shard of a suite as its run left it,
//! `joined` is that with its rerun, and `rehearsal` is a rehearsal.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::*;
use crate::format_1::fields;
use crate::support::*;

const COMMITTED: [&str; 6] = [
    "night/report.json",
    "night/events.jsonl",
    "night/resources.jsonl",
    "joined/report.json",
    "rehearsal/report.json",
    "rehearsal/events.jsonl",
];

#[derive(Serialize, Deserialize)]
struct Bucket {
    name: String,
}

impl Resource for Bucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, _: laneway::Cx<()>) -> StepResult {
        say(self.name).await
    }
}

fn pools(is_broken: bool) -> Plan<u64> {
    let mut plan = Plan::builder("pool");
    plan.step("scale", async move |cx: Cx| {
        let ready = async || Ok(ensure!(!is_broken || *cx.target() == 1, "2 of 3 ready"));
        Ok(cx.wait("nodes to be ready", secs(3)).eventually(ready).await?)
    });
    plan.build().unwrap()
}

/// Its shard has clusters 1, 3 and 5. The first is flaky, and on a bad night the second fails.
fn suite(is_bad: bool) -> Run {
    let mut setup = Plan::builder("hub");
    setup.step("start", async |cx| cx.defer_removal(Bucket { name: "hub".into() }).await);
    setup.step("nodes", |cx| cx.run(pools(false).run([1])));
    setup.snapshot("hub", async |cx, _| Ok(cx.attach("hub.txt", "healthy")));

    let mut cluster = Plan::<u64>::builder("cluster");
    cluster.snapshot("events", async |cx, _| {
        cx.attach("events.txt", "no capacity");
        Ok(cx.highlight("events.txt"))
    });
    let create = cluster.step("create", async |cx| {
        cx.defer_removal(Bucket { name: format!("cluster-{}", cx.target()) }).await
    });
    let create = create.handle();
    cluster.group("checks", |plan| {
        plan.step("tags", |_| fail(1)).known_failure("tags are lost", |_| true).keep_going();
        plan.step("quota", async move |cx| Ok(ensure!(!is_bad || *cx.target() != 3, "no quota")))
            .needs(create)
            .keep_going();
    });
    let scale = move |cx: Cx| {
        let is_broken = is_bad && (*cx.target() == 3 || cx.attempt() == 1);
        cx.run(pools(is_broken).run(1..=2))
    };
    cluster.step("pools", scale).needs(create).retry(retry(2, 1));
    cluster.step("count", async |cx| {
        (1..=40).for_each(|number| cx.note(format!("node {number}")));
        Ok(cx.redact(""))
    });
    Run::new("nightly")
        .setup(&setup.build().unwrap())
        .lanes_from(&cluster.build().unwrap(), async |_| Ok(1..=7))
        .shard(1, 2)
        .split_by_count()
        .filter(|lane| lane.name() != "7")
        .waves([Wave::Lanes(2)])
        .limits(Limits::new().entries(16))
        .keep_on_failure()
        .seed(7)
}

/// The committed folders came from this.
fn write(folder: &Path) {
    let night = suite(true).fail_on_flaky().report_dir(folder.join("night")).go().report;
    let rerun = suite(false).rerun(&night).go().report;
    night.with_rerun(rerun).unwrap().save(folder.join("joined")).unwrap();
    pools(false).rehearse(|_| 1).seed(7).report_dir(folder.join("rehearsal")).go();
}

fn path(name: &str) -> PathBuf {
    committed().with_file_name("format-1-suite").join(name)
}

fn text(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

#[test]
fn each_file_opens_whole() {
    for file in COMMITTED.into_iter().filter(|file| !file.ends_with("resources.jsonl")) {
        let report = Report::load(path(file)).unwrap();
        let stored = fs::read_to_string(path(file).with_file_name("report.json")).unwrap();
        assert_eq!([json(&report)], *values(&stored), "{file}");
        let rows = [report.setups(), report.lanes(), report.superseded()];
        for artifact in rows.into_iter().flatten().flat_map(LaneReport::artifacts) {
            assert!(["healthy", "no capacity"].map(Vec::from).contains(&artifact.read().unwrap()));
        }
    }
}

#[test]
fn the_night_loads() {
    for file in FILES {
        let report = Report::load(path("night").join(file)).unwrap();
        assert_eq!(
            (report.verdict(), report.stop_cause()),
            (Verdict::Failed, Some(StopCause::Wave))
        );
        assert_eq!(named(report.setups()), "setup passed, setup/nodes/1 passed");
        assert_eq!(
            named(report.lanes()),
            "1 flaky, 1/pools/1 #2 passed, 1/pools/2 #2 passed, \
             3 failed, 3/pools/1 #2 passed, 3/pools/2 #2 failed, 5 not run"
        );
        let [.., failed, _, child, not_run] = report.lanes() else { panic!("{report}") };
        assert_eq!(
            (child.parent(), failed.wave(), not_run.wave()),
            (Some(failed.id()), Some(1), Some(2))
        );
        assert_eq!(list(failed.failures().filter_map(Failure::known_reason)), "tags are lost");

        let soft = report.failure().unwrap();
        assert_eq!((soft.name(), &*evidence(soft, "hub.txt")), ("checks::quota", "healthy"));
        assert!(soft.snapshot().unwrap().is_highlighted(soft.artifact("events.txt").unwrap()));
    }
    assert_says(Report::load(path("night")).unwrap(), &["Left behind", "cluster-3"]);
}

#[test]
fn the_rerun_and_the_rehearsal_load() {
    let joined = Report::load(path("joined")).unwrap();
    assert_eq!((joined.passed(), joined.superseded().len()), (true, 12));
    assert_eq!(joined.lane("cluster", "3").unwrap().status(), Status::Flaky);
    assert_says(list(joined.superseded_failures()), &["fail_on_flaky"]);
    assert_says(joined.rerun_reason().unwrap(), &["a failure outside its lanes"]);

    let rehearsal = Report::load(path("rehearsal")).unwrap();
    assert!(rehearsal.is_rehearsal() && rehearsal.passed());
}

#[test]
fn the_ledger_is_swept() {
    let dir = temp();
    fs::write(dir.path().join("resources.jsonl"), text("night/resources.jsonl")).unwrap();
    let ran = Sweep::new(dir.path()).kind::<Bucket>().run().go();
    assert_eq!((ran.passed(), &*ran.trace), (true, "0 cluster-3, 0 hub"));
}

#[test]
fn every_field_is_still_written_under_its_name() {
    let dir = temp();
    write(dir.path());
    for file in COMMITTED {
        let written = fields(&fs::read_to_string(dir.path().join(file)).unwrap());
        assert_eq!(list(fields(&text(file)).difference(&written)), "", "{file}");
    }
}
