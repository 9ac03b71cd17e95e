//! A shared setup's server that has died while no test was watching it, as after its last test.
//!
//! Under `cargo test` that fails the command. nextest has exited by the time that the keeper looks, so the keeper
//! leaves a file among the reports, which fails the next sweep that is asked for.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::file::cannot;
use crate::process::GroupIdentity;
use crate::redact::Secrets;
use crate::store::folder::ARTIFACTS;
use crate::store::{LedgerContents, SharedPhase, StatePlace};
use crate::text::Block;

const FILE_SUFFIX: &str = ".dead-servers.txt";

/// Tells of the servers that nobody has stopped and that no longer run, if the setup in `folder` was ready in
/// that invocation. Secrets are masked. This blocks.
pub(super) fn find(folder: &Path, invocation: &str) -> Option<String> {
    let ledger = LedgerContents::read(folder)?;
    let place = StatePlace::of(folder, &ledger);
    let saved = place.peek();
    saved.shared.as_ref().filter(|it| it.0 == invocation && it.1 == SharedPhase::Ready)?;
    let secrets = Secrets::of(&saved.secrets);
    secrets.add_from_environment();

    let mut deaths = Vec::new();
    for lane in saved.group(&None) {
        for held in lane.steps.iter().flat_map(|step| &step.resources) {
            // The ledger no longer lists one that a test has stopped, or has seen die.
            if let Some((name, line)) = &held.server
                && let Some(program) = ledger.pending.get(&held.id).and_then(GroupIdentity::of)
                && saved.ended_by(held.id).is_none()
                && !program.is_running(false)
            {
                let (setup, output) = (&lane.plan, place.last_output(program.token()));
                let death = format!(
                    "program '{name}' of the shared setup '{setup}' has died, unasked: `{line}`{output}"
                );
                deaths.push(Block(&secrets.mask(&death), 0).to_string());
            }
        }
    }
    (!deaths.is_empty()).then(|| deaths.join("\n"))
}

/// Leaves what [`find`] gives among `reports`, for [`take_all`].
#[cfg(unix)]
pub(super) fn leave(folder: &Path, invocation: &str, reports: &Path) {
    if let Some(deaths) = find(folder, invocation) {
        let name = folder.with_extension(invocation).file_name().unwrap_or_default().to_owned();
        // Nobody is left to hear of an error.
        let _ = fs::write(reports.join(format!("{}{FILE_SUFFIX}", name.display())), deaths);
    }
}

/// Reads and deletes what keepers have left under `root`. This blocks.
pub(super) fn take_all(root: &Path) -> Vec<String> {
    let all = WalkDir::new(root).into_iter().filter_entry(|it| it.file_name() != ARTIFACTS);
    let files = all.flatten().filter(|it| it.file_name().to_string_lossy().ends_with(FILE_SUFFIX));
    let take = |path: &Path| {
        let text = fs::read_to_string(path).inspect(|_| _ = fs::remove_file(path));
        text.unwrap_or_else(|error| cannot("read", path, &error).to_string())
    };
    files.map(|file| take(file.path())).collect()
}
