//! Real servers as child processes, on 127.0.0.1.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};

/// A server process. Dropping it kills the process and waits until it is gone.
pub struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    /// Starts `command`, with its output going to the file `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log).with_context(|| format!("creating {}", log.display()))?;
        // A terminal sends Ctrl-C to the whole process group. Outside it, the server stays up for
        // the cleanups.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("starting {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    /// Fails, with the server's last words, if it has exited.
    pub fn check(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            bail!("it ended with {status}:\n{}", tail(&self.log, 5)?);
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The last `lines` lines of a log file.
pub fn tail(log: &Path, lines: usize) -> io::Result<String> {
    let bytes = fs::read(log)?;
    let text = String::from_utf8_lossy(&bytes);
    let all: Vec<_> = text.lines().collect();
    Ok(all[all.len().saturating_sub(lines)..].join("\n"))
}

/// A free address on 127.0.0.1, different from every one handed out before.
pub fn free_address() -> io::Result<SocketAddr> {
    // A port looks free to the system until its server has started, and again after it is killed.
    static TAKEN: Mutex<BTreeSet<SocketAddr>> = Mutex::new(BTreeSet::new());
    loop {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        if TAKEN.lock().unwrap().insert(address) {
            return Ok(address);
        }
    }
}

/// Fails with `advice` unless `program` is on the PATH.
pub fn require(program: &str, advice: &str) -> Result<()> {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|dir| dir.join(&file).is_file());
    ensure!(found, "`{program}` is not on the PATH. {advice}");
    Ok(())
}

/// Fails, saying how to install etcd, unless it is on the PATH.
pub fn require_etcd() -> Result<()> {
    let advice = "Install it with one of:
    sudo apt-get install etcd-server
    brew install etcd
    conda install -c conda-forge etcd";
    require("etcd", advice)
}

/// The command for the etcd member `name`, which keeps its data in a folder under `dir`.
pub fn etcd_command(name: &str, dir: &Path, client_url: &str, peer_url: &str) -> Command {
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
