//! Gives the two halves of the bytes to a lane that passes and one that fails, as a log and as JSON.
//! The summary must stay short, and safe for a terminal.
#![no_main]

use laneway::{Plan, Run, ensure};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (good, bad) = bytes.split_at(bytes.len() / 2);
    let mut plan = Plan::<Vec<u8>>::builder("plan");
    plan.state("state", async |cx| {
        Ok(serde_json::from_slice::<serde_json::Value>(&cx.target()[1..]).ok())
    });
    plan.step("step", async |cx| {
        cx.attach("server.log", cx.target()[1..].to_vec());
        ensure!(cx.target()[0] == 0);
        Ok(())
    });
    let lanes = [("good", [&[0], good].concat()), ("bad", [&[1], bad].concat())];
    let run = Run::new("run").named_lanes(&plan.build().unwrap(), lanes);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let report = runtime.block_on(async { run.await });

    let summary = report.to_string();
    assert!(!summary.contains('\x1b') && summary.lines().count() <= 70, "{summary:?}");
    let folder = tempfile::tempdir().unwrap();
    report.write_html(folder.path().join("report.html")).unwrap();
});
