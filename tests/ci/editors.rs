//! The harness as an editor and a debugger run it.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::support::{Job, Running, assert_has};

tests![
    the_flags_of_editors_give_an_event_for_each_test,
    a_test_is_told_as_started_while_it_runs_beside_others,
    with_gdb_a_breakpoint_in_a_step_is_hit,
];

fn event(line: &str) -> (String, Value) {
    let event: Value = serde_json::from_str(line).unwrap();
    let who = event["name"].as_str().unwrap_or("suite");
    (format!("{who} {}", event["event"].as_str().unwrap()), event)
}

fn the_flags_of_editors_give_an_event_for_each_test() {
    let rust_analyzer =
        "pools --exact -Z unstable-options --format=json --nocapture --include-ignored";
    let intellij = "--format=json -Z unstable-options --show-output --test-threads=1 --skip other";
    let run = |line: &str| {
        let args: Vec<_> = line.split(' ').collect();
        let out = Job::new().start("suite", &args, &[("BREAK", "pool-1")]).end().exits(101).out;
        let (names, events): (Vec<_>, Vec<_>) = out.lines().map(event).unzip();
        let [first, .., failed, last] = &events[..] else { panic!("{out}") };
        assert_has(failed["stdout"].as_str().unwrap(), "pool-1 is over its quota");
        (
            names.join(", "),
            [&first["test_count"], &last["failed"], &last["ignored"]]
                .map(|it| it.as_u64().unwrap()),
        )
    };
    assert_eq!(
        run(rust_analyzer),
        ("suite started, pools started, pools failed, suite failed".into(), [1, 1, 0])
    );
    let all =
        "suite started, soak started, soak ignored, pools started, pools failed, suite failed";
    assert_eq!(run(intellij), (all.into(), [2, 1, 1]));
}

fn a_test_is_told_as_started_while_it_runs_beside_others() {
    let job = Job::new();
    let mut running = job.start("gated", &["--format=json", "--test-threads=3"], &[]);
    let mut lines = BufReader::new(running.child().stdout.take().unwrap()).lines();
    let mut next = |count| {
        let mut events: Vec<_> =
            lines.by_ref().take(count).map(|line| event(&line.unwrap()).0).collect();
        events.sort();
        events.join(", ")
    };
    assert_eq!(next(4), "a started, b started, c started, suite started");
    drop(running.child().stdin.take());
    assert_eq!(next(9), "a ok, b ok, c ok, suite ok");
    running.end().exits(0);
}

fn with_gdb_a_breakpoint_in_a_step_is_hit() {
    let job = Job::new();
    let script = ["break for_a_breakpoint", "run", "delete", "continue"];
    let mut gdb = job.command("gdb", "suite", &[("DEBUGINFOD_URLS", "")]);
    gdb.args(["-batch", "-nx"]).args(script.iter().flat_map(|line| ["-ex", line]));
    gdb.arg("--args").arg(std::env::current_exe().unwrap()).args(["pools", "--exact"]);
    Running::start(&mut gdb).end().exits(0).says("\" hit Breakpoint 1").says("1 passed");
}

/// A step calls this. Its name is plain, so that gdb finds it in a build with no debug information.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn for_a_breakpoint() {
    std::hint::black_box(());
}
