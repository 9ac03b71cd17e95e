//! A process group's entry in the ledger, by which a sweep stops it if its lane does not.

use std::io;
use std::process::Command;
use std::time::Duration;

use super::api::context::Cx;
use super::api::resources::Resource;
use super::ledger_entry::{Durability, LedgerEntry};
use super::raw::RawCx;
use crate::blocking::on_thread;
use crate::error::{Class, StepError, StepResult};
use crate::process::{GroupIdentity, ProcessGroup, TOKEN, program_name, stop_orphan};

/// How long a start waits for the disk. A cleanup's command must run even if that never answers.
const PATIENCE: Duration = Duration::from_secs(5);

/// A group that is written down and has yet to start. Dropping this strikes it off.
#[derive(Default)]
pub(super) struct AnnouncedGroup {
    record: Option<(LedgerEntry, GroupIdentity)>,
    is_written: bool,
}

impl AnnouncedGroup {
    pub(super) async fn new(cx: &RawCx, command: &Command) -> Self {
        if cx.run().sinks().journal.is_none() {
            return Self::default();
        }
        let (entry, identity) = (cx.new_ledger_entry(), GroupIdentity::new());
        let written = write(&entry, &identity, format!("process `{}`", program_name(command)));
        let mut announced = Self { record: Some((entry, identity)), is_written: false };
        // A failure to write fails the run at its end.
        announced.is_written = tokio::time::timeout(PATIENCE, written).await == Ok(Ok(()));
        announced
    }

    /// Whether a sweep is sure to learn of it.
    pub(super) fn is_written(&self) -> bool {
        self.is_written
    }

    /// Has `start` start the command with its token, and adds the group's id to the entry.
    pub(super) fn start(
        mut self,
        command: &mut Command,
        start: impl FnOnce(&mut Command) -> io::Result<ProcessGroup>,
    ) -> io::Result<(ProcessGroup, Option<LedgerEntry>)> {
        let Some((entry, identity)) = &mut self.record else { return Ok((start(command)?, None)) };
        let started = start(command.env(TOKEN, identity.token()));
        command.env_remove(TOKEN);
        let group = started?;
        let id = group.id();
        identity.set_id(id);
        drop(write(entry, identity, format!("process {id} (`{}`)", program_name(command))));
        Ok((group, self.record.take().map(|(entry, _)| entry)))
    }
}

impl Drop for AnnouncedGroup {
    fn drop(&mut self) {
        self.record.iter().for_each(|(entry, _)| entry.mark_removed());
    }
}

fn write(
    entry: &LedgerEntry,
    identity: &GroupIdentity,
    label: String,
) -> impl Future<Output = Result<(), String>> + use<> {
    let description = serde_json::to_value(identity).expect("it has only text and numbers");
    entry.write(GroupIdentity::KIND, description, Some(label), Durability::Written)
}

impl Resource for GroupIdentity {
    const KIND: &'static str = "laneway::process";

    async fn remove(self, cx: Cx<()>) -> StepResult {
        let stop = move || {
            self.find()?.into_iter().try_for_each(stop_orphan)?;
            self.may_be_leaderless()
        };
        let panicked = || Err(io::Error::other("stopping it panicked"));
        let stopped = on_thread(stop).await.unwrap_or_else(panicked);
        if stopped.map_err(|why| StepError::new(why, Class::default()))? {
            let problem = "a group with its id is left alone, since nothing proves it the same";
            let subject = format!("{} of {}", cx.raw().actor(), cx.lane());
            cx.raw().run().warn(&subject, problem, std::panic::Location::caller());
        }
        Ok(())
    }
}
