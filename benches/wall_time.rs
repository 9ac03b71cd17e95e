//! How much longer a test takes than it would at best: in waits, in the order of its lanes, and in commands.

use std::hint::black_box;
use std::time::{Duration, Instant};

use laneway::{Plan, Report, Run};
use tokio::process::Command;
use tokio::runtime::{Builder, Runtime};

fn main() {
    let paused = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    paused.block_on(waits());
    paused.block_on(order());
    commands(&Runtime::new().unwrap());
}

/// The time at that share of the way from `least` to `most` seconds, on a logarithmic scale.
fn between(least: f64, most: f64, share: f64) -> Duration {
    Duration::from_secs_f64(least * (most / least).powf(share))
}

fn total(report: &Report) -> f64 {
    report.assert_passed();
    report.lanes().iter().map(|lane| lane.duration().as_secs_f64()).sum()
}

async fn waits() {
    let mut plan = Plan::<Duration>::builder("waits");
    plan.step("wait", async |cx| {
        let (ready, mut probes) = (tokio::time::Instant::now() + *cx.target(), 0);
        let is_ready = || {
            probes += 1;
            std::future::ready(Ok(tokio::time::Instant::now() >= ready))
        };
        cx.wait("the target", Duration::from_secs(60)).until(is_ready).await?;
        cx.note(probes.to_string());
        Ok(())
    });
    let targets: Vec<_> =
        (0..=1000).map(|at| between(0.05, 20.0, f64::from(at) / 1000.0)).collect();
    let lanes = targets.iter().enumerate().map(|(at, ready)| (at.to_string(), *ready));
    let report = Run::new("waits").named_lanes(&plan.build().unwrap(), lanes).await;
    let ratio = total(&report) / targets.iter().sum::<Duration>().as_secs_f64();
    let probes = report.lanes()[1000].notes()[0].text();
    println!("Default waits: {ratio:.3} times the best, with {probes} probes for 20 s");
}

async fn order() {
    const SLOTS: usize = 8;
    let mut plan = Plan::<Duration>::builder("order");
    plan.step("work", async |cx| {
        tokio::time::sleep(*cx.target()).await;
        Ok(())
    });
    let (plan, mut ratios) = (plan.build().unwrap(), [const { Vec::new() }; 2]);
    for seed in 0..100 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let lanes: Vec<_> =
            (0..48).map(|at| (at.to_string(), between(10.0, 900.0, dice.f64()))).collect();
        let run = || Run::new("order").named_lanes(&plan, lanes.clone()).concurrency(SLOTS);
        let given = run().await;
        let sorted = run().longest_first_by(&given).await;
        let longest = lanes.iter().map(|it| it.1.as_secs_f64()).fold(0.0, f64::max);
        let best = longest.max(total(&sorted) / SLOTS as f64);
        for (report, ratios) in [given, sorted].iter().zip(&mut ratios) {
            ratios.push(report.duration().as_secs_f64() / best);
        }
    }
    for (name, ratios) in ["as given", "longest first"].iter().zip(ratios) {
        let (mean, worst) =
            (ratios.iter().sum::<f64>() / 100.0, ratios.iter().copied().fold(0.0, f64::max));
        println!("48 lanes, {name}: {mean:.3} times the best on average, and {worst:.3} at worst");
    }
}

fn commands(runtime: &Runtime) {
    for (lanes, name) in [(1, "one after another"), (8, "in 8 lanes")] {
        let round = |_| [true, false].map(|is_plain| runtime.block_on(seconds(lanes, is_plain)));
        let mut rounds: Vec<_> = (0..5).map(round).collect();
        rounds.sort_by(|one, other| (one[1] / one[0]).total_cmp(&(other[1] / other[0])));
        let [plain, own] = rounds[2];
        println!(
            "1,000 commands, {name}: {own:.2} s, or {:.2} times tokio's {plain:.2} s",
            own / plain
        );
    }
}

/// The time of a recorded run of 1,000 commands, through tokio's `output` or through `cx.exec`.
async fn seconds(lanes: u32, is_plain: bool) -> f64 {
    let (folder, mut plan) = (tempfile::tempdir().unwrap(), Plan::<u32>::builder("commands"));
    plan.step("run", async move |cx| {
        for _ in 0..1000 / lanes {
            let mut echo = Command::new("/bin/echo");
            match is_plain {
                true => _ = black_box(echo.output().await?),
                false => _ = black_box(cx.exec(&mut echo).await?),
            }
        }
        Ok(())
    });
    let start = Instant::now();
    plan.build().unwrap().run(0..lanes).report_dir(folder.path()).await.assert_passed();
    start.elapsed().as_secs_f64()
}
