use std::fs;

use laneway::Status;

use crate::example;
use crate::program::Process;

const NAME: &str = "postgres_failover";
const PASSWORD: &str = "correct-horse-battery";

/// Checks what only the servers' logs can tell: that no backend and no shared memory of theirs is left.
fn assert_servers_are_gone(process: &Process) {
    let (mut ids, segments) = (Vec::new(), fs::read_to_string("/proc/sysvipc/shm").unwrap());
    for file in walkdir::WalkDir::new(process.path("out")).into_iter().map(Result::unwrap) {
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        assert!(!text.contains(PASSWORD), "{file:?}");
        let logged = text.split(" [").filter_map(|rest| rest.split_once("] LOG")?.0.parse().ok());
        ids.extend(logged.map(|id: u32| id.to_string()));
    }
    assert!(!ids.is_empty());
    for creator in segments.lines().filter_map(|line| line.split_whitespace().nth(4)) {
        assert!(!ids.iter().any(|id| id == creator), "{segments}");
    }
    // Only the ledger knows which files of shared memory were theirs.
    let ledgers = walkdir::WalkDir::new(process.path("out")).into_iter().map(Result::unwrap);
    let ledgers = ledgers.filter(|it| it.file_name() == "resources.jsonl");
    let ledgers: String = ledgers.map(|it| fs::read_to_string(it.path()).unwrap()).collect();
    for file in fs::read_dir("/dev/shm").unwrap().map(|it| it.unwrap().file_name()) {
        assert!(!ledgers.contains(&format!("{file:?}")), "{file:?}");
    }
    for folder in fs::read_dir("/proc")
        .unwrap()
        .filter_map(|it| fs::read_link(it.ok()?.path().join("cwd")).ok())
    {
        assert!(!folder.starts_with(process.path("tmp")), "a process still works in {folder:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_clusters_pass_side_by_side() {
    let process = example(NAME).start(&["--clusters", "2", "--password", PASSWORD]).exits_with(0);
    process.assert_ends_with_page(NAME);
    let report = process.report(NAME);
    assert_eq!((report.count(Status::Passed), report.warnings().count()), (2, 0), "{report}");
    assert_servers_are_gone(&process);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_fault_is_the_first_failure_and_leaves_nothing() {
    let faults = [
        ("lagging-standby", "see them replicated", "the standby to catch up"),
        ("wrong-password", "see them replicated", "password authentication failed"),
        ("stuck-query", "take orders", "generate_series"),
        ("crash", "primary", "terminated by signal 9"),
        ("damaged-backup", "restore the backup", "could not open file"),
    ];
    let start = |(fault, ..): (&str, &str, &str)| {
        example(NAME).start(&["--break", fault, "--password", PASSWORD])
    };
    for (process, (_, first, cause)) in faults.map(start).into_iter().zip(faults) {
        let process = process.exits_with(1);
        let report = process.report(NAME);
        assert_eq!(report.failure().unwrap().name(), first, "{report}");
        assert!(report.to_string().contains(cause), "{report}");
        assert_servers_are_gone(&process);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ctrl_c_and_sigkill_leave_nothing() {
    for signal in ["INT", "KILL"] {
        let mut process = example(NAME).start(&["--break", "stuck-query"]);
        process.wait_for_event(NAME, "generate_series");
        process.signal(signal);
        assert!(!process.wait().success());
        process.wait_until_nothing_is_left();
        assert_servers_are_gone(&process);
    }
}
