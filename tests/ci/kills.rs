//! A whole suite, killed at random moments, and then swept or run again.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use fastrand::Rng;
use laneway::harness::{self, Test};
use laneway::{Cx, Plan, Resource, Run, StepResult};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::fixtures::trace;
use crate::support::{Job, Running, number_or, until};

tests![
    one_sweep_leaves_nothing_of_a_suite_that_is_killed_at_any_moment,
    no_kill_gives_a_pass_and_the_next_run_leaves_nothing
];

/// How many runs share a report folder, so that some kills come while one displaces another.
const RUNS_A_FOLDER: usize = 10;

/// It cannot be removed before those inside it, so a sweep in the wrong order fails.
#[derive(Serialize, Deserialize)]
struct Folder(PathBuf);

impl Resource for Folder {
    const KIND: &'static str = "folder";

    async fn remove(self, _: Cx<()>) -> StepResult {
        trace("removing");
        tokio::time::sleep(Duration::from_millis(2)).await;
        match fs::remove_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => Ok(result?),
        }
    }
}

/// Makes two folders, starts a server that has a child of its own, and runs a command.
async fn create<T: Send + Sync + 'static>(cx: &Cx<T>, folder: &str) -> StepResult {
    for folder in [folder.into(), PathBuf::from(folder).join("data")] {
        cx.defer_removal(Folder(folder.clone())).await?;
        fs::create_dir(folder)?;
    }
    cx.process("server", Command::new("sh").args(["-c", "sleep 600 & wait"])).await?;
    cx.exec(Command::new("sh").args(["-c", "sleep 600 >&- 2>&- & sleep 0.01"])).await?;
    Ok(())
}

async fn suite() -> StepResult<Run> {
    let mut setup = Plan::<()>::builder("hub");
    setup.step("create", async |cx| {
        // While this file is there, the run cannot end by itself.
        cx.defer("wait", async |_| {
            while fs::exists("hold")? {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Ok(())
        });
        create(&cx, "hub").await
    });

    let mut pool = Plan::<String>::builder("pool");
    pool.step("create", async |cx| create(&cx, cx.target()).await);
    let pool = pool.build()?;

    let mut cluster = Plan::<&str>::builder("cluster");
    cluster.step("create", async |cx| create(&cx, cx.target()).await);
    cluster.step("pools", async move |cx| {
        cx.run(pool.run(["a", "b"].map(|name| format!("{}/{name}", cx.target())))).await
    });
    let clusters = ["hub/east", "hub/west", "hub/north"];
    Ok(cluster.build()?.run(clusters).setup(&setup.build()?).concurrency(2))
}

pub fn fixture() {
    harness::main([Test::new("suite", suite).sweeps::<Folder>()])
}

/// Kills it at a random moment within `usual`, and says whether it was still running then.
fn kill(mut running: Running, usual: Duration, random: &mut Rng) -> bool {
    thread::sleep(usual.mul_f64(random.f64()));
    running.signal_group("KILL");
    running.end().code.is_none()
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// `KILLS` sets how many kills there are at least, and `SEED` their moments.
fn one_sweep_leaves_nothing_of_a_suite_that_is_killed_at_any_moment() {
    let (wanted, mut random) = (number_or("KILLS", 20), Rng::with_seed(number_or("SEED", 1)));
    let (mut kills, mut with_both, mut killed_sweeps) = (0, 0, 0);
    // What a kill interrupts also depends on the machine, so this goes on until enough were of use.
    while kills < wanted || with_both <= wanted / 4 || killed_sweeps <= wanted / 10 {
        assert!(kills < wanted + 200, "too few kills were of any use");
        let job = Job::new();
        let start = || job.start("killed", &[], &[]);
        let sweep = || job.start("killed", &[], &[("LANEWAY_SWEEP", "reports")]);
        let usual_run = timed(|| drop(start().end().exits(0)));
        let mut usual_sweep = Duration::ZERO;
        for round in 0..RUNS_A_FOLDER {
            kills += usize::from(kill(start(), usual_run, &mut random));
            with_both += usize::from(job.path("hub").exists() && !job.processes().is_empty());
            if round % 2 == 1 {
                killed_sweeps += usize::from(kill(sweep(), usual_sweep, &mut random));
            }
            let took = timed(|| drop(sweep().end().exits(0)));
            usual_sweep = if round % 2 == 0 { took } else { usual_sweep };
            assert_eq!((job.path("hub").exists(), job.processes()), (false, Vec::new()));

            let removals = job.traced("removing");
            sweep().end().exits(0).says("The sweep removed 0 resources.");
            assert_eq!(job.traced("removing"), removals);
        }
    }
    eprintln!("{kills} kills, {with_both} with processes and resources; {killed_sweeps} of sweeps");
}

/// The same variables apply.
fn no_kill_gives_a_pass_and_the_next_run_leaves_nothing() {
    let (wanted, mut random) = (number_or("KILLS", 21), Rng::with_seed(number_or("SEED", 1)));
    let (mut job, mut usual, mut with_leftovers) = (Job::new(), Duration::ZERO, 0);
    for round in 0..wanted {
        if round % RUNS_A_FOLDER == 0 {
            job = Job::new();
            usual = timed(|| drop(job.start("killed", &[], &[]).end().exits(0)));
        }
        fs::write(job.path("hold"), "").unwrap();
        let mut running = job.start("killed", &[], &[]);
        thread::sleep(usual.mul_f64(random.f64()));
        let are_both_killed = round % 3 == 2;
        match round % 3 {
            0 => running.kill_worker(),
            1 => running.signal("KILL"),
            _ => running.signal_group("KILL"),
        }
        fs::remove_file(job.path("hold")).unwrap();
        let ended = running.end();
        assert_eq!(ended.code, (round % 3 == 0).then_some(101), "{}{}", ended.out, ended.err);
        if !are_both_killed {
            until("the worker to go", || job.processes().is_empty());
            assert!(!job.path("hub").exists(), "{}{}", ended.out, ended.err);
        }
        with_leftovers += usize::from(job.path("hub").exists());

        let next = job.start("killed", &[], &[]).end().exits(0);
        assert!(!next.err.contains("Left behind"), "{}", next.err);
        assert_eq!((job.path("hub").exists(), job.processes()), (false, Vec::new()));
    }
    eprintln!("{wanted} kills, of which {with_leftovers} left something to the next run");
}
