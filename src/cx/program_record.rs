//! Who would stop a program if this process died: the lifeline at once, and later a sweep.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, panic};

use super::context::{Cx, RawCx};
use super::resources::{Durability, LedgerEntry, Resource};
use crate::blocking::on_thread;
use crate::error::{Class, StepError, StepResult};
use crate::guard::lock;
use crate::process::{GroupIdentity, LifelineEntry, StopRule, program_name};
use crate::store::PROGRAM;

/// How long a start waits for the disk. A cleanup's command must run even if that never answers.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct ProgramRecord {
    state: Mutex<RecordState>,
    /// Whether a sweep is sure to learn of it.
    pub(super) is_written: bool,
}

struct RecordState {
    identity: GroupIdentity,
    label: String,
    /// Present in a run with a report folder, until the program is gone.
    entry: Option<LedgerEntry>,
    lifeline: Option<LifelineEntry>,
}

/// A program that is written down and has yet to start. Dropping this strikes it off.
pub(super) struct AnnouncedProgram(Option<ProgramRecord>);

impl AnnouncedProgram {
    pub(super) async fn new(cx: &RawCx, command: &Command) -> Self {
        let lifeline = cx.run().programs().lifeline_entry().inspect_err(|error| {
            let problem = "cannot be started, so programs would outlive a crash of this process";
            cx.run().warn(&format!("/bin/sh ({error})"), problem, panic::Location::caller());
        });
        let state = RecordState {
            identity: GroupIdentity::new(),
            label: format!("process `{}`", program_name(command)),
            entry: cx.run().sinks().journal.as_ref().map(|_| LedgerEntry::new(cx)),
            lifeline: lifeline.ok(),
        };
        let written = state.tell();
        let mut announced =
            Self(Some(ProgramRecord { state: Mutex::new(state), is_written: false }));
        if let (Some(written), Some(record)) = (written, &mut announced.0) {
            // A failure to write fails the run at its end.
            record.is_written = tokio::time::timeout(PATIENCE, written).await == Ok(Ok(()));
        }
        announced
    }

    pub(super) fn token(&self) -> String {
        self.0.iter().map(|record| lock(&record.state).identity.token().to_owned()).collect()
    }

    /// Adds the id of its group.
    pub(super) fn started(mut self, id: u32, command: &Command) -> Arc<ProgramRecord> {
        let record = self.0.take().expect("it is taken only here");
        record.change(|state| {
            state.identity.set_id(id);
            state.label = format!("process {id} (`{}`)", program_name(command));
        });
        Arc::new(record)
    }
}

impl Drop for AnnouncedProgram {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgramRecord::strike_off);
    }
}

impl ProgramRecord {
    pub(super) fn set_stop_rule(&self, rule: StopRule) {
        self.change(|state| state.identity.stop = rule);
    }

    pub(super) fn set_label(&self, label: String) {
        self.change(|state| state.label = label);
    }

    /// Lets it outlive this process. A sweep still stops it.
    pub(super) fn keep(&self) {
        lock(&self.state).lifeline.take().into_iter().for_each(LifelineEntry::dismiss);
    }

    pub(super) fn strike_off(&self) {
        self.keep();
        lock(&self.state).entry.take().inspect(LedgerEntry::mark_removed);
    }

    /// Stops what is left of it, with no grace if that is to be `at_once`. This blocks.
    pub(super) fn stop_rest(&self, at_once: bool) -> Result<(), String> {
        let (mut identity, label) = {
            let state = lock(&self.state);
            (state.identity.clone(), state.label.clone())
        };
        identity.stop.grace = if at_once { Duration::ZERO } else { identity.stop.grace };
        identity
            .stop()
            .map(|()| self.strike_off())
            .map_err(|why| format!("cannot stop {label}: {why}"))
    }

    fn change(&self, change: impl FnOnce(&mut RecordState)) {
        let mut state = lock(&self.state);
        change(&mut state);
        drop(state.tell());
    }
}

impl RecordState {
    /// The future tells when the ledger has it.
    fn tell(&self) -> Option<impl Future<Output = Result<(), String>> + use<>> {
        self.lifeline.iter().for_each(|entry| entry.set_program(&self.identity));
        let description =
            serde_json::to_value(&self.identity).expect("it has only text and numbers");
        Some(self.entry.as_ref()?.write(
            PROGRAM,
            description,
            Some(self.label.clone()),
            Durability::Written,
        ))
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
