//! TLS, through a proxy in front of the server. It needs `openssl` and `python3`.

use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::server::Server;
use crate::support::{Job, Running};
use crate::team::Team;

tests![tls_checks_the_server_and_shows_the_clients_certificate];

fn tls_checks_the_server_and_shows_the_clients_certificate(server: &Server) {
    let keys = Job::new();
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:private.test";
    for (name, extra) in [("ca", ""), ("other", ""), ("leaf", leaf)] {
        let line = format!("{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}");
        let made = Command::new("openssl")
            .args(line.split_whitespace())
            .current_dir(keys.path(""))
            .output();
        assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    }
    let script = ["-c", include_str!("tls_proxy.py"), &server.address];
    let mut proxy = Running::start(keys.command("python3", "", &[]).args(script));
    let port =
        BufReader::new(proxy.child().stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let team = Team::at(&format!("127.0.0.1:{port}"), "work", &[("LANES", "2")]);
    let [ca, other, certificate, key] = ["ca.pem", "other.pem", "leaf.pem", "leaf.key"]
        .map(|file| keys.path(file).display().to_string());
    let own = [("LANEWAY_TEMPORAL_CERT", &*certificate), ("LANEWAY_TEMPORAL_KEY", &*key)];
    let soon = ("LANEWAY_LOST_AFTER", "3s");
    team.run("a", &[own[0], own[1], ("LANEWAY_TEMPORAL_CA", &other), soon])
        .exits(101)
        .says("UnknownIssuer");
    team.run("a", &[("LANEWAY_TEMPORAL_CA", &ca), soon]).exits(101).says("could not join");
    let standard = |name| {
        [
            ("TEMPORAL_TLS_CLIENT_CERT_PATH", &*certificate),
            ("TEMPORAL_TLS_CLIENT_KEY_PATH", &*key),
            ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", &*ca),
            ("LANEWAY_TEMPORAL_SERVER_NAME", name),
            ("LANEWAY_RUN_ID", name),
            soon,
        ]
    };
    team.run("b", &standard("other.test")).exits(101).says("not valid for name");
    team.run("b", &standard("private.test")).exits(0);
    team.run(
        "a",
        &[
            own[0],
            own[1],
            ("LANEWAY_TEMPORAL_CA", &ca),
            ("LANEWAY_TEMPORAL_API_KEY", "a-key-to-ignore"),
        ],
    )
    .exits(0);
}
