//! A shared setup's server that fails while no test is watching it: after its last test, or at its stop.
//!
//! A file among the reports tells of it. Under `cargo test` it fails the command. nextest has exited by the time
//! that the keeper looks, so there the file fails the next sweep that is asked for.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use walkdir::{DirEntry, WalkDir};

use crate::file::cannot;
use crate::process::{GroupIdentity, StatusFile, how_it_ended, reports_fault};
use crate::redact::Secrets;
use crate::store::folder::{ARTIFACTS, has_any_lock};
use crate::store::{LastOutput, LedgerContents, SharedPhase, StatePlace};
use crate::text::Block;

/// How the name of such a file ends, once a command has failed for it and until then.
const TOLD: &str = ".dead-servers.txt";
const UNTOLD: &str = ".dead-servers.new.txt";
/// How long a keeper may take from its last removal to its record.
const LAST_RECORD: Duration = Duration::from_secs(5);

/// The servers of a shared setup that is ready, unless they were meant to end. Its methods block.
pub(super) struct SharedServers {
    /// The last one that has used the setup.
    pub(super) invocation: String,
    place: StatePlace,
    secrets: Secrets,
    servers: Vec<SharedServer>,
}

struct SharedServer {
    title: String,
    line: String,
    program: GroupIdentity,
    status: StatusFile,
    last_output: LastOutput,
}

impl SharedServers {
    pub(super) fn of(folder: &Path) -> Option<Self> {
        let ledger = LedgerContents::read(folder).filter(|it| it.origin.is_shared)?;
        let place = StatePlace::of(folder);
        let saved = place.peek();
        let invocation = saved.shared.as_ref().filter(|it| it.1 == SharedPhase::Ready)?.0.clone();
        let secrets = Secrets::of(&saved.secrets);
        secrets.add_from_environment();

        let mut servers = Vec::new();
        for lane in saved.group(&None) {
            for held in lane.steps.iter().flat_map(|step| &step.resources) {
                // The ledger no longer lists one that a test has stopped, or has seen die.
                if let Some((name, line)) = &held.server
                    && let Some(program) = ledger.pending.get(&held.id).and_then(GroupIdentity::of)
                    && saved.ended_by(held.id).is_none()
                    && !program.stop.is_exit_expected
                {
                    let title = format!("program '{name}' of the shared setup '{}'", lane.plan);
                    let line = line.clone();
                    let status = StatusFile::beside(&place.log_of(program.token())).held();
                    let last_output = place.last_output(program.token());
                    servers.push(SharedServer { title, line, program, status, last_output });
                }
            }
        }
        Some(Self { invocation, place, secrets, servers })
    }

    /// Leaves out those that have ended, which is no news of this invocation.
    pub(super) fn still_running(mut self) -> Self {
        self.servers.retain(|it| it.program.is_running(false));
        self
    }

    /// Tells of those that had ended already, and writes that down among `reports`.
    pub(super) fn record_deaths(self, reports: &Path, is_told: bool) -> Option<String> {
        self.record(false, reports, is_told)
    }

    /// The same for those that have shown a fault since, before their stop or at it.
    pub(super) fn record_failed_stops(self, reports: &Path, is_told: bool) -> Option<String> {
        self.record(true, reports, is_told)
    }

    fn record(self, at_stop: bool, reports: &Path, is_told: bool) -> Option<String> {
        let (id, name) = (&self.invocation, self.place.ledger.file_name()?.to_string_lossy());
        let name = name.trim_end_matches(&format!(".{id}"));
        let path = |end: &str| reports.join(format!("{name}.{id}{end}"));
        let known = [TOLD, UNTOLD].map(|end| fs::read_to_string(path(end)).unwrap_or_default());

        let shown = |text: &str| Block(&self.secrets.mask(text), 0).to_string();
        let describe = |SharedServer { title, line, program, status, last_output }| {
            let (status, output) = (status.wait(), last_output.read());
            let ended = how_it_ended(status);
            let what = if at_stop { "failed at its stop" } else { "has died, unasked" };
            (!at_stop || reports_fault(status, program.stop.signal, &output))
                .then(|| shown(&format!("{title} {what}: `{line}` {ended}{output}")))
        };
        let is_news = |it: &SharedServer| {
            !it.program.is_running(false) && !known.concat().contains(&shown(&it.title))
        };
        let all: Vec<_> = self.servers.into_iter().filter(is_news).filter_map(describe).collect();
        let text = (!all.is_empty()).then(|| all.join("\n"))?;

        // The command fails in any case, and nobody hears a keeper.
        let file = File::options().create(true).append(true).open(path(if is_told {
            TOLD
        } else {
            UNTOLD
        }));
        let _ = file.and_then(|mut file| writeln!(file, "{text}"));
        Some(text)
    }
}

/// While a keeper holds the result, [`take_untold`] waits for what it may yet record among `reports`.
#[cfg(unix)]
pub(super) fn expect_records(reports: &Path) -> Option<File> {
    File::open(reports).ok().filter(|folder| folder.lock_shared().is_ok())
}

/// Tells of the failures that keepers have recorded under `root`, each only once. This blocks.
pub(super) fn take_untold(root: &Path) -> Vec<String> {
    let all =
        || WalkDir::new(root).into_iter().filter_entry(|it| it.file_name() != ARTIFACTS).flatten();
    let limit = Instant::now() + LAST_RECORD;
    for folder in all().filter(|it| it.file_type().is_dir()) {
        while has_any_lock(folder.path()) && Instant::now() < limit {
            std::thread::sleep(LAST_RECORD / 500);
        }
    }
    let take = |file: DirEntry| {
        let (path, name) = (file.path(), file.file_name().to_str()?.strip_suffix(UNTOLD)?);
        let text = fs::read_to_string(path).map(|text| text.trim_end().to_owned());
        let _ = fs::rename(path, path.with_file_name(format!("{name}{TOLD}")));
        Some(text.unwrap_or_else(|error| cannot("read", path, &error).to_string()))
    };
    all().filter_map(take).collect()
}
