//! The speed and peak memory of attaching a large log, with secrets and without.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use laneway::{Limits, Plan, Run};

use crate::common::table::{self, Table};
use crate::common::{child, contender};
use crate::{LIMITS, memory};

const LOG_BYTES: usize = 1_000_000_000;
const BY_HAND: &str = "by-hand";

pub fn large_log() -> Result<()> {
    let table = Table::new(
        "Attaching the whole of a log of 1 GB, in which one line in 1,000 has a secret",
        &["CPU time", "MB/s", "/ by hand", "peak"],
    );
    let dir = tempfile::tempdir()?;
    let log = dir.path().join("server.log");
    write_log(&log)?;
    let log = log.to_str().context("the temporary folder's path is not UTF-8")?;
    let rows = [
        ("read and write, by hand", BY_HAND, "0"),
        ("no secret", "0", "0"),
        ("100 secrets of 32 bytes", "100", "32"),
        ("100 secrets of 1,000 bytes", "100", "1000"),
    ];
    let cases = rows.map(|(_, count, length)| vec!["sample-attach", log, count, length]);
    let outcomes = child::interleave(&cases, LIMITS)?;
    for ((label, ..), outcome) in rows.iter().zip(&outcomes) {
        let cells = [
            table::cell(outcome, 0, table::time),
            table::cell(outcome, 0, |seconds| format!("{:.0}", LOG_BYTES as f64 / 1e6 / seconds)),
            table::ratio(outcome, &outcomes[0], 0),
            table::cell(outcome, 1, table::mebibytes),
        ];
        table.row(label, cells);
    }
    Ok(())
}

/// Answers with the processor's time and the process's peak.
pub fn sample(log: &Path, count: &str, length: &str) -> Result<()> {
    let out = tempfile::tempdir_in(log.parent().context("the log has no folder")?)?;
    let runtime = contender::runtime();
    let (outcome, peak) = memory::peak_during(|| {
        if count == BY_HAND {
            return Ok(copy_by_hand(log, &out.path().join("copy"))?);
        }
        let (count, length): (u64, usize) = (count.parse()?, length.parse()?);
        let mut plan = Plan::<PathBuf>::builder("attach");
        plan.step("attach", async |cx| cx.attach_file("server.log", cx.target()).await);
        let run = Run::new("attach").named_lanes(&plan.build()?, [("lane", log.to_owned())]);
        let run = run.report_dir(out.path()).limits(Limits::new().artifact_bytes(usize::MAX));
        let run = (0..count).map(|number| secret(number, length)).fold(run, Run::redact);
        let report = contender::drive(&runtime, run.into_future()).into_result().map(drop);
        anyhow::Ok(report?)
    })?;
    let took = memory::cpu_seconds()?;
    outcome?;
    ensure!(fs::read_dir(&out)?.next().is_some(), "nothing was written");
    child::answer(&[took, peak]);
    Ok(())
}

fn copy_by_hand(from: &Path, to: &Path) -> io::Result<()> {
    let (mut from, mut to, mut buffer) = (File::open(from)?, File::create(to)?, vec![0; 128 << 10]);
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn write_log(path: &Path) -> io::Result<()> {
    let (mut out, mut written) = (BufWriter::new(File::create(path)?), 0);
    for number in 0.. {
        let (id, took) = (mix(number), number % 977);
        let user = match number % 1000 {
            0 => secret(number / 1000 % 100, 32),
            _ => "system:node".to_owned(),
        };
        let line = format!(
            "{{\"level\":\"info\",\"msg\":\"GET /api/v1/pods/{id:x}\",\"user\":\"{user}\",\"took_ms\":{took}}}\n"
        );
        out.write_all(line.as_bytes())?;
        written += line.len();
        if written >= LOG_BYTES {
            break;
        }
    }
    out.flush()
}

/// Random letters, digits and punctuation. A longer secret starts with the shorter one.
fn secret(number: u64, length: usize) -> String {
    let bytes = (0..).flat_map(|part: u64| mix(number << 32 | part).to_le_bytes());
    BASE64_STANDARD.encode(Vec::from_iter(bytes.take(length)))[..length].to_owned()
}

fn mix(number: u64) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(number)
}
