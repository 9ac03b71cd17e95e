//! Measures cases in turns, each turn in a fresh copy of this program.
//!
//! Taking turns spreads the machine's noise over all cases. A process for each turn keeps one
//! case's heap from helping or hurting the next, and lets a case that will not end be stopped.

use std::collections::BTreeMap;
use std::env;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const DEFAULT_ROUNDS: u32 = 15;

#[derive(Clone, Copy)]
pub struct Limits {
    /// A case that takes longer than this sits out some rounds.
    pub turn: Duration,
    /// A case that takes longer than this is stopped, and not tried again.
    pub cap: Duration,
}

/// What a case printed, or the text for its cell when it gave nothing.
pub type Outcome = Result<Turns, String>;

/// A case's figures, by the round that they are from. No case sits out the first.
#[derive(Clone, Default)]
pub struct Turns(BTreeMap<u32, Vec<f64>>);

impl Turns {
    pub fn median(&self, figure: usize) -> f64 {
        quantile(self.0.values().map(|turn| turn[figure]).collect(), 0.5)
    }

    /// The median of the ratios within each round, which a machine that changes speed between
    /// rounds disturbs less than it does a ratio of medians.
    pub fn over(&self, base: &Self, figure: usize) -> f64 {
        let ratio = |(round, turn): (_, &Vec<f64>)| Some(turn[figure] / base.0.get(round)?[figure]);
        quantile(self.0.iter().filter_map(ratio).collect(), 0.5)
    }
}

/// Runs the cases round after round. A case is the arguments that make this program [`answer`].
pub fn interleave(cases: &[Vec<&str>], limits: Limits) -> Result<Vec<Outcome>> {
    let rounds = match env::var("BENCH_ROUNDS") {
        Ok(text) => text
            .parse()
            .ok()
            .filter(|&rounds| rounds > 0)
            .context("BENCH_ROUNDS is not a positive number")?,
        Err(_) => DEFAULT_ROUNDS,
    };
    let mut histories = vec![(Duration::ZERO, Ok(Turns::default())); cases.len()];
    for round in 0..rounds {
        for (case, (spent, history)) in cases.iter().zip(&mut histories) {
            let Ok(turns) = history else { continue };
            if *spent > limits.turn * round {
                continue;
            }
            let started = Instant::now();
            match take_turn(case, limits.cap)? {
                Ok(figures) => drop(turns.0.insert(round, figures)),
                Err(why) => *history = Err(why),
            }
            *spent += started.elapsed();
        }
    }
    Ok(histories.into_iter().map(|(_, history)| history).collect())
}

fn take_turn(case: &[&str], cap: Duration) -> Result<Result<Vec<f64>, String>> {
    let mut child = Command::new(env::current_exe()?)
        .args(case)
        .stdout(Stdio::piped())
        // Progress would spoil the tables.
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start a copy of this benchmark")?;
    let deadline = Instant::now() + cap;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            child.kill()?;
            child.wait()?;
            return Ok(Err(format!("over {} s", cap.as_secs())));
        }
        thread::sleep(Duration::from_millis(20));
    }
    let output = child.wait_with_output()?;
    if !output.status.success() {
        eprintln!("'{}' ended with {}", case.join(" "), output.status);
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        return Ok(Err("failed".into()));
    }
    let figures = str::from_utf8(&output.stdout)?.split_whitespace().map(str::parse);
    Ok(Ok(figures.collect::<Result<_, _>>()?))
}

/// Hands a turn's figures to the process that asked for them.
pub fn answer(figures: &[f64]) {
    for figure in figures {
        println!("{figure}");
    }
}

/// The value with this share of the others below it, interpolated between two neighbours.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() - 1) as f64 * share;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
