//! Masking secrets.

use std::fmt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::scratch::{plan, *};
use crate::support::*;

/// Every spelling but base64 keeps the capitals, so any piece of it can be searched for.
const SECRET: &str = "QZXJ'KQ\"ZXJK QZ/XJKQZ";

/// The secret in each spelling, and so often that any cut goes through it.
fn spelled() -> String {
    let encoded = ["", "a", "ab"].map(|before| BASE64_STANDARD.encode(format!("{before}{SECRET}")));
    let url = "QZXJ%27KQ%22ZXJK%20QZ%2FXJKQZ";
    format!("{SECRET} {} {url} {} ", serde_json::json!(SECRET), encoded.join(" ")).repeat(200)
}

#[track_caller]
fn assert_clean(place: impl fmt::Debug, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let encoded = ["", "a", "ab"].map(|before| BASE64_STANDARD.encode(format!("{before}{SECRET}")));
    let pieces = encoded.iter().flat_map(|one| [&one[4..10], &one[20..26]]);
    for piece in pieces.chain(["QZXJ", "ZXJK", "JKQZ"]) {
        if let Some(at) = text.find(piece) {
            let around = &text.as_bytes()[at.saturating_sub(200)..at + piece.len()];
            panic!("{place:?} has a piece of the secret: {}", String::from_utf8_lossy(around));
        }
    }
}

fn assert_tree_clean(path: &Path) {
    assert_clean("a file's name", path.file_name().unwrap().as_encoded_bytes());
    match std::fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| assert_tree_clean(&entry.unwrap().path())),
        Err(_) => assert_clean(path, &std::fs::read(path).unwrap()),
    }
}

/// Puts the secret wherever a step can put text.
async fn plant(cx: crate::scratch::Cx) -> StepResult {
    let error = || StepError::from(spelled()).context(spelled() + "!");
    tracing::warn!(token = ?SECRET, "{}", spelled());
    cx.note(spelled());
    cx.mark(spelled());
    cx.attach(spelled(), spelled());
    cx.attach(SECRET, [b"\0", spelled().as_bytes()].concat());
    cx.attach_json(SECRET, &spelled())?;
    cx.attach_file(SECRET, cx.target().join("logs").join(SECRET)).await?;
    cx.attach_dir(SECRET, cx.target().join("logs")).await?;
    cx.defer(spelled(), move |_| end_with(0, error()));
    cx.snapshot(spelled(), async move |cx, failure| {
        eprintln!("{failure} {failure:?}");
        cx.highlight(SECRET);
        Err(error())
    });
    cx.snapshot("panics", async |_, _| panic!("{}", spelled()));
    cx.spawn(spelled(), std::future::pending());
    let monitor = Monitor::new(spelled()).outage_budget(secs(99));
    cx.monitor(monitor, move |_| end_with(0, error()));
    let _key = cx.exclusive(SECRET).await?;
    let brief = Duration::from_millis(20);
    let _ = cx.wait(spelled(), brief).eventually(|| end_with(0, error())).await;
    let _ = cx.wait("it", brief).consistently(|| end_with(0, error())).await;
    let busy = async || Ok(Observed::<()>::Busy(spelled()));
    let _ = cx.wait("it", brief).converge(busy, async || Ok(())).await;
    #[cfg(feature = "process")]
    {
        // The pause splits the secret between two reads.
        let prints = "printf %.9s \"$0\"; sleep 0.1; echo \"${0#?????????} $1\"; echo \"$1\" >&2";
        let command = |then| {
            let mut command = sh(&cx, &format!("{prints}; {then}"));
            command.arg(SECRET).arg(spelled());
            command
        };
        cx.process(spelled(), &mut command("echo up >up; sleep 999")).await?;
        appears(&cx, "up").await?;
        cx.note(format!("{:?}", cx.exec(&mut command("true")).await?));
        cx.note(format!("{:?}", cx.exec(&mut command("false")).await));
        let (beside, mut hangs) = (cx.clone(), command("echo hung >hung; sleep 999"));
        cx.spawn("hangs", async move { beside.exec(&mut hangs).await.map(drop) });
        appears(&cx, "hung").await?;
    }
    cx.spawn("fails", end_with(0, error())).join().await
}

fn plant_everywhere(folder: PathBuf) {
    #[cfg(feature = "capture")]
    {
        use tracing_subscriber::prelude::*;
        tracing_subscriber::registry().with(CaptureLayer::new()).init();
    }
    let mut plan = plan();
    plan.step("skips", |_| end_with(0, StepError::skip_step(spelled())));
    plan.step("plants", async |cx| match cx.lane().name() {
        "plants" => plant(cx).await,
        "skips" => Err(StepError::skip_lane(spelled())),
        "hangs" => {
            Ok(cx.wait(spelled(), secs(99)).eventually(|| end_with(0, spelled().into())).await?)
        }
        _ => panic!("{}", spelled()),
    })
    .timeout(secs(5));
    let lanes = ["plants", "skips", "hangs", "panics"].map(|name| (name, folder.clone()));
    let out = folder.join("out");
    let run = Run::new("run")
        .named_lanes(&plan.build().unwrap(), lanes)
        .limits(Limits::new().message_bytes(2001).note_bytes(1001).artifact_bytes(3001))
        .monitor(Monitor::new("m").outage_budget(secs(99)).every(secs(1)), {
            let probes = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
            move |_| {
                let is_first = probes.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0;
                async move { if is_first { Err(spelled().into()) } else { Ok(()) } }
            }
        })
        .observe(|event| eprintln!("{event:?}"))
        .observe(|event| assert!(!matches!(event.kind(), EventKind::Mark(_)), "{}", spelled()))
        .report_dir(&out);
    #[cfg(all(feature = "html", feature = "junit", feature = "progress"))]
    let run = run.html(out.join("report.html")).junit(out.join("junit.xml")).progress();
    let report = real(run);
    assert_eq!(
        list(report.lanes().iter().map(LaneReport::status)),
        "failed, skipped, failed, failed"
    );
    assert_eq!(report.lanes()[0].failure().unwrap().name(), "fails", "{report}");
    eprintln!("{report} {report:?}");
}

#[test]
fn a_secret_that_is_planted_everywhere_is_in_no_output() {
    if let Some(folder) = in_child() {
        return plant_everywhere(folder);
    }
    let dir = Scratch::new();
    dir.write(&format!("logs/{SECRET}"), spelled());
    dir.write("secret", SECRET);
    std::os::unix::fs::symlink("gone", dir.path(&format!("logs/{SECRET} link"))).unwrap();
    let variables = "TOKEN=$(cat \"$LANEWAY_TEST_CHILD/secret\") LANEWAY_REDACT='HOME_PORT, TOKEN'";
    let output = again(&format!("HOME_PORT=unused {variables}"), &dir.path(""));
    assert_says(String::from_utf8_lossy(&output.stderr), &["panicked at", "*** \"***\" ***"]);
    assert_clean("stderr", &output.stderr);
    assert_clean("stdout", &output.stdout);
    assert_tree_clean(&dir.path("out"));
}

#[test]
fn a_secret_from_one_lane_holds_for_the_whole_run() {
    let mut plan = crate::support::plan();
    plan.step("a", async |cx| {
        cx.note("before: token-1 token-2");
        after(1).await;
        cx.redact(format!("token-{}\n", cx.target()));
        after(1).await;
        Ok(cx.note("after: token-1 token-2 first second"))
    });
    let plan = plan.build().unwrap();
    let ran = plan.run(1..=2).redact("first").redact("second").go();
    assert_eq!(ran.notes(), "before: *** ***, after: *** *** *** ***");
    assert_says(plan.run([3]).go().notes(), &["after: token-1 token-2 first second"]);
}

#[test]
fn a_lane_and_its_children_share_their_secrets() {
    let mut child = crate::support::plan();
    child.step("a", async |cx| Ok(cx.note("of-run of-children")));
    let (child, mut plan) = (child.build().unwrap(), crate::support::plan());
    plan.step("a", async move |cx| {
        cx.run(child.run([1]).redact("of-children")).await?;
        Ok(cx.note("of-run of-children"))
    });
    let ran = plan.lanes(1).redact("of-run").go();
    let notes = ran.lanes().iter().flat_map(LaneReport::notes).map(Note::text);
    assert_eq!(list(notes), "*** ***, *** ***");
}

#[test]
fn marks_that_differ_only_in_a_secret_keep_their_order() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.mark("saw first");
        cx.mark("saw second");
        cx.expect_order(&["saw first", "saw second"])?;
        Ok(cx.expect_order(&["saw second", "saw first"])?)
    });
    let ran = Scratch::new().run(plan).redact("first").redact("second").go();
    assert!(!ran.passed() && !ran.to_string().contains("second"), "{}", *ran);
    assert_eq!(ran.failure().unwrap().location().unwrap().1, line!() - 4);
}

#[test]
fn a_name_that_holds_a_secret_is_refused_and_not_shown() {
    for place in ["run", "plan", "step", "hook", "lane", "monitor"] {
        let name = |of| if of == place { format!("as {SECRET}") } else { "plain".to_owned() };
        let mut plan = Plan::<()>::builder(name("plan"));
        plan.step(name("step"), |_| say("ran"));
        plan.snapshot(name("hook"), |_, _| pass(0));
        let dir = Scratch::new();
        let run = Run::new(name("run")).named_lanes(&plan.build().unwrap(), [(name("lane"), ())]);
        let run = run.monitor(Monitor::new(name("monitor")), |_| pass(0));
        let ran = run.redact(SECRET).report_dir(dir.path("out")).go();
        assert_says(ran.message(), &[place, "'as ***'", "secret"]);
        assert_eq!(ran.trace, "");
        assert_clean(place, format!("{} {:?}", *ran, *ran).as_bytes());
        assert_tree_clean(&dir.path("out"));
    }
}

#[test]
fn a_secret_that_cannot_be_masked_whole_refuses_the_run() {
    for (secret, why) in [("q7z".to_owned(), "too short"), ("q7z".repeat(1 << 19), "over 1 MiB")] {
        let mut plan = plan();
        plan.step("a", |_| say("ran"));
        let ran = Scratch::new().run(plan).redact(secret).go();
        assert_says(ran.failure().unwrap(), &[why, file!()]);
        assert_eq!((ran.stop_cause(), &*ran.trace), (Some(StopCause::Refused), ""));
        assert!(!ran.to_string().contains("q7z"));
    }
}

#[test]
fn a_steps_secret_that_is_too_short_fails_its_lane() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.redact("q7z"))).retry(retry(2, 1));
    let ran = Scratch::new().run(plan).go();
    assert_says(ran.failure().unwrap(), &["too short", file!()]);
    assert_eq!(ran.failures(), "0 step 'a' error");
    assert!(!ran.to_string().contains("q7z"));
}

#[test]
fn a_steps_secret_that_is_in_a_name_fails_the_run() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.redact("lane")));
    let ran = Scratch::new().run(plan).go();
    assert_says(ran.message(), &["the name of", "'***' holds a secret", "rename it"]);
}

#[test]
fn an_empty_secret_gets_a_warning() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.redact("")));
    let ran = Scratch::new().run(plan).redact(" ").go();
    assert_eq!((ran.passed(), ran.warnings().len()), (true, 2));
    ran.warnings().for_each(|warning| assert_says(warning, &["empty", file!()]));
}

#[test]
fn a_steps_secret_past_the_limit_is_masked_as_it_is_written_and_fails_its_lane() {
    // A line that repeats itself would match at every byte, which takes most of a minute.
    let long_line: String = (0..200_000).map(|number| number.to_string()).collect();
    let secret = format!("the first of its lines\n{long_line}");
    let mut plan = plan();
    plan.step("a", async move |cx| {
        cx.redact(&secret);
        Ok(cx.note(format!("<{secret}> <the first of its lines>")))
    });
    let ran = Scratch::new().run(plan).go();
    assert_eq!(ran.notes(), "<***> <***>");
    assert_says(ran.first().failure().unwrap(), &["over 1 MiB", file!()]);
}

#[test]
fn a_named_variable_that_is_short_refuses_the_run() {
    if in_child().is_none() {
        return drop(again("PIN=q7z LANEWAY_REDACT=PIN", Path::new("")));
    }
    let mut plan = plan();
    plan.step("a", |_| say("ran"));
    let ran = Scratch::new().run(plan).go();
    assert_says(ran.message(), &["PIN", "LANEWAY_REDACT", "too short"]);
    assert_eq!((ran.stop_cause(), &*ran.trace), (Some(StopCause::Refused), ""));
    assert!(!ran.to_string().contains("q7z"));
}

#[test]
fn a_named_variable_that_is_unset_or_empty_gets_a_warning() {
    if in_child().is_none() {
        return drop(again("PIN= LANEWAY_REDACT=PIN,TYPO,hunter2", Path::new("")));
    }
    let mut plan = plan();
    plan.step("a", |_| pass(0));
    let ran = Scratch::new().run(plan).go();
    ran.assert_passed();
    let warnings = list(ran.warnings());
    assert_says(&warnings, &["entry 1", "entry 2", "entry 3", "no variable"]);
    assert!(!warnings.contains("hunter2"), "a value that was given for a name is not shown");
}

#[test]
fn the_panic_of_only_if_and_the_name_of_a_listed_plan_are_masked() {
    let mut plan = Plan::<u64>::builder("plan");
    plan.step("a", |_| fail(0))
        .retry(retry(2, 1).only_if(|_| std::panic::resume_unwind(Box::new(SECRET))));
    let mut named = Plan::<u64>::builder(SECRET);
    named.step("a", |_| pass(0));
    let listed = Run::new("run").lanes_from(&named.build().unwrap(), async |_| Ok([1]));
    for run in [plan.lanes(1), listed] {
        let ran = run.redact(SECRET).go();
        assert!(!ran.passed());
        assert_clean("the report", &serde_json::to_vec(&ran.report).unwrap());
    }
}
