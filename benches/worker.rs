//! What a worker adds to a test. This binary times itself as a suite, with workers and without.

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use laneway::harness::{self, Test};
use laneway::{Plan, Run, StepResult};

const ROUNDS: usize = 21;

fn main() {
    if let Ok(tests) = env::var("TESTS") {
        harness::main((0..tests.parse().unwrap()).map(|n: u32| Test::new(format!("t{n}"), suite)));
    }
    println!("| Tests in one command | In one process | In workers | Added to each | Ratio |");
    println!("|--:|--:|--:|--:|--:|");
    for tests in [1, 20] {
        let round = |_| [true, false].map(|is_in_process| milliseconds(tests, is_in_process));
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let median = |figure: fn(&[f64; 2]) -> f64| {
            let mut all: Vec<_> = rounds.iter().map(figure).collect();
            all.sort_by(f64::total_cmp);
            all[ROUNDS / 2]
        };
        let (alone, watched) = (median(|it| it[0]), median(|it| it[1]));
        let (added, ratio) = (median(|it| it[1] - it[0]), median(|it| it[1] / it[0]));
        println!("| {tests} | {alone:.1} ms | {watched:.1} ms | {added:.1} ms | {ratio:.2} |");
    }
}

async fn suite() -> StepResult<Run> {
    let mut plan = Plan::<u32>::builder("plan");
    plan.step("print", async |cx| {
        println!("lane {}", cx.target());
        Ok(())
    });
    Ok(plan.build()?.run([1]))
}

/// The time for each of so many tests, one after another.
fn milliseconds(tests: u32, is_in_process: bool) -> f64 {
    let reports = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("--test-threads=1").args(is_in_process.then_some("--force-run-in-process"));
    command.env("TESTS", tests.to_string()).env("LANEWAY_REPORT_DIR", reports.path());
    let start = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    let time = start.elapsed().as_secs_f64() * 1e3 / f64::from(tests);
    assert_eq!(
        fs::read_dir(reports.path().join("benches-worker")).unwrap().count(),
        tests as usize
    );
    time
}
