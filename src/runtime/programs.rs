//! What a run keeps of its programs beyond their lanes: the lifeline, the daemons that commands
//! have started, and the shared memory of those that were killed.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::blocking::on_thread;
use crate::guard::lock;
use crate::process::{Lifeline, LifelineEntry};

/// Removes what one program has left, at once if it is told so. It blocks, and its error says what is left.
pub(crate) type RemoveRemains = Box<dyn FnOnce(bool) -> Result<(), String> + Send>;

/// How many programs' remains are removed side by side.
const AT_ONCE: usize = 64;

#[derive(Default)]
pub(crate) struct RunPrograms(Mutex<ProgramsState>);

#[derive(Default)]
struct ProgramsState {
    lifeline: Option<Arc<Lifeline>>,
    spares_folders: bool,
    remains: Vec<RemoveRemains>,
    /// What is removed after those.
    last: Vec<RemoveRemains>,
}

impl RunPrograms {
    /// A new entry of the run's lifeline, which the first call starts.
    pub(crate) fn lifeline_entry(&self) -> io::Result<LifelineEntry> {
        let mut state = lock(&self.0);
        if let Some(lifeline) = &state.lifeline {
            return Ok(lifeline.entry());
        }
        let lifeline = Lifeline::start()?;
        state.spares_folders.then(|| lifeline.spare_folders());
        Ok(state.lifeline.insert(lifeline).entry())
    }

    /// Leaves the run's temporary folders to a sweep, if this process dies.
    pub(crate) fn spare_folders(&self) {
        let mut state = lock(&self.0);
        if !std::mem::replace(&mut state.spares_folders, true) {
            state.lifeline.iter().for_each(|lifeline| lifeline.spare_folders());
        }
    }

    pub(crate) fn remove_at_end(&self, remains: RemoveRemains) {
        lock(&self.0).remains.push(remains);
    }

    /// The same, once no program is left that could make it again.
    pub(crate) fn remove_last(&self, remains: RemoveRemains) {
        lock(&self.0).last.push(remains);
    }

    /// Removes the remains and the folders that no cleanup has, now that the lanes have ended. Says what is left.
    pub(crate) async fn finish(&self, is_aborted: bool) -> Vec<String> {
        let ProgramsState { lifeline, remains, last, spares_folders } =
            std::mem::take(&mut *lock(&self.0));
        if lifeline.is_none() && remains.is_empty() && last.is_empty() {
            return Vec::new();
        }
        let stop_all = move || {
            let (others, left, problems) =
                (remains.len().min(AT_ONCE), Mutex::new(remains), Mutex::new(Vec::new()));
            let next = || lock(&left).pop();
            let work = || {
                while let Some(stop) = next() {
                    let problem = stop(is_aborted).err();
                    lock(&problems).extend(problem);
                }
            };
            thread::scope(|scope| {
                (1..others).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
                work();
            });
            lifeline.into_iter().filter(|_| !spares_folders).for_each(|it| it.remove_folders());
            let late = last.into_iter().filter_map(|remove| remove(is_aborted).err());
            std::mem::take(&mut *lock(&problems)).into_iter().chain(late).collect::<Vec<_>>()
        };
        on_thread(stop_all).await.unwrap_or_default()
    }
}
