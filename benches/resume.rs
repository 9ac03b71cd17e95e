//! What going on from a failure costs. This binary also times itself as a suite.

use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use laneway::harness::{self, Test};
use laneway::{Cx, Plan, Resource, Run, StepResult, ensure};
use serde::{Deserialize, Serialize};

const ROUNDS: usize = 15;
const LANES: u32 = 10_000;

fn main() {
    if env::var_os("STARTED").is_some() {
        harness::main([Test::new("suite", suite)]);
    }
    let waits = (0..ROUNDS).map(|_| until_the_failed_step()).collect();
    println!("From the start of a test binary to its failed step: {:.1} ms\n", median(waits));

    println!("| {LANES} lanes | Recorded | Saved too | Restored | Restored / recorded |");
    println!("|---|--:|--:|--:|--:|");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (name, has_resource) in [("saved outputs", false), ("and a resource each", true)] {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| runtime.block_on(round(has_resource))).collect();
        let [recorded, saved, restored] =
            [0, 1, 2].map(|column| median(rounds.iter().map(|it| it[column]).collect()));
        let ratio = median(rounds.iter().map(|it| it[2] / it[0]).collect());
        println!("| {name} | {recorded:.0} ms | {saved:.0} ms | {restored:.0} ms | {ratio:.2} |");
    }
}

fn median(mut all: Vec<f64>) -> f64 {
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

fn milliseconds_since_1970() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1e3
}

/// A shared setup and a lane, each with a folder and a server. The last step passes once it is mended.
async fn suite() -> StepResult<Run> {
    async fn start<T: Send + Sync + 'static>(cx: Cx<T>) -> StepResult {
        let mut server = tokio::process::Command::new("sleep");
        cx.process("server", server.arg("600").current_dir(cx.temp_dir().await?)).await.map(drop)
    }
    let (mut setup, mut plan) = (Plan::<()>::builder("hub"), Plan::<u32>::builder("plan"));
    setup.step("start", start);
    plan.step("start", start);
    plan.step("last", async |_| {
        let waited = milliseconds_since_1970() - env::var("STARTED")?.parse::<f64>()?;
        Ok(fs::write(env::var("MENDED")?, waited.to_string())?)
    });
    Ok(plan.build()?.run([1]).shared_setup(&setup.build()?))
}

fn until_the_failed_step() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let figure = folder.path().join("figure");
    for is_mended in [false, true] {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("--resume").env("LANEWAY_REPORT_DIR", folder.path().join("reports"));
        command.envs(is_mended.then_some(("MENDED", &figure)));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let status = command.env("STARTED", milliseconds_since_1970().to_string()).status();
        assert_eq!(status.unwrap().success(), is_mended);
    }
    fs::read_to_string(figure).unwrap().parse().unwrap()
}

#[derive(Serialize, Deserialize)]
struct Disk(u32);

impl Resource for Disk {
    const KIND: &'static str = "disk";

    async fn remove(self, _: Cx<()>) -> StepResult {
        Ok(())
    }
}

/// Times a recorded run that passes, one that saves its steps and fails at the last, and its resume.
async fn round(has_resource: bool) -> [f64; 3] {
    let (folder, mut times) = (tempfile::tempdir().unwrap(), [0.0; 3]);
    for (turn, time) in times.iter_mut().enumerate() {
        let mut plan = Plan::<u32>::builder("plan");
        for step in 0..7 {
            let work = async move |cx: Cx<u32>| {
                if has_resource && step == 0 {
                    cx.defer_removal(Disk(*cx.target())).await?;
                }
                tokio::task::yield_now().await;
                Ok(*cx.target())
            };
            plan.step(step.to_string(), work).saved();
        }
        plan.step("last", async move |_| {
            ensure!(turn != 1);
            Ok(())
        });
        let run =
            plan.build().unwrap().run(0..LANES).report_dir(folder.path().join(turn.to_string()));
        let run =
            if turn == 0 { run } else { run.resume(folder.path().join("state")).sweeps::<Disk>() };
        let start = Instant::now();
        let report = run.await;
        *time = start.elapsed().as_secs_f64() * 1e3;
        assert_eq!((report.passed(), report.is_resumed()), (turn != 1, turn == 2));
    }
    times
}
