//! `defer_removal` within a run.

use std::collections::HashMap;
use std::fs;

use serde::{Deserialize, Serialize};

use crate::cloud::*;
use crate::support::*;

#[test]
fn a_removal_takes_its_place_among_the_cleanups_at_the_call() {
    let dir = temp();
    for has_folder in [false, true] {
        let mut plan = with_cleanup(plan());
        plan.step("create", async |cx| {
            drop(cx.defer_removal(bucket("a")));
            cx.defer("plain", |_| say("plain"));
            cx.defer_removal(bucket("b")).await
        })
        .timeout(secs(1));
        let run = plan.lanes(1);
        let ran = if has_folder { run.report_dir(dir.path()) } else { run }.go();
        ran.assert_passed();
        assert_eq!(ran.trace, "1 b, 1 plain, 2 a, 2 cleanup");
        assert_says(ran.cleanups(), &["remove bucket passed"]);
        assert!(!ran.to_string().contains("Left behind"));
    }
    assert_eq!(swept(dir.path()), "");
}

#[test]
fn the_description_is_on_disk_when_the_future_ends() {
    let dir = temp();
    let (mut plan, folder) = (plan(), dir.path().to_owned());
    plan.step("create", async move |cx| {
        let name = format!("bucket-{}", cx.target());
        cx.defer_removal(bucket(&name)).await?;
        Ok(ensure!(ledger(&folder).contains(&format!("{name:?}"))))
    });
    let run = plan.lanes(300).report_dir(dir.path());
    threaded(async || run.await).assert_passed();
}

#[test]
fn a_description_that_holds_a_secret_is_refused_and_still_removed() {
    let dir = temp();
    let ran = creating(&["key=hun\"ter2"]).lanes(1).redact("hun\"ter2").report_dir(dir.path()).go();
    assert_says(ran.message(), &["its description holds a secret"]);
    assert_eq!(ran.cleanups(), "remove bucket passed");
    assert!(!dir.path().join(LEDGER).exists());
}

#[test]
fn a_run_that_registers_nothing_has_no_ledger() {
    let dir = temp();
    with_cleanup(plan()).lanes(1).report_dir(dir.path()).go().assert_passed();
    assert!(!dir.path().join(LEDGER).exists());
}

#[test]
fn a_retried_attempt_leaves_nothing_to_sweep() {
    let dir = temp();
    let mut plan = plan();
    plan.step("create", async |cx| {
        cx.defer_removal(bucket(cx.attempt())).await?;
        flake(cx, 0).await
    })
    .retry(retry(2, 1));
    assert_eq!(plan.lanes(1).report_dir(dir.path()).go().trace, "1 1, 3 2");
    assert_eq!(swept(dir.path()), "");
}

#[test]
fn it_fails_at_the_users_line_if_the_folder_cannot_be_written() {
    let dir = temp();
    fs::write(dir.path().join("file"), "").unwrap();
    let ran = creating(&["a"]).lanes(1).report_dir(dir.path().join("file/reports")).go();
    let failure = ran.first().failure().unwrap();
    assert_says(failure, &["cannot record the 'bucket'", "report folder", "cloud.rs"]);
    assert_eq!(ran.trace, "1 a");
}

#[test]
#[cfg_attr(windows, ignore = "an open file may keep its name until it is closed")]
fn it_fails_if_the_ledger_was_deleted() {
    let dir = temp();
    let (mut plan, file) = (creating(&["a"]), dir.path().join(LEDGER));
    plan.step("more", async move |cx| {
        fs::remove_file(&file)?;
        cx.defer_removal(bucket("b")).await
    });
    let ran = plan.lanes(1).report_dir(dir.path()).go();
    assert_says(ran.message(), &["cannot record", "resources.jsonl was deleted"]);
    assert_eq!(ran.trace, "1 b, 2 a");
}

#[test]
fn a_description_that_a_sweep_could_not_read_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct Odd(f64, HashMap<(u8, u8), u8>);

    impl Resource for Odd {
        const KIND: &'static str = "odd";

        async fn remove(self, _: laneway::Cx<()>) -> StepResult {
            say("removed").await
        }
    }

    let mut plan = plan();
    plan.step("create", async |cx| match cx.target() {
        1 => cx.defer_removal(Odd(f64::NAN, HashMap::new())).await,
        _ => cx.defer_removal(Odd(0.0, [((1, 2), 3)].into())).await,
    });
    let ran = plan.lanes(2).go();
    assert_says(&*ran, &["cannot be read back", "key must be a string"]);
    assert_eq!(ran.trace, "0 removed, 0 removed");
}

#[test]
fn a_registration_after_its_lane_has_ended_fails_the_run_too_and_is_left_to_a_sweep() {
    let dir = temp();
    let (mut plan, (give, take)) = (plan(), std::sync::mpsc::channel());
    let take = std::sync::Arc::new(std::sync::Mutex::new(take));
    plan.step("a", async move |cx| {
        if *cx.target() == 1 {
            return Ok(give.send(cx).unwrap());
        }
        let ended: Cx = take.lock().unwrap().recv()?;
        ended.defer_removal(bucket("late")).await
    });
    let ran = plan.lanes(2).concurrency(1).report_dir(dir.path()).go();
    assert_says(ran.lanes()[1].failure().unwrap(), &["its lane has ended"]);
    assert_says(
        list(ran.run_failures()),
        &["'remove bucket' of plan/1", "so it never ran", file!()],
    );
    assert_eq!(swept(dir.path()), "1 late");
}

#[test]
fn the_summary_says_what_is_left_until_it_is_swept() {
    let dir = temp();
    let ran = keeping(&["a\x1b[2J"], 1, dir.path()).go();
    let advice = format!("Sweep::new({:?})", dir.path());
    let stored = || Report::load(dir.path()).unwrap().to_string();
    let parts =
        ["'remove bucket' withheld", "Left behind\n  bucket \"a\\u001b[2J\" of plan/1", &advice];
    assert_says(&*ran, &parts);
    assert_says(stored(), &parts);

    swept(dir.path());
    assert!(!stored().contains("bucket"), "{}", stored());
}

#[test]
fn a_merged_summary_names_each_shards_folder() {
    let dir = temp();
    let shard = |index: usize| {
        let run = keeping(&["#"], 2, dir.path().join(format!("shard-{index}")));
        run.split_by_count().shard(index, 2).go().report
    };
    let merged = Report::merge([shard(1), shard(2)]).unwrap();
    assert_says(&merged, &["bucket \"1\"", "bucket \"2\"", "shard-1\")", "shard-2\")"]);

    merged.save(dir.path().join("merged")).unwrap();
    let ran = sweep(dir.path().join("merged")).go();
    assert_says(list(ran.warnings()), &["'remove bucket' (withheld)", "own report folder"]);
}

#[test]
fn a_run_and_its_sweep_end_though_the_blocking_pool_is_full() {
    let dir = temp();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(1).enable_time().build().unwrap();
    let (release, released) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || released.recv());

    let mut plan = creating(&["a"]);
    plan.snapshot("state", async |cx, _| Ok(cx.attach("state", "stuck")));
    plan.step("ssh", async |_| Ok(tokio::task::spawn_blocking(|| ()).await?)).timeout(secs(1));
    let run = plan.lanes(1).keep_on_failure().report_dir(dir.path());
    let within_a_minute = |run: Run| {
        runtime.block_on(async { tokio::time::timeout(secs(60), run).await }).expect("it hangs")
    };
    assert_eq!(evidence(within_a_minute(run).failure().unwrap(), "state"), "stuck");
    let swept = within_a_minute(sweep(dir.path()));
    assert_eq!((swept.passed(), swept.lanes().len()), (true, 1));
    drop(release);
}
