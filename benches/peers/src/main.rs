//! laneway beside other crates that run graphs of async steps.
//!
//! ```text
//! cargo run --release --manifest-path benches/peers/Cargo.toml
//! cargo run --release --manifest-path benches/peers/Cargo.toml -- fn_graph yield diamond
//! ```

#[path = "../../common/mod.rs"]
mod common;
mod on_dagrs;
mod on_dagx;
mod on_fn_graph;
mod on_wfaas;

use anyhow::{Result, ensure};

use common::contender::{BARE, Contender, LANEWAY};
use common::{ratios, workload};

const USAGE: &str = "\
laneway-peers [PEER | WORKLOAD]...      print the table, or a part of it
laneway-peers once CONTENDER WORKLOAD   run one workload one time

The peers are operese-dagx, fn_graph, dagrs and wfaas. BENCH_ROUNDS sets the number of rounds.";

const PEERS: [Contender; 4] = [
    Contender { name: "operese-dagx", run: |workload| Box::pin(on_dagx::run(workload)) },
    Contender { name: "fn_graph", run: |workload| Box::pin(on_fn_graph::run(workload)) },
    Contender { name: "dagrs", run: |workload| Box::pin(on_dagrs::run(workload)) },
    Contender { name: "wfaas", run: |workload| Box::pin(on_wfaas::run(workload)) },
];

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let everyone = [&[BARE, LANEWAY], PEERS.as_slice()].concat();
    match args.as_slice() {
        ["-h" | "--help"] => {
            println!("{USAGE}\n\n{}", workload::HELP);
            Ok(())
        }
        ["once", words @ ..] => ratios::once(&everyone, words),
        ["sample", words @ ..] => ratios::sample(&everyone, words),
        filter => {
            ensure!(!cfg!(debug_assertions), "the table needs a build with --release");
            ratios::print(&PEERS, filter)
        }
    }
}
