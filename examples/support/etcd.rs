//! The etcd program.

use std::path::Path;

use anyhow::Result;
use tokio::process::Command;

/// Fails, saying how to install etcd, unless it is on the PATH.
pub fn require() -> Result<()> {
    let advice = "Install it with one of:
    sudo apt-get install etcd-server
    brew install etcd
    conda install -c conda-forge etcd";
    crate::server::require("etcd", advice)
}

/// The command for the etcd member `name`, which keeps its data in a folder under `dir`.
pub fn command(name: &str, dir: &Path, client_url: &str, peer_url: &str) -> Command {
    let mut command = Command::new("etcd");
    command
        .args(["--name", name, "--data-dir"])
        .arg(dir.join(name))
        .args(["--listen-client-urls", client_url])
        .args(["--advertise-client-urls", client_url])
        .args(["--listen-peer-urls", peer_url])
        .args(["--initial-advertise-peer-urls", peer_url]);
    command
}
