//! What a report folder holds, during a run and after it.

use std::fs;

use crate::files::*;
use crate::sample::sample;
use crate::support::*;

#[test]
fn the_folder_the_report_and_the_journal_each_load_to_what_the_run_gave() {
    let dir = temp();
    let folder = dir.path().join("made/on/demand");
    let ran = sample().report_dir(&folder).go();
    for path in [folder.clone(), folder.join("report.json"), folder.join("events.jsonl")] {
        let loaded = Report::load(&path).unwrap();
        assert_eq!(json(&loaded), json(&ran), "{path:?}");
        assert_eq!(loaded.to_string(), ran.to_string());
        assert_eq!(evidence(loaded.failure().unwrap(), "pool.json").trim(), "2");
    }
    let mut others = tree(&folder);
    others.retain(|file| !file.starts_with("artifacts/"));
    assert_eq!(others, ["events.jsonl", "report.json"]);
}

#[test]
fn a_folder_changes_no_time_on_the_paused_clock() {
    let dir = temp();
    let timeline =
        |ran: Ran| list(ran.lanes().iter().map(|lane| format!("{:?}", lane.activities())));
    assert_eq!(timeline(sample().report_dir(dir.path()).go()), timeline(sample().go()));
}

#[test]
fn a_failure_and_its_snapshot_are_on_disk_before_the_cleanups_and_the_report_only_after() {
    let dir = temp();
    let (mut plan, folder) = (plan(), dir.path().to_owned());
    plan.snapshot("h", async |cx, _| Ok(cx.attach("state", "then")));
    plan.step("a", async move |cx| {
        cx.defer("look", async move |_| {
            let so_far = Report::load(&folder)?;
            log(evidence(so_far.failure().unwrap(), "state"));
            say(format!("{} {}", so_far.verdict(), folder.join("report.json").exists())).await
        });
        fail(1).await
    });
    assert_eq!(plan.lanes(1).report_dir(dir.path()).go().trace, "1 then, 1 incomplete false");
}

#[test]
fn an_artifact_on_disk_is_not_also_held_in_memory() {
    let dir = temp();
    let ran = failing("then").lanes(1).report_dir(dir.path()).go();
    fs::write(ran.first().artifacts()[0].path().unwrap(), "edited").unwrap();
    assert_eq!(evidence(ran.failure().unwrap(), "state"), "edited");
}

#[test]
fn a_folder_can_be_moved_and_holds_no_path_of_its_own() {
    let dir = temp();
    let (before, after) = (dir.path().join("its-first-place"), dir.path().join("moved"));
    failing("then").lanes(1).report_dir(&before).go();
    fs::rename(&before, &after).unwrap();
    for file in FILES.map(|file| after.join(file)) {
        assert!(!fs::read_to_string(&file).unwrap().contains("its-first-place"));
        assert_eq!(evidence(Report::load(file).unwrap().failure().unwrap(), "state"), "then");
    }
}

#[test]
fn an_earlier_runs_files_are_neither_lost_nor_mixed_in() {
    let dir = temp();
    fs::write(dir.path().join("mine.txt"), "").unwrap();
    for text in ["first", "second", "third"] {
        failing(text).lanes(1).report_dir(dir.path()).go();
        for page in ["report.html", "junit.xml"] {
            assert!(!dir.path().join(page).exists());
            fs::write(dir.path().join(page), text).unwrap();
        }
    }
    for (folder, text) in [("earlier/1", "first"), ("earlier/2", "second"), ("", "third")] {
        let folder = dir.path().join(folder);
        for file in FILES {
            assert_eq!(
                evidence(Report::load(folder.join(file)).unwrap().failure().unwrap(), "state"),
                text
            );
        }
        assert_eq!(fs::read_to_string(folder.join("report.html")).unwrap(), text);
        assert_eq!(tree(&folder.join("artifacts")).len(), 1);
    }
    assert!(dir.path().join("mine.txt").exists());
}

#[test]
fn an_earlier_pass_is_gone_from_the_folder_before_any_step_starts() {
    let dir = temp();
    Run::new("earlier").allow_empty().report_dir(dir.path()).go().assert_passed();
    let (mut plan, folder) = (plan(), dir.path().to_owned());
    plan.step("look", async move |_| Ok(ensure!(!Report::load(folder).is_ok_and(|r| r.passed()))));
    plan.lanes(1).report_dir(dir.path()).go().assert_passed();
}

#[test]
fn refused_aborted_and_dropped_runs_leave_a_report_too() {
    let dir = temp();
    let run = || failing("").lanes(2).report_dir(dir.path());
    let stored = || FILES.map(|file| json(&Report::load(dir.path().join(file)).unwrap()));
    for run in [run().concurrency(0), run().abort_on(async {})] {
        let expected = json(&run.go());
        assert_eq!(stored(), [expected.clone(), expected]);
    }

    let (finished, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let run = run().observe(move |event| {
        if let EventKind::RunFinished { .. } = event.kind() {
            finished.send(()).unwrap();
        }
    });
    paused(async move || {
        assert!(tokio::time::timeout(Duration::from_millis(500), run).await.is_err());
        heard.recv().await
    });
    let report = Report::load(dir.path()).unwrap();
    assert_eq!(
        (report.verdict(), report.stop_cause()),
        (Verdict::Cancelled, Some(StopCause::Dropped))
    );
}

#[test]
fn many_lanes_on_many_threads_load_from_the_journal_as_they_ran() {
    let dir = temp();
    let mut plan = plan();
    plan.snapshot("h", async |cx, _| Ok(cx.attach("state", cx.lane().name())));
    plan.step("a", async |cx| {
        cx.defer("c", async |cx| Ok(cx.note("bye")));
        tokio::task::yield_now().await;
        Ok(ensure!(cx.target() % 10 != 0))
    })
    .retry(retry(2, 0))
    .concurrency(9);
    let run = plan.lanes(300).report_dir(dir.path());
    let report = threaded(async || run.await);
    let loaded = Report::load(dir.path().join("events.jsonl")).unwrap();
    assert_eq!(json(&loaded), json(&report));
    for failure in loaded.lanes().iter().flat_map(LaneReport::failures) {
        assert_eq!(evidence(failure, "state"), failure.lane().unwrap().name());
    }
}

#[test]
fn a_merged_report_is_saved_with_the_artifacts_of_its_shards() {
    let dir = temp();
    let shard = |index: usize| {
        let mut plan = plan();
        plan.snapshot("h", async |cx, _| Ok(cx.attach("state", cx.lane().name())));
        plan.step("a", |_| fail(0));
        let (run, folder) =
            (plan.lanes(12).shard(index, 3), dir.path().join(format!("shards/{index}")));
        // One shard has its artifacts in memory.
        if index == 3 { run.go().report } else { run.report_dir(folder).go().report }
    };
    let merged = dir.path().join("merged");
    Report::merge([1, 2, 3].map(shard)).unwrap().save(&merged).unwrap();
    fs::remove_dir_all(dir.path().join("shards")).unwrap();
    let loaded = Report::load(&merged).unwrap();
    assert_eq!(loaded.count(Status::Failed), 12);
    for lane in loaded.lanes() {
        assert_eq!(evidence(lane.failure().unwrap(), "state"), lane.id().name());
    }
}

#[test]
fn a_report_can_be_saved_over_its_own_folder() {
    let dir = temp();
    failing("then").lanes(1).report_dir(dir.path()).go().save(dir.path()).unwrap();
    assert_eq!(evidence(Report::load(dir.path()).unwrap().failure().unwrap(), "state"), "then");
}

#[test]
fn what_an_interrupted_save_left_is_named() {
    let (dir, ran) = (temp(), failing("then").lanes(1).go());
    ran.save(dir.path()).unwrap();
    fs::remove_file(dir.path().join("report.json")).unwrap();
    assert_says(ran.save(dir.path()).unwrap_err().to_string(), &["interrupted, remove"]);
}

#[test]
fn an_artifact_of_any_size_is_whole_in_memory_in_json_and_in_a_folder() {
    for size in [0, 1, 4096, 4097, 100_000] {
        let text: String = ('a'..='z').cycle().take(size).collect();
        let (dir, mut plan, content) = (temp(), plan(), text.clone());
        plan.snapshot("h", async move |cx, _| Ok(cx.attach("state", content)));
        plan.step("a", |_| fail(1));
        let plan = plan.build().unwrap();
        let in_memory = Report::clone(&plan.run([0]).go());
        let from_json = serde_json::from_str(&serde_json::to_string(&in_memory).unwrap()).unwrap();
        plan.run([0]).report_dir(dir.path()).go();
        for report in [in_memory, from_json, Report::load(dir.path()).unwrap()] {
            assert_eq!(evidence(report.failure().unwrap(), "state"), text);
        }
    }
}
