//! What a distributed run leaves behind, on the machines and on the server.

use std::fs;

use laneway::risk::{History, Level};
use laneway::{MergeError, Plan, Report, Status, Temporal, Verdict};

use crate::server::Server;
use crate::support::{Job, Running, assert_has, read};
use crate::team::{Team, all_exit, end};

tests![
    merge_gives_one_page_that_shows_who_ran_what,
    a_journal_replays_to_its_report,
    a_missing_folder_is_never_a_pass,
    the_folders_of_two_runs_are_not_merged,
    a_rerun_takes_only_what_failed_in_any_process,
    a_rerun_with_nothing_left_needs_no_other_process,
    a_folder_that_cannot_be_written_fails_the_others_too,
    a_new_run_moves_the_folders_of_the_last_aside,
    risk_rates_only_a_whole_run_and_counts_it_once,
    no_secret_reaches_the_server,
    an_example_runs_in_one_process_and_in_three,
];

const ALL: [&str; 3] = ["a", "b", "c"];

/// A run of six lanes, two in each process, of which those fail.
fn finished(server: &Server, failing: &[usize], vars: &[(&str, &str)]) -> Team {
    let team = Team::new(server, "work", &[&[("LANES", "6"), ("GATED", "1")], vars].concat());
    let processes = team.start_all(ALL);
    team.await_traces("start", 6);
    failing.iter().for_each(|lane| team.touch(&format!("fail-{lane}")));
    team.touch("go");
    all_exit(processes, if failing.is_empty() { 0 } else { 101 });
    team
}

fn merge_gives_one_page_that_shows_who_ran_what(server: &Server) {
    let team = finished(server, &[3], &[]);
    team.job
        .laneway("merge reports --output all")
        .exits(1)
        .says("6 lanes: 1 failed, 5 passed")
        .says("b: 2 lanes");
    let page = read(team.job.path("all/report.html"));
    for line in team.traces("start") {
        assert_has(&page, &format!("\"process\":\"{}\"", line.process));
    }
    assert_has(&page, "3 processes");
    let merged = Report::load(team.job.path("all")).unwrap();
    assert_eq!(
        merged.failure().unwrap().artifact("state.txt").unwrap().read().unwrap(),
        b"state of 3"
    );
    assert_eq!(read(team.job.path("all/junit.xml")).matches("<failure").count(), 1);
    for name in ALL {
        assert_has(&read(team.folder(name).join("junit.xml")), "no quota");
    }
}

fn a_journal_replays_to_its_report(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "8"), ("GATED", "1"), ("DRAIN_AT", "1")]);
    let mut killed = team.start("a", &[("LANEWAY_LOST_AFTER", "4s")]);
    team.await_traces("enter-work", 2);
    let others = team.start_all(["b", "c"]);
    team.await_traces("enter-work", 6);
    team.touch("fail-5");
    team.await_traces("cleanup", 1);
    killed.signal_group("KILL");
    end(killed);
    team.touch("go");
    all_exit(others, 101);
    for name in ["b", "c"] {
        let (report, replayed) =
            (team.report(name), Report::load(team.folder(name).join("events.jsonl")));
        assert_eq!([Status::Unknown, Status::NotRun].map(|it| report.count(it)), [2, 2]);
        assert_eq!(
            serde_json::to_value(replayed.unwrap()).unwrap(),
            serde_json::to_value(&report).unwrap()
        );
        assert_has(report.failure().unwrap().message(), "no quota");
        assert_has(&read(team.folder(name).join("junit.xml")), "it was lost with process");
    }
    assert_eq!(team.report("a").lanes().len(), 2);
}

fn a_missing_folder_is_never_a_pass(server: &Server) {
    let team = finished(server, &[], &[]);
    assert!(team.merge(&ALL).passed());
    for some in [&["a"][..], &["a", "c"]] {
        let merged = team.merge(some);
        assert_eq!(merged.verdict(), Verdict::Failed);
        assert_has(&merged.to_string(), "the report of process 'b' is missing, which had 2 lanes");
    }
    let twice = Report::merge(["a", "b", "c", "c"].map(|name| team.report(name)));
    assert_has(&twice.unwrap_err().to_string(), "two are of process \"c\"");
}

fn the_folders_of_two_runs_are_not_merged(server: &Server) {
    let teams = [(); 2].map(|()| Team::new(server, "work", &[("LANES", "2")]));
    teams.iter().for_each(|team| _ = team.run("a", &[]).exits(0));
    let error = Report::merge(teams.iter().map(|team| team.report("a"))).unwrap_err();
    assert!(matches!(error, MergeError::Mismatch { .. }), "{error}");
    assert_has(&error.to_string(), &teams[0].id);
}

fn a_rerun_takes_only_what_failed_in_any_process(server: &Server) {
    let first = finished(server, &[0, 5], &[]);
    let earlier = first.job.path("reports");
    let vars =
        [("LANES", "6"), ("LANEWAY_RERUN", earlier.to_str().unwrap()), ("LANEWAY_PROCESSES", "2")];
    let again = Team::new(server, "work", &vars);
    all_exit(again.start_all(["a", "b"]), 0);
    assert_eq!(again.traces("start").len(), 2);

    let reports =
        ALL.iter().map(|name| first.report(name)).chain(["a", "b"].map(|name| again.report(name)));
    let both = Report::merge_with_reruns(reports).unwrap();
    assert_eq!(
        (both.passed(), both.count(Status::Flaky), both.count(Status::Passed)),
        (true, 2, 4)
    );
    assert!(first.report("a").with_rerun(again.report("a")).is_err());
}

fn a_rerun_with_nothing_left_needs_no_other_process(server: &Server) {
    let first = finished(server, &[], &[]);
    let earlier = first.job.path("reports");
    let again =
        Team::new(server, "work", &[("LANES", "6"), ("LANEWAY_RERUN", earlier.to_str().unwrap())]);
    ALL.iter().for_each(|name| _ = again.run(name, &[]).exits(0));
    let reports = [&first, &again].into_iter().flat_map(|team| ALL.map(|name| team.report(name)));
    assert_eq!(
        (Report::merge_with_reruns(reports).unwrap().passed(), again.trace().len()),
        (true, 0)
    );
}

fn a_folder_that_cannot_be_written_fails_the_others_too(server: &Server) {
    let job = Job::new();
    fs::write(job.path("file"), "").unwrap();
    let carry_out = |name: &str, folder: &str| {
        let mut plan = Plan::<u32>::builder("pools");
        plan.step("check", async |_| Ok(()));
        let temporal = Temporal::new(&server.address, "unwritable").processes(2).process_name(name);
        let run = plan.build().unwrap().run(0..4).report_dir(job.path(folder)).distribute(temporal);
        tokio::runtime::Runtime::new().unwrap().block_on(async { run.await })
    };
    let healthy = std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(carry_out("b", "file/b").verdict(), Verdict::Failed));
        carry_out("a", "a")
    });
    assert_has(healthy.failure().unwrap().message(), "failed in process 'b': cannot");
}

fn a_new_run_moves_the_folders_of_the_last_aside(server: &Server) {
    let mut team = finished(server, &[1], &[]);
    team.id += "-next";
    fs::remove_file(team.job.path("fail-1")).unwrap();
    all_exit(["d", "e"].map(|name| team.start(name, &[("LANEWAY_PROCESSES", "2")])), 0);
    team.job.laneway("merge reports --output all").exits(0);
    let kept = |name| Report::find(team.folder(name).join("earlier/1")).map_or(0, |all| all.len());
    assert_eq!(kept("d") + kept("e"), 3);

    // A process with a bad variable may be of the same run.
    team.run("f", &[("LANEWAY_SLOTS", "x")]).exits(101);
    assert!(team.merge(&["d", "e"]).passed());
    fs::remove_dir_all(team.job.path("reports/temporal-fixtures/suite")).unwrap();

    // A run that is not distributed takes their place too, and the one run that it keeps is whole.
    end(team.job.start("work", &[], &[("LANES", "1"), ("LANEWAY_KEEP_EARLIER", "1")])).exits(0);
    team.job.laneway("merge reports --output alone").exits(0).says("1 lane: 1 passed");
    let earlier = fs::read_dir(team.job.path("reports/temporal-fixtures/suite/earlier")).unwrap();
    let [last] = &earlier.map(|run| run.unwrap().path()).collect::<Vec<_>>()[..] else {
        panic!("not one run")
    };
    let parts = Report::find(last).unwrap().into_iter().map(|folder| Report::load(folder).unwrap());
    assert_eq!(Report::merge(parts).unwrap().count(Status::Passed), 6);
}

fn risk_rates_only_a_whole_run_and_counts_it_once(server: &Server) {
    let (earlier, team) = (finished(server, &[], &[]), finished(server, &[2], &[]));
    let mut history = History::new();
    history.add(&earlier.merge(&ALL));
    for name in ALL {
        history.add(&earlier.report(name));
        history.add(&team.report(name));
    }
    let risk = history.assess(&team.merge(&ALL));
    assert_eq!((risk.ratings().len(), risk.ratings()[0].runs()), (1, 1), "{risk}");
    let healthy =
        ALL.into_iter().find(|name| team.report(name).count(Status::Failed) == 0).unwrap();
    for partial in [team.report(healthy), earlier.merge(&["a", "b"])] {
        assert_eq!(History::new().assess(&partial).level(), Level::Incomplete);
    }
}

fn no_secret_reaches_the_server(_: &Server) {
    let mut server = Server::start();
    let vars =
        [("TOKEN", "hunter2-hunter2"), ("KEY", "db-hunter2-hunter2"), ("LANEWAY_REDACT", "TOKEN")];
    finished(&server, &[1], &vars);
    server.kill();
    let files =
        fs::read_dir(server.database().parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    let stored: Vec<u8> =
        files.filter(|path| path.is_file()).flat_map(|path| fs::read(path).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("no quota for "), "the database does not show what was sent");
    assert!(!stored.contains("hunter2"));
}

fn an_example_runs_in_one_process_and_in_three(server: &Server) {
    let example =
        crate::cargo::build(["build", "--all-features", "--example=machine_pools"]).remove(0);
    let job = Job::new();
    let start = |out, vars: &[(&str, &str)]| {
        Running::start(job.command(&example, "", vars).args(["--pools", "12", "--out", out]))
    };
    end(start("alone", &[])).exits(0).says("12 lanes");

    let vars = [
        ("LANEWAY_TEMPORAL", &*server.address),
        ("LANEWAY_RUN_ID", "example"),
        ("LANEWAY_SLOTS", "4"),
        ("LANEWAY_PROCESSES", "3"),
    ];
    all_exit(["three/a", "three/b", "three/c"].map(|out| start(out, &vars)), 0);
    job.laneway("merge three --output all").exits(0).says("12 lanes").says("Processes");
}
