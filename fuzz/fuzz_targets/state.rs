//! Resumes from the bytes as the saved steps of a state. The run must end, and if it is refused, it must
//! have run nothing and left the file's whole lines as they were.
#![no_main]

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use laneway::{Plan, StopCause, ensure_eq};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let (file, calls) = (folder.path().join("steps.jsonl"), Arc::new(AtomicU32::new(0)));
    fs::write(&file, bytes).unwrap();

    let (mut plan, counted) = (Plan::<u32>::builder("cluster"), calls.clone());
    let number = plan.step("create", async move |_| {
        counted.fetch_add(1, Relaxed);
        Ok(0)
    });
    let number = number.saved().handle();
    plan.step("check", async move |cx| {
        ensure_eq!(*cx.get(number)?, 0);
        Ok(())
    });
    let run = laneway::Run::new("nightly").lanes(&plan.build().unwrap(), [1, 2]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let report = runtime.block_on(async { run.resume(folder.path()).await });

    assert!(!report.to_string().contains('\x1b'));
    if report.stop_cause() == Some(StopCause::Refused) {
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        assert!(calls.load(Relaxed) == 0 && fs::read(file).unwrap().starts_with(&bytes[..whole]));
    }
});
