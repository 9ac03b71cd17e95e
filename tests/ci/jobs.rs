//! The jobs in `docs/ci.md`, taken from that page and run as their CI systems would.

use laneway::{CleanupStatus, Report, Verdict};

use crate::package::Package;
use crate::support::{Running, Vars, assert_has, read, until};

tests![
    a_job_in_which_only_cargo_is_signalled_cleans_up_before_its_sweep_ends,
    with_nextest_a_cancelled_test_cleans_up,
    with_nextest_a_cleanup_that_is_cut_short_is_reported,
    with_nextest_what_a_killed_test_leaves_is_swept,
    with_nextest_a_sweep_runs_as_the_only_test,
    #[cfg(target_os = "linux")]
    however_a_runner_cancels_a_job_it_ends_red_with_a_report_and_nothing_left,
    the_jenkins_job_collects_its_junit_file_and_sweeps,
    what_a_gitlab_job_leaves_at_its_timeout_is_swept,
    with_actionlint_the_github_workflow_is_valid,
    the_gitlab_job_leaves_time_to_upload,
    the_gitlab_job_collects_its_junit_file_with_or_without_parallel,
    with_nextest_the_documented_pattern_finds_the_failures_that_count,
];

fn documented(heading: &str) -> String {
    yaml_under(include_str!("../../docs/ci.md"), heading)
}

fn yaml_under(page: &str, heading: &str) -> String {
    let page = page.replace("\r\n", "\n");
    let section = page.split_once(&format!("### {heading}\n")).unwrap().1;
    section.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0.to_owned()
}

/// The first value of a key.
fn value(heading: &str, key: &str) -> String {
    let (yaml, key) = (documented(heading), format!("{key}: "));
    let value =
        yaml.lines().find_map(|line| line.trim_start_matches([' ', '-']).strip_prefix(&key));
    value.unwrap().to_owned()
}

const NEXTEST: &str = "exec cargo nextest run --test e2e --no-capture --no-fail-fast";

/// Starts a step that runs nextest, and sends its shell a runner's first signal.
fn cancelled_step(trouble: &str) -> (Package, Running) {
    let package = Package::new();
    package.build("");
    let vars = [("HANG", "pool-2"), ("TROUBLE", trouble)];
    let mut step = Running::start(&mut package.script(NEXTEST, &vars));
    package.job.await_trace("hanging");
    step.signal("INT");
    package.job.await_trace("restoring pool-2");
    (package, step)
}

fn with_nextest_a_cancelled_test_cleans_up() {
    let (package, step) = cancelled_step("");
    let ended = step.end().says("Interrupted: taking snapshots");
    assert_ne!(ended.code, Some(0));

    let folder = package.job.path(value("GitHub Actions", "path")).join("ci-fixtures/a");
    let report = Report::load(&folder).unwrap();
    assert_eq!(report.verdict(), Verdict::Cancelled);
    assert_eq!(report.lanes()[1].cleanups()[0].status(), CleanupStatus::Passed);
    assert!(folder.join("report.html").exists() && folder.join("junit.xml").exists());
}

fn with_nextest_a_cleanup_that_is_cut_short_is_reported() {
    let (package, mut step) = cancelled_step("cleanup hangs");
    // A runner waits some seconds, by when the journal has the cleanup.
    let has_cleanup = |report: Report| {
        report.lane("scale", "pool-2").is_some_and(|lane| !lane.cleanups().is_empty())
    };
    let folder = package.job.path("target/laneway/ci-fixtures/a");
    until("the journal", || Report::load(&folder).is_ok_and(has_cleanup));
    step.signal("TERM");
    until("the step to end", || step.child().try_wait().unwrap().is_some());

    let merge = "merge target/laneway --by-run -o merged --markdown";
    package.job.laneway(merge).exits(1).says("INCOMPLETE").says("'restore' unfinished");
    assert_eq!(package.glob("merged/*/report.html").len(), 1);
}

const STUCK: Vars<'_> = &[("FIXTURE", "disks"), ("HANG", "disk"), ("TROUBLE", "removal hangs")];

/// Starts a job's script in a process group of its own, and waits until it has made a disk.
fn stuck_job(script: &str) -> (Package, Running) {
    let package = Package::new();
    package.build("");
    let step = Running::start(&mut package.script(script, STUCK));
    package.job.await_trace("hanging");
    (package, step)
}

/// The job's line that sweeps, between the lines around it.
fn sweep_line(heading: &str) -> [String; 3] {
    let yaml = documented(heading);
    let lines: Vec<_> = yaml.lines().map(|line| line.trim_start_matches([' ', '-'])).collect();
    let at = lines.iter().position(|line| line.contains("LANEWAY_SWEEP")).unwrap();
    // The fixture's reports are named for the file that it is written in.
    let script = lines[at].trim_start_matches("run: ").replace("/e2e", "/ci-sweeps");
    [lines[at - 1].into(), script, lines[at + 1].into()]
}

fn sweep_as_documented(heading: &str, package: &Package) {
    assert!(package.job.path("disk").exists());
    package.run(&sweep_line(heading)[1], STUCK).exits(0).says("The sweep removed 1 resource.");
    assert!(!package.job.path("disk").exists());
}

fn a_job_in_which_only_cargo_is_signalled_cleans_up_before_its_sweep_ends() {
    assert_eq!(sweep_line("GitHub Actions")[2], "if: always()");
    assert_eq!(sweep_line("GitLab CI")[0], "after_script:");
    for (system, key, signal) in [("GitHub Actions", "run", "INT"), ("GitLab CI", "script", "TERM")]
    {
        let package = Package::new();
        package.build("");
        let vars = [("FIXTURE", "disks"), ("HANG", "disk"), ("TROUBLE", "removal is slow")];
        let mut step = Running::start(&mut package.script(&value(system, key), &vars));
        package.job.await_trace("hanging");
        step.signal(signal);
        until("cargo to end", || step.child().try_wait().unwrap().is_some());

        package.run(&sweep_line(system)[1], &vars).exits(0).says("The sweep removed 0 resources.");
        let folder = package.job.path("target/laneway/ci-sweeps/a");
        assert!(!package.job.path("disk").exists() && folder.join("junit.xml").exists());
        assert_eq!(Report::load(folder).unwrap().verdict(), Verdict::Cancelled);
    }
}

fn with_nextest_what_a_killed_test_leaves_is_swept() {
    let (package, mut step) = stuck_job(NEXTEST);
    step.signal("INT");
    package.job.await_trace("removing");
    step.signal("TERM");
    until("the step to end", || step.child().try_wait().unwrap().is_some());
    sweep_as_documented("GitHub Actions", &package);
}

fn with_nextest_a_sweep_runs_as_the_only_test() {
    let package = Package::new();
    package.build("");
    let vars = [("FIXTURE", "disks"), ("BREAK", "disk"), ("LANEWAY_KEEP_ON_FAILURE", "1")];
    package.run("cargo test --test e2e", &vars).exits(101);
    package.run("LANEWAY_SWEEP=target/laneway cargo nextest run", &vars).exits(0).says("1 passed");
    assert!(!package.job.path("disk").exists());
}

fn what_a_gitlab_job_leaves_at_its_timeout_is_swept() {
    let (package, mut step) = stuck_job(&value("GitLab CI", "script"));
    step.signal_group("TERM");
    package.job.await_trace("removing");
    step.signal_group("KILL");
    step.end();
    sweep_as_documented("GitLab CI", &package);
}

fn with_actionlint_the_github_workflow_is_valid() {
    let package = Package::new();
    package.write("e2e.yml", &documented("GitHub Actions"));
    let variables = yaml_under(include_str!("../../docs/temporal.md"), "GitHub Actions");
    let variables = variables.replace('\n', "\n        ") + "  # In the place of ";
    let distributed = documented("GitHub Actions").replace("env:\n          ", &variables);
    assert_has(&distributed, "LANEWAY_RUN_ID");
    package.write("distributed.yml", &distributed);
    package.run("actionlint e2e.yml distributed.yml", &[]).exits(0);
}

fn the_gitlab_job_leaves_time_to_upload() {
    let minutes = |key| value("GitLab CI", key).trim_end_matches('m').parse::<u32>().unwrap();
    let scripts = minutes("RUNNER_SCRIPT_TIMEOUT") + minutes("RUNNER_AFTER_SCRIPT_TIMEOUT");
    assert!(scripts < minutes("timeout"));
    assert_eq!(value("GitLab CI", "when"), "always");
}

fn the_gitlab_job_collects_its_junit_file_with_or_without_parallel() {
    let of_job = |key| value("GitLab CI", key);
    for (index, total, folder) in [("", "1", "a"), ("2", "3", "a.shard-2-of-3")] {
        let package = Package::new();
        package.build("");
        let shard = of_job("LANEWAY_SHARD");
        let vars = [("LANEWAY_SHARD", &*shard), ("CI_NODE_INDEX", index), ("CI_NODE_TOTAL", total)];
        package.run(&of_job("script"), &vars).exits(0);
        let junit = format!("target/laneway/ci-fixtures/{folder}/junit.xml");
        assert_eq!(package.glob(&of_job("junit")), [junit]);
    }
}

fn with_nextest_the_documented_pattern_finds_the_failures_that_count() {
    let package = Package::new();
    package.build("");
    let failures = |flags| {
        let line = format!("rm -f trace; cargo nextest run --no-fail-fast {flags}");
        package.run(&line, &[("TROUBLE", "first run fails")]);
        let files = package.glob(&value("GitLab CI", "junit"));
        let is_red = |file: &String| read(package.job.path(file)).contains("<error ");
        files.iter().map(is_red).collect::<Vec<_>>()
    };
    assert_eq!(failures("--retries 1"), [false]);
    assert_has(&read(package.job.path("target/laneway/ci-fixtures/a/report.html")), "cold start");
    let mut stressed = failures("--stress-count 3");
    stressed.sort_unstable();
    assert_eq!(stressed, [false, false, true]);
}

#[cfg(target_os = "linux")]
fn however_a_runner_cancels_a_job_it_ends_red_with_a_report_and_nothing_left() {
    use std::time::{Duration, Instant};

    use crate::support::descendants;

    let is_live =
        |id: u32| std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|it| !it.is_empty());
    let terminate =
        |id: u32| std::process::Command::new("sh").args(["-c", &format!("kill {id}")]).output();
    // GitLab runs a job's lines in a subshell of its script.
    let gitlab = format!(": | eval '{}'", value("GitLab CI", "script"));
    for runner in ["GitHub", "GitLab's shell", "GitLab's Kubernetes", "GitLab's Docker"] {
        let script =
            if runner == "GitHub" { value("GitHub Actions", "run") } else { gitlab.clone() };
        let package = Package::new();
        package.build("");
        let vars = [("FIXTURE", "crashes"), ("TROUBLE", "hang")];
        let mut step = Running::start(&mut package.script(&script, &vars));
        package.job.await_trace("hanging");
        let shell = step.child().id();
        let mut all = descendants(shell, true);
        all.sort_unstable_by(|a, b| b.cmp(a));
        match runner {
            "GitHub" => step.signal("INT"),
            "GitLab's shell" => step.signal_group("TERM"),
            "GitLab's Kubernetes" => {
                descendants(shell, false).into_iter().for_each(|id| drop(terminate(id)))
            }
            // Each in turn, with a look every second, for up to six, at whether it has gone.
            _ => {
                for &id in &all {
                    let since = Instant::now();
                    drop(terminate(id));
                    while is_live(id) && since.elapsed() < Duration::from_secs(6) {
                        std::thread::sleep(Duration::from_secs(1));
                    }
                }
            }
        }
        assert_ne!(step.end().code, Some(0), "{runner}");
        until("the job's processes to end", || !all.iter().any(|&id| is_live(id)));

        let folder = package.job.path("target/laneway/ci-crashes/a");
        let report = Report::load(&folder).unwrap();
        let by_signal = |it: &laneway::Failure| it.message().contains("SIGTERM");
        let is_told =
            report.verdict() == Verdict::Cancelled || report.failure().is_some_and(by_signal);
        assert!(is_told, "{runner}: {report}");
        assert!(
            folder.join("junit.xml").exists() && folder.join("report.html").exists(),
            "{runner}"
        );
        assert!(!package.job.path("a").exists() && !package.job.path("b").exists(), "{runner}");
    }
}

fn the_jenkins_job_collects_its_junit_file_and_sweeps() {
    let page = include_str!("../../docs/ci.md").split_once("### Jenkins").unwrap().1;
    let quoted =
        |key: &str| page.split_once(&format!("{key} '")).unwrap().1.split('\'').next().unwrap();
    let package = Package::new();
    package.build("");
    let vars = [("FIXTURE", "disks"), ("BREAK", "disk"), ("LANEWAY_KEEP_ON_FAILURE", "1")];
    package.run(quoted("{ sh"), &vars).exits(101);
    package
        .run(&quoted("script:").replace("/e2e", "/ci-sweeps"), &vars[..1])
        .exits(0)
        .says("removed 1 resource");
    assert_eq!(package.glob(quoted("testResults:")), ["target/laneway/ci-sweeps/a/junit.xml"]);
}
