//! A server that is shared with others: its quotas, its standard settings, and what its operator sees.

use std::fs;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use laneway::Status;

use crate::relay::relay;
use crate::server::{Server, free_address};
use crate::support::{assert_has, read, until};
use crate::team::{Team, end};

tests![
    throttling_and_delay_slow_a_run_of_32_processes_and_lose_none,
    the_standard_variables_and_profiles_are_read,
    a_proxy_is_used_and_its_password_is_masked,
    an_operator_sees_the_progress_and_the_verdict,
];

fn throttling_and_delay_slow_a_run_of_32_processes_and_lose_none(_: &Server) {
    let server = Server::with_settings(&["frontend.namespaceRPS=40"]);
    let vars = [
        ("LANES", "200"),
        ("WORK", "100"),
        ("LANEWAY_PROCESSES", "32"),
        ("LANEWAY_LOST_AFTER", "10s"),
        ("TOKIO_WORKER_THREADS", "1"),
    ];
    let team = Team::at(&relay(&server.address, Duration::from_millis(40), None), "work", &vars);
    let names: Vec<_> = (0..32).map(|number| number.to_string()).collect();
    let processes: Vec<_> = names.iter().map(|name| team.start(name, &[])).collect();
    processes.into_iter().for_each(|running| drop(running.end().exits(0)));

    let merged = team.merge(&Vec::from_iter(names.iter().map(String::as_str)));
    assert_eq!((merged.passed(), merged.count(Status::Passed)), (true, 200));
    assert!(server.count("service_errors_resource_exhausted", "") > 32.0);
    team.assert_none_ran_twice();
}

fn the_standard_variables_and_profiles_are_read(server: &Server) {
    let team = || Team::at("", "work", &[("LANES", "1")]);
    let address = ("TEMPORAL_ADDRESS", &*server.address);
    team().run("a", &[address, ("TEMPORAL_API_KEY", "")]).exits(0);
    team()
        .run("a", &[address, ("TEMPORAL_NAMESPACE", "absent")])
        .exits(101)
        .says("absent is not found");
    team()
        .run(
            "a",
            &[address, ("TEMPORAL_NAMESPACE", "absent"), ("LANEWAY_TEMPORAL_NAMESPACE", "e2e")],
        )
        .exits(0);
    // These are of the system under test.
    let other = [("TEMPORAL_ADDRESS", &*free_address()), ("TEMPORAL_API_KEY", "not-for-this-one")];
    Team::new(server, "work", &[("LANES", "1")]).run("a", &other).exits(0);

    let (team, file) = (team(), ("TEMPORAL_CONFIG_FILE", "temporal.toml"));
    let profile = format!(
        "[profile.ci]\naddress = {:?}\napi_key = 'hunter2hunter2'\ntls.disabled = true\n",
        server.address
    );
    fs::write(team.job.path(file.1), &profile).unwrap();
    team.run("a", &[file, ("TEMPORAL_PROFILE", "typo")])
        .exits(101)
        .says("Profile 'typo' not found");
    team.run("a", &[file, ("TEMPORAL_PROFILE", "ci")]).exits(0);
    fs::write(team.job.path(file.1), profile.replace("2'", "2")).unwrap();
    let ended = team.run("a", &[file]).exits(101).says("line 3");
    assert!(!ended.out.contains("hunter2"), "{}", ended.out);
}

fn a_proxy_is_used_and_its_password_is_masked(server: &Server) {
    // The login is `ci:p@ssword`.
    let proxy = relay(&server.address, Duration::ZERO, Some("Basic Y2k6cEBzc3dvcmQ="));
    let vars = [("LANES", "1"), ("TOKEN", "p@ssword"), ("LANEWAY_LOST_AFTER", "3s")];
    let team = Team::at(&free_address(), "work", &vars);
    team.run("a", &[("LANEWAY_TEMPORAL_PROXY", &proxy)]).exits(101).says("could not join");
    team.run("a", &[("LANEWAY_TEMPORAL_PROXY", "socks5://host")])
        .exits(101)
        .says("must be host:port");
    team.touch("fail-0");
    team.run("a", &[("LANEWAY_TEMPORAL_PROXY", &format!("http://ci:p%40ssword@{proxy}"))])
        .exits(101)
        .says("no quota for");
    assert!(!read(team.folder("a").join("report.json")).contains("p@ssword"));
}

fn an_operator_sees_the_progress_and_the_verdict(server: &Server) {
    let team = Team::new(server, "work", &[("LANES", "5"), ("GATED", "1")]);
    let running = team.start("a", &[]);
    let ask = |args: &[&str]| String::from_utf8(server.ask(args).stdout).unwrap();
    let describe = || {
        let list = ask(&["workflow", "list"]);
        let id = list.split_whitespace().find(|word| word.contains(&team.id));
        id.map(|id| ask(&["workflow", "describe", "--workflow-id", id])).unwrap_or_default()
    };
    let has = |text: &str, part: &str| {
        text.contains(part) || text.contains(&BASE64_STANDARD.encode(format!("{part:?}")))
    };
    until("the progress", || {
        has(&describe(), "0 of 5 lanes ended, 2 running, 0 failed; processes: 1 joined, 0 lost")
    });
    ["fail-3", "go"].iter().for_each(|file| team.touch(file));
    end(running).exits(101);

    let described = describe();
    assert!(
        has(&described, "5 of 5 lanes ended, 0 running, 1 failed; processes: 1 joined, 0 lost"),
        "{described}"
    );
    assert_has(&described, "FAILED");
    assert_has(&described, "pools/3: step 'work' failed in process 'a': no quota");
}
