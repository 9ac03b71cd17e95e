//! One thing that went wrong, and what it means for its lane.

use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::actor::{Actor, LaneId, Origin};
use super::artifact::{Artifact, Snapshot};
use super::nanos::Nanos;
use crate::error::{Original, SourceLine, StepError, Wording, quotes};
use crate::guard;
use crate::redact::Secrets;
use crate::text::{Block, Plain, Time, displayed};

/// The way in which something failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// It returned an error.
    Error,
    /// It panicked.
    Panic,
    /// A time limit passed.
    Timeout,
    /// It was stopped from outside. This fails no lane: it stands for a snapshot taken at a
    /// cancellation, or for a hook that an abort cut short.
    Cancelled,
    /// A later version wrote a kind that this one does not know.
    #[serde(other)]
    Unknown,
}

impl FailureKind {
    /// What the failed code did, for the middle of a sentence.
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Error | Self::Unknown => "failed",
            Self::Panic => "panicked",
            Self::Timeout => "timed out",
            Self::Cancelled => "was stopped",
        }
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Panic => "panic",
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
            Self::Unknown => "unknown",
        })
    }
}

/// What a failure means for its lane or run. Every output asks for this, so that they all agree.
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

/// One thing that went wrong: where, when and why, and the snapshot taken then.
///
/// It is cheap to clone. It displays as a few lines for people.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Failure {
    pub(crate) facts: Arc<Facts>,
    /// Whether an earlier failure had already failed its lane.
    #[serde(skip)]
    pub(super) follows_primary: bool,
}

/// The part of a failure that its clones share. Its lane and snapshot are stored around it, and
/// joined to it again by `LaneReport::link`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub(crate) kind: FailureKind,
    pub(crate) by: Actor,
    #[serde(rename = "at_ns")]
    pub(crate) at: Nanos,
    /// Its rank among the run's failures, which orders those of one instant.
    pub(crate) sequence: u64,
    /// It ranks as so much earlier than it was noticed, as a server's death does.
    #[serde(rename = "lead_ns", default, skip_serializing_if = "Option::is_none")]
    pub(crate) lead: Option<Nanos>,
    pub(crate) message: SmolStr,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) causes: Vec<String>,
    /// The phrases of its texts that are down to luck.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) incidental: Vec<String>,
    #[serde(rename = "location", default, skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<SourceLine>,
    pub(crate) will_retry: bool,
    #[serde(rename = "final")]
    pub(crate) is_final: bool,
    /// Whether it only passes on the failure of a child lane.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) of_child: bool,
    /// The reason, if it is a known failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) known: Option<Arc<str>>,
    /// Whether a rehearsal made it on purpose.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rehearsed: bool,
    /// For a monitor, task or cleanup, the step that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) started_by: Option<SmolStr>,
    /// Whether something answered it in a run whose attempts a joined report does not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) answered: bool,
    /// Whether it is a run's, and says only what the rest of the report lacks for a pass.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) derived: bool,
    /// The other process of a distributed run whose failure this one tells of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) in_process: Option<Arc<str>>,
    /// Its snapshot's position among the lane's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) snapshot: Option<u32>,
    #[serde(skip)]
    pub(crate) linked: Option<Arc<Snapshot>>,
    #[serde(skip)]
    pub(crate) lane: Option<LaneId>,
    #[serde(skip)]
    pub(crate) error: Option<Arc<Original>>,
}

impl Facts {
    /// The error itself, which a failure that was loaded does not have.
    pub(crate) fn original(&self) -> Option<&Original> {
        self.error.as_deref()
    }
}

impl Failure {
    /// A final failure, with each of the error's texts masked and cut to `cap` bytes.
    pub(crate) fn new(
        error: StepError,
        by: Actor,
        at: Nanos,
        cap: usize,
        secrets: &Secrets,
    ) -> Self {
        let (error, class) = error.into_record();
        let mut texts = Vec::<String>::new();
        let rendered = guard::catch(|| {
            for link in error.chain() {
                let text = secrets.bounded(link, cap);
                if !texts.last().is_some_and(|outer| quotes(outer, &text)) {
                    texts.push(text);
                }
            }
        });
        if let Err(panic) = rendered {
            texts.push(
                secrets.bounded(&format_args!("an error whose Display panicked: {panic}"), cap),
            );
        }
        let kind = match (class.panic, class.timeout) {
            (true, _) => FailureKind::Panic,
            (_, true) => FailureKind::Timeout,
            _ => FailureKind::Error,
        };
        let mut texts = texts.into_iter();
        let facts = Facts {
            kind,
            by,
            at,
            sequence: 0,
            lead: (!class.lead.is_zero()).then(|| class.lead.into()),
            message: texts.next().unwrap_or_default().into(),
            causes: texts.collect(),
            incidental: class.incidental,
            line: class.line,
            will_retry: false,
            is_final: true,
            of_child: class.of_child,
            known: None,
            snapshot: class.snapshot,
            rehearsed: false,
            started_by: None,
            answered: false,
            derived: false,
            in_process: None,
            linked: None,
            lane: None,
            error: Some(Arc::new(error)),
        };
        Self { facts: Arc::new(facts), follows_primary: false }
    }

    #[cfg(test)]
    pub(crate) fn sample() -> Self {
        let by = Actor { origin: Origin::Step, name: "scale".into(), attempt: 1, lane_attempt: 1 };
        Self::new("quota exceeded".into(), by, Nanos(0), usize::MAX, &Secrets::default())
    }

    /// Its message, for quoting in another.
    pub(crate) fn wording(&self) -> Wording {
        Wording::new(self.message().to_owned(), self.facts.incidental.to_vec())
    }

    pub(crate) fn facts_mut(&mut self) -> &mut Facts {
        Arc::make_mut(&mut self.facts)
    }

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

    /// A key that sorts failures as they happened.
    pub(crate) fn order(&self) -> (Nanos, u64) {
        (self.facts.at.since(self.facts.lead.unwrap_or(Nanos(0))).into(), self.facts.sequence)
    }

    /// The way in which it failed.
    pub fn kind(&self) -> FailureKind {
        self.facts.kind
    }

    /// Who failed.
    pub fn by(&self) -> &Actor {
        &self.facts.by
    }

    /// The kind of code that failed.
    pub fn origin(&self) -> Origin {
        self.facts.by.origin
    }

    /// The lane that it happened in, or `None` for the run and its monitors.
    pub fn lane(&self) -> Option<&LaneId> {
        self.facts.lane.as_ref()
    }

    /// The name of the step, monitor, task, cleanup, hook or run.
    pub fn name(&self) -> &str {
        self.facts.by.name()
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.facts.message
    }

    /// The error's sources, outermost first.
    pub fn causes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.facts.causes.iter().map(String::as_str)
    }

    /// The file, line and column that it came from.
    ///
    /// That is the `?`, `ensure!` or panic. For a timeout it is the wait in progress, or else the
    /// place where the step or cleanup was declared.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.facts.line.as_ref().map(|at| (&*at.file, at.line, at.column))
    }

    /// When it happened, since the run began.
    pub fn at(&self) -> Duration {
        self.facts.at.duration()
    }

    /// The attempt of the step, from 1.
    pub fn attempt(&self) -> u32 {
        self.facts.by.attempt
    }

    /// Whether a retry of the step or the lane was intended when the hooks ran.
    pub fn will_retry(&self) -> bool {
        self.facts.will_retry
    }

    /// Whether it fails its lane or run.
    ///
    /// A failure that a retry answered does not, nor does a known one, nor a hook's, nor one that stands
    /// for a snapshot which the run asked of the lane. A [rehearsed](crate::Plan::rehearse) one is
    /// final only as its hooks see it.
    pub fn is_final(&self) -> bool {
        self.facts.is_final
    }

    /// Whether a [rehearsal](crate::Plan::rehearse) made it on purpose, so that a hook that would
    /// wake somebody can hold back.
    pub fn is_rehearsed(&self) -> bool {
        self.facts.rehearsed
    }

    /// The reason given to [`known_failure`](crate::StepBuilder::known_failure), if that matched it.
    pub fn known_reason(&self) -> Option<&str> {
        self.facts.known.as_deref()
    }

    /// The first error of type `E` in the chain of sources, or `None` once loaded from a file.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.facts.original()?.downcast_ref()
    }

    /// Its snapshot, if the lane had hooks. It is not there yet in a hook or a failure's event.
    ///
    /// Failures that share a snapshot give the same reference, as [`std::ptr::eq`] can tell.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.facts.linked.as_deref()
    }

    /// The artifact of that name in its snapshot; the latest, if there are several.
    pub fn artifact(&self, name: &str) -> Option<&Artifact> {
        self.snapshot()?.artifacts().iter().rfind(|artifact| artifact.name() == name)
    }

    /// The first line of its display: lane, actor, attempt and time.
    pub(crate) fn headline(&self) -> impl fmt::Display {
        displayed(|f| match self.lane() {
            Some(lane) => write!(f, "{lane}: {}", self.deed()),
            None => write!(f, "{}", self.deed()),
        })
    }

    /// Its headline without the lane.
    pub(crate) fn deed(&self) -> impl fmt::Display {
        displayed(|f| {
            let by = self.by();
            match &self.facts.in_process {
                Some(process) => write!(f, "process '{}' had a failure", Plain(process))?,
                None => write!(f, "{by} {}", self.kind().verb())?,
            }
            if by.origin == Origin::Step {
                write!(f, " on attempt {}", by.attempt)?;
            }
            if by.lane_attempt > 1 {
                write!(f, " in lane attempt {}", by.lane_attempt)?;
            }
            write!(f, ", {} into the run", Time(self.at()))
        })
    }

    /// Its display, with the message and each cause as `shown` gives them.
    pub(crate) fn display_with(&self, shown: impl Fn(&str) -> Cow<'_, str>) -> impl fmt::Display {
        displayed(move |f| {
            write!(f, "{}\n  {}", self.headline(), Block(&shown(self.message()), 2))?;
            for cause in self.causes() {
                write!(f, "\n  caused by: {}", Block(&shown(cause), 4))?;
            }
            match self.location() {
                Some((file, line, column)) => write!(f, "\n  at {}:{line}:{column}", Plain(file)),
                None => Ok(()),
            }
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display_with(|text| text.into()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_clone_keeps_the_error_and_leaves_the_others_alone() {
        let by = Failure::sample().by().clone();
        let first = Failure::new(fmt::Error.into(), by, Nanos(0), 100, &Secrets::default());
        let mut second = first.clone();
        second.facts_mut().is_final = false;
        let mut third = second.clone();
        third.facts_mut().will_retry = true;
        assert!(first.is_final() && !second.will_retry());
        drop((first, second));
        assert!(third.downcast_ref::<fmt::Error>().is_some() && !third.is_final());
    }
}
