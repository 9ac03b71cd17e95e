//! A setup that tests share, and tests that must not overlap.

use std::fs;
use std::future::pending;
use std::io::Write;
use std::time::Duration;

use laneway::harness::{self, Test};
use laneway::{Handle, Monitor, Plan, Process, Report, Retry, Run, StepError, StepResult, ensure};
use tokio::process::Command;

use crate::fixtures::{is_listed, setting, trace};
use crate::package::Package;
use crate::support::{Ended, Job, Vars, assert_has, read, until};
use crate::sweeps::Disk;

tests![
    it_runs_once_and_is_cleaned_up_after_the_last_test,
    with_nextest_it_runs_once_and_a_sweep_waits_for_its_cleanup,
    with_nextest_a_cleanup_that_fails_is_reported_by_the_sweep,
    each_tests_snapshot_has_its_hooks_and_logs,
    its_failure_fails_every_test_and_is_not_tried_again,
    a_retry_starts_it_afresh_only_until_other_tests_may_use_it,
    a_skip_holds_for_every_test_and_keeps_what_it_has_made,
    two_plans_of_one_name_are_refused,
    a_runs_timeout_ends_its_wait,
    a_step_that_others_cannot_restore_fails_it,
    no_test_passes_once_its_server_has_died,
    a_death_after_its_last_test_fails_the_command,
    with_nextest_a_death_after_its_last_test_is_reported_by_the_sweep,
    a_death_as_its_tasks_end_fails_the_command,
    a_crash_at_its_stop_fails_the_command,
    with_nextest_a_crash_at_its_stop_is_reported_by_the_sweep,
    a_resumed_test_has_the_status_of_its_server,
    a_death_whose_status_comes_late_fails_the_test,
    a_worker_under_a_sanitizer_exits_though_its_server_is_kept,
    an_exit_that_a_test_expects_is_no_death,
    one_tests_secret_is_masked_in_anothers_copy_of_its_log,
    with_nextest_a_resume_waits_for_the_cleanup_of_the_command_before,
    a_failure_of_its_cleanup_fails_the_command,
    it_is_cleaned_up_after_a_signal_a_crash_or_a_kill,
    it_is_kept_with_a_failed_test,
    it_is_kept_after_a_failure_of_its_own,
    a_key_is_held_by_a_worker_whose_watcher_has_died,
];

pub const TESTS_OF_FIXTURE: [&str; 3] = ["a", "b", "c"];

pub fn fixture() {
    let key = |name| if is_listed("HURRY", name) { "the roof" } else { "the floor" };
    let test = |name| Test::new(name, move || night(name)).sweeps::<Disk>().exclusive(key(name));
    harness::main(TESTS_OF_FIXTURE.map(test))
}

fn hub(test: &'static str) -> StepResult<(Plan<()>, Handle<Process>)> {
    let mut hub = Plan::<()>::builder(format!("hub{}", setting("VERSION")));
    let flakes = is_listed("TROUBLE", "connect flakes");
    hub.retry_lane(Retry::attempts(if flakes { 2 } else { 1 }));
    let start = hub.step("start", async |cx| {
        trace("start");
        cx.redact("open-sesame");
        cx.defer_removal(Disk("hub".into())).await?;
        fs::write("hub", "")?;
        if is_listed("TROUBLE", "plain cleanup") {
            cx.defer("close", async |_| Ok(()));
        } else if is_listed("TROUBLE", "setup aborts") {
            std::process::abort();
        }
        ensure!(!is_listed("BREAK", "hub"), "no licence");
        if is_listed("TROUBLE", "stray panic") {
            _ = tokio::spawn(async { panic!("astray") }).await;
        }
        let script = match is_listed("TROUBLE", "hub follows a file") {
            true => "echo the hub is up with open-sesame >input; exec tail -f input",
            false if is_listed("TROUBLE", "crash at the stop") => {
                "ulimit -c 0; trap 'echo flushing; kill -s SEGV $$' TERM
                echo the hub is up with open-sesame; sleep 600 & wait"
            }
            false => "echo the hub is up with open-sesame; exec sleep 600",
        };
        let server = cx.process("hub", Command::new("sh").args(["-c", script])).await?;
        let is_up = async || Ok(server.recent_output().contains("is up"));
        cx.wait("the hub", Duration::from_secs(60)).until(is_up).await?;
        Ok(server)
    });
    let server = start.saved().handle();
    hub.step("connect", async move |cx| {
        ensure!((!flakes || cx.lane_attempt() > 1) && !is_listed("REFUSE", test), "refused");
        if is_listed("OFFLINE", test) {
            return Err(StepError::skip_step("offline"));
        }
        if is_listed("CRASH_AFTER", test) {
            let id = cx.get(server)?.id();
            cx.defer("crash it", async move |_| Ok(crash(id)));
        }
        if is_listed("TROUBLE", "crash while draining") {
            // Its drop comes after the last look of the server's own task.
            let crasher = CrashOnDrop(cx.get(server)?.id());
            cx.spawn(
                "reader",
                async move { pending::<StepResult>().await.map(|()| drop(crasher)) },
            );
        }
        cx.monitor(Monitor::new("health"), async |_| Ok(ensure!(!fs::exists("sick")?, "sick")));
        Ok(trace("connect"))
    })
    .rerun_on_resume();
    if is_listed("EXTRA", test) {
        hub.step("extra", async |_| Ok(()));
    }
    hub.step("seed", async move |cx| {
        trace("seed");
        if is_listed("TROUBLE", "seed makes a disk") {
            cx.defer_removal(Disk("seed".into())).await?;
            fs::write("seed", "")?;
        } else if is_listed("TROUBLE", "seed has a cleanup") {
            cx.defer("close", async |_| Ok(()));
        } else if is_listed("TROUBLE", "seed hangs") {
            pending::<()>().await;
        }
        if is_listed("SKIP", test) {
            return Err(StepError::skip_step("no need"));
        }
        Ok(ensure!(
            !is_listed("BREAK", "seed") && (cx.attempt() > 1 || !is_listed("FLAKE", "seed"))
        ))
    })
    .retry(Retry::attempts(if is_listed("FLAKE", "seed") { 2 } else { 1 }));
    hub.snapshot("hub", async |cx, _| Ok(cx.attach("hub.txt", "its state")));
    Ok((hub.build()?, server))
}

fn crash(id: u32) {
    let line = format!("kill -s SEGV {id}");
    assert!(std::process::Command::new("sh").args(["-c", &line]).status().unwrap().success());
    until("its end", || has_ended(id));
}

fn has_ended(id: u32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

struct CrashOnDrop(u32);

impl Drop for CrashOnDrop {
    fn drop(&mut self) {
        crash(self.0);
        // Long enough for its group to be seen gone.
        std::thread::sleep(Duration::from_millis(200));
    }
}

async fn night(name: &'static str) -> StepResult<Run> {
    if is_listed("HURRY", name) {
        until("another test's turn", || fs::exists("hub").unwrap());
    }
    let ((hub, server), mut plan) = (hub(name)?, Plan::<&str>::builder("use"));
    plan.step("create", async move |cx| {
        trace(name);
        cx.defer_removal(Disk(name.into())).await?;
        Ok(fs::write(name, "")?)
    });
    plan.step("use", async move |cx| {
        trace(&format!("server {}", cx.get(server)?.id()));
        fs::File::create_new("floor")?;
        tokio::time::sleep(Duration::from_millis(50)).await;
        fs::remove_file("floor")?;
        if is_listed("HANG", name) {
            trace("hanging");
            pending::<()>().await;
        } else if is_listed("ABORT", name) {
            std::process::abort();
        } else if is_listed("KILL", name) {
            cx.get(server)?.kill().await?;
        } else if is_listed("END_UNREAPED", name) {
            let id = cx.get(server)?.id();
            let script = format!(
                "p=$(ps -o ppid= -p {id}); kill -s STOP $p; kill {id}; sleep 1; kill -s CONT $p"
            );
            let mut ender = std::process::Command::new("sh").args(["-c", &script]).spawn()?;
            std::thread::spawn(move || ender.wait());
            until("its end", || has_ended(id));
        } else if is_listed("QUIT", name) {
            drop(cx.get(server)?.expect_exit());
        } else if is_listed("LOG_IN", name) {
            fs::File::options().append(true).open("input")?.write_all(b"login with swordfish\n")?;
            let is_logged = async || Ok(cx.get(server)?.recent_output().contains("login"));
            cx.wait("the login", Duration::from_secs(60)).until(is_logged).await?;
            std::process::abort();
        } else if is_listed("TROUBLE", "hub is stuck") {
            _ = fs::remove_file("hub").and_then(|()| fs::create_dir("hub"));
        }
        ensure!(fs::exists("hub")?, "the hub is gone");
        ensure!(fs::exists("seed")? == is_listed("TROUBLE", "seed makes a disk"));
        Ok(ensure!(!is_listed("BREAK", name), "it is broken"))
    });
    let mut run = plan.build()?.run([name]);
    if is_listed("STRICT", name) {
        run = run.fail_on_flaky();
    } else if is_listed("LOG_IN", name) {
        run = run.redact("swordfish");
    } else if is_listed("HURRY", name) {
        run = run.timeout(Duration::from_millis(100));
    }
    Ok(if is_listed("TROUBLE", "unshared") { run.setup(&hub) } else { run.shared_setup(&hub) })
}

pub fn go(job: &Job, args: &[&str], vars: Vars<'_>) -> Ended {
    job.start("shared", args, vars).end()
}

#[track_caller]
pub fn assert_nothing_is_left(job: &Job) {
    let files: Vec<_> =
        ["hub", "seed", "a", "b", "c"].into_iter().filter(|it| job.path(it).exists()).collect();
    assert_eq!((files, job.processes()), (vec![], vec![]));
}

#[track_caller]
pub fn assert_shared(job: &Job, uses: usize) {
    let trace = read(job.path("trace"));
    let server = trace.lines().find(|line| line.starts_with("server")).unwrap();
    assert_eq!((job.traced("start"), job.traced(server)), (1, uses), "{trace}");
}

fn is_in_reports(job: &Job, text: &str) -> bool {
    let mut files = walkdir::WalkDir::new(job.path("reports")).into_iter().map(Result::unwrap);
    files.any(|file| fs::read_to_string(file.path()).unwrap_or_default().contains(text))
}

fn it_runs_once_and_is_cleaned_up_after_the_last_test() {
    for threads in ["1", "3"] {
        let job = Job::new();
        go(&job, &["--test-threads", threads], &[]).exits(0).says("3 passed");
        assert_shared(&job, 3);
        assert_eq!((job.traced("connect"), job.traced("removing")), (3, 4));
        assert_nothing_is_left(&job);
        go(&job, &["b"], &[]).exits(0);
        assert_eq!(job.traced("start"), 2);
    }
}

const SWEEP: &str = "LANEWAY_SWEEP=target/laneway cargo test --test e2e";

fn with_nextest_it_runs_once_and_a_sweep_waits_for_its_cleanup() {
    let (package, vars) = (Package::new(), [("FIXTURE", "shared"), ("TROUBLE", "removal is slow")]);
    package.build("");
    let ended = package.run(&format!("cargo nextest run -j 3\n{SWEEP}"), &vars).exits(0);
    assert!(!ended.says("3 passed").err.contains("LEAK"));
    assert_shared(&package.job, 3);
    assert_eq!((package.job.path("hub").exists(), package.job.traced("removing")), (false, 4));
    until("the keeper to end", || package.job.processes().is_empty());
}

fn with_nextest_a_cleanup_that_fails_is_reported_by_the_sweep() {
    let (package, vars) = (Package::new(), [("FIXTURE", "shared"), ("TROUBLE", "hub is stuck")]);
    package.build("");
    package.run("cargo nextest run", &vars).exits(0);
    package.run(SWEEP, &vars).exits(101).says("disk \"hub\"");
}

fn each_tests_snapshot_has_its_hooks_and_logs() {
    let job = Job::new();
    let ended = go(&job, &["--test-threads", "1"], &[("BREAK", "a,c")]).exits(101);
    assert!(!ended.says("1 passed; 2 failed").out.contains("open-sesame"));
    for test in ["a", "c"] {
        let report = Report::load(job.path("reports/ci-shared_setups").join(test)).unwrap();
        let text = |name| report.failure().unwrap().artifact(name).unwrap().read().unwrap();
        assert_eq!(text("hub.txt"), b"its state");
        assert_has(&String::from_utf8(text("hub.log")).unwrap(), "the hub is up");
    }
    assert!(!is_in_reports(&job, "open-sesame"));
    assert_nothing_is_left(&job);
}

fn its_failure_fails_every_test_and_is_not_tried_again() {
    for (vars, cause) in [(("BREAK", "hub"), "no licence"), (("TROUBLE", "setup aborts"), "")] {
        let job = Job::new();
        go(&job, &[], &[vars]).exits(101).says("0 passed; 3 failed");
        for test in TESTS_OF_FIXTURE {
            let report = Report::load(job.path("reports/ci-shared_setups").join(test)).unwrap();
            assert_has(&report.failure().unwrap().to_string(), cause);
        }
        assert_eq!(job.traced("start"), 1);
        assert_nothing_is_left(&job);
    }
}

fn a_retry_starts_it_afresh_only_until_other_tests_may_use_it() {
    let job = Job::new();
    let ended = go(&job, &["--test-threads", "1"], &[("TROUBLE", "connect flakes")]);
    ended.exits(101).says("test a ... ok").says("1 passed; 2 failed");
    assert_eq!(["start", "connect", "removing"].map(|it| job.traced(it)), [2, 1, 3]);
    assert_nothing_is_left(&job);
}

fn a_skip_holds_for_every_test_and_keeps_what_it_has_made() {
    for trouble in ["", "seed makes a disk"] {
        let job = Job::new();
        go(&job, &["--test-threads", "1"], &[("SKIP", "a"), ("TROUBLE", trouble)]).exits(0);
        assert_eq!(job.traced("seed"), 1);
        let report = Report::load(job.path("reports/ci-shared_setups/c")).unwrap();
        assert_eq!(report.setups()[0].step("seed").unwrap().skip_reason(), Some("no need"));
        assert_nothing_is_left(&job);
    }
}

fn two_plans_of_one_name_are_refused() {
    let job = Job::new();
    let ended = go(&job, &["--test-threads", "1"], &[("EXTRA", "b")]).exits(101);
    let ended = ended.says("2 passed; 1 failed").says("give plans that differ different names");
    ended.says("1 setup of 'hub' not run");
    assert_nothing_is_left(&job);
}

fn a_runs_timeout_ends_its_wait() {
    let (job, vars) = (Job::new(), [("TROUBLE", "seed hangs"), ("HURRY", "b")]);
    let mut running = job.start("shared", &["a", "b", "--test-threads", "2"], &vars);
    let junit = job.path("reports/ci-shared_setups/b/junit.xml");
    until("its end", || junit.exists());
    assert_has(&read(junit), "timeout of 100ms");
    running.signal_group("INT");
    running.end().exits(101);
    assert_nothing_is_left(&job);
}

fn a_step_that_others_cannot_restore_fails_it() {
    for trouble in ["plain cleanup", "seed has a cleanup"] {
        let job = Job::new();
        let ended = go(&job, &["a"], &[("TROUBLE", trouble), ("SKIP", "a")]).exits(101);
        ended
            .says("other tests cannot restore it")
            .says("cleanup 'close'")
            .says("`rerun_on_resume`");
        assert_nothing_is_left(&job);
    }
}

fn no_test_passes_once_its_server_has_died() {
    let job = Job::new();
    go(&job, &["--test-threads", "1"], &[("KILL", "b")]).exits(101).says("test c ... FAILED");
    assert_eq!(job.traced("c"), 0);
    assert_nothing_is_left(&job);
    let job = Job::new();
    go(&job, &["--test-threads", "1"], &[("KILL", "c")]).exits(0);
}

const DEATH: &str = "program 'hub' of the shared setup 'hub' has died, unasked";

fn a_death_after_its_last_test_fails_the_command() {
    for args in [&["--test-threads", "1"][..], &["c"], &["c", "--resume"]] {
        let job = Job::new();
        let ended = go(&job, args, &[("CRASH_AFTER", "c")]).exits(101).says("; 0 failed");
        assert!(
            !ended
                .says(DEATH)
                .says("SIGSEGV")
                .says("\nthe hub is up with")
                .err
                .contains("open-sesame")
        );
        assert_nothing_is_left(&job);
        assert!(is_in_reports(&job, DEATH) && !is_in_reports(&job, "open-sesame"));
        let files = Vec::from_iter(fs::read_dir(job.path("reports/ci-shared_setups")).unwrap());
        assert_has(&format!("{files:?}"), "shared-setup.hub-");
        go(&job, args, &[]).exits(0);
        go(&job, &[], &[("LANEWAY_SWEEP", "reports")]).exits(0);
    }
}

fn with_nextest_a_death_after_its_last_test_is_reported_by_the_sweep() {
    let (package, vars) = (Package::new(), [("FIXTURE", "shared"), ("CRASH_AFTER", "c")]);
    package.build("");
    let script = format!("cargo nextest run -j 1 || exit 1\n{SWEEP}");
    let ended = package.run(&script, &vars).exits(101).says(DEATH).says("the hub is up with");
    assert!(!(ended.out + &ended.err).contains("open-sesame"));
    package.run(SWEEP, &vars).exits(0);
    assert!(!package.job.path("hub").exists());
}

fn a_death_as_its_tasks_end_fails_the_command() {
    let job = Job::new();
    go(&job, &["a"], &[("TROUBLE", "crash while draining")]).exits(101).says(DEATH);
    assert_nothing_is_left(&job);
}

const CRASH: &str = "program 'hub' of the shared setup 'hub' failed at its stop";

fn a_crash_at_its_stop_fails_the_command() {
    for args in [&[][..], &["c"], &["c", "--resume"]] {
        let job = Job::new();
        let ended = go(&job, args, &[("TROUBLE", "crash at the stop")]).exits(101);
        ended.says("; 0 failed").says(CRASH).says("SIGSEGV").says("flushing");
        assert_nothing_is_left(&job);
        assert!(is_in_reports(&job, CRASH) && !is_in_reports(&job, "open-sesame"));
        go(&job, &[], &[("LANEWAY_SWEEP", "reports")]).exits(0);
    }
}

fn with_nextest_a_crash_at_its_stop_is_reported_by_the_sweep() {
    let (package, vars) =
        (Package::new(), [("FIXTURE", "shared"), ("TROUBLE", "crash at the stop")]);
    package.build("");
    let script = format!("cargo nextest run -j 1 || exit 1\n{SWEEP}");
    package.run(&script, &vars).exits(101).says(CRASH).says("SIGSEGV");
    package.run(SWEEP, &vars).exits(0);
}

fn has_reaper(job: &Job) -> bool {
    let is_reaper = |process: fs::DirEntry| {
        let line = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        line.contains("--laneway-reaper") && line.contains(job.temp().to_str().unwrap())
    };
    fs::read_dir("/proc").unwrap().flatten().any(is_reaper)
}

fn a_resumed_test_has_the_status_of_its_server() {
    let (job, trouble) = (Job::new(), ("TROUBLE", "unshared,crash at the stop"));
    go(&job, &["a", "--resume"], &[trouble, ("BREAK", "a")]).exits(101).says("it is broken");
    assert!(has_reaper(&job));
    go(&job, &["a", "--resume"], &[trouble]).exits(101).says("'stop hub'").says("SIGSEGV");
    assert_eq!(job.traced("start"), 1);
    assert_nothing_is_left(&job);
    until("the reaper to end", || !has_reaper(&job));
}

fn a_death_whose_status_comes_late_fails_the_test() {
    let job = Job::new();
    let ended = go(&job, &["--test-threads", "1"], &[("END_UNREAPED", "c")]).exits(101);
    ended.says("2 passed; 1 failed").says("SIGTERM), unasked");
    assert_nothing_is_left(&job);
}

fn a_worker_under_a_sanitizer_exits_though_its_server_is_kept() {
    let job = Job::new();
    go(&job, &["a", "--resume"], &[("BREAK", "a"), ("TSAN_OPTIONS", "verbosity=0")]).exits(101);
    assert!(!has_reaper(&job));
    go(&job, &["a", "--resume"], &[]).exits(0);
    assert_eq!(job.traced("start"), 1);
    assert_nothing_is_left(&job);
}

fn an_exit_that_a_test_expects_is_no_death() {
    let job = Job::new();
    go(&job, &["--test-threads", "1"], &[("QUIT", "c"), ("CRASH_AFTER", "c")]).exits(0);
    assert_nothing_is_left(&job);
}

fn one_tests_secret_is_masked_in_anothers_copy_of_its_log() {
    let (job, vars) = (Job::new(), [("TROUBLE", "hub follows a file"), ("LOG_IN", "b")]);
    go(&job, &["--test-threads", "1"], &vars).exits(101).says("2 passed; 1 failed");
    assert!(is_in_reports(&job, "login with ***") && !is_in_reports(&job, "swordfish"));
    assert_nothing_is_left(&job);
}

fn with_nextest_a_resume_waits_for_the_cleanup_of_the_command_before() {
    let vars = [("FIXTURE", "shared"), ("TROUBLE", "removal is slow"), ("LANEWAY_RESUME", "1")];
    let (package, line) = (Package::new(), "cargo nextest run a");
    package.build("");
    package.run(&format!("{line} && {line}"), &vars).exits(0);
    assert_eq!(package.job.traced("start"), 2);
    until("the keeper to end", || package.job.processes().is_empty());
    assert_nothing_is_left(&package.job);
}

fn a_failure_of_its_cleanup_fails_the_command() {
    let job = Job::new();
    let ended = go(&job, &[], &[("TROUBLE", "hub is stuck")]).exits(101).says("3 passed");
    ended.says("the cleanup of the shared setup has failed").says("disk \"hub\"");
    assert_eq!(job.processes(), [""; 0].map(std::path::PathBuf::from));
}

fn it_is_cleaned_up_after_a_signal_a_crash_or_a_kill() {
    let job = Job::new();
    go(&job, &["--test-threads", "1"], &[("ABORT", "a")]).exits(101).says("2 passed; 1 failed");
    assert_shared(&job, 3);
    assert_nothing_is_left(&job);
    for signal in ["INT", "KILL"] {
        let job = Job::new();
        let mut running = job.start("shared", &["--test-threads", "1"], &[("HANG", "b")]);
        job.await_trace("hanging");
        running.signal_group(signal);
        assert_ne!(running.end().code, Some(0));
        if signal == "KILL" {
            until("the keeper to end", || job.processes().is_empty());
        }
        assert_nothing_is_left(&job);
    }
}

fn it_is_kept_with_a_failed_test() {
    assert_is_kept("b", "b");
}

fn it_is_kept_after_a_failure_of_its_own() {
    assert_is_kept("seed", "hub");
}

fn assert_is_kept(broken: &str, disk: &str) {
    let job = Job::new();
    let vars = [("BREAK", broken), ("LANEWAY_KEEP_ON_FAILURE", "1")];
    let ended = go(&job, &[], &vars).exits(101);
    assert!(job.path("hub").exists() && job.path(disk).exists() && job.processes().len() == 1);
    let kept = ended.err.split_once("Kept with a shared setup").unwrap().1;
    let command = kept.split_once("run: ").unwrap().1.lines().next().unwrap();
    Ended::from(job.command("sh", "shared", &[]).args(["-c", command]).output().unwrap()).exits(0);
    assert_nothing_is_left(&job);
}

fn a_key_is_held_by_a_worker_whose_watcher_has_died() {
    let job = Job::new();
    let mut first = job.start("shared", &["a"], &[("HANG", "a"), ("TROUBLE", "removal is slow")]);
    job.await_trace("hanging");
    first.signal("KILL");
    let second = job.start("shared", &["b"], &[]);
    job.await_trace("b");
    assert!(!job.path("a").exists());
    second.end();
    first.end();
    until("the keeper to end", || job.processes().is_empty());
}
