use std::fs;

use laneway::Status;

use crate::example;

const NAME: &str = "redis_failover";
const PASSWORD: &str = "correct-horse-battery";

#[test]
fn without_redis_it_says_how_to_install_it() {
    let process = example(NAME).with_empty_path().start(&[]).exits_with(1);
    process.assert_printed("apt-get install redis-server");
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_takes_over_and_the_others_follow_it() {
    let process = example(NAME).start(&[]).exits_with(0);
    process.assert_ends_with_page(NAME);

    let report = process.report(NAME);
    let children = report.lanes().iter().filter(|lane| lane.parent().is_some());
    assert_eq!((children.count(), report.count(Status::Passed)), (4, 5), "{report}");
    let outages = report.lane("failover", "shop").unwrap().outages();
    assert!(!outages.is_empty() && outages.iter().all(|outage| outage.recovered()));
}

#[test]
#[ignore = "needs redis-server"]
fn the_summary_has_the_cause_and_no_file_has_the_password() {
    let process = example(NAME).start(&["--break", "--password", PASSWORD]).exits_with(1);
    let report = process.report(NAME);
    let summary = report.to_string();
    for part in ["replicas after/redis-1-again", "its link is down", "NOAUTH"] {
        assert!(summary.contains(part), "{part:?} is not in:\n{summary}");
    }

    let settings = report.failure().unwrap().artifact("settings/redis-1.conf").unwrap();
    assert!(String::from_utf8(settings.read().unwrap()).unwrap().contains("requirepass \"***\""));
    // The program's own output is among these.
    let entries = walkdir::WalkDir::new(process.path("")).into_iter().map(Result::unwrap);
    let files: Vec<_> = entries.filter(|entry| entry.file_type().is_file()).collect();
    assert!(files.len() > 10);
    for file in files {
        let content = fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(PASSWORD), "{file:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn its_plan_passes_a_rehearsal() {
    example(NAME).start(&["--rehearse"]).exits_with(0).assert_rehearsed(NAME, 8);
}
