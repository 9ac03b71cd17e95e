//! Temporary folders that a sweep knows of.

use std::panic::Location;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::context::Cx;
use super::ledger_entry::LedgerEntry;
use super::resources::{Resource, defer_removal};
use crate::blocking::on_thread;
use crate::error::{StepError, StepResult};
use crate::file::{cannot, create_private_folder};
use crate::hash;
use crate::store::TEMP_DIR;

const PREFIX: &str = "laneway-dir-";
pub(crate) const FOLDER_IS_NEEDED: &str =
    "it is left for a sweep, since a removal before it has failed and may need it";

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct TempFolder {
    path: PathBuf,
    #[serde(skip)]
    #[cfg_attr(not(feature = "process"), allow(dead_code))]
    made: Option<Instant>,
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Creates an empty folder among the system's temporary files, which only its owner can enter.
    ///
    /// It is a [resource](Self::defer_removal) that every sweep knows. So a cleanup removes it, and if the
    /// lane is kept, the summary lists it. It also stays if the removal of a younger resource fails, so that a
    /// sweep of that still finds the credentials in it.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("database");
    /// plan.step("configure", async |cx| {
    ///     let data = cx.temp_dir().await?;
    ///     std::fs::write(data.join("server.conf"), "port = 5432")?;
    ///     Ok(data)
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If it cannot be recorded or created.
    #[track_caller]
    pub fn temp_dir(&self) -> impl Future<Output = StepResult<PathBuf>> + Send + use<T> {
        let (cx, declared) = (self.raw().clone(), Location::caller());
        async move {
            let failed = |error: io::Error| StepError::at(declared, error);
            let path = std::path::absolute(env::temp_dir())
                .map_err(failed)?
                .join(format!("{PREFIX}{}", hash::random()));
            let entry = LedgerEntry::new(&cx);
            // After a crash under `keep_on_failure`, it is evidence.
            #[cfg(feature = "process")]
            if !cx.run().rules().keep_on_failure
                && let Ok(lifeline) = cx.run().programs().lifeline_entry()
            {
                let (folder, ledger, id) = (path.clone(), entry.ledger.clone(), entry.id);
                lifeline.set_folder(&path, move || {
                    if let (Ok(()), Some(ledger)) = (remove(&folder), ledger) {
                        ledger.mark_removed(id);
                    }
                });
                entry.set_lifeline(lifeline);
            }
            let label = format!("temporary folder {}", path.display());
            let folder = TempFolder { path: path.clone(), made: Some(Instant::now()) };
            defer_removal(&cx, folder, entry, Some(("temporary folder", label)), declared).await?;
            create_private_folder(&path)
                .map_err(|error| failed(cannot("create", &path, &error)))?;
            Ok(path)
        }
    }
}

impl Resource for TempFolder {
    const KIND: &'static str = TEMP_DIR;

    async fn remove(self, cx: Cx<()>) -> StepResult {
        // A daemon that is younger than the folder may be writing to it.
        #[cfg(feature = "process")]
        if let Some(made) = self.made {
            super::process_groups::stop_daemons(cx.raw().lane(), made).await?;
        }
        let path = self.path;
        if cx.raw().lane().if_any(|state| state.unfinished_removals > 0) {
            return Err(StepError::without_line(FOLDER_IS_NEEDED.to_owned()));
        }
        // A ledger is data, and may name any path.
        if !path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX)) {
            return Err(StepError::without_line(format!(
                "{} is no temporary folder of a run",
                path.display()
            )));
        }
        // A server that is older than the folder is stopped later, and may make it again.
        #[cfg(feature = "process")]
        cx.raw().run().programs().remove_last({
            let path = path.clone();
            Box::new(move |_| remove(&path).map_err(|it| cannot("remove", &path, &it).to_string()))
        });
        let removed =
            on_thread(move || remove(&path).map_err(|error| cannot("remove", &path, &error))).await;
        let removed = removed.unwrap_or_else(|| Err(io::Error::other("removing it panicked")));
        removed.map_err(|error| StepError::new(error, Default::default()))
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    let remove_all = || match fs::remove_dir_all(folder) {
        Err(_) if !folder.exists() => Ok(()),
        removed => removed,
    };
    remove_all().or_else(|_| {
        // Some tools leave folders that cannot be written, as Go does for its modules.
        #[cfg(unix)]
        for entry in walkdir::WalkDir::new(folder)
            .follow_root_links(false)
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_dir())
        {
            let _ = fs::set_permissions(
                entry.path(),
                std::os::unix::fs::PermissionsExt::from_mode(0o700),
            );
        }
        remove_all()
    })
}
