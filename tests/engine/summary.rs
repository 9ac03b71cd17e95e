//! The report as text for people.

use crate::support::*;

#[test]
fn the_summary_leads_with_all_that_is_known_of_the_first_failure() {
    let mut plan = plan();
    plan.snapshot("h", async |cx, _| Ok(cx.attach("pool.json", "{\"ready\": 2}")));
    plan.step("scale up", async |cx| {
        after(3000 - cx.target() * 300).await;
        Err::<(), _>(StepError::from("quota exceeded").context(format!("scaling {}", cx.lane())))
    })
    .retry(retry(2, 12));
    plan.step("scale down", |_| pass(0));
    let ran = plan.lanes(2).go();
    let (file, line, column) = ran.failure().unwrap().location().unwrap();
    let expected = format!(
        "FAILED: 'plan' after 1h 30m 12s. 2 lanes: 2 failed.

First failure
  plan/2: step 'scale up' failed on attempt 2, 1h 20m 12s into the run
    scaling plan/2
    caused by: quota exceeded
    at {file}:{line}:{column}
    snapshot:
      pool.json (12 bytes)
      | {{\"ready\": 2}}
    not run: 'scale down'
"
    );
    assert!(ran.to_string().starts_with(&expected), "{}", *ran);
}

#[test]
fn a_passing_summary_is_one_line() {
    let mut plan = plan();
    plan.step("a", |_| pass(2));
    assert_eq!(plan.lanes(3).go().to_string(), "PASSED: 'plan' after 2s. 3 lanes: 3 passed.");
}

#[test]
fn like_failures_are_grouped_with_a_few_named() {
    let mut plan = plan();
    plan.step("scale up", async |cx| match cx.target() {
        7 => pass(0).await,
        9 => bail!("disk full"),
        _ => end_with(1, "quota exceeded".into()).await,
    });
    let ran = plan.lanes(10_000).go();
    let summary = ran.to_string();
    assert_says(&summary, &["9,998 lanes failed at 'scale up': quota exceeded", "and 9,993 more"]);
    assert!(summary.find("disk full") < summary.find("quota") && summary.lines().count() < 25);
    assert_eq!(list(ran.failure_groups().iter().map(|group| group.failures().len())), "1, 9998");
}

#[test]
fn ten_thousand_unlike_failures_fit_two_screens() {
    let word = |cx: &Cx| String::from_iter(cx.lane().name().bytes().map(|b| char::from(b + 49)));
    let mut plan = plan();
    plan.step("a", async move |cx| {
        cx.defer(word(&cx), move |cx| end_with(0, word(&cx).into()));
        end_with(0, word(&cx).into()).await
    });
    let summary = plan.lanes(10_000).go().to_string();
    assert!(summary.lines().count() <= 100 && summary.len() < 8000, "{summary}");
}

#[test]
fn a_huge_failure_does_not_flood_the_summary() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        for _ in 0..1000 {
            cx.note("n".repeat(1000));
        }
        end_with(0, "line\n".repeat(50_000).into()).await
    });
    plan.snapshot("h", async |cx, _| {
        Ok((0..100).for_each(|n| cx.attach(format!("log {n}"), "line")))
    });
    let summary = plan.lanes(2).go().to_string();
    assert!(summary.lines().count() <= 100, "{} lines", summary.lines().count());
    assert_says(summary, &[file!()]);
}

#[test]
fn no_control_character_reaches_the_terminal() {
    const NASTY: &str = "a\x1b[2J\x07\r\0\u{9b}\u{202e}z";
    let mut plan = Plan::<()>::builder(NASTY);
    plan.snapshot(NASTY, async |cx, _| {
        cx.attach(NASTY, NASTY);
        bail!("{NASTY}")
    });
    plan.step(NASTY, async |cx| {
        cx.note(NASTY);
        cx.defer(NASTY, |_| end_with(0, NASTY.into()));
        let probe = |_| end_with(0, NASTY.into());
        cx.monitor(Monitor::new(NASTY).outage_budget(secs(99)), probe);
        let probe = || end_with(0, StepError::from(NASTY).context(NASTY));
        Ok(cx.wait(NASTY, secs(cx.lane().name().len() as u64)).eventually(probe).await?)
    })
    .retry(retry(2, 1));
    let lanes = [1, 5].map(|times| (NASTY.repeat(times), ()));
    let run = Run::new(NASTY).named_lanes(&plan.build().unwrap(), lanes);
    let ran = run.cancel_on(after(40)).observe(|_| panic!("{NASTY}")).go();
    for text in [ran.to_string(), ran.failure().unwrap().to_string()] {
        assert!(
            !text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{text:?}"
        );
        assert_says(text, &["a\\u{1b}[2J"]);
    }
}

#[test]
fn a_cancelled_summary_says_where_each_lane_was() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.wait("the nodes", secs(99)).eventually(|| fail(0)).await?));
    let ran = plan.lanes(3).concurrency(2).cancel_on(after(5)).go();
    assert_says(&*ran, &["CANCELLED", "cancelled at 'a': 1, 2", "the nodes", "boom", "not run: 3"]);
}

#[test]
fn assert_passed_and_into_result_give_the_summary() {
    let mut plan = plan();
    plan.step("a", |_| fail(0));
    let report = plan.go().report;
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| report.assert_passed()));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&report.to_string()));
    let error = report.clone().into_result().unwrap_err();
    assert_eq!((format!("{error:?}"), error.to_string()), (report.to_string(), report.to_string()));
    assert_eq!(error.report().count(Status::Failed), 1);
}

#[test]
fn timeouts_of_one_wait_are_alike_whether_or_not_a_probe_was_in_flight() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let wait = cx.wait("the nodes", secs(10)).every(secs(3));
        let hangs = || cx.target() % 2 == 0 && now() > 0.0;
        Ok(wait.eventually(|| fail(if hangs() { 99 } else { 0 })).await?)
    });
    let ran = plan.lanes(4).go();
    let in_flight = |lane: &&LaneReport| lane.failure().unwrap().message().contains("no answer");
    assert!((1..4).contains(&ran.lanes().iter().filter(in_flight).count()), "{}", *ran);
    assert_eq!(ran.failure_groups().len(), 1, "{}", *ran);
}

#[test]
fn skipped_lanes_give_their_reason() {
    let mut plan = plan();
    plan.step("a", |_| end_with(0, StepError::skip_lane("no GPU")));
    assert!(plan.lanes(2).go().to_string().ends_with("\n\nSkipped lanes\n  1, 2: no GPU"));
}

#[test]
fn a_retried_failure_like_the_final_one_is_not_told_twice() {
    let mut plan = plan();
    plan.step("a", |_| fail(0)).retry(Retry::attempts(3));
    assert_eq!(plan.go().to_string().matches("boom").count(), 1);
}

#[test]
fn a_long_message_keeps_both_ends() {
    let mut plan = plan();
    let message = || format!("installing\n{}no space left", "all is well\n".repeat(30_000));
    plan.step("a", move |_| end_with(0, message().into()));
    let ran = plan.go();
    for text in [ran.to_string(), ran.message()] {
        assert_says(text, &["installing\n", "cut", "no space left"]);
    }
}

#[test]
fn a_snapshot_quotes_the_ends_of_logs_and_the_starts_of_documents() {
    let lines = |name: &str| String::from_iter((1..=9000).map(|n| format!("{name} {n}\n")));
    let mut plan = plan();
    plan.step("a", |_| fail(0));
    plan.snapshot("h", async move |cx, _| {
        for name in ["api.log", "pod.yaml", "etcd.log"] {
            cx.attach(name, lines(name));
        }
        cx.attach("core", [0; 9]);
        Ok(cx.attach("size", "3"))
    });
    let summary = plan.go().to_string();
    assert_says(
        &summary,
        &["×9,000  api.log 1", "| …\n      | api.log 8997", "| etcd.log 9000", "| 3"],
    );
    assert_says(&summary, &["| pod.yaml 1\n", "| pod.yaml 26\n      | …"]);
}

#[test]
fn colours_are_dropped() {
    const RED: &str = "\x1b[1;31m\x1b[Kred\x1b[m alert";
    let mut plan = plan();
    plan.snapshot("h", async |cx, _| Ok(cx.attach("log", RED)));
    plan.step("a", async |cx| {
        cx.note(RED);
        end_with(0, StepError::from(RED).context(format!("{RED}!"))).await
    });
    let summary = plan.lanes(2).go().to_string();
    assert!(summary.matches("red alert").count() == 6 && !summary.contains("1b"), "{summary}");
}

#[test]
fn a_pass_names_the_steps_that_every_lane_skipped() {
    let mut plan = plan();
    plan.step("create", |_| pass(1));
    plan.step("tune", |_| pass(1)).when(|cx| Ok(*cx.target() == 2));
    plan.step("check", |_| pass(1)).when(|cx| Ok(*cx.target() == 3));
    let summary = plan.lanes(2).go().to_string();
    assert!(
        summary.ends_with("\n\nSteps that every lane skipped\n  'check' of 'plan'"),
        "{summary}"
    );
}
