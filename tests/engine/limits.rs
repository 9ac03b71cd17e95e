//! Caps on what is recorded, and the fixed limits.

use std::fmt;

use crate::support::*;

/// A lane with a message, a cause, a note and an artifact of that many bytes each.
fn recording(bytes: usize) -> Run {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        cx.note("é".repeat(bytes / 2));
        cx.attach("file", "f".repeat(bytes));
        Err::<(), _>(StepError::from("c".repeat(bytes)).context("m".repeat(bytes)))
    });
    plan.lanes(1)
}

#[test]
fn what_passes_a_cap_is_cut_and_marked() {
    let limits = Limits::new().message_bytes(3).note_bytes(5).artifact_bytes(7);
    let ran = recording(100).limits(limits).go();
    assert_eq!(ran.message(), "mmm… [cut at 3 bytes]: ccc… [cut at 3 bytes]");
    assert_eq!(ran.notes(), "éé… [cut at 5 bytes]");
    let file = &ran.first().artifacts()[0];
    assert_eq!((file.read().unwrap(), file.size(), file.cut_from()), (vec![b'f'; 7], 7, Some(100)));
}

#[test]
fn what_just_fits_is_whole() {
    let ran =
        recording(8).limits(Limits::new().message_bytes(8).note_bytes(8).artifact_bytes(8)).go();
    assert_eq!((&*ran.message(), &*ran.notes()), ("mmmmmmmm: cccccccc", "éééé"));
    assert_eq!(ran.first().artifacts()[0].cut_from(), None);
}

#[test]
fn the_default_caps_are_as_stated() {
    let ran = recording(1 << 20).go();
    assert_says(ran.failure().unwrap().message(), &["[cut at 262144 bytes]"]);
    assert_says(ran.notes(), &["[cut at 65536 bytes]"]);
    assert_eq!(ran.first().artifacts()[0].size(), 1 << 20);
}

#[test]
fn panics_skip_reasons_and_what_probes_saw_are_capped_too() {
    let long = || "x".repeat(10_000);
    let mut plan = plan();
    plan.step("skips", move |_| end_with(0, StepError::skip_step(long())));
    plan.step("a", async move |cx| {
        cx.monitor(Monitor::new("m").outage_budget(secs(9)), move |_| end_with(0, long().into()));
        let _ = cx.wait("it", secs(1)).eventually(|| end_with(0, long().into())).await;
        ensure!(*cx.target() == 1, "{}", StepError::fatal(long()));
        Err::<(), _>(StepError::skip_lane(long()))
    });
    plan.snapshot("h", async move |_, _| panic!("{}", long()));
    let ran = plan.lanes(2).limits(Limits::new().message_bytes(100).note_bytes(100)).go();
    let json = serde_json::to_string(&*ran).unwrap();
    assert!(json.contains(&"x".repeat(50)) && !json.contains(&"x".repeat(101)));
}

#[test]
fn entries_past_the_cap_are_left_out_and_said_to_be_but_evidence_and_order_are_kept() {
    let mut plan = plan();
    plan.snapshot("h", async |cx, _| Ok(cx.attach("evidence", "kept")));
    plan.step("a", async |cx| {
        for n in 0..9 {
            cx.note(format!("note {n}"));
            cx.mark(n.to_string());
            cx.attach(n.to_string(), "");
            cx.defer(n.to_string(), |_| say("cleanup"));
        }
        cx.expect_order(&["0", "7", "8"])?;
        fail(0).await
    })
    .retry(retry(5, 1));
    let ran = plan.lanes(1).limits(Limits::new().entries(3)).go();
    let lane = ran.first();
    assert_eq!((lane.marks().len(), lane.artifacts().len(), lane.cleanups().len()), (3, 8, 45));
    assert_eq!((lane.failures().len(), &*ran.message()), (5, "boom"));
    assert_eq!(evidence(ran.failure().unwrap(), "evidence"), "kept");
    assert_eq!(ran.notes().matches("note ").count(), 3, "{}", ran.notes());
    assert_says(ran.notes(), &["notes", "marks", "artifacts"]);
}

#[test]
fn a_full_list_keeps_its_newest_in_the_report_and_in_a_journal_that_stays_small() {
    for (cap, count) in [(3, 2), (3, 3), (3, 4), (3, 7), (3, 999), (1, 5), (0, 5)] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            for n in 0..count {
                cx.attach("a", "");
                cx.mark(format!("{}-{n}", cx.attempt()));
                cx.note(format!("{}-{n}", cx.attempt()));
            }
            ensure!(count <= 7 || cx.attempt() == 2);
            Ok(())
        })
        .retry(retry(2, 1));
        let dir = tempfile::tempdir().unwrap();
        let ran = plan.lanes(1).limits(Limits::new().entries(cap)).report_dir(dir.path()).go();
        let attempt = if count > 7 { 2 } else { 1 };
        let newest = list((count.max(cap) - cap..count).map(|n| format!("{attempt}-{n}")));
        let (cuts, notes): (Vec<_>, Vec<_>) =
            ran.first().notes().iter().map(Note::text).partition(|text| text.starts_with("[cut"));
        assert_eq!(list(notes), newest);
        assert_eq!(list(ran.first().marks().iter().map(Mark::name)), newest);
        for told in ["notes, and the oldest", "marks, and the oldest", "artifacts, and further"] {
            assert_eq!(list(&cuts).matches(told).count(), usize::from(count > cap), "{cuts:?}");
        }
        let journal = dir.path().join("events.jsonl");
        assert!(std::fs::read_to_string(&journal).unwrap().lines().count() < 60);
        assert_eq!(serde_json::json!(Report::load(journal).unwrap()), serde_json::json!(*ran));
    }
}

#[test]
fn the_newest_outages_are_kept_and_still_end() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let monitor = Monitor::new("m").every(secs(1)).outage_budget(secs(999));
        cx.monitor(monitor, async |_| {
            let probe = tally("probe");
            Ok(ensure!(probe.is_multiple_of(3) || probe > 30, "probe {probe}"))
        });
        pass(40).await
    });
    let dir = tempfile::tempdir().unwrap();
    let ran = plan.lanes(1).limits(Limits::new().entries(4)).report_dir(dir.path()).go();
    for report in [&*ran, &Report::load(dir.path().join("events.jsonl")).unwrap()] {
        let outages = report.lanes()[0].outages();
        assert_eq!(
            list(outages.iter().map(Outage::message)),
            "probe 19, probe 22, probe 25, probe 28"
        );
        assert!(outages.iter().all(|outage| outage.recovered() && outage.probes() == 2));
    }
    assert_says(ran.notes(), &["4 outages, and the oldest"]);
}

#[test]
fn an_endless_message_or_chain_of_causes_ends() {
    #[derive(Debug)]
    struct Endless;
    impl fmt::Display for Endless {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            let piece = "and on ".repeat(1000);
            loop {
                f.write_str(&piece)?;
            }
        }
    }
    impl std::error::Error for Endless {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(self)
        }
    }
    let mut plan = plan();
    plan.step("a", |_| end_with(1, Endless.into()));
    plan.step("b", async |cx| {
        let probe = || end_with(0, Endless.into());
        cx.monitor(Monitor::new("m").outage_budget(secs(2)), move |_| probe());
        Ok(cx.wait("it", secs(3)).eventually(probe).await?)
    })
    .needs_nothing();
    plan.snapshot("h", |_, _| pass(5));
    let ran = plan.lanes(1).limits(Limits::new().message_bytes(10).note_bytes(10)).go();
    assert_eq!(ran.first().failures().len(), 3);
    assert_eq!(ran.message(), "and on and… [cut at 10 bytes]");
    assert!(ran.failure().unwrap().downcast_ref::<fmt::Error>().is_none());
}

#[test]
fn names_of_plans_steps_and_lanes_are_refused_past_a_kibibyte() {
    let build = |plan_bytes: usize, step_bytes: usize| {
        let mut plan = Plan::<()>::builder("p".repeat(plan_bytes));
        plan.step("s".repeat(step_bytes), |_| pass(0));
        plan.build()
    };
    let plan = build(1024, 1024).unwrap();
    let run = |bytes: usize| Run::new("run").named_lanes(&plan, [("l".repeat(bytes), ())]).go();
    run(1024).assert_passed();
    for too_long in [1025, 1 << 20] {
        let refusals =
            [build(too_long, 1), build(1, too_long)].map(|one| one.unwrap_err().to_string());
        for refusal in refusals.into_iter().chain([run(too_long).message()]) {
            assert!(refusal.replace(',', "").contains("1024") && refusal.len() < 3000, "{refusal}");
        }
    }
}

#[test]
fn other_names_are_cut() {
    let long = || "x".repeat(100_000);
    let mut plan = plan();
    plan.step("a", async move |cx| {
        cx.mark(long());
        cx.attach(long(), "");
        cx.defer(long(), |_| fail(0));
        cx.snapshot(long(), |_, _| fail(0));
        cx.spawn(long(), pass(0));
        cx.monitor(Monitor::new(long()), |_| pass(0));
        Ok(cx.expect_order(&[&long()])?)
    });
    let run = Run::new(long()).lanes(&plan.build().unwrap(), [1]);
    let ran = run.monitor(Monitor::new(long()), |_| pass(0)).go();
    assert_eq!(ran.steps(), "passed");
    let json = serde_json::to_string(&*ran).unwrap();
    assert!(!json.contains(&"x".repeat(1025)));
    assert_eq!(serde_json::from_str::<Report>(&json).unwrap().to_string(), ran.to_string());
}

#[test]
fn a_plan_of_over_a_million_steps_is_refused() {
    let mut plan = plan();
    for step in 0..=1_000_000 {
        plan.barrier(step.to_string());
    }
    assert_says(plan.build().unwrap_err().to_string().replace(',', ""), &["1000000", "steps"]);
}

#[test]
fn a_run_of_over_a_hundred_million_planned_steps_is_refused() {
    let mut plan = plan();
    for step in 0..10_000 {
        plan.step(step.to_string(), |_| fail(0));
    }
    let report = paused(async || plan.lanes(10_001).await);
    assert_says(report.failure().unwrap().message().replace(',', ""), &["100000000", "steps"]);
}

#[test]
fn long_and_wide_plans_run() {
    let mut plan = plan();
    for step in 0..10_000 {
        let builder = plan.step(step.to_string(), |_| pass(1));
        if step < 5000 {
            builder.needs_nothing();
        }
    }
    let ran = plan.go();
    assert_eq!((ran.passed(), ran.secs()), (true, 5001.0));
}

#[test]
fn a_target_whose_name_never_ends_is_refused() {
    struct Endless;
    impl std::fmt::Display for Endless {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            loop {
                f.write_str("name ")?;
            }
        }
    }
    let mut plan = Plan::builder("plan");
    plan.step("a", |_| pass(0));
    assert_says(plan.build().unwrap().run([Endless]).go().message(), &["name", "1,024"]);
}

#[test]
fn a_run_of_too_many_steps_is_refused_without_listing_them() {
    let mut plan = plan();
    for step in 0..10_001 {
        plan.step(step.to_string(), |_| pass(0));
    }
    let ran = plan.lanes(10_000).go();
    assert_says(ran.message(), &["100,010,000 steps", "100,000,000"]);
    assert_eq!((ran.lanes().len(), ran.lanes_offered()), (0, 10_000));
}

#[test]
fn the_default_seed_survives_tools_that_read_numbers_as_floats() {
    let mut plan = plan();
    plan.step("a", |_| pass(0));
    let plan = plan.build().unwrap();
    assert!((0..4).all(|_| plan.run([1]).go().seed() < 1 << 53));
}
