//! What a failure means for its lane. Every output asks here, so that they all agree.

use super::actor::Origin;
use super::failure::Failure;
use super::run::Report;

/// The part that a failure plays in its lane or run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The first failure that fails its lane, or any of the run's own.
    Primary,
    /// It fails a lane that had already failed, or only passes on a child lane's failure.
    Secondary,
    /// A retry of the step or the lane was due after it.
    Retried,
    /// The plan expected it, so it skips its step or lane and fails nothing.
    Known,
    /// A rehearsal made it on purpose, and it fails nothing.
    Rehearsed,
    /// A snapshot hook did not finish, which changes no verdict.
    Hook,
    /// The lane did nothing wrong. It took a snapshot because the run was cancelled, or because a
    /// monitor of the run failed.
    Witnessed,
}

impl Failure {
    /// A secondary failure is known as such once its lane has ended or been loaded. In an event it
    /// counts as primary.
    pub(crate) fn role(&self) -> Role {
        match (self.is_final(), self.origin()) {
            (true, _) if self.follows_primary || self.facts.of_child => Role::Secondary,
            (true, _) => Role::Primary,
            (false, _) if self.will_retry() => Role::Retried,
            (false, _) if self.facts.known.is_some() => Role::Known,
            (false, _) if self.facts.rehearsed => Role::Rehearsed,
            (false, Origin::Snapshot) => Role::Hook,
            (false, _) => Role::Witnessed,
        }
    }
}

impl Report {
    /// The failures that play this role, in every lane and monitor.
    pub(crate) fn lane_failures(&self, role: Role) -> impl Iterator<Item = &Failure> {
        self.rows().flat_map(|lane| lane.failures()).filter(move |failure| failure.role() == role)
    }
}
