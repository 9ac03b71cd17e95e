//! Finding the program of a real server.

use std::env;

use anyhow::{Result, ensure};

/// Fails with `advice` unless `program` is on the PATH.
pub fn require(program: &str, advice: &str) -> Result<()> {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|dir| dir.join(&file).is_file());
    ensure!(found, "`{program}` is not on the PATH. {advice}");
    Ok(())
}
