//! The names of the pools.

use std::num::NonZeroUsize;

use clap::error::ErrorKind;

/// Names the pools from `pool-1` to `pool-{count}`.
///
/// Exits with a usage error if `broken` names another, since that run would pass for no good reason.
pub fn pool_names(count: NonZeroUsize, broken: &[String]) -> Vec<String> {
    let names: Vec<_> = (1..=count.get()).map(|n| format!("pool-{n}")).collect();
    if let Some(unknown) = broken.iter().find(|name| !names.contains(name)) {
        let message = format!("cannot break {unknown:?}: the pools are pool-1 to pool-{count}\n");
        clap::Error::raw(ErrorKind::InvalidValue, message).exit();
    }
    names
}
