//! Progress, as a CI log gets it.

use std::io::{BufRead, BufReader};

use crate::support::{Job, assert_has};

tests![
    ten_thousand_failures_take_a_bounded_number_of_lines,
    control_characters_do_not_get_through,
    an_occasional_line_tells_what_is_awaited,
    a_known_failure_is_told_once_and_children_come_before_their_parents,
    a_closed_stream_does_not_disturb_the_run,
    the_drawing_thread_ends_with_its_run,
];

fn ten_thousand_failures_take_a_bounded_number_of_lines() {
    let ended = Job::new().start("flood", &[], &[]).end().exits(0);
    let starting = |label| ended.err.lines().filter(|line| line.starts_with(label)).count();
    assert_eq!((starting("RETRY"), starting("FAIL")), (50, 50));
    assert_eq!(ended.err.matches("quota exceeded").count(), 20);
    assert!(ended.err.lines().count() < 1000 && ended.out.is_empty());
    assert!(ended.err.starts_with("'flood' started: 10,000 lanes\n"));
    assert_eq!(ended.err.lines().last(), Some("'flood' failed after 1h: 10,000 failed"));
}

fn control_characters_do_not_get_through() {
    let ended = Job::new().start("hostile", &[], &[("CLICOLOR_FORCE", "1")]).end().exits(0);
    assert_has(&ended.err, r"FAIL a\u{1b}[2Jb");
    assert!(ended.err.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()));
}

fn an_occasional_line_tells_what_is_awaited() {
    let job = Job::new();
    let mut running = job.start("waiting", &[], &[]);
    let mut lines = BufReader::new(running.child().stderr.take().unwrap()).lines();
    let mut line_with = |part| lines.by_ref().flatten().find(|line| line.contains(part)).unwrap();

    assert!(line_with("1 passed, 2 running").starts_with("'pools' at "));
    let slow = line_with("pools/slow: 'scale'");
    assert_has(&slow, "nodes");
    assert_has(&slow, r"2 of 3 \u{1b}[31mready");
    line_with("pools/behind: 'scale'");

    drop(running.child().stdin.take());
    assert_eq!(line_with("STOP"), "STOP the run was cancelled");
    assert!(line_with("'pools' cancelled after").ends_with(": 2 cancelled, 1 passed"));
    running.end().exits(0);
}

fn a_known_failure_is_told_once_and_children_come_before_their_parents() {
    let job = Job::new();
    let mut running = job.start("listed", &[], &[]);
    let lines = BufReader::new(running.child().stderr.take().unwrap()).lines();
    let lines: Vec<_> =
        lines.map_while(Result::ok).take_while(|line| !line.contains("and 5 more")).collect();
    drop(running.child().stdin.take());
    running.end().exits(0);

    assert_eq!(lines[0], "'listed' started");
    let count = |part| lines.iter().filter(|line| line.contains(part)).count();
    assert_eq!((count("KNOWN"), count("known: tags clash")), (1, 1), "{lines:#?}");
    assert!(lines.iter().rev().take(3).all(|line| line.ends_with("/spot: 'scale'")), "{lines:#?}");
}

fn a_closed_stream_does_not_disturb_the_run() {
    let job = Job::new();
    let mut running = job.start("waiting", &[], &[]);
    drop(running.child().stderr.take());
    running.end().exits(0);
}

fn the_drawing_thread_ends_with_its_run() {
    if cfg!(target_os = "linux") {
        Job::new().start("threads", &[], &[]).end().exits(0);
    }
}
