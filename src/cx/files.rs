//! Attaching files and folders from the disk.

use std::panic::Location;
use std::path::{Path, PathBuf};
use std::thread;

use smol_str::SmolStr;
use tokio::sync::{Semaphore, mpsc};

use super::context::{Cx, RawCx};
use super::evidence::{self, NewArtifact};
use crate::blocking::at_real_pace;
use crate::copy::{Copier, CopyBody, CopyOutcome};
use crate::error::{StepError, StepResult};
use crate::report::Content;

/// Thousands of lanes may fail at once, and each copy has a thread. One whose future is dropped
/// gives up its turn, so a disk that hangs holds up no later copy.
static TURNS: Semaphore = Semaphore::const_new(64);

/// How many files a copier may be ahead of its lane.
const AHEAD: usize = 16;

impl<T: Send + Sync + 'static> Cx<T> {
    /// Attaches a copy of a file, as it is now. In a hook, it becomes part of the snapshot.
    ///
    /// It is copied on a thread of its own and in bounded memory, to the
    /// [report folder](crate::Run::report_dir) or else to a temporary file. A text past
    /// [`Limits::artifact_bytes`](crate::Limits::artifact_bytes) keeps its start and its end.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("database");
    /// plan.snapshot("log", async |cx, _failure| {
    ///     cx.attach_file("postgres.log", "/var/log/postgresql/postgresql.log").await
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If it is not a plain file or cannot be read, or the copy cannot be written.
    #[track_caller]
    pub fn attach_file(
        &self,
        name: impl Into<String>,
        path: impl AsRef<Path>,
    ) -> impl Future<Output = StepResult> + Send {
        let (cx, path) = (self.raw(), path.as_ref().to_owned());
        attach_copies(cx, cx.name(name), path, Copier::file, Location::caller())
    }

    /// Attaches a copy of each file under a folder, named `<name>/<relative path>`, as
    /// [`attach_file`](Self::attach_file) does. The report folder keeps the tree.
    ///
    /// A link that leads out of the folder, a pipe, a socket and a file that cannot be read each get
    /// a note, and the rest are kept. At most 100,000 files are copied, and a note tells of any more.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("cluster");
    /// plan.snapshot("logs", async |cx, _failure| cx.attach_dir("pods", "/var/log/pods").await);
    /// ```
    ///
    /// # Errors
    ///
    /// If the folder cannot be listed, or a copy cannot be written.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, as at a hook's timeout, the files that it has attached stay.
    #[track_caller]
    pub fn attach_dir(
        &self,
        name: impl Into<String>,
        path: impl AsRef<Path>,
    ) -> impl Future<Output = StepResult> + Send {
        let (cx, path) = (self.raw(), path.as_ref().to_owned());
        attach_copies(cx, cx.name(name), path, Copier::folder, Location::caller())
    }
}

async fn attach_copies(
    cx: &RawCx,
    name: SmolStr,
    path: PathBuf,
    copy: fn(Copier, &Path),
    declared: &'static Location<'static>,
) -> StepResult {
    let copying = async {
        let _turn = TURNS.acquire().await;
        let (tell, mut outcomes) = mpsc::channel(AHEAD);
        let (place, cap) = (evidence::new_place(cx, &name), cx.run().limits().artifact_bytes);
        let copier = Copier::new(place, cap, cx.run().secrets().clone(), tell);
        thread::Builder::new().name("laneway-copy".into()).spawn(move || copy(copier, &path))?;
        while let Some(outcome) = outcomes.recv().await {
            match outcome {
                CopyOutcome::Copied { below, copied, body } => {
                    let name = cx.name(format!("{name}{below}"));
                    let artifact = || match body {
                        CopyBody::File(draft) => NewArtifact::of_file(name, copied, draft),
                        CopyBody::Memory(bytes) => {
                            NewArtifact { name, copied, content: Content::new(bytes), place: None }
                        }
                    };
                    if evidence::add(cx, true, Default::default(), artifact).is_none() {
                        break;
                    }
                }
                CopyOutcome::Skipped(why) => {
                    cx.recorder().note(cx.actor(), &format_args!("left out of '{name}': {why}"));
                }
                CopyOutcome::Failed(error) => return Err(error),
            }
        }
        Ok(())
    };
    let explain = |error| StepError::at(declared, error).context(format!("cannot attach '{name}'"));
    at_real_pace(copying).await.map_err(explain)
}
