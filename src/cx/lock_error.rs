use crate::report::LaneId;

/// Why [`Cx::exclusive`](crate::Cx::exclusive), or a step that declares a key, did not take it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Waiting for one key while holding another could deadlock.
    #[error(
        "cannot take lock '{key}' while holding '{held}', which could deadlock: declare both on the step"
    )]
    #[non_exhaustive]
    AlreadyHolding {
        /// The key that was asked for.
        key: String,
        /// The key that is held.
        held: String,
    },
    /// An ancestor of this child lane holds another key, or shares the one that it wants alone.
    #[error(
        "cannot take lock '{key}' while {ancestor} holds '{held}', which could deadlock: declare it at least as strongly on the step that runs the child lanes"
    )]
    #[non_exhaustive]
    HeldByAncestor {
        /// The key that was asked for.
        key: String,
        /// The key that is held.
        held: String,
        /// The lane that holds it.
        ancestor: LaneId,
    },
    /// It was asked for by a step whose child lanes are running, or by a hook of their parent or of
    /// a setup. Those other lanes may hold the key, and wait for the one that asks.
    #[error("cannot take lock '{key}' while other lanes run within this one, which could deadlock")]
    #[non_exhaustive]
    LanesRunning {
        /// The key that was asked for.
        key: String,
    },
    /// In a distributed run, a process that was lost holds it, or this one has lost the server.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The key that was asked for, or `None` for a slot of a step's concurrency.
        key: Option<String>,
        /// The whole message.
        reason: String,
    },
    /// The context was cancelled first.
    #[error("gave up on lock '{key}': {reason}")]
    #[non_exhaustive]
    Cancelled {
        /// The key that was asked for.
        key: String,
        /// Whose context it was.
        reason: String,
    },
}
