//! The end-to-end suite of the pool controller, on a real Kubernetes API.

mod clusters;
mod control_plane;
#[path = "../../../support/etcd.rs"]
mod etcd;
mod object;
mod pools;
mod rehearsal;
#[path = "../../../support/server.rs"]
mod server;
mod settings;
mod setup;
mod swallowed_update;

use laneway::harness::{self, Test};

fn main() {
    let tests = [
        Test::new("clusters", clusters::run),
        Test::new("swallowed_update", swallowed_update::run),
        Test::new("rehearsal", rehearsal::run),
    ];
    harness::main(tests.map(|test| test.sweeps::<setup::Sandbox>()))
}
