//! What the ledger and the lifeline are told of a program.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, panic};

use futures::future::BoxFuture;

use super::context::{Cx, RawCx};
use super::ledger_entry::{Durability, LedgerEntry};
use super::resources::Resource;
use crate::blocking::on_thread;
use crate::error::{Class, StepError, StepResult};
use crate::guard::lock;
use crate::process::{GroupIdentity, ProcessGroup, SharedMemory, StopRule, program_name};
use crate::store::PROGRAM;

/// How long a start waits for the disk. A cleanup's command must run even if that never answers.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct ProgramRecord {
    pub(super) entry: Arc<LedgerEntry>,
    /// With its label.
    identity: Mutex<(GroupIdentity, String)>,
    /// Whether a sweep is sure to learn of it.
    pub(super) is_written: bool,
}

/// A program that is written down and has yet to start. Dropping this strikes it off.
pub(super) struct AnnouncedProgram(Option<ProgramRecord>);

impl AnnouncedProgram {
    pub(super) async fn new(cx: &RawCx, command: &Command) -> Self {
        let entry = LedgerEntry::new(cx);
        match cx.run().programs().lifeline_entry() {
            Ok(lifeline) => entry.set_lifeline(lifeline),
            Err(error) => {
                let problem =
                    "cannot be started, so programs would outlive a crash of this process";
                cx.run().warn(&format!("/bin/sh ({error})"), problem, panic::Location::caller());
            }
        }
        let identity =
            Mutex::new((GroupIdentity::new(), format!("process `{}`", program_name(command))));
        let mut announced = Self(None);
        let record = announced.0.insert(ProgramRecord { entry, identity, is_written: false });
        let written = record.change(|_, _| ());
        if record.entry.has_ledger() {
            // A failure to write fails the run at its end.
            record.is_written = tokio::time::timeout(PATIENCE, written).await == Ok(Ok(()));
        }
        announced
    }

    pub(super) fn record(&self) -> &ProgramRecord {
        self.0.as_ref().expect("it is taken only when this goes")
    }

    /// Adds the id of its group.
    pub(super) fn started(mut self, id: u32, command: &Command) -> Arc<ProgramRecord> {
        let record = self.0.take().expect("it is taken only here");
        drop(record.change(|identity, label| {
            identity.set_id(id);
            *label = format!("process {id} (`{}`)", program_name(command));
        }));
        Arc::new(record)
    }
}

impl Drop for AnnouncedProgram {
    fn drop(&mut self) {
        self.0.iter().for_each(|record| record.entry.mark_removed());
    }
}

impl ProgramRecord {
    pub(super) fn taken_over(
        entry: Arc<LedgerEntry>,
        identity: GroupIdentity,
        label: String,
    ) -> Arc<Self> {
        Arc::new(Self { entry, identity: Mutex::new((identity, label)), is_written: true })
    }

    pub(super) fn identity(&self) -> GroupIdentity {
        lock(&self.identity).0.clone()
    }

    /// Where its output goes, if it may outlive every reader.
    pub(super) fn saved_log(&self) -> Option<PathBuf> {
        Some(self.entry.saved_in.as_ref()?.place.log_of(self.identity().token()))
    }

    pub(super) fn set_stop_rule(&self, rule: StopRule) {
        drop(self.change(|identity, _| identity.stop = rule));
    }

    pub(super) fn set_label(&self, new: String) {
        drop(self.change(|_, label| *label = new));
    }

    /// Has the ledger and the lifeline hear of the shared memory that `group` makes.
    pub(super) fn follow_memory(self: &Arc<Self>, group: &ProcessGroup) {
        let this = Arc::downgrade(self);
        group.on_memory(move |seen| this.upgrade().iter().for_each(|it| it.add_memory(&seen)));
    }

    fn add_memory(&self, seen: &[SharedMemory]) {
        let known = self.identity().memory;
        let new: Vec<_> = seen.iter().filter(|it| !known.contains(it)).cloned().collect();
        if !new.is_empty() {
            drop(self.change(|identity, _| identity.add_memory(new)));
        }
    }

    /// Stops what is left of it, with no grace if that is to be `at_once`. This blocks.
    pub(super) fn stop_rest(&self, at_once: bool) -> Result<(), String> {
        let (mut identity, label) = lock(&self.identity).clone();
        identity.stop.grace = if at_once { Duration::ZERO } else { identity.stop.grace };
        identity
            .stop()
            .map(|()| self.entry.mark_removed())
            .map_err(|why| format!("cannot stop {label}: {why}"))
    }

    /// The future tells when the ledger has the change.
    fn change(
        &self,
        change: impl FnOnce(&mut GroupIdentity, &mut String),
    ) -> BoxFuture<'static, Result<(), String>> {
        let (identity, label) = &mut *lock(&self.identity);
        change(identity, label);
        self.entry.tell_lifeline(|lifeline| lifeline.set_program(identity));
        let description = serde_json::to_value(&*identity).expect("it has only text and numbers");
        Box::pin(self.entry.write(PROGRAM, description, Some(label.clone()), Durability::Written))
    }
}

impl Resource for GroupIdentity {
    const KIND: &'static str = PROGRAM;

    async fn remove(self, cx: Cx<()>) -> StepResult {
        let stop = move || self.stop().and_then(|()| self.may_be_leaderless());
        let panicked = || Err(io::Error::other("stopping it panicked"));
        let stopped = on_thread(stop).await.unwrap_or_else(panicked);
        if stopped.map_err(|why| StepError::new(why, Class::default()))? {
            let problem = "a group with its id is left alone, since nothing proves it the same";
            let subject = format!("{} of {}", cx.raw().actor(), cx.lane());
            cx.raw().run().warn(&subject, problem, panic::Location::caller());
        }
        Ok(())
    }
}
