//! `--resume`, `--from` and `--until`.

use std::fs;
use std::future::pending;
use std::os::unix::fs::PermissionsExt;

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Run, StepResult, ensure};
use tokio::process::Command;

use crate::fixtures::{is_listed, trace};
use crate::package::Package;
use crate::support::{Ended, Job, Vars, assert_has, read, until};
use crate::sweeps::Disk;

tests![
    the_summarys_command_goes_on_with_the_same_server_and_leaves_nothing,
    the_summarys_other_command_cleans_up,
    a_test_that_is_interrupted_crashes_or_is_killed_goes_on,
    a_stray_panic_is_not_forgotten_when_the_test_then_crashes,
    from_and_until_imply_a_resume,
    a_run_without_the_flag_lists_what_is_kept_and_leaves_it,
    a_second_resume_at_once_does_no_harm,
    with_postgresql_the_example_goes_on_with_the_same_servers,
];

pub fn fixture() {
    harness::main([Test::new("night's test", night).sweeps::<Disk>()])
}

async fn night() -> StepResult<Run> {
    let mut plan = Plan::<&str>::builder("nodes");
    let create = plan.step("create", async |cx| {
        trace("create");
        cx.defer_removal(Disk("disk".into())).await?;
        fs::write("disk", "")?;
        cx.process("server", Command::new("sleep").arg("600")).await
    });
    let server = create.saved().handle();
    plan.step("load", async |_| {
        if is_listed("TROUBLE", "stray") {
            let _ = tokio::spawn(async { panic!("the data is corrupt") }).await;
        }
        Ok(trace("load"))
    });
    plan.step("last", async move |cx| {
        trace("last");
        cx.note("about to check");
        fs::write("server", cx.get(server)?.id().to_string())?;
        if is_listed("TROUBLE", "abort") {
            std::process::abort();
        } else if is_listed("TROUBLE", "hang") {
            trace("hanging");
            pending::<()>().await;
        }
        ensure!(!is_listed("BREAK", "last") || fs::exists("mended")?, "it is broken");
        Ok(ensure!(fs::exists("disk")?))
    });
    Ok(plan.build()?.run(["node"]))
}

const BROKEN: Vars<'_> = &[("BREAK", "last")];
const FOLDER: &str = "reports/ci-resume";

fn go(job: &Job, args: &[&str], vars: Vars<'_>) -> Ended {
    job.start("resumed", args, vars).end()
}

fn counts(job: &Job) -> [usize; 3] {
    ["create", "load", "last"].map(|step| job.traced(step))
}

#[track_caller]
fn assert_nothing_is_left(job: &Job) {
    assert_eq!((job.path("disk").exists(), job.processes()), (false, vec![]));
}

pub fn command_after(ended: &Ended, words: &str) -> String {
    ended.out.split_once(words).expect(&ended.out).1.lines().next().unwrap().to_owned()
}

fn the_summarys_command_goes_on_with_the_same_server_and_leaves_nothing() {
    let package = Package::new();
    package.build("");
    let vars = [("FIXTURE", "resumed"), BROKEN[0]];
    let failed = package.run("cargo test --test e2e -- --resume", &vars).exits(101);
    let (job, command) = (&package.job, command_after(&failed, "To go on, run: "));
    let server = fs::read(job.path("server")).unwrap();
    assert_eq!(package.glob("target/laneway-state/*/*/steps.jsonl").len(), 1);

    package.run(&command, &vars[..1]).exits(0).says("Restored steps").says("1 passed");
    assert_eq!((counts(job), fs::read(job.path("server")).unwrap()), ([1, 1, 2], server));
    assert_nothing_is_left(job);
    assert!(!job.path("target/laneway-state").exists());
}

fn the_summarys_other_command_cleans_up() {
    let job = Job::new();
    let command = command_after(&go(&job, &["--resume"], BROKEN).exits(101), "start afresh, run: ");
    let swept = job.command("sh", "resumed", &[]).args(["-c", &command]).output().unwrap();
    Ended::from(swept).exits(0);
    assert_nothing_is_left(&job);
    go(&job, &["--resume"], &[]).exits(0);
    assert_eq!(counts(&job), [2, 2, 2]);
}

fn a_test_that_is_interrupted_crashes_or_is_killed_goes_on() {
    for end in ["INT", "KILL", "abort"] {
        let job = Job::new();
        let trouble = if end == "abort" { "abort" } else { "hang" };
        let mut running = job.start("resumed", &["--resume"], &[("TROUBLE", trouble)]);
        if end != "abort" {
            job.await_trace("hanging");
            running.signal_group(end);
        }
        assert_ne!(running.end().code, Some(0));
        until("only the server to be left", || job.processes().len() == 1);
        go(&job, &["--resume"], &[]).exits(0);
        assert_eq!(counts(&job), [1, 1, 2], "{end}");
        assert_nothing_is_left(&job);
    }
}

fn a_stray_panic_is_not_forgotten_when_the_test_then_crashes() {
    let job = Job::new();
    go(&job, &["--resume"], &[("TROUBLE", "stray,abort")]).exits(101);
    go(&job, &["--resume"], &[]).exits(0);
    assert_eq!(counts(&job), [2, 2, 2]);
    assert_nothing_is_left(&job);
}

fn from_and_until_imply_a_resume() {
    let job = Job::new();
    go(&job, &["--until", "load"], &[]).exits(101).says("To go on, run:");
    go(&job, &["--from", "lode"], &[]).exits(101).says("no step 'lode'");
    assert_eq!(counts(&job), [1, 1, 0]);
    go(&job, &["--from", "load"], &[]).exits(0);
    assert_eq!(counts(&job), [1, 2, 1]);
    assert!(Report::load(&Report::find(job.path(FOLDER)).unwrap()[0]).unwrap().is_resumed());
    assert_nothing_is_left(&job);
}

fn a_run_without_the_flag_lists_what_is_kept_and_leaves_it() {
    let job = Job::new();
    go(&job, &["--resume"], BROKEN).exits(101);
    go(&job, &[], &[]).exits(0).says("sleep 600").says("LANEWAY_SWEEP=");
    assert_eq!((counts(&job), job.processes().len()), ([2, 2, 2], 1));
    go(&job, &["--from", "create"], &[]).exits(0);
    assert_nothing_is_left(&job);
}

fn a_second_resume_at_once_does_no_harm() {
    let job = Job::new();
    let mut first = job.start("resumed", &["--resume"], &[("TROUBLE", "hang")]);
    job.await_trace("hanging");
    go(&job, &["--resume"], &[]).exits(101).says("another run is writing there");
    first.signal("INT");
    first.end();
    go(&job, &["--resume"], &[]).exits(0);
    assert_eq!(counts(&job), [1, 1, 2]);
    assert_nothing_is_left(&job);
}

fn with_postgresql_the_example_goes_on_with_the_same_servers() {
    // With this test's own features, cargo has nothing else to build.
    let features = if cfg!(feature = "temporal") { "--all-features" } else { "-Fcli,harness" };
    let built = crate::cargo::build(["test", "--test=postgres", "--no-run", features]);
    let binary = built.into_iter().find(|path| !path.ends_with("laneway")).unwrap();

    // As root, the servers run as another user.
    let (job, tmp) = (Job::new(), tempfile::tempdir().unwrap());
    fs::set_permissions(tmp.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let vars = [("TMPDIR", tmp.path().to_str().unwrap()), ("BREAK", "1")];
    let servers = || {
        let files = walkdir::WalkDir::new(tmp.path()).into_iter().flatten();
        let ids = files.filter(|it| it.file_name() == "postmaster.pid").map(|it| read(it.path()));
        ids.map(|text| text.lines().next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    job.start_binary(&binary, "", &["--resume"], &vars).end().exits(101).says("2 passed; 1 failed");
    let kept = servers();
    assert_eq!(kept.len(), 2);

    let ended = job.start_binary(&binary, "", &["--resume", "backup"], &vars[..1]).end().exits(0);
    ended.says("'restore' of 'backup'").says("'start a primary' of 'database'");
    let logs = walkdir::WalkDir::new(job.path("reports/postgres/backup/artifacts")).into_iter();
    let logs: String = logs.flatten().filter_map(|it| fs::read_to_string(it.path()).ok()).collect();
    for id in kept {
        assert_has(&logs, &format!("[{id}] LOG:  database system is ready"));
        assert!(fs::read_link(format!("/proc/{id}/cwd")).is_err());
    }
    assert_eq!(logs.matches("starting PostgreSQL").count(), 2);
    assert_eq!(fs::read_dir(tmp.path()).unwrap().count(), 0);
}
