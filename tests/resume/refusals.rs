//! Resumes that are refused, before anything runs or is removed.

use std::fs;

use serde_json::json;

use crate::state::*;

const ABC: &[&str] = &["a", "b", "c"];

/// The state of a lane that has failed at `c`.
fn kept() -> State {
    let state = State::new();
    state.go(chain(ABC, "c"));
    state
}

#[track_caller]
fn assert_goes_on(state: &State) {
    assert_eq!(doings(&state.go(chain(ABC, ""))), "c, make c, c, b, a");
}

#[test]
fn wrong_options_and_changed_plans_lose_nothing() {
    let (state, earlier) = (kept(), chain(ABC, "a").go());
    let run = || state.run(chain(ABC, ""));
    let cases: [(Run, &[&str]); 10] = [
        (run().from_step("d"), &["no step 'd'", "'a', 'b', 'c'"]),
        (run().until_step("B"), &["no step 'B'"]),
        (chain(ABC, "").lanes(1).from_step("a"), &["from_step needs `resume`"]),
        (chain(ABC, "").lanes(1).until_step("a"), &["until_step needs `resume`"]),
        (state.run(chain(&["a", "B", "c"], "")), &["step 'b' of plan/1", "renamed or removed"]),
        (state.of(chain(ABC, "").build().unwrap().run([2])), &["plan/1 is kept"]),
        (
            state.of(Run::new("other").lanes(&chain(ABC, "").build().unwrap(), [1])),
            &["another run"],
        ),
        (chain(ABC, "").lanes(1).resume(state.path()), &["bucket", "Run::sweeps"]),
        (run().rerun(&earlier), &["a rerun cannot be resumed"]),
        (run().report_dir(state.0.path()), &["credentials", "apart"]),
    ];
    for (run, parts) in cases {
        assert_refused(&run.go(), parts);
    }
    assert_goes_on(&state);
}

#[test]
fn what_cannot_be_restored_is_told_of_and_one_mark_cures_it() {
    type Leave = fn(&Cx);
    let cases: [(Leave, &str); 6] = [
        (|_| {}, "its output is not `saved`"),
        (|cx| cx.defer("close", |_| pass(0)), "cleanup 'close'"),
        (|cx| _ = cx.monitor(Monitor::new("health"), |_| pass(0)), "monitor 'health'"),
        (|cx| _ = cx.spawn("load", pass(900)), "task 'load'"),
        (|cx| cx.snapshot("dump", |_, _| pass(0)), "hook 'dump'"),
        (|cx| _ = cx.keep(7), "kept value"),
    ];
    for (leave, what) in cases {
        let night = |is_mended: bool, reruns: bool| {
            let mut plan = chain(&["a"], "");
            let step = plan.step("connect", async move |cx| Ok((leave(&cx), 7).1));
            let step = if reruns { step.rerun_on_resume() } else { step };
            what.contains("output").then(|| step.handle());
            plan.step("use", async move |_| Ok(ensure!(is_mended)));
            plan
        };
        let state = State::new();
        let parts = ["step 'connect'", "cannot be restored", what, "`rerun_on_resume`"];
        assert_says(&state.go(night(false, false)).report, &parts);
        assert_refused(&state.go(night(true, false)), &parts);
        let ran = state.go(night(true, true));
        assert_eq!((&*doings(&ran), ran.passed()), ("a", true), "{}", ran.report);
    }
}

#[test]
fn an_output_that_may_be_a_guard_is_missed_and_plain_data_is_not() {
    fn resumed<O: Send + Sync + 'static>(output: fn() -> O) -> Ran {
        let (state, mut ran) = (State::new(), None);
        for is_mended in [false, true] {
            let mut plan = plan();
            plan.step("create", async move |_| Ok(output()));
            plan.step("use", async move |_| Ok(ensure!(is_mended)));
            ran = Some(state.go(plan));
        }
        ran.unwrap()
    }
    assert_refused(&resumed(|| Some(Watched("guard"))), &["step 'create'", "when it is dropped"]);
    assert_refused(&resumed(|| Box::new(7) as Box<dyn Send + Sync>), &["when it is dropped"]);
    resumed(|| (vec![String::new()], std::path::PathBuf::new(), secs(1))).assert_passed();
}

#[test]
fn an_output_that_no_longer_parses_is_refused_until_its_step_runs_again() {
    fn night<O>(output: O) -> PlanBuilder<u64>
    where
        O: serde::Serialize + serde::de::DeserializeOwned + Clone + Send + Sync + 'static,
    {
        let mut plan = plan();
        plan.step("create", async move |_| Ok(output)).saved();
        plan.step("use", |_| fail(0));
        plan
    }
    let state = State::new();
    state.go(night("a-token".to_owned()));
    let refused = state.go(night(7));
    assert_refused(&refused, &["step 'create'", "does not parse: expected i32"]);
    assert!(!refused.message().contains("a-token"));
    assert_eq!(state.run(night(7)).from_step("create").go().steps(), "passed, failed");
}

#[test]
fn a_resource_that_a_run_without_the_resume_has_removed_is_not_passed_on() {
    let (state, reports) = (State::new(), temp());
    let recorded = |run: Run| run.report_dir(reports.path()).go();
    recorded(chain(ABC, "").lanes(1));
    recorded(state.run(chain(ABC, "c")));
    assert_eq!(restored(&recorded(state.run(chain(ABC, "c"))).lanes()[0]), "a, b");
    recorded(chain(ABC, "").lanes(1)).assert_passed();
    for _ in 0..2 {
        let ran = recorded(state.run(chain(ABC, "")));
        assert_refused(&ran, &["step 'a'", "a later run has removed"]);
    }
    recorded(state.run(chain(ABC, "")).from_step("a")).assert_passed();
}

#[test]
fn a_resource_that_has_been_removed_is_not_passed_on() {
    let (state, reports) = (State::new(), temp());
    state.run(chain(ABC, "c")).report_dir(reports.path()).go();
    assert_eq!(doings(&sweep(reports.path()).go()), "c, b, a");
    assert_refused(&state.go(chain(ABC, "")), &["step 'a'", "has been removed"]);
    state.run(chain(ABC, "")).from_step("a").go().assert_passed();
}

#[test]
fn a_temporary_folder_that_has_gone_is_not_passed_on() {
    let night = || {
        let mut plan = plan();
        let folder = plan.step("create", async |cx| cx.temp_dir().await).saved().handle();
        plan.step("use", async move |cx| -> StepResult {
            fs::remove_dir_all(&*cx.get(folder)?)?;
            bail!("boom")
        });
        plan
    };
    let state = State::new();
    state.go(night());
    assert_refused(&state.go(night()), &["step 'create'", "has been removed"]);
}

#[test]
fn damaged_state_is_refused_and_left_as_it_is() {
    type Damage = fn(String) -> String;
    fn child_line(lane: u32, parent: u32) -> String {
        let fields = json!({"lane": lane, "plan": "p", "name": "n", "group": [parent, "a", 1]});
        format!("{}\n", json!({ "lane": fields }))
    }
    let cases: [(&str, Damage, &str); 7] = [
        ("steps.jsonl", |text| text + &child_line(1, 1), "out of place"),
        ("steps.jsonl", |text| text + &child_line(1, 0) + &child_line(0, 1), "out of place"),
        ("steps.jsonl", |text| text.replacen("\"step\"", "\"stop\"", 1), "cannot be read"),
        ("steps.jsonl", |text| text.replacen("\"format\":1", "\"format\":2", 1), "format"),
        ("steps.jsonl", |text| text.split_once('\n').unwrap().1.to_owned(), "first line"),
        ("resources.jsonl", |text| text.replacen("\n{", "\n}", 1), "resources.jsonl"),
        ("resources.jsonl", |_| String::new(), "has been removed"),
    ];
    for (file, damage, why) in cases {
        let state = kept();
        let (path, whole) = (state.path().join(file), fs::read_to_string(state.path().join(file)));
        let whole = whole.unwrap();
        fs::write(&path, damage(whole.clone())).unwrap();
        assert_refused(&state.go(chain(ABC, "")), &[why]);
        assert_eq!(fs::read_to_string(&path).unwrap(), damage(whole.clone()));
        fs::write(&path, whole).unwrap();
        assert_goes_on(&state);
    }
}

#[test]
fn a_state_that_is_cut_anywhere_goes_on_and_removes_everything_once() {
    let length = fs::read(kept().path().join("steps.jsonl")).unwrap().len();
    for cut in (0..length).step_by(7) {
        let state = kept();
        let file = fs::File::options().write(true).open(state.path().join("steps.jsonl")).unwrap();
        file.set_len(file.metadata().unwrap().len().min(cut as u64)).unwrap();
        drop(file);
        let ran = state.go(chain(ABC, ""));
        ran.assert_passed();
        for name in ABC {
            assert_eq!(ran.times(name).len(), 1 + ran.times(&format!("make {name}")).len());
        }
        state.assert_empty();
    }
}

#[test]
fn a_copy_and_a_folder_of_other_files_are_refused() {
    let (state, copy) = (kept(), State::new());
    fs::create_dir(copy.path()).unwrap();
    fs::write(copy.path().join("thesis.txt"), "").unwrap();
    assert_refused(&copy.go(chain(ABC, "")), &["no saved state", "thesis.txt"]);

    for file in fs::read_dir(state.path()).unwrap().map(Result::unwrap) {
        _ = fs::copy(file.path(), copy.path().join(file.file_name()));
    }
    assert_refused(&copy.go(chain(ABC, "")), &["it is a copy of"]);
    assert_goes_on(&state);
}

#[test]
fn a_second_resume_at_once_is_refused() {
    let state = kept();
    let (mut plan, second) = (chain(&["a", "b"], ""), state.run(chain(ABC, "")));
    let second = std::sync::Arc::new(std::sync::Mutex::new(Some(second)));
    plan.step("c", async move |_| {
        let second = second.lock().unwrap().take().unwrap();
        let ran = std::thread::spawn(|| second.go()).join().unwrap();
        Ok(assert_refused(&ran, &["another run is using it"]))
    });
    let ran = state.go(plan);
    assert_eq!((&*doings(&ran), ran.passed()), ("c, b, a", true), "{}", ran.report);
}

#[test]
fn going_back_is_offered_only_if_there_is_a_step_before_the_lost_one() {
    for (steps, has_earlier) in [(["new", "b", "c"], false), (["a", "new", "c"], true)] {
        let state = State::new();
        state.go(chain(&["a", "b", "c"], "c"));
        let ran = state.go(chain(&steps, ""));
        assert_refused(&ran, &["renamed or removed"]);
        assert_eq!(ran.message().contains("go back to a step before it"), has_earlier);
    }
}
