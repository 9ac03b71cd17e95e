//! Failure risk, over the reports of real runs.

use std::fs;
use std::time::Duration;

use laneway::risk::{History, Level, Risk};
use laneway::{Monitor, Plan, Report, Retry, Run, StepError, Stop, StopCause, bail, ensure};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::support::{assert_has, block_on};

tests![
    the_pass_rate_decides_the_level,
    the_lower_bound_is_wilsons,
    the_worst_lane_decides_and_unknown_ranks_above_low,
    more_than_twenty_failed_lanes_are_high_whatever_their_record,
    a_short_run_is_incomplete_before_all_else,
    a_run_that_was_cut_short_is_never_without_risk,
    a_known_flake_does_not_excuse_lanes_that_hung,
    a_run_that_has_grown_is_still_short_of_its_own_lanes,
    shards_and_reruns_are_not_short_runs,
    skips_do_not_count_and_flakes_are_told_apart,
    a_flake_is_no_pass,
    only_runs_within_the_window_count,
    a_known_flake_does_not_excuse_the_lanes_that_it_stopped,
    a_known_flake_does_not_excuse_a_new_cleanup_failure,
    a_run_that_was_joined_with_its_rerun_counts_once,
    a_like_failure_is_recognised_in_any_lane,
    monitors_are_rated_as_lanes_even_when_merged,
    a_report_is_not_its_own_history_in_any_form,
    runs_of_another_name_are_no_history,
    a_nested_folder_is_read_and_the_unreadable_are_named,
    users_text_stays_text_and_the_summary_is_bounded,
];

/// A run whose lanes are named by number. Each passes, unless `fate` says what it does instead.
fn run(lanes: usize, fate: impl Fn(usize) -> &'static str) -> Run {
    let mut plan = Plan::<&str>::builder("plan");
    plan.step("step", async |cx| match *cx.target() {
        "" => Ok(()),
        "skip" => Err(StepError::skip_lane("not today")),
        "hang" => std::future::pending().await,
        "flake" if cx.attempt() > 1 => Ok(()),
        "flake" => bail!("lost 7 packets"),
        message => Err(StepError::fatal(message)),
    })
    .retry(Retry::attempts(2));
    let lanes = (0..lanes).map(|lane| (lane.to_string(), fate(lane)));
    Run::new("nightly").named_lanes(&plan.build().unwrap(), lanes)
}

/// A run whose first `failed` lanes fail.
fn failing(failed: usize, lanes: usize) -> Run {
    run(lanes, |lane| if lane < failed { "broken" } else { "" })
}

fn history(runs: impl IntoIterator<Item = Run>) -> History {
    let mut history = History::new();
    runs.into_iter().for_each(|run| history.add(&block_on(run)));
    history
}

fn assess(history: &History, run: Run) -> Risk {
    history.assess(&block_on(run))
}

/// The risk of a lone lane's failure, after it passed that many of its runs.
fn after(passes: usize, runs: usize) -> Risk {
    assess(&history((0..runs).map(|run| failing(usize::from(run >= passes), 1))), failing(1, 1))
}

fn the_pass_rate_decides_the_level() {
    for (passes, runs, level) in [
        (5, 13, Level::Low),
        (9, 13, Level::Low),
        (7, 7, Level::High),
        (0, 0, Level::Unknown),
        (39, 49, Level::Low),
        (4, 5, Level::Medium),
        (48, 49, Level::Medium),
        (49, 50, Level::High),
    ] {
        assert_eq!(after(passes, runs).level(), level, "{passes} of {runs}");
    }
    assert_has(&after(48, 49).to_string(), "Passed 48 of 49 runs: 97%");
    assert_eq!(assess(&History::new(), failing(0, 1)).level(), Level::None);
}

fn the_lower_bound_is_wilsons() {
    for (passes, runs, bound) in [(2, 2, 0.3424), (5, 13, 0.1771), (7, 7, 0.6457), (0, 3, 0.0)] {
        assert!((after(passes, runs).ratings()[0].lower_bound().unwrap() - bound).abs() < 1e-4);
    }
    assert_has(&after(2, 2).to_string(), "Passed 2 of 2 runs: 100%, with a lower bound of 34%");
    assert_eq!(after(0, 0).ratings()[0].lower_bound(), None);
}

fn the_worst_lane_decides_and_unknown_ranks_above_low() {
    let levels = |risk: Risk| {
        assert_eq!(risk.level(), risk.ratings()[0].level());
        risk.ratings().iter().map(|rating| rating.level()).collect::<Vec<_>>()
    };
    let low = history([failing(1, 1)]);
    assert_eq!(levels(assess(&low, failing(2, 2))), [Level::Unknown, Level::Low]);
    let mixed = history([2, 1, 1, 1, 1].map(|failed| failing(failed, 2)));
    assert_eq!(levels(assess(&mixed, failing(3, 3))), [Level::Medium, Level::Unknown, Level::Low]);
}

fn more_than_twenty_failed_lanes_are_high_whatever_their_record() {
    let history = history([failing(30, 30)]);
    assert_eq!(assess(&history, failing(20, 30)).level(), Level::Low);
    assert_eq!(assess(&history, failing(21, 30)).level(), Level::High);
}

fn a_short_run_is_incomplete_before_all_else() {
    let risk = assess(&history([failing(0, 1155)]), failing(30, 101));
    assert_eq!(risk.level(), Level::Incomplete);
    assert_eq!(risk.reason(), "It ran only 101 lanes, against a usual 1,155.");

    let history = history([3, 100, 100, 100, 900].map(|lanes| failing(0, lanes)));
    assert_eq!(assess(&history, failing(0, 75)).level(), Level::None);
    assert_eq!(assess(&history, failing(0, 74)).level(), Level::Incomplete);
    let filtered = failing(0, 100).filter(|lane| lane.name() == "1");
    assert_eq!(assess(&history, filtered).level(), Level::Incomplete);
}

fn a_run_that_was_cut_short_is_never_without_risk() {
    let drained = || failing(1, 40).concurrency(1).max_failures(1, Stop::Drain);
    let refused = || failing(0, 40).concurrency(0);
    for history in [History::new(), history([failing(1, 40)])] {
        assert_eq!(assess(&history, drained()).level(), Level::Incomplete);
        assert!(assess(&history, refused()).level() >= Level::Unknown);
        let cancelled = run(40, |lane| if lane == 0 { "flake" } else { "" }).cancel_on(async {
            sleep(Duration::from_millis(10)).await;
        });
        let risk = assess(&history, cancelled);
        assert_eq!((risk.level(), risk.lanes_run()), (Level::Incomplete, 39));
    }
}

fn a_known_flake_does_not_excuse_lanes_that_hung() {
    let hanging = || run(40, |lane| ["broken", "hang"].get(lane).copied().unwrap_or_default());
    let cancelled = || hanging().cancel_on(async { sleep(Duration::from_secs(60)).await });
    let flaky = history([failing(1, 40)]);
    assert_eq!(assess(&flaky, cancelled()).level(), Level::Incomplete);
    assert_eq!(assess(&history([failing(0, 40)]), cancelled()).level(), Level::High);

    let timed_out = || hanging().timeout(Duration::from_secs(60));
    assert_eq!(assess(&history([timed_out()]), timed_out()).level(), Level::Incomplete);

    for drained in [1, 2] {
        let shards = [1, 2].map(|index| {
            let run = run(40, |lane| match (index == drained, lane) {
                (true, 36..) => "broken",
                (false, 36..) => "hang",
                _ => "",
            });
            let run = run.shard(index, 2).concurrency(1).max_failures(1, Stop::Drain);
            block_on(run.cancel_on(async { sleep(Duration::from_secs(60)).await }))
        });
        assert_eq!(shards[drained - 1].stop_cause(), Some(StopCause::MaxFailures));
        let risk = history([failing(40, 40)]).assess(&Report::merge(shards).unwrap());
        assert_eq!(risk.reason(), "The run was cut short, and not by what failed.");
    }

    let last_but_one_fails = || run(40, |lane| if lane == 38 { "broken" } else { "" });
    let drained = last_but_one_fails().concurrency(1).max_failures(1, Stop::Drain);
    let risk = assess(&history([last_but_one_fails()]), drained);
    assert_eq!((risk.level(), risk.lanes_run()), (Level::Incomplete, 39));
    assert_eq!(risk.reason(), "What failed stopped the run, and left 1 lane untested.");
}

fn a_run_that_has_grown_is_still_short_of_its_own_lanes() {
    let drained = failing(1, 40).concurrency(1).max_failures(1, Stop::Drain);
    let risk = assess(&history([failing(1, 1)]), drained);
    assert_eq!(risk.reason(), "It ran only 1 of its 40 lanes.");
}

fn shards_and_reruns_are_not_short_runs() {
    let earlier = block_on(failing(1, 40));
    let shards = (1..=4).map(|index| failing(0, 40).shard(index, 4));
    let parts = history(shards.chain((0..5).map(|_| failing(0, 40).rerun(&earlier))));
    let shard = assess(&parts, failing(0, 40).shard(1, 4));
    assert_eq!((shard.level(), shard.usual_lanes()), (Level::None, Some(40)));
    assert_eq!(assess(&parts, failing(1, 40).rerun(&earlier)).level(), Level::High);
    assert_eq!(assess(&parts, failing(0, 10)).level(), Level::Incomplete);
    assert_eq!(assess(&parts, failing(0, 10).shard(1, 2)).level(), Level::Incomplete);
}

fn skips_do_not_count_and_flakes_are_told_apart() {
    let history = history(["skip", "flake", "", "broken"].map(|fate| run(1, |_| fate)));
    let risk = assess(&history, failing(1, 1));
    let rating = &risk.ratings()[0];
    assert_eq!((rating.passes(), rating.flaky_passes(), rating.runs()), (2, 1, 3));
}

fn a_flake_is_no_pass() {
    let history = history((0..100).map(|night| run(1, |_| ["", "flake"][night % 2])));
    let risk = assess(&history, failing(1, 1));
    assert_eq!((risk.level(), risk.ratings()[0].pass_rate()), (Level::Low, Some(0.5)));
    assert_has(&risk.to_string(), "Passed 50 of 100 runs, and 50 more only after a retry: 50%");
}

fn only_runs_within_the_window_count() {
    let on = |day: &str, failed| {
        let mut stored = serde_json::to_value(block_on(failing(failed, 1))).unwrap();
        stored["run"]["started"] = format!("2020-01-{day}Z").into();
        serde_json::from_value::<Report>(stored).unwrap()
    };
    let mut history = History::new();
    history.add(&on("05T23:59:59", 1));
    history.add(&on("06T00:00:00", 0));
    let rated = |history: History| {
        let risk = history.assess(&on("20T00:00:00", 1));
        (risk.level(), risk.reports_used(), risk.reports_too_old())
    };
    assert_eq!(rated(history.clone()), (Level::High, 1, 1));
    assert_eq!(rated(history.clone().window(Duration::MAX)), (Level::Low, 2, 0));
    assert_eq!(rated(history.clone().window(Duration::from_secs(60))), (Level::Unknown, 0, 2));
    assert_has(&assess(&history, failing(1, 1)).to_string(), "leaves out 2 older reports");
}

fn a_known_flake_does_not_excuse_the_lanes_that_it_stopped() {
    let slow = || run(40, |lane| ["broken", "hang"].get(lane).copied().unwrap_or_default());
    let risk = assess(&history([failing(1, 40)]), slow().max_failures(1, Stop::Cancel));
    assert_eq!(risk.level(), Level::Incomplete);

    let watched = || {
        run(40, |lane| if lane == 0 { "hang" } else { "" }).monitor(
            Monitor::new("api"),
            async |_| {
                sleep(Duration::from_secs(1)).await;
                bail!("it is down")
            },
        )
    };
    let risk = assess(&history([watched()]), watched());
    assert_eq!((risk.ratings()[0].level(), risk.level()), (Level::Low, Level::Incomplete));
}

fn a_known_flake_does_not_excuse_a_new_cleanup_failure() {
    let night = |fails: bool, leaks: bool| {
        let mut plan = Plan::<u32>::builder("plan");
        plan.step("step", async move |cx| {
            cx.defer("delete", async move |_| if leaks { bail!("still there") } else { Ok(()) });
            if fails { bail!("broken") } else { Ok(()) }
        });
        plan.build().unwrap().run([1])
    };
    let flaky = history([night(true, false), night(false, false)]);
    assert_eq!(assess(&flaky, night(true, false)).level(), Level::Low);
    assert_eq!(assess(&flaky, night(false, true)).level(), Level::High);
    let risk = assess(&flaky, night(true, true));
    let rated: Vec<_> =
        risk.ratings().iter().map(|one| (one.failure().name(), one.level())).collect();
    assert_eq!(
        (risk.level(), rated),
        (Level::High, vec![("delete", Level::High), ("step", Level::Low)])
    );
    assert_has(&risk.to_string(), "never had this failure in 2 runs");

    let known = history([night(true, true), night(false, false)]);
    assert_eq!(assess(&known, night(true, true)).level(), Level::Low);
}

fn a_run_that_was_joined_with_its_rerun_counts_once() {
    let first = block_on(failing(1, 1));
    let rerun = block_on(failing(0, 1).rerun(&first));
    let joined = first.clone().with_rerun(rerun.clone()).unwrap();
    let mut history = History::new();
    [&first, &rerun, &joined].into_iter().for_each(|report| history.add(report));
    let risk = assess(&history, failing(1, 1));
    assert_eq!((risk.ratings()[0].runs(), risk.ratings()[0].flaky_passes()), (1, 1));
    assert_eq!(history.assess(&first).level(), Level::Unknown);
}

fn a_like_failure_is_recognised_in_any_lane() {
    let history = history([run(2, |lane| ["flake", "lost 3 packets"][lane])]);
    let seen = |message| {
        let risk = assess(&history, run(2, |lane| [message, ""][lane]));
        let rating = &risk.ratings()[0];
        (rating.times_seen(), rating.times_seen_in_lane(), rating.last_seen().is_some())
    };
    assert_eq!(seen("lost 1 packet"), (2, 1, true));
    assert_eq!(seen("disk full"), (0, 0, false));
}

fn monitors_are_rated_as_lanes_even_when_merged() {
    let watched = |up: bool| {
        failing(0, 8).monitor(Monitor::new("api").keep_going(), async move |_| {
            ensure!(up, "it is down");
            Ok(())
        })
    };
    let shards = [1, 2].map(|index| block_on(watched(true).shard(index, 2)));
    let mut history = history([watched(true)]);
    history.add(&Report::merge(shards).unwrap());
    let risk = assess(&history, watched(false));
    assert_eq!((risk.level(), risk.ratings()[0].runs()), (Level::High, 3));
    assert_has(&risk.to_string(), "monitor 'api'");
}

fn a_report_is_not_its_own_history_in_any_form() {
    let night = |failed| [1, 2].map(|index| block_on(failing(failed, 8).shard(index, 2)));
    let (earlier, shards) = (night(0), night(8));
    let merged = Report::merge(shards.clone()).unwrap();
    let mut history = history([failing(8, 8).rerun(&merged)]);
    history.add(&Report::merge(earlier.clone()).unwrap());
    earlier.iter().chain(&shards).chain([&merged]).for_each(|report| history.add(report));

    for report in shards.iter().chain([&merged]) {
        let risk = history.assess(report);
        assert_eq!(risk.level(), Level::High);
        assert!(risk.ratings().iter().all(|one| (one.runs(), one.times_seen()) == (1, 0)));
    }
}

fn runs_of_another_name_are_no_history() {
    let mut other = serde_json::to_value(block_on(failing(0, 1))).unwrap();
    other["run"]["name"] = "weekly".into();
    let mut history = History::new();
    history.add(&serde_json::from_value(other).unwrap());
    let risk = assess(&history, failing(1, 1));
    assert_eq!((risk.level(), risk.reports_used()), (Level::Unknown, 0));
}

fn a_nested_folder_is_read_and_the_unreadable_are_named() {
    let root = TempDir::new().unwrap();
    let path = |path| root.path().join(path);
    for folder in ["a", "a", "a", "b/artifacts/c"] {
        block_on(failing(0, 1).report_dir(path(folder))).assert_passed();
    }
    fs::write(path("loose.json"), serde_json::to_vec(&block_on(failing(0, 1))).unwrap()).unwrap();
    fs::create_dir_all(path("a/artifacts")).unwrap();
    fs::write(path("a/artifacts/pool.json"), "{}").unwrap();
    fs::write(path("b/cut.json"), "{\"format\":").unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(root.path(), path("b/loop")).unwrap();
    let report = block_on(failing(1, 1).report_dir(path("a")));

    let history = History::load(root.path()).unwrap();
    assert_eq!(
        history.unreadable().map(|(path, _)| path).collect::<Vec<_>>(),
        [path("b/cut.json")]
    );
    let risk = history.assess(&report);
    assert_eq!(
        (risk.ratings()[0].passes(), risk.ratings()[0].runs(), risk.reports_used()),
        (5, 5, 5)
    );
    assert_has(&risk.to_string(), "cut.json");
    assert_has(&risk.to_markdown(), "cut.json");
    assert!(History::load(path("nowhere")).is_err());
}

fn users_text_stays_text_and_the_summary_is_bounded() {
    let risk = assess(&History::new(), run(500, |_| "`` @all <img>\n# \x1b[2J`"));
    let (text, markdown) = (risk.to_string(), risk.to_markdown());
    assert_has(&markdown, r"  - ``` step 'step': `` @all <img>\n# \u{1b}[2J` ```");
    for summary in [text, markdown] {
        assert_has(&summary, "and 475 more");
        assert!(summary.lines().count() < 150 && !summary.contains('\x1b'));
    }
}
