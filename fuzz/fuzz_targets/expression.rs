//! Selects lanes by the text as an expression over labels, and by its opposite. If both parse, each lane
//! must be in exactly one of the two runs.
#![no_main]

use laneway::{Plan, Report};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut plan = Plan::<usize>::builder("plan");
    plan.labels(|&bits| {
        ["a", "b", "c"]
            .into_iter()
            .zip(0..)
            .filter(move |(_, bit)| bits >> bit & 1 == 1)
            .map(|(label, _)| label)
    });
    plan.step("step", async |_| Ok(()));
    let plan = plan.build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let select =
        |text: &str| runtime.block_on(async { plan.run(0..8).select(text).allow_empty().await });
    let (report, opposite) = (select(text), select(&format!("!({text})")));
    assert!(!report.to_string().contains('\x1b'));
    if report.passed() && opposite.passed() {
        let lanes = [&report, &opposite].into_iter().flat_map(Report::lanes);
        let mut names: Vec<_> = lanes.map(|lane| lane.id().name()).collect();
        names.sort_unstable();
        assert_eq!(names.concat(), "01234567");
    }
});
