//! The table of contenders' times, as multiples of a bare `JoinSet`'s.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::child::{self, Limits, Outcome};
use super::contender::{self, BARE, Contender, LANEWAY};
use super::table::{self, Table};
use super::workload::{STANDARD, Workload};

const LIMITS: Limits = Limits { turn: Duration::from_millis(350), cap: Duration::from_secs(6) };

/// A turn repeats its run for this long.
const TURN: Duration = Duration::from_millis(80);

/// A first run that takes this long is the sample, since warming up would change little.
const SLOW: Duration = Duration::from_secs(1);

/// Prints the table. Each word of `filter` is laneway's rival, a workload, or the start of some.
pub fn print(rivals: &[Contender], filter: &[&str]) -> Result<()> {
    let is_contender = |word: &&str| [BARE, LANEWAY].iter().chain(rivals).any(|c| c.name == *word);
    let (named, workloads): (Vec<_>, Vec<_>) = filter.iter().copied().partition(is_contender);
    let rivals: Vec<_> = rivals
        .iter()
        .map(|rival| rival.name)
        .filter(|name| named.is_empty() || named.contains(name))
        .collect();
    let workloads = select(&workloads)?;

    let names = [&[BARE.name, LANEWAY.name], rivals.as_slice()].concat();
    let table = Table::new(
        "Time of a bare JoinSet, and the others' as multiples of it (medians of interleaved runs)",
        &[names.as_slice(), &["laneway / best rival"]].concat(),
    );
    for workload in workloads {
        let cases: Vec<_> = names.iter().map(|name| vec!["sample", name, workload]).collect();
        let times = child::interleave(&cases, LIMITS)?;
        let (bare, laneway) = (&times[0], &times[1]);
        let best = times[2..].iter().flatten().min_by(|a, b| a.median(0).total_cmp(&b.median(0)));
        let best: Outcome = best.cloned().ok_or_else(|| "none".into());

        let mut cells = vec![table::cell(bare, 0, table::time)];
        cells.extend(times[1..].iter().map(|time| table::ratio(time, bare, 0)));
        cells.push(table::ratio(laneway, &best, 0));
        table.row(workload, cells);
    }
    Ok(())
}

fn select<'a>(words: &[&'a str]) -> Result<Vec<&'a str>> {
    if words.is_empty() {
        return Ok(STANDARD.into());
    }
    let mut selected = Vec::new();
    for &word in words {
        let before = selected.len();
        selected.extend(STANDARD.into_iter().filter(|name| name.starts_with(word)));
        if selected.len() == before {
            Workload::parse(&[word])?;
            selected.push(word);
        }
    }
    Ok(selected)
}

/// Takes one turn at the contender and workload in `words`, and answers with its median time.
pub fn sample(known: &[Contender], words: &[&str]) -> Result<()> {
    let (contender, workload) = Contender::parse(known, words)?;
    let runtime = contender::runtime();
    let first = contender.time(&runtime, workload);
    let mut times = Vec::new();
    if first > SLOW {
        times.push(first.as_secs_f64());
    } else {
        let started = Instant::now();
        while times.is_empty() || started.elapsed() < TURN {
            times.push(contender.time(&runtime, workload).as_secs_f64());
        }
    }
    child::answer(&[child::quantile(times, 0.5)]);
    Ok(())
}

/// Runs the contender and workload in `words` a single time, as a profiler wants it.
pub fn once(known: &[Contender], words: &[&str]) -> Result<()> {
    let (contender, workload) = Contender::parse(known, words)?;
    let took = contender.time(&contender::runtime(), workload);
    println!("{}", table::time(took.as_secs_f64()));
    Ok(())
}
