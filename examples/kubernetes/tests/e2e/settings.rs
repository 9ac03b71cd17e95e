//! The suite's environment variables. As with laneway's own, an empty one counts as unset.

use std::env;
use std::num::NonZeroUsize;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

/// `E2E_POOLS`: how many pools each cluster has.
pub fn pools() -> Result<usize> {
    let Some(text) = variable("E2E_POOLS") else { return Ok(4) };
    let count = text.parse().with_context(|| format!("E2E_POOLS={text} is no number of pools"))?;
    Ok(NonZeroUsize::get(count))
}

/// `E2E_BREAK`: a pool whose new nodes never become ready.
pub fn broken_pool() -> Option<String> {
    variable("E2E_BREAK")
}

/// `E2E_KUBECONFIG`: a cluster to use in place of private servers.
pub fn kubeconfig() -> Result<Option<PathBuf>> {
    // A sweep may run in another folder.
    Ok(variable("E2E_KUBECONFIG").map(path::absolute).transpose()?)
}

fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}
