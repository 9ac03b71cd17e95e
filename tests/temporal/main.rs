//! Distributed runs, with real processes and a real server. They need `temporal` on the path.
//!
//! This binary is its own child process: with `FIXTURE` set, it is one of the suites in `fixtures`.

#[path = "../examples/cargo.rs"]
mod cargo;
mod fixtures;
mod relay;
mod server;
#[allow(dead_code, reason = "it is shared with another test binary")]
#[path = "../ci/support.rs"]
mod support;
mod team;

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn(&crate::server::Server))] =
            &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod joining;
mod losses;
mod outputs;
mod sharing;
mod stopping;
mod tenancy;
mod tls;

use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Trial};

use server::Server;

fn main() -> ExitCode {
    if let Ok(fixture) = std::env::var("FIXTURE") {
        fixtures::main(&fixture);
    }
    let server = Arc::new(LazyLock::new(Server::start as fn() -> Server));
    let modules = [
        joining::TESTS,
        losses::TESTS,
        outputs::TESTS,
        sharing::TESTS,
        stopping::TESTS,
        tenancy::TESTS,
        tls::TESTS,
    ];
    let trials = modules.into_iter().flatten().map(|&(name, test)| {
        let server = server.clone();
        Trial::test(name.trim_start_matches("temporal::"), move || {
            test(&server);
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
