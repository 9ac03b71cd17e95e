//! Cleanups that outlive the process.

use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cleanups::{CleanupOptions, defer};
use super::context::{Cx, RawCx};
use super::ledger_entry::{Durability, LedgerEntry};
use super::work::Work;
use crate::error::{StepError, StepResult};
use crate::redact::Secrets;
use crate::store::{PROGRAM, TEMP_DIR};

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
        let (cx, entry) = (self.raw(), LedgerEntry::new(self.raw()));
        #[cfg(feature = "process")]
        if entry.has_ledger() {
            cx.run().programs().spare_folders();
        }
        defer_removal(cx, resource, entry, None, Location::caller())
    }
}

/// `built_in` has the name and the label of a resource that every sweep knows.
pub(super) fn defer_removal<R: Resource>(
    cx: &RawCx,
    resource: R,
    entry: Arc<LedgerEntry>,
    built_in: Option<(&'static str, String)>,
    declared: &'static Location<'static>,
) -> impl Future<Output = StepResult> + Send + use<R> {
    let described = match built_in.is_some() || cx.run().sinks().sweeping.knows(R::KIND) {
        true => describe(&resource, cx.run().secrets()),
        false => Err("no sweep knows this kind: name it with `Test::sweeps`".to_owned()),
    };
    let (kind, label) = built_in.map_or((R::KIND, None), |(name, label)| (name, Some(label)));
    let written = described.map(|it| entry.write(R::KIND, it, label, Durability::Synced));
    let (lane, described) = (cx.lane().clone(), written.is_ok().then_some(entry));
    let removed = described.clone();
    let start = Box::new(move |scope| {
        Work::new(async move {
            let cx = Cx::new(RawCx::new(lane, scope));
            match removed.as_ref().is_some_and(|entry| entry.has_ledger()) {
                true => remove_recorded(resource, cx).await?,
                false => resource.remove(cx).await?,
            }
            removed.inspect(|entry| entry.mark_removed());
            Ok(())
        })
    });
    let options =
        CleanupOptions { is_sweepable: described.is_some(), described, ..Default::default() };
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

/// Removes a resource that a sweep would try again. Until that has succeeded, the lane and its hosts keep
/// their temporary folders, which may hold its credentials.
pub(super) async fn remove_recorded<R: Resource>(resource: R, cx: Cx<()>) -> StepResult {
    if [PROGRAM, TEMP_DIR].contains(&R::KIND) {
        return resource.remove(cx).await;
    }
    let lane = cx.raw().lane().clone();
    let count = |change: i32| {
        let all = lane.hosts().map(|host| &host.lane).chain([&lane]);
        all.for_each(|lane| _ = lane.with(|state| state.unfinished_removals += change));
    };
    count(1);
    resource.remove(cx).await.map(|()| count(-1))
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
