//! With no subscriber, `tracing` hands events to `log`. That is the process's state, so this test
//! has a binary to itself.

use std::sync::Mutex;

struct Lines(Mutex<Vec<String>>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[tokio::test]
async fn a_run_leaves_the_fallback_working_and_logs_nothing_itself() {
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Trace);

    let mut plan = laneway::Plan::<u8>::builder("p");
    plan.step("a", async |_| {
        tracing::info!("during");
        Ok(())
    });
    plan.build().unwrap().run([1]).await.assert_passed();
    tracing::info!("after");
    assert_eq!(*LINES.0.lock().unwrap(), ["during", "after"]);
}
