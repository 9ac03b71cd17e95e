//! What real servers need: addresses on 127.0.0.1, and their programs.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Mutex;
use std::{env, io};

use anyhow::{Result, ensure};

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
