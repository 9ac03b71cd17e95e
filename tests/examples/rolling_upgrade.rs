use laneway::{LaneReport, Report, Status};

use crate::example;
use crate::program::json_artifact;

const NAME: &str = "rolling_upgrade";

fn server<'a>(report: &'a Report, name: &str) -> &'a LaneReport {
    report.lane("upgrade", name).unwrap()
}

#[test]
fn the_fleet_is_upgraded_wave_by_wave_in_spite_of_the_known_failure() {
    let process = example(NAME).start(&[]).exits_with(0);
    process.assert_printed("WAVE 2 of 3, with 2 lanes");
    process.assert_printed("3 waves passed");
    process.assert_printed("known: 2.0 has no metrics page");
    process.assert_ends_with_page(NAME);

    let report = process.report(NAME);
    assert_eq!(report.count(Status::Passed), 8);
    assert_eq!(report.warnings().count(), 0, "{report}");
    let waves: Vec<_> = report.lanes().iter().map(|lane| lane.wave().unwrap()).collect();
    assert_eq!(waves, [1, 2, 2, 3, 3, 3, 3, 3]);
    for lane in report.lanes() {
        for step in ["before::has a cache", "after::has a cache", "return to service"] {
            assert_eq!(lane.step(step).unwrap().status(), Status::Passed);
        }
        assert_eq!(lane.step("has metrics").unwrap().status(), Status::Skipped);
        for earlier in report.lanes().iter().filter(|other| other.wave() < lane.wave()) {
            assert!(earlier.start().unwrap() + earlier.duration() <= lane.start().unwrap());
        }
    }
}

#[test]
fn a_broken_server_fails_both_soft_checks_and_ends_the_upgrade_with_its_wave() {
    let process = example(NAME).start(&["--break", "web-3"]).exits_with(1);
    process.assert_printed("Wave 2 of 3, with 2 lanes, did not pass");
    process.assert_printed("unknown key `cache`");

    let report = process.report(NAME);
    assert_eq!(server(&report, "web-2").status(), Status::Passed);
    assert_eq!(report.count(Status::NotRun), 5);

    let lane = server(&report, "web-3");
    let failures = lane.failures().filter(|failure| failure.known_reason().is_none());
    let steps: Vec<_> = failures.map(|failure| failure.name()).collect();
    assert_eq!(steps, ["after::knows its region", "after::has a cache"]);
    assert_eq!(lane.step("return to service").unwrap().status(), Status::NotRun);
    let before_the_rollback = json_artifact(report.failure().unwrap(), "server.json");
    assert_eq!(before_the_rollback["version"], "2.0");
    assert_eq!(lane.notes()[0].text(), "rolled back to 1.9");
}

#[test]
fn a_broken_canary_spares_the_rest_of_the_fleet() {
    let report = example(NAME).start(&["--break", "web-1"]).exits_with(1).report(NAME);
    assert_eq!(server(&report, "web-1").status(), Status::Failed);
    assert_eq!(report.count(Status::NotRun), 7);
}

#[test]
fn its_plan_passes_a_rehearsal() {
    example(NAME).start(&["--rehearse"]).exits_with(0).assert_rehearsed(NAME, 7);
}
