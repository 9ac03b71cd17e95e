//! The program's Markdown, as a comment on a pull request.

use std::fs;

use laneway::risk::History;
use laneway::{Plan, Report, Run, ensure};

use crate::support::{Job, assert_has, block_on};

tests![
    long_runs_share_a_comment,
    runs_that_passed_are_the_first_to_be_left_out,
    backticks_do_not_swell_a_risk,
];

const MAX_CHARS: usize = 65_536;

/// A run of lanes that each fail in a way of their own, unless there is no `message`.
fn report(name: &str, lanes: u8, message: &str) -> Report {
    let (mut plan, message) = (Plan::<u8>::builder("p"), message.to_owned());
    let names = (0..lanes).map(|lane| (format!("{lane}{message:.400}"), lane));
    let names: Vec<_> = names.collect();
    plan.step("s", async move |cx| {
        let word = char::from(b'g' + cx.target()).to_string().repeat(3);
        ensure!(message.is_empty(), "{word} {message}");
        Ok(())
    });
    block_on(Run::new(name).named_lanes(&plan.build().unwrap(), names))
}

/// What each command prints for the job's reports, once it is known to fit.
fn comments(job: &Job) -> [String; 3] {
    fs::create_dir(job.path("history")).unwrap();
    ["show", "merge --by-run -o merged", "risk --history history"].map(|command| {
        let out = job.laneway(&format!("{command} reports --markdown")).exits(1).out;
        assert!(out.chars().count() <= MAX_CHARS, "{command}: {}", out.len());
        assert_eq!(out.lines().filter(|line| line.starts_with("```")).count() % 2, 0);
        out
    })
}

fn long_runs_share_a_comment() {
    let job = Job::new();
    let names: Vec<_> = (10..30).map(|run| format!("run-{run}")).collect();
    for name in &names {
        report(name, 19, &"é".repeat(2_000)).save(job.path("reports").join(name)).unwrap();
    }
    for comment in comments(&job) {
        names.iter().for_each(|name| assert_has(&comment, name));
        assert_eq!(comment.matches("(Cut to fit a comment.)").count(), names.len());
    }
}

fn runs_that_passed_are_the_first_to_be_left_out() {
    let job = Job::new();
    for run in 0..250 {
        report(&format!("{run:x<250}"), 1, "").save(job.path(format!("reports/{run}"))).unwrap();
    }
    report("the last", 1, "refused").save(job.path("reports/z")).unwrap();
    for comment in comments(&job) {
        assert_has(&comment[..100], "the last");
        assert!(comment.trim_end().ends_with("of which 0 did not pass."), "{comment}");
    }
}

fn backticks_do_not_swell_a_risk() {
    let markdown = History::new().assess(&report("r", 25, &"`".repeat(400))).to_markdown();
    assert!(markdown.len() < MAX_CHARS / 3, "{} bytes", markdown.len());
}
