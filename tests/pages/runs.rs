//! Runs to render, and their rendered files.

use std::fs;
use std::path::Path;
use std::time::Duration;

use laneway::{Cx, Monitor, Plan, Report, Retry, Run, StepError, StepResult, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

/// Markup, terminal escapes, and characters that XML forbids.
pub const HOSTILE: &str = "</script><!--<img src=x onerror=\"document.title='owned'\"> ]]> &amp; \
    \0\x1b[31m\u{202e}\u{ffff}\t[[ATTACHMENT|secret]]";

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn html(report: &Report) -> String {
    written(|file| report.write_html(file))
}

pub fn junit(report: &Report) -> String {
    written(|file| report.write_junit(file))
}

fn written(write: impl FnOnce(&Path) -> std::io::Result<()>) -> String {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("file");
    write(&file).unwrap();
    fs::read_to_string(file).unwrap()
}

/// The report as it loads once its stored form has been edited.
pub fn edited(report: &Report, edit: impl FnOnce(&mut Value)) -> Report {
    let mut stored = serde_json::to_value(report).unwrap();
    edit(&mut stored);
    serde_json::from_value(stored).unwrap()
}

async fn scale(cx: &Cx<u64>, nodes: u64, is_stuck: bool) -> StepResult {
    let ready_at = Instant::now() + secs(150 + cx.target() * 37 % 110);
    cx.note(format!("asked for {nodes} nodes"));
    let ready = async || {
        ensure!(!is_stuck && Instant::now() >= ready_at, "{} of {nodes} ready", nodes - 1);
        Ok(())
    };
    Ok(cx.wait("nodes to be ready", secs(420)).every(secs(10)).eventually(ready).await?)
}

/// Eight pools, with one of everything: 2 is flaky, 3 and 6 time out, 4 skips a step, 5 has an
/// outage, and the cleanup of 6 fails too.
pub fn pools() -> Run {
    let mut plan = Plan::<u64>::builder("scale pools");
    plan.step("read size", async |cx| {
        sleep(secs(70)).await;
        cx.defer("restore size", async |cx| {
            sleep(secs(110)).await;
            ensure!(*cx.target() != 6, "409 Conflict: an operation is in progress");
            Ok(())
        });
        if *cx.target() == 5 {
            let start = Instant::now();
            let monitor = Monitor::new("ingress").every(secs(10)).outage_budget(secs(120));
            cx.monitor(monitor, async move |_| {
                ensure!(!(400..460).contains(&start.elapsed().as_secs()), "503 from the ingress");
                Ok(())
            });
        }
        Ok(())
    });
    plan.step("scale up", async |cx| {
        if (*cx.target(), cx.attempt()) == (2, 1) {
            sleep(secs(40)).await;
            bail!("429 Too Many Requests");
        }
        let stuck = matches!(cx.target(), 3 | 6);
        scale(&cx, 4, stuck)
            .await
            .map_err(|error| if stuck { StepError::fatal(error) } else { error })
    })
    .concurrency(6)
    .retry(Retry::attempts(3).fixed(secs(60)));
    plan.step("scale down", async |cx| {
        cx.mark("draining");
        scale(&cx, 3, false).await
    });
    plan.step("scale to zero", async |cx| {
        sleep(secs(130)).await;
        if *cx.target() == 4 { Err(StepError::skip_step("a system pool")) } else { Ok(()) }
    });
    plan.snapshot("pool", async |cx, _| {
        sleep(secs(25)).await;
        let pool = json!({ "name": cx.lane().name(), "ready": 3, "desired": 4, "uid": u64::MAX });
        cx.attach("pool.json", pool.to_string());
        cx.attach("events.log", "Warning FailedCreate quota exceeded for 'cores'\n");
        Ok(())
    });
    let lanes = (1..=8).map(|pool| (format!("pool-{pool}"), pool));
    Run::new("nightly").seed(7).named_lanes(&plan.build().unwrap(), lanes)
}

/// What `pools` leaves in `dir` if the process dies while the failed lanes are cleaning up.
pub async fn killed(dir: &Path) -> Report {
    let _ = pools().report_dir(dir).await;
    fs::remove_file(dir.join("report.json")).unwrap();
    let journal = fs::read_to_string(dir.join("events.jsonl")).unwrap();
    let cut = journal.find(&secs(625).as_nanos().to_string()).unwrap();
    fs::write(dir.join("events.jsonl"), &journal[..cut]).unwrap();
    Report::load(dir).unwrap()
}

/// Lanes of eight steps, of which every `nth` fails at the fifth.
pub fn many(lanes: u64, nth: u64) -> Run {
    let mut plan = Plan::<u64>::builder("fleet");
    for step in 1..=8 {
        plan.step(format!("step {step}"), async move |cx| {
            let host = *cx.target();
            sleep(secs(1 + (host * 7 + step * 3) % 5)).await;
            ensure!(step != 5 || host % nth != 0, "host {host} refused the connection");
            Ok(())
        });
    }
    let lanes = (1..=lanes).map(|host| (format!("host-{host}"), host));
    Run::new("fleet").named_lanes(&plan.build().unwrap(), lanes)
}

/// `HOSTILE` wherever a user can put text.
pub fn hostile() -> Run {
    let mut plan = Plan::<u8>::builder(HOSTILE);
    plan.step(HOSTILE, async |cx| -> StepResult {
        cx.note(HOSTILE);
        cx.mark(HOSTILE);
        cx.attach(HOSTILE, HOSTILE.replace('\0', ""));
        cx.attach_json("hostile.json", &json!({ HOSTILE: HOSTILE }))?;
        cx.defer(HOSTILE, async |_| bail!("{HOSTILE}"));
        Err(StepError::from(HOSTILE).context(HOSTILE))
    });
    plan.snapshot(HOSTILE, async |_, _| bail!("{HOSTILE}"));
    Run::new(HOSTILE).named_lanes(&plan.build().unwrap(), [(HOSTILE, 0), ("__proto__", 1)])
}

/// Lanes that each attach `bytes` of text and fail, the last lane first.
pub fn bulky(lanes: u64, bytes: usize) -> Run {
    let mut plan = Plan::<u64>::builder("bulk");
    plan.step("dump", async move |cx| -> StepResult {
        let lane = cx.target();
        sleep(secs(lanes - lane)).await;
        cx.attach("dump.txt", format!("dump of {lane}. {}", "x".repeat(bytes)));
        cx.note("n".repeat(bytes));
        bail!("lane {lane} broke. {}", "m".repeat(bytes))
    });
    plan.build().unwrap().run(0..lanes)
}

/// `pools`, with a captured log line in the lane that fails first.
pub async fn logged() -> Report {
    edited(&pools().await, |stored| {
        let lane = &mut stored["lanes"][2];
        let by = lane["failures"][0]["by"].clone();
        lane["logs"] = json!([
            { "at_ns": 80e9 as u64, "by": by, "level": "WARN", "target": "cloud", "text": "slow reply" }
        ]);
    })
}
