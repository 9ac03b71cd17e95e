//! What tests print and log.

use std::fs;
use std::io::Write;

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Run, StepResult, ensure};
use tracing::Instrument;

use crate::fixtures::{is_listed, trace};
use crate::support::{Job, Running, Vars, assert_has, read, until};

tests![
    output_is_masked_and_stored_and_shown_only_on_a_failure,
    no_capture_shows_it_at_once_on_its_own_stream,
    what_a_crash_leaves_is_masked_too,
    a_reader_that_stalls_costs_no_masking_and_no_report,
    a_run_that_never_starts_has_its_secrets_masked,
    an_unfinished_line_spoils_no_event,
    a_flood_takes_bounded_room_and_keeps_its_end,
    output_stays_text_in_each_file,
    a_merge_has_the_output_of_the_shards_that_failed,
    logs_are_captured_unless_the_test_has_a_subscriber,
    progress_is_on_unless_it_is_quiet,
];

pub fn fixture() {
    println!("main knows madeup-variable");
    harness::main([Test::new("prints", prints)])
}

async fn prints() -> StepResult<Run> {
    println!("the builder knows madeup-early");
    if is_listed("TROUBLE", "fills") {
        println!("{}", "full\n".repeat(40_000));
    }
    if is_listed("TROUBLE", "subscribes") {
        tracing_subscriber::fmt().init();
    }
    let mut plan = Plan::<&str>::builder("p");
    plan.step("print", async |cx| {
        cx.redact("madeup-late");
        println!("out knows madeup-late");
        eprintln!("err knows madeup-late");
        tracing::debug!("a detail");
        tokio::spawn(async { tracing::info!("a task's news") }.in_current_span()).await?;
        if is_listed("TROUBLE", "floods") {
            let lines = format!("{:99}\n", "flood").repeat(10_000);
            (0..200).try_for_each(|_| std::io::stdout().write_all(lines.as_bytes()))?;
            println!("the very end");
            trace("flooded");
        }
        trace("printed");
        if is_listed("TROUBLE", "blocks") {
            loop {
                std::thread::park();
            }
        }
        if is_listed("TROUBLE", "waits") || is_listed("TROUBLE", "floods") {
            tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new()))
                .await??;
        }
        if is_listed("TROUBLE", "marks up") {
            println!("</pre><script>]]>\x1b[2J\0");
        }
        if is_listed("TROUBLE", "exits") {
            print!("unfinished madeup-late");
            std::process::exit(0);
        }
        ensure!(!is_listed("BREAK", cx.target()), "it broke");
        Ok(())
    });
    Ok(plan.build()?.run(["a", "b"]).redact("madeup-early"))
}

const FOLDER: &str = "reports/ci-output/prints";
const FILES: [&str; 5] = ["output.log", "report.json", "events.jsonl", "report.html", "junit.xml"];
const MASKED: [&str; 4] = ["main knows ***", "builder knows ***", "out knows ***", "err knows ***"];

fn start(job: &Job, args: &[&str], vars: Vars<'_>) -> Running {
    job.start(
        "prints",
        args,
        &[&[("WORD", "madeup-variable"), ("LANEWAY_REDACT", "WORD")], vars].concat(),
    )
}

/// The first process's own `main` prints before the harness has any say.
fn after_main(out: &str) -> &str {
    out.strip_prefix("main knows madeup-variable\n").unwrap()
}

#[track_caller]
fn assert_masked(text: &str) {
    MASKED.iter().for_each(|line| assert_has(text, line));
    assert!(!text.contains("madeup"), "{text}");
}

fn output_is_masked_and_stored_and_shown_only_on_a_failure() {
    let job = Job::new();
    let passed = start(&job, &[], &[]).end().exits(0).says("prints/output.log");
    assert!(!after_main(&passed.out).contains("knows") && !passed.err.contains("knows"));
    assert_masked(after_main(&start(&job, &["--show-output"], &[]).end().exits(0).out));
    assert_masked(after_main(&start(&job, &[], &[("BREAK", "a")]).end().exits(101).out));
    FILES.iter().for_each(|file| assert_masked(&read(job.path(FOLDER).join(file))));
    assert_eq!(read(job.path(FOLDER).join("earlier/1/output.log")).lines().count(), 6);
}

fn no_capture_shows_it_at_once_on_its_own_stream() {
    for (args, var) in [(&["--no-capture"][..], "0"), (&["--nocapture"], "0"), (&[], "1")] {
        let job = Job::new();
        let vars = [("TROUBLE", "waits"), ("BREAK", "a"), ("RUST_TEST_NOCAPTURE", var)];
        let mut running = start(&job, args, &vars);
        running.await_stderr("err knows ***");
        let ended = running.end().exits(101);
        assert_eq!(
            (ended.out.matches("out knows ***").count(), ended.out.matches("err knows").count()),
            (2, 0)
        );
        assert_masked(&read(job.path(FOLDER).join("output.log")));
    }
}

fn what_a_crash_leaves_is_masked_too() {
    let job = Job::new();
    let ended = start(&job, &[], &[("TROUBLE", "exits")]).end().exits(101).says("unfinished ***");
    assert_masked(after_main(&ended.out));
    for file in FILES.iter().filter(|file| **file != "events.jsonl") {
        assert_masked(&read(job.path(FOLDER).join(file)));
    }
}

fn a_flood_takes_bounded_room_and_keeps_its_end() {
    let job = Job::new();
    let mut running =
        start(&job, &[], &[("TROUBLE", "floods"), ("LANEWAY_FILTER", "a"), ("BREAK", "a")]);
    job.await_trace("flooded");
    let status = read(format!("/proc/{}/status", running.child().id()));
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim().trim_end_matches(" kB").parse::<u32>().unwrap() < 50_000, "{peak}");
    let ended = running.end().exits(101).says("the very end\n");
    assert!(ended.out.len() < 100_000);

    let stored = read(job.path(FOLDER).join("output.log"));
    assert!(stored.len() <= 32 << 20 && stored.ends_with("the very end\n"));
    assert_masked(&stored[..1000]);
    assert!(fs::metadata(job.path(FOLDER).join("report.html")).unwrap().len() < 1 << 20);
}

fn output_stays_text_in_each_file() {
    let job = Job::new();
    let ended = start(&job, &[], &[("TROUBLE", "marks up"), ("BREAK", "a")]).end().exits(101);
    for text in [
        ended.out,
        read(job.path(FOLDER).join("junit.xml")),
        read(job.path(FOLDER).join("report.html")),
    ] {
        assert_has(&text, r"\u{1b}[2J\u{0}");
        assert!(
            !text.contains('\x1b') && (!text.starts_with('<') || !text.contains("</pre><script>"))
        );
    }
}

fn a_merge_has_the_output_of_the_shards_that_failed() {
    let job = Job::new();
    for shard in ["1/2", "2/2"] {
        start(&job, &[], &[("LANEWAY_SHARD", shard), ("LANEWAY_SPLIT", "count"), ("BREAK", "b")])
            .end();
    }
    let shards =
        Report::find(job.path("reports")).unwrap().into_iter().map(|it| Report::load(it).unwrap());
    let merged = Report::merge(shards).unwrap();
    assert!(
        merged.output().starts_with("[shard 2]\nmain knows")
            && merged.output().lines().count() == 5
    );
}

fn logs_are_captured_unless_the_test_has_a_subscriber() {
    let logs = |vars: Vars<'_>| {
        let job = Job::new();
        start(&job, &[], &[&[("BREAK", "a")], vars].concat()).end().exits(101);
        let report = Report::load(job.path(FOLDER)).unwrap();
        let lines = report.lanes().iter().flat_map(|lane| lane.logs());
        (lines.map(|line| line.text()).collect::<Vec<_>>().join(", "), report)
    };
    assert_eq!(logs(&[]).0, "a task's news");
    assert_eq!(logs(&[("RUST_LOG", "ci=debug")]).0, "a detail, a task's news");
    assert_eq!(logs(&[("RUST_LOG", "warn")]).0, "");
    assert_has(logs(&[("RUST_LOG", "ci=loud")]).1.failure().unwrap().message(), "RUST_LOG is");
    let (captured, report) = logs(&[("TROUBLE", "subscribes")]);
    assert!(captured.is_empty() && report.output().contains("a task's news"));
}

fn progress_is_on_unless_it_is_quiet() {
    let has_progress =
        |args| start(&Job::new(), args, &[]).end().exits(0).err.contains("started: 2 lanes");
    assert_eq!((has_progress(&[]), has_progress(&["--quiet"])), (true, false));
}

fn a_reader_that_stalls_costs_no_masking_and_no_report() {
    for (trouble, signals) in
        [("fills", &[][..]), ("fills,blocks", &["TERM", "TERM"]), ("fills,waits", &["KILL"])]
    {
        let job = Job::new();
        let mut running = start(&job, &["--no-capture"], &[("TROUBLE", trouble)]);
        until("both lanes", || job.traced("printed") == 2);
        until("the output", || {
            fs::read_to_string(job.path(FOLDER).join("output.log"))
                .is_ok_and(|it| it.matches("err knows").count() == 2)
        });
        for signal in signals {
            running.signal(signal);
            // Signals that are closer count as one.
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        until("the reports", || job.path(FOLDER).join("junit.xml").exists());
        running.end();
        assert_masked(&read(job.path(FOLDER).join("output.log")));
        assert!(Report::load(job.path(FOLDER)).unwrap().output().ends_with("knows ***\n"));
    }
}

fn a_run_that_never_starts_has_its_secrets_masked() {
    let ended = start(&Job::new(), &[], &[("RUST_LOG", "ci=loud")])
        .end()
        .exits(101)
        .says("builder knows ***");
    assert!(!after_main(&ended.out).contains("madeup"));
}

fn an_unfinished_line_spoils_no_event() {
    let ended =
        start(&Job::new(), &["--format=json", "--nocapture"], &[("TROUBLE", "exits")]).end();
    ended.exits(101).says("***\n{ \"type\": \"test\", \"event\": \"failed\"");
}
