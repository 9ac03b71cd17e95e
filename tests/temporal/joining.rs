//! Who may take part, and what those who may not are told.

use std::net::TcpListener;
use std::time::Duration;

use laneway::{Plan, Report, Run, Status, StopCause, Temporal, Verdict};

use crate::server::{Server, free_address};
use crate::support::{assert_has, block_on, read, until};
use crate::team::{Team, all_exit, end};

tests![
    a_process_that_differs_is_refused_and_the_rest_go_on,
    a_process_that_lists_other_lanes_is_refused_and_cleans_up_its_setup,
    an_id_that_is_used_again_starts_nothing_and_does_not_pass,
    an_expected_process_may_come_after_the_last_lane,
    a_run_waits_for_an_expected_process_only_so_long,
    a_server_that_cannot_be_reached_gives_a_failed_report,
    a_signal_ends_the_wait_for_a_server,
    the_namespace_is_the_one_given,
    a_bad_variable_is_named,
    a_retry_runs_nothing_and_leaves_the_first_attempts_report,
    a_secret_in_a_name_is_in_no_file_or_folder,
    options_that_cannot_be_used_are_refused,
    a_run_needs_no_harness_no_folder_and_no_io_driver,
];

fn a_process_that_differs_is_refused_and_the_rest_go_on(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "4"), ("GATED", "1")]);
    let first = team.start("a", &[]);
    team.await_traces("enter-work", 2);
    let differences = [
        (("LANES", "5"), "another number of lanes, 5 against 4"),
        (("FIRST_LANE", "1"), "other lanes"),
        (("REVERSED", "1"), "the same lanes in another order"),
        (("STEP", "rework"), "other steps"),
        (("BARRIER", "1"), "other steps"),
        (("MONITOR", "1"), "another setup or other monitors"),
        (("DRAIN_AT", "1"), "another concurrency, timeout, limit of failures"),
    ];
    for (var, difference) in differences {
        let refusal =
            format!("was refused, and ran no lane: compared with process 'a', it has {difference}");
        team.run("odd", &[var]).exits(101).says(&refusal);
    }
    team.run("a", &[("LANEWAY_REPORT_DIR", "other")]).exits(101).says("another process named 'a'");
    team.touch("go");
    end(first).exits(0);
    assert!(team.trace().iter().all(|line| line.process == "a"));

    assert!(team.merge(&["a"]).passed());
    let merged = team.merge(&["a", "odd"]);
    assert_eq!(
        (merged.verdict(), merged.lanes().len(), merged.stop_cause()),
        (Verdict::Failed, 4, None)
    );
}

fn a_process_that_lists_other_lanes_is_refused_and_cleans_up_its_setup(server: &Server) {
    let team = Team::new(server, "families", &[("LANES", "2"), ("LANEWAY_PROCESSES", "2")]);
    let first = team.start("a", &[]);
    team.await_traces("start", 1);
    team.run("b", &[("LANES", "3")]).exits(101).says("another number of lanes, 3 against 2");
    end(first).exits(0);
    assert_eq!((team.traces("setup").len(), team.leftovers().len()), (2, 0));
}

fn an_id_that_is_used_again_starts_nothing_and_does_not_pass(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "2")]);
    team.run("a", &[]).exits(0);
    team.run("b", &[]).exits(101).says("a run with this id has already finished, as passed");
    assert_eq!((team.traces("start").len(), team.report("b").count(Status::NotRun)), (2, 2));
    assert!(!team.merge(&["a", "b"]).passed());

    let team = Team::new(server, "work", &[("LANES", "2")]);
    team.touch("fail-1");
    team.run("a", &[]).exits(101);
    team.run("a", &[])
        .exits(101)
        .says("as failed")
        .says("Its first failure: pools/1: step 'work' failed in process 'a'");
    assert_eq!(team.traces("start").len(), 2);
}

fn an_expected_process_may_come_after_the_last_lane(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "2"), ("LANEWAY_PROCESSES", "2")]);
    let first = team.start("a", &[]);
    team.await_traces("cleanup", 2);
    let [_, late] = all_exit([first, team.start("b", &[])], 0);
    late.says("a: 2 lanes").says("b (this one): 0 lanes");
    assert!(team.merge(&["a", "b"]).passed());
}

fn a_run_waits_for_an_expected_process_only_so_long(server: &Server) {
    let vars = [("LANES", "2"), ("LANEWAY_PROCESSES", "2"), ("LANEWAY_JOIN_TIMEOUT", "1s")];
    let ended = Team::new(server, "work", &vars).run("a", &[]).exits(0);
    ended.says("only 1 of the 2 processes that were expected joined within 1s");
}

fn a_server_that_cannot_be_reached_gives_a_failed_report(_: &Server) {
    // One refuses the connection, and the other takes it and says nothing.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [free_address(), silent.local_addr().unwrap().to_string()] {
        let team = Team::at(&address, "work", &[("LANES", "2"), ("LANEWAY_LOST_AFTER", "3s")]);
        let why = format!(
            "could not join, and ran no lane: it could not reach Temporal at {address} for 3s"
        );
        team.run("a", &[]).exits(101).says(&why);
        let report = team.report("a");
        assert_eq!(
            (report.stop_cause(), report.count(Status::NotRun)),
            (Some(StopCause::Refused), 2)
        );
        assert_eq!((team.trace().len(), team.merge(&["a"]).verdict()), (0, Verdict::Failed));
    }
}

fn a_signal_ends_the_wait_for_a_server(_: &Server) {
    let team = Team::at(&free_address(), "work", &[("LANES", "2"), ("LANEWAY_LOST_AFTER", "10m")]);
    let mut running = team.start("a", &[]);
    until("the run to start", || team.folder("a").join("events.jsonl").exists());
    running.signal("TERM");
    end(running).exits(101);
    assert_eq!(team.report("a").verdict(), Verdict::Cancelled);
}

fn the_namespace_is_the_one_given(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "1")]);
    team.run("a", &[("LANEWAY_TEMPORAL_NAMESPACE", "absent")])
        .exits(101)
        .says("Namespace absent is not found");
    team.run("a", &[("LANEWAY_TEMPORAL_NAMESPACE", "e2e")]).exits(0);
    // The id is still unused in the default one.
    team.run("a", &[]).exits(0);
}

fn a_bad_variable_is_named(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "1")]);
    let cases = [
        (("LANEWAY_RUN_ID", ""), "LANEWAY_TEMPORAL is set, but LANEWAY_RUN_ID is not"),
        (("LANEWAY_TEMPORAL", ""), "LANEWAY_RUN_ID is set, but LANEWAY_TEMPORAL is not"),
        (("LANEWAY_SLOTS", "0"), "LANEWAY_SLOTS is \"0\", but must be a whole number from 1"),
        (
            ("LANEWAY_LOST_AFTER", "30"),
            "LANEWAY_LOST_AFTER is \"30\", but must be a time such as 30s",
        ),
        (("LANEWAY_JOIN_TIMEOUT", "-1s"), "LANEWAY_JOIN_TIMEOUT is \"-1s\""),
        (("LANEWAY_TEMPORAL_CA", "absent.pem"), "LANEWAY_TEMPORAL_CA must name a PEM file"),
        (
            ("LANEWAY_TEMPORAL_KEY", "/dev/null"),
            "set both of LANEWAY_TEMPORAL_CERT and LANEWAY_TEMPORAL_KEY",
        ),
        (("LANEWAY_SHARD", "1/2"), "a run cannot have both a shard and `distribute`"),
    ];
    for (var, problem) in cases {
        team.run("a", &[var]).exits(101).says(problem);
    }
    assert_eq!(team.trace().len(), 0);
}

fn a_retry_runs_nothing_and_leaves_the_first_attempts_report(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "1")]);
    team.touch("fail-0");
    team.run("a", &[]).exits(101);
    team.run("a", &[("NEXTEST_ATTEMPT", "2")]).exits(101).says("a distributed test is not retried");
    assert_eq!(
        (team.traces("start").len(), Report::find(team.job.path("reports")).unwrap().len()),
        (1, 1)
    );
    assert!(team.folder("a").join("junit.xml").exists());
}

fn a_secret_in_a_name_is_in_no_file_or_folder(server: &Server) {
    let team = Team::new(
        server,
        "work",
        &[("LANES", "1"), ("TOKEN", "hunter2-hunter2"), ("LANEWAY_REDACT", "TOKEN")],
    );
    let ended =
        team.run("job-hunter2-hunter2", &[]).exits(101).says("the process name holds a secret");
    let [folder] = &Report::find(team.job.path("reports")).unwrap()[..] else {
        panic!("not one report")
    };
    let all = format!("{folder:?}{}{}{}", ended.out, ended.err, read(folder.join("report.json")));
    assert!(!all.contains("hunter2"), "{all}");
}

fn plan() -> Plan<u32> {
    let mut plan = Plan::builder("pools");
    plan.step("check", async |_| Ok(())).exclusive(|_| "cluster");
    plan.build().unwrap()
}

/// On a runtime that has a timer and nothing else.
fn carry_out(run: Run) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { run.await })
}

fn options_that_cannot_be_used_are_refused(server: &Server) {
    let temporal = || Temporal::new(&server.address, "refused");
    let cases = [
        (temporal().slots(0), "a process needs at least one slot"),
        (temporal().processes(65), "the number of processes must be from 1 to 64"),
        (temporal().lost_after(Duration::MAX), "but must be from 3s to 10m"),
        (temporal().process_name("a\nb"), "must be one line of 1 to 100 bytes"),
        (Temporal::new(&server.address, " "), "the run id ' ' must be one line"),
        (Temporal::new(&server.address, "x".repeat(1 << 20)), "must be one line of 1 to 100 bytes"),
        (Temporal::new(&server.address, "night-hunter2-hunter2"), "the run id holds a secret"),
        (Temporal::new("", "refused"), "must be host:port or https://host:port"),
        (
            Temporal::new("me:open-sesame@127.0.0.1:1", "refused"),
            "at '127.0.0.1:1', must be host:port",
        ),
        (
            Temporal::new("http://127.0.0.1:1", "refused").ca_certificate(""),
            "a certificate needs TLS",
        ),
    ];
    for (temporal, problem) in cases {
        let report = carry_out(plan().run([1]).redact("hunter2-hunter2").distribute(temporal));
        assert_has(report.failure().unwrap().message(), problem);
        assert_eq!(report.count(Status::NotRun), 1);
        let stored = serde_json::to_string(&report).unwrap();
        assert!(!stored.contains("hunter2") && !stored.contains("sesame"), "{stored}");
    }

    let paused = block_on(plan().run([1]).distribute(temporal()));
    assert_has(paused.failure().unwrap().message(), "a distributed run needs real time");
    let (mut parent, temporal) = (Plan::<u32>::builder("parent"), temporal());
    parent.step("children", async move |cx| {
        cx.run(plan().run([1]).distribute(temporal.clone())).await
    });
    assert_has(&block_on(parent.build().unwrap().run([1])).to_string(), "distribute");
}

fn a_run_needs_no_harness_no_folder_and_no_io_driver(server: &Server) {
    let run = || {
        plan().run(0..20).distribute(Temporal::new(&server.address, "plain").slots(2).processes(2))
    };
    let reports = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| carry_out(run()))).map(|thread| thread.join().unwrap())
    });
    reports.iter().for_each(Report::assert_passed);
    assert_ne!(reports[0].process_name(), reports[1].process_name());
    assert_eq!(Report::merge(reports).unwrap().count(Status::Passed), 20);
}
