//! `laneway html --watch`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::args::Convert;
use crate::reports::{self, Exit, HTML, print};

/// The least time between two searches for new reports, and how many times as long as a search it is.
const PAUSE: Duration = Duration::from_secs(1);
const REST: u32 = 200;

/// Follows every run that is going, and those that start meanwhile.
pub fn watch(args: &Convert) -> Result<Exit> {
    thread::scope(|scope| {
        let mut found = reports::find_to_convert(args)?;
        let (mut all, mut seen) = (BTreeMap::<PathBuf, Watched<'_>>::new(), BTreeMap::new());
        loop {
            for path in found {
                // A run's report comes beside its journal, and has the same page.
                let file = args.output.clone().unwrap_or_else(|| HTML.beside(&path));
                // A folder whose run has ended may have a new one.
                let journal = reports::folder_of(&path).join(reports::JOURNAL);
                let written = journal.metadata().and_then(|it| it.modified()).ok();
                if all.get(&file).is_some_and(Watched::is_going)
                    || seen.insert(file.clone(), written) == Some(written)
                {
                    continue;
                }
                if args.output.is_none() && !all.contains_key(&file) {
                    print(file.display())?;
                }
                all.insert(file.clone(), Watched::start(scope, args, &path, file));
            }
            if !all.values().any(Watched::is_going) {
                return reports::worst(all.into_values().map(Watched::outcome));
            }
            thread::sleep(PAUSE);
            let search = Instant::now();
            // A search can meet a folder in mid-move.
            found = reports::find(&args.inputs).unwrap_or_default();
            let due = search + search.elapsed() * REST;
            while Instant::now() < due && all.values().any(Watched::is_going) {
                thread::sleep(PAUSE.min(due.saturating_duration_since(Instant::now())));
            }
        }
    })
}

enum Watched<'scope> {
    Going(ScopedJoinHandle<'scope, Result<Exit>>),
    Ended(Result<Exit>),
}

impl<'scope> Watched<'scope> {
    fn start(
        scope: &'scope thread::Scope<'scope, '_>,
        args: &Convert,
        path: &Path,
        file: PathBuf,
    ) -> Self {
        let report = match reports::load(path, &args.baseline) {
            Ok(report) => report,
            Err(error) => return Self::Ended(Err(error)),
        };
        let is_running = report.is_running();
        let follow = move || Ok(Exit::passed_if(report.watch_html(file)?.passed()));
        if is_running { Self::Going(scope.spawn(follow)) } else { Self::Ended(follow()) }
    }

    fn is_going(&self) -> bool {
        matches!(self, Self::Going(thread) if !thread.is_finished())
    }

    fn outcome(self) -> Result<Exit> {
        match self {
            Self::Going(thread) => {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            Self::Ended(outcome) => outcome,
        }
    }
}
