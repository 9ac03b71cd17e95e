//! `LANEWAY_SWEEP`, and what the harness says of what is left.

use std::fs;
use std::future::pending;
use std::path::PathBuf;

use laneway::harness::{self, Test};
use laneway::{Cx, Plan, Report, Resource, Run, StepResult, ensure};
use serde::{Deserialize, Serialize};

use crate::fixtures::{is_listed, trace};
use crate::support::{Job, Vars, assert_has};

tests![
    a_killed_test_is_swept_whichever_tests_are_asked_for,
    a_sweep_is_listed_as_the_only_test,
    a_missing_folder_fails_the_sweep,
    a_kind_that_no_test_names_fails_before_the_thing_is_created,
    a_kind_that_only_another_test_names_passes,
    the_summary_gives_a_command_that_removes_what_is_left,
];

/// A file in the working folder. `TROUBLE` can make its cleanup slow or endless, or its sweep exit.
#[derive(Clone, Serialize, Deserialize)]
pub struct Disk(pub PathBuf);

impl Resource for Disk {
    const KIND: &'static str = "disk";

    async fn remove(self, cx: Cx<()>) -> StepResult {
        trace("removing");
        if is_listed("TROUBLE", "removal hangs") && cx.lane().plan() != "sweep" {
            pending::<()>().await;
        }
        if is_listed("TROUBLE", "removal is slow") {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
        if is_listed("TROUBLE", "sweep exits") && cx.lane().plan() == "sweep" {
            std::process::exit(0);
        }
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            result => Ok(result?),
        }
    }
}

pub fn fixture() {
    if is_listed("TROUBLE", "no test sweeps") {
        harness::main([Test::new("careless", disks)]);
    }
    harness::main([Test::new("a", disks).sweeps::<Disk>(), Test::new("careless", disks).ignore()])
}

async fn disks() -> StepResult<Run> {
    trace("built");
    let mut plan = Plan::<&str>::builder("disks");
    plan.step("create", async |cx| {
        cx.defer_removal(Disk(cx.target().into())).await?;
        trace("creating");
        fs::write(cx.target(), "")?;
        ensure!(!is_listed("BREAK", cx.target()), "it is full");
        if is_listed("HANG", cx.target()) {
            trace("hanging");
            pending::<()>().await;
        }
        Ok(())
    });
    Ok(plan.build()?.run(["disk"]))
}

const SWEEP: Vars<'_> = &[("LANEWAY_SWEEP", "reports")];

fn a_killed_test_is_swept_whichever_tests_are_asked_for() {
    let job = Job::new();
    let running = job.start("disks", &["careless", "--ignored"], &[("HANG", "disk")]);
    job.await_trace("hanging");
    let impatient = [SWEEP[0], ("LANEWAY_SWEEP_TIMEOUT", "1s")];
    job.start("disks", &[], &impatient)
        .end()
        .exits(101)
        .says("after 1s, a live run is still using");
    job.laneway("show reports").exits(1).says("RUNNING");
    drop(running);
    job.laneway("show reports").exits(1).says("disk \"disk\" of disks/disk").says("LANEWAY_SWEEP=");
    assert!(job.path("disk").exists());

    let vars = [SWEEP[0], ("LANEWAY_FILTER", "other"), ("LANEWAY_SHARD", "2/9")];
    let sweep = || job.start("disks", &["careless", "--ignored", "--exact"], &vars).end().exits(0);
    sweep().says("The sweep removed 1 resource.\n  disk \"disk\"");
    sweep().says("The sweep removed 0 resources.");
    assert_eq!((job.path("disk").exists(), job.traced("removing")), (false, 1));
    assert_eq!(
        (job.traced("built"), fs::read_dir(job.path("reports/ci-sweeps")).unwrap().count()),
        (1, 1)
    );
}

fn a_sweep_is_listed_as_the_only_test() {
    let job = Job::new();
    let list = |args: &[&str]| job.start("disks", args, SWEEP).end().exits(0).out;
    assert_eq!(list(&["--list", "--format=terse"]), "sweep: test\n");
    assert_eq!(list(&["--list", "--format=terse", "--ignored"]), "");
}

fn a_missing_folder_fails_the_sweep() {
    Job::new().start("disks", &[], SWEEP).end().exits(101).says("cannot sweep").says("reports");
}

fn a_kind_that_no_test_names_fails_before_the_thing_is_created() {
    let job = Job::new();
    job.start("disks", &[], &[("TROUBLE", "no test sweeps")]).end().exits(101);
    let report = Report::load(job.path("reports/ci-sweeps/careless")).unwrap();
    let failure = report.failure().unwrap().to_string();
    for part in ["'disk'", "name it with `Test::sweeps`", file!()] {
        assert_has(&failure, part);
    }
    assert_eq!(job.traced("creating"), 0);
}

fn a_kind_that_only_another_test_names_passes() {
    let job = Job::new();
    job.start("disks", &["careless", "--ignored"], &[]).end().exits(0);
    let report = Report::load(job.path("reports/ci-sweeps/careless")).unwrap();
    assert_eq!(
        (report.warnings().len(), job.traced("creating"), job.traced("removing")),
        (0, 1, 1)
    );
}

fn the_summary_gives_a_command_that_removes_what_is_left() {
    let job = Job::new();
    let vars =
        [("BREAK", "disk"), ("LANEWAY_KEEP_ON_FAILURE", "1"), ("LANEWAY_REPORT_DIR", "it's $a")];
    let out = job.start("disks", &[], &vars).end().exits(101).out;
    let command = out.split_once("To remove it, run: ").unwrap().1.lines().next().unwrap();
    assert!(job.path("disk").exists());
    let output = job.command("sh", "disks", &[]).args(["-c", command]).output().unwrap();
    assert_eq!((output.status.code(), job.path("disk").exists()), (Some(0), false));
}
