//! Labels, and selecting lanes by them.

use crate::support::*;

/// Every lane is `smoke`, the even ones are `slow`, and the third has a `gpu`.
fn labelled() -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.labels(|lane| lane.is_multiple_of(2).then_some("slow")).labels(|_| ["smoke", "smoke"]);
    plan.labels(|&lane| (lane == 3).then(|| "gpu".to_owned())).step("a", |_| say("a"));
    plan
}

#[test]
fn an_expression_selects_as_a_filter_does() {
    let ran = labelled().lanes(5).select("smoke & !(slow | gpu)").go();
    assert_eq!((&*ran.named(), ran.is_filtered()), ("1 passed, 5 passed", true));
    let run = labelled().lanes(5).select("smoke").select("!gpu").filter(|it| it.name() > "1");
    assert_eq!(run.go().named(), "2 passed, 4 passed, 5 passed");
}

#[test]
fn lanes_that_the_setup_lists_are_selected_too() {
    let run = Run::new("late").lanes_from(&labelled().build().unwrap(), async |_| Ok(1..=4));
    assert_eq!(run.select("slow").go().named(), "2 passed, 4 passed");
}

#[test]
fn what_is_wrong_is_refused_with_its_place_or_the_labels_that_exist() {
    let with = |labels: fn(&u64) -> [&'static str; 1]| {
        let mut plan = labelled();
        plan.labels(labels);
        plan.lanes(1)
    };
    let cases = [
        (labelled().lanes(3).select("smoke & | gpu"), "\n  smoke & | gpu\n          ^"),
        (
            labelled().lanes(3).select("smok"),
            "`smok` selects none of the run's 3 lanes; the labels are gpu, slow, smoke",
        ),
        (with(|_| ["two words"]), "'two words' cannot be a label"),
        (with(|_| [""]), "'' cannot be a label"),
        (with(|_| panic!("bang")), "bang"),
        (with(|_| ["key=hunter2"]).redact("hunter2"), "label 'key=***' holds a secret"),
    ];
    for (run, why) in cases {
        let ran = run.go();
        assert_eq!((ran.stop_cause(), &*ran.trace), (Some(StopCause::Refused), ""), "{why}");
        assert_says(ran.message(), &[why]);
    }
}

#[test]
fn child_lanes_have_labels_and_cannot_be_selected() {
    let (child, mut plan) = (labelled().build().unwrap(), plan());
    plan.step("children", async move |cx| {
        cx.run(child.run([2])).await?;
        cx.run(child.run([2]).select("slow")).await
    });
    let ran = plan.go();
    assert_eq!(list(ran.lanes()[1].labels()), "slow, smoke");
    assert_says(ran.message(), &["select cannot take effect among child lanes"]);
}

#[test]
fn labels_are_stored_even_for_lanes_that_never_ran() {
    let folder = tempfile::tempdir().unwrap();
    let mut plan = labelled();
    plan.step("b", |_| fail(0));
    let run = plan.lanes(3).concurrency(1).max_failures(1, Stop::Drain);
    let ran = run.report_dir(folder.path()).go();
    let load = |file: &str| Report::load(folder.path().join(file)).unwrap();
    for report in [&ran.report, &load("report.json"), &load("events.jsonl")] {
        let labels: Vec<_> = report.lanes().iter().map(|lane| list(lane.labels())).collect();
        assert_eq!(labels, ["smoke", "slow, smoke", "gpu, smoke"]);
    }
}

#[cfg(feature = "junit")]
#[test]
fn junit_has_each_as_a_property() {
    let (folder, mut plan) = (tempfile::tempdir().unwrap(), labelled());
    plan.labels(|_| ["<\"a\">"]);
    plan.lanes(1).junit(folder.path().join("junit.xml")).go();
    let xml = std::fs::read_to_string(folder.path().join("junit.xml")).unwrap();
    assert_says(
        xml,
        &[r#"name="label" value="smoke""#, r#"name="label" value="&lt;&quot;a&quot;&gt;""#],
    );
}
