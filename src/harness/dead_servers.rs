//! A shared setup's server that has died while no test was watching it, as after its last test.
//!
//! A file among the reports tells of it. Under `cargo test` it fails the command. nextest has exited by the time
//! that the keeper looks, so there the file fails the next sweep that is asked for.

use std::fs;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use crate::file::cannot;
use crate::process::GroupIdentity;
use crate::redact::Secrets;
use crate::store::folder::ARTIFACTS;
use crate::store::{LedgerContents, SharedPhase, StatePlace};
use crate::text::Block;

/// How the name of such a file ends, once a command has failed for it and until then.
const TOLD: &str = ".dead-servers.txt";
const UNTOLD: &str = ".dead-servers.new.txt";

/// Tells of the servers that have ended unasked, if the setup in `folder` was ready in that invocation, and
/// writes that down among `reports`. Secrets are masked. This blocks.
pub(super) fn record(
    folder: &Path,
    invocation: &str,
    reports: &Path,
    is_told: bool,
) -> Option<String> {
    let deaths = find(folder, invocation)?;
    let name = folder.file_name()?.to_string_lossy();
    let name = format!("{}.{invocation}", name.trim_end_matches(&format!(".{invocation}")));
    // The command fails in any case, and nobody hears a keeper.
    let _ = fs::write(reports.join(name + if is_told { TOLD } else { UNTOLD }), &deaths);
    Some(deaths)
}

fn find(folder: &Path, invocation: &str) -> Option<String> {
    let (ledger, place) = (LedgerContents::read(folder)?, StatePlace::of(folder));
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
                && !program.stop.is_exit_expected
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

/// Tells of the deaths that keepers have recorded under `root`, each only once. This blocks.
pub(super) fn take_untold(root: &Path) -> Vec<String> {
    let all = WalkDir::new(root).into_iter().filter_entry(|it| it.file_name() != ARTIFACTS);
    let take = |file: DirEntry| {
        let (path, name) = (file.path(), file.file_name().to_str()?.strip_suffix(UNTOLD)?);
        let text = fs::read_to_string(path);
        let _ = fs::rename(path, path.with_file_name(format!("{name}{TOLD}")));
        Some(text.unwrap_or_else(|error| cannot("read", path, &error).to_string()))
    };
    all.flatten().filter_map(take).collect()
}
