//! What it costs to say what is different about the lanes that failed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use laneway::{Limits, Plan, Report};

use crate::common::table::{self, Table};
use crate::common::{child, contender};
use crate::{LIMITS, memory};

/// Of each of four lanes.
const LOG_BYTES: usize = 100_000_000;
const CAUSE: &str = "cannot renew the lease";

pub fn measure() -> Result<()> {
    let table = Table::new(
        "Comparing a log of 100 MB with those of three lanes that passed",
        &["time", "MB/s", "peak"],
    );
    for (label, has_noise) in
        [("a server's log", false), ("random words, so that no two lines are alike", true)]
    {
        let dir = tempfile::tempdir()?;
        record_logs(dir.path(), has_noise)?;
        let outcome =
            &child::interleave(&[vec!["sample-logs", &dir.path().to_string_lossy()]], LIMITS)?[0];
        let speed = |seconds| format!("{:.0}", 4.0 * LOG_BYTES as f64 / 1e6 / seconds);
        table.row(
            label,
            [
                table::cell(outcome, 0, table::time),
                table::cell(outcome, 0, speed),
                table::cell(outcome, 1, table::mebibytes),
            ],
        );
    }
    let table = Table::new(
        "The summary, page and JUnit of 10,000 failures among 20,000 lanes",
        &["with", "without", "ratio"],
    );
    let outcome = &child::interleave(&[vec!["sample-failures"]], LIMITS)?[0];
    let ratio = table::cell(outcome, 2, |ratio| format!("{ratio:.2}"));
    table.row(
        "each with a state and a log",
        [table::cell(outcome, 0, table::time), table::cell(outcome, 1, table::time), ratio],
    );
    Ok(())
}

fn record_logs(folder: &Path, has_noise: bool) -> Result<()> {
    let mut plan = Plan::<u64>::builder("logs");
    plan.step("serve", async move |cx| {
        let log = cx.temp_dir().await?.join("server.log");
        write_log(&log, *cx.target(), has_noise)?;
        cx.attach_file("server.log", log).await?;
        laneway::ensure!(*cx.target() != 0);
        Ok(())
    });
    let run =
        plan.build()?.run(0..4).report_dir(folder).limits(Limits::new().artifact_bytes(usize::MAX));
    drop(contender::drive(&contender::runtime(), run.into_future()));
    Ok(())
}

/// Lane 0 has the cause in the middle of its log.
fn write_log(path: &Path, lane: u64, has_noise: bool) -> std::io::Result<()> {
    let (mut out, mut dice) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(lane));
    let (mut written, mut lacks_cause) = (0, lane == 0);
    while written < LOG_BYTES {
        let (time, id) = (dice.u32(..1_000_000), dice.u64(..));
        let mut word = || String::from_iter((0..6).map(|_| dice.lowercase()));
        let message = match id % 4 {
            _ if lacks_cause && written > LOG_BYTES / 2 => {
                lacks_cause = false;
                format!("ERROR {CAUSE} {id:x}")
            }
            _ if has_noise => format!("INFO {}", [(); 8].map(|()| word()).join(" ")),
            0 => format!("INFO http: GET /api/v1/pods/web-{id:x} status=200 took={}ms", time % 90),
            1 => format!("DEBUG raft: applied entry index={id} term=7 for user {}", word()),
            2 => format!(
                "WARN store: slow request of {} bytes from 10.0.{}.4:5123",
                time,
                time % 250
            ),
            _ => format!(
                r#"INFO {{"caller":"mvcc/index.go:214","msg":"compacted the tree","revision":{id}}}"#
            ),
        };
        let line = format!("2026-01-02T03:04:05.{time:06}Z {message}\n");
        written += line.len();
        out.write_all(line.as_bytes())?;
    }
    out.flush()
}

pub fn sample_logs(folder: &Path) -> Result<()> {
    let (report, start) = (Report::load(folder)?, Instant::now());
    let (summary, peak) = memory::peak_during(|| report.to_string())?;
    ensure!(summary.contains(CAUSE), "the cause is missing:\n{summary}");
    child::answer(&[start.elapsed().as_secs_f64(), peak]);
    Ok(())
}

/// A report works its differences out once, so writing its outputs again gives their time without that.
pub fn sample_failures() -> Result<()> {
    let mut plan = Plan::<u32>::builder("pools");
    plan.labels(|lane| [format!("zone-{}", lane % 8)]);
    plan.state("pool", async |cx| {
        Ok(serde_json::json!({ "ready": cx.target() % 2, "id": cx.target() }))
    });
    (1..5).for_each(|step| _ = plan.step(step.to_string(), async |_| Ok(())));
    plan.step("check", async |cx| {
        cx.attach("app.log", format!("{} served\n", cx.target()).repeat(50));
        laneway::ensure!(cx.target() % 2 == 0, "not ready");
        Ok(())
    });
    let dir = tempfile::tempdir()?;
    let report =
        contender::drive(&contender::runtime(), plan.build()?.run(0..20_000).into_future());
    let write = |report: &Report| {
        let start = Instant::now();
        ensure!(report.to_string().contains("differs from"), "{report}");
        report.write_html(dir.path().join("report.html"))?;
        report.write_junit(dir.path().join("junit.xml"))?;
        Ok(start.elapsed().as_secs_f64())
    };
    write(&report.clone())?;
    let (with, without) = (write(&report)?, write(&report)?);
    child::answer(&[with, without, with / without]);
    Ok(())
}
