//! Cleanups that outlive the process, and their entries in the ledger.

use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::OptionFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cleanups::{CleanupOptions, defer};
use super::context::{Cx, RawCx};
use super::work::Work;
use crate::blocking::real_sleep;
use crate::error::{StepError, StepResult};
use crate::redact::Secrets;
use crate::report::{LaneId, RowKind};
use crate::runtime::{Row, RunState};
use crate::store::{Registration, is_being_swept};

/// Something outside the process that can be removed from its description alone.
///
/// [`Cx::defer_removal`] writes the description to the report folder, so that a
/// [`Sweep`](crate::Sweep) can remove the resource if the run does not.
///
/// ```
/// use std::path::PathBuf;
/// use std::{fs, io};
///
/// use laneway::{Cx, Resource, StepResult};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Scratch(PathBuf);
///
/// impl Resource for Scratch {
///     const KIND: &'static str = "scratch folder";
///
///     async fn remove(self, _cx: Cx<()>) -> StepResult {
///         match fs::remove_dir_all(&self.0) {
///             Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
///             result => Ok(result?),
///         }
///     }
/// }
/// ```
pub trait Resource: Serialize + DeserializeOwned + Send + 'static {
    /// The name by which a sweep finds this type. Keep it, and the type's serde form, for as long
    /// as old report folders may be swept.
    const KIND: &'static str;

    /// Removes it, and **succeeds if it is not there**: this may be called twice, or for what was
    /// never created.
    ///
    /// In a sweep it runs in another process, with none of the run's targets or outputs. So it must
    /// find its own credentials, as in the environment.
    fn remove(self, cx: Cx<()>) -> impl Future<Output = StepResult> + Send;
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Registers the removal of a resource as a cleanup that a [`Sweep`](crate::Sweep) can finish,
    /// even after `kill -9`. **Await it before you create the resource.**
    ///
    /// The cleanup is registered at the call, as by [`defer`](Self::defer), and is named
    /// `remove <kind>`. With a [`report_dir`](crate::Run::report_dir), the future ends once the
    /// description is synced to the disk.
    ///
    /// ```
    /// # #[derive(Clone, serde::Serialize, serde::Deserialize)] struct Bucket(String);
    /// # impl Bucket { async fn create(&self) -> laneway::StepResult { Ok(()) } }
    /// # impl laneway::Resource for Bucket {
    /// #     const KIND: &'static str = "bucket";
    /// #     async fn remove(self, _: laneway::Cx<()>) -> laneway::StepResult { Ok(()) }
    /// # }
    /// # let mut plan = laneway::Plan::<String>::builder("buckets");
    /// plan.step("create", async |cx| {
    ///     let bucket = Bucket(format!("e2e-{}", cx.target()));
    ///     cx.defer_removal(bucket.clone()).await?;
    ///     bucket.create().await
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If the description holds a [secret](Self::redact), cannot be written to the disk, or cannot be
    /// read back from JSON, or under the harness if no test names its kind in `Test::sweeps`. The
    /// cleanup still runs. Also if the lane has ended.
    #[track_caller]
    pub fn defer_removal<R: Resource>(
        &self,
        resource: R,
    ) -> impl Future<Output = StepResult> + Send + use<R, T> {
        let cx = self.raw();
        #[cfg(all(unix, feature = "process"))]
        cx.run().sinks().journal.iter().for_each(|_| cx.run().programs().spare_folders());
        defer_removal(cx, resource, None, Location::caller(), || ())
    }
}

/// `built_in` has the name and the label of a resource that every sweep knows. `removed` is called once it is.
pub(super) fn defer_removal<R: Resource, F: FnOnce() + Send + 'static>(
    cx: &RawCx,
    resource: R,
    built_in: Option<(&'static str, String)>,
    declared: &'static Location<'static>,
    removed: F,
) -> impl Future<Output = StepResult> + Send + use<R, F> {
    let described = match built_in.is_some() || cx.run().sinks().sweeping.knows(R::KIND) {
        true => describe(&resource, cx.run().secrets()),
        false => Err("no sweep knows this kind: name it with `Test::sweeps`".to_owned()),
    };
    let (kind, label) = built_in.map_or((R::KIND, None), |(name, label)| (name, Some(label)));
    let registered = described.map(|description| {
        let entry = LedgerEntry::new(cx);
        let written = entry.write(R::KIND, description, label, Durability::Synced);
        (entry, written)
    });
    let (record, written) = match registered {
        Ok((record, written)) => (Some(record), Ok(written)),
        Err(problem) => (None, Err(problem)),
    };

    let (lane, is_sweepable) = (cx.lane().clone(), record.is_some());
    let start = Box::new(move |scope| {
        Work::new(async move {
            resource.remove(Cx::new(RawCx::new(lane, scope))).await?;
            record.inspect(LedgerEntry::mark_removed);
            removed();
            Ok(())
        })
    });
    let options = CleanupOptions { is_sweepable, only_waits: false };
    let is_in_time = defer(cx, cx.name(format!("remove {kind}")), declared, start, options);

    async move {
        let outcome = match written {
            Ok(_) if !is_in_time => Err("its lane has ended".to_owned()),
            Ok(written) => written.await,
            Err(problem) => Err(problem),
        };
        outcome.map_err(|problem| {
            let mut error =
                StepError::fatal(format!("cannot record the '{kind}' for a sweep: {problem}"));
            error.class_mut().line = Some(declared.into());
            error
        })
    }
}

/// Its JSON form, if that may be stored and a sweep could read it.
fn describe<R: Resource>(resource: &R, secrets: &Secrets) -> Result<Value, String> {
    let description = serde_json::to_value(resource).map_err(|error| error.to_string())?;
    if secrets.are_in(&description.to_string()) {
        return Err("its description holds a secret, which `remove` must find by itself".to_owned());
    }
    match R::deserialize(&description) {
        Ok(_) => Ok(description),
        Err(error) => Err(format!("its description cannot be read back: {error}")),
    }
}

/// What an entry must outlive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// A kill. That is enough for a process, which a power cut ends.
    #[cfg(all(unix, feature = "process"))]
    Written,
    /// A power cut.
    Synced,
}

/// One entry. In a run with no report folder and no other process it stands for nothing.
pub(crate) struct LedgerEntry {
    run: Arc<RunState>,
    id: u64,
    lane: LaneId,
    stage: u32,
    /// Its number among the other processes, once they are told of it.
    shared_as: OnceLock<u64>,
}

impl LedgerEntry {
    pub(super) fn new(cx: &RawCx) -> Self {
        let (run, row, lane) = (cx.lane().run(), cx.lane().row(), cx.lane().id());
        let id = run.sinks().journal.as_ref().map_or(0, |journal| journal.ledger.new_id());
        Self {
            run: run.clone(),
            id,
            lane: lane.clone(),
            stage: stage(run, row),
            shared_as: OnceLock::new(),
        }
    }

    /// Sets what it says, at once. The future tells when that is as durable as was asked.
    pub(super) fn write(
        &self,
        kind: &str,
        description: Value,
        label: Option<String>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), String>> + Send + use<> {
        let run = self.run.clone();
        let (lane, stage, kind) = (self.lane.to_string(), self.stage, kind.to_owned());
        let label = label.map(|label| run.secrets().mask(&label).into_owned());
        let resource = Registration { lane, stage, kind, description, label };
        // A program or a temporary folder means nothing on another machine.
        let shared = run.peers().filter(|_| !resource.is_local()).map(|peers| {
            let (number, acknowledged) = peers.register(resource.clone());
            let _ = self.shared_as.set(number);
            acknowledged
        });
        let key = resource.key();
        // Removing what is local runs none of the user's code, and so meets no secret.
        (!resource.is_local()).then(|| run.store_secrets());
        let written = run.sinks().journal.as_ref().map(|journal| {
            journal.ledger.register(self.id, resource, durability == Durability::Synced)
        });
        async move {
            match run.sinks().journal.as_ref().zip(written) {
                Some((journal, written)) => {
                    let hold = journal.hold_clock();
                    written.await?;
                    drop(hold);
                    // A sweep that began on this name before it was written down must end first.
                    while durability == Durability::Synced && is_being_swept(&journal.folder, key) {
                        real_sleep(Duration::from_millis(20)).await;
                    }
                }
                None if run.sinks().sweeping.has_folder => {
                    return Err("the report folder cannot be written".to_owned());
                }
                None => {}
            }
            OptionFuture::from(shared).await.unwrap_or(Ok(()))
        }
    }

    pub(super) fn mark_removed(&self) {
        if let Some(journal) = &self.run.sinks().journal {
            journal.ledger.mark_removed(self.id);
        }
        if let Some((peers, &number)) = self.run.peers().zip(self.shared_as.get()) {
            peers.removed(number);
        }
    }
}

/// A row's place in the order of a run's cleanups. The higher stage is removed first.
fn stage(run: &RunState, row: &Row) -> u32 {
    let within_run = match row.kind() {
        RowKind::Setup => 0,
        RowKind::Monitor => 1,
        RowKind::Lane => 2,
    };
    3 * run.depth() as u32 + within_run
}
