//! A handle to a process group, and the thread that reads its output and reaps it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{oneshot, watch};

use super::command::{Daemons, Streams};
use super::descriptors::RunningProgram;
use super::exit::how_it_ended;
use super::identity::GroupIdentity;
use super::members::GroupMembers;
use super::os;
use super::pipes::{ChildStreams, OutputSink, Pipes, drain};
use super::shared_memory::SharedMemory;
use super::signal::{Signal, StopRule};
use super::state::{GroupExit, GroupState, Leader};
use super::status_file::StatusFile;
use super::system;
use super::tree::{ProcessTree, TOKEN, TreeMark};
use crate::blocking::on_thread;
use crate::file::open_at_last_lines;
use crate::guard::lock;

/// How long a command's other processes have to finish their output, once its leader has exited.
const LINGER: Duration = Duration::from_millis(250);
/// How long they have in any case, since one may be on its way to becoming a daemon.
const DETACHING: Duration = Duration::from_millis(100);
/// How much of its output so far is read when a server is taken over.
const EARLIER_OUTPUT: i64 = 1 << 20;
/// The shortest and the longest wait between two looks at a quiet group.
const LOOKS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

/// How often a server's new shared memory is looked for, since it may be killed without warning.
const MEMORY_LOOKS: Duration = Duration::from_millis(250);

/// Dropping it does nothing: the owner must stop, kill or release the group.
#[derive(Clone)]
pub(crate) struct ProcessGroup {
    id: u32,
    shared: Arc<SharedGroup>,
    news: watch::Receiver<GroupNews>,
}

struct SharedGroup {
    state: Mutex<GroupState>,
    token: String,
    since: Timestamp,
    /// Where its output goes once it is released.
    overflow: Mutex<Option<File>>,
    /// Told of the shared memory that it is seen to have made.
    on_memory: OnceLock<Box<dyn Fn(Vec<SharedMemory>) + Send + Sync>>,
    /// Those who wait for the output to be read up to now. It is `None` once all has been.
    readers: Mutex<Option<Vec<oneshot::Sender<()>>>>,
}

/// Each is told only after the output before it has been read.
#[derive(Debug, Default)]
struct GroupNews {
    is_leaderless: bool,
    outcome: Option<Result<GroupExit, String>>,
}

impl ProcessGroup {
    /// Starts `command`. With [`Streams::Apart`], the group is stopped when its leader exits.
    pub(crate) fn start(
        command: &mut Command,
        streams: Streams,
        sink: impl OutputSink,
        identity: &GroupIdentity,
    ) -> io::Result<Self> {
        let token = identity.token();
        let (ends_with_leader, daemons) = match streams {
            Streams::Apart { daemons, .. } => (true, daemons),
            Streams::Together | Streams::IntoFile(_) => (false, Daemons::Stopped),
        };
        let file = match &streams {
            Streams::IntoFile(log) => Some(StatusFile::beside(log)),
            _ => None,
        };
        Self::tended(identity, sink, ends_with_leader, || {
            let mark = TreeMark::of(token).expect("a new token is long enough");
            let spawned = system::with_lock_mark(mark.0, || {
                os::spawn(command.env(TOKEN, token), streams, token)
            });
            command.env_remove(TOKEN);
            let (child, outputs) = spawned?;
            // Without the file, only its status is lost to a later process.
            let file = file.filter(|file| file.create(child.id()).is_ok());
            Ok((GroupState::new(child.id(), Leader::Child(child, file), daemons), outputs))
        })
    }

    /// Takes over a server that another process has started, and whose output goes to `log`.
    pub(crate) fn adopt(
        identity: GroupIdentity,
        log: &Path,
        sink: impl OutputSink,
    ) -> io::Result<Self> {
        Self::tended(&identity, sink, false, || {
            let id = identity.id.and_then(group_id).ok_or(io::ErrorKind::InvalidData)?;
            let file = open_at_last_lines(log, EARLIER_OUTPUT)?;
            let adopted = |started| Leader::Adopted(started, StatusFile::beside(log));
            let leader = identity.started.map_or(Leader::Gone, adopted);
            let state = GroupState::new(id, leader, Daemons::Stopped);
            Ok((state, ChildStreams { pipes: [None, None], files: [Some(file), None] }))
        })
    }

    /// One that is long gone, so that nothing is ever sent to its id.
    pub(super) fn ended(id: u32, token: String) -> Option<Self> {
        let mut state = GroupState::new(group_id(id)?, Leader::Gone, Daemons::Left);
        state.note_empty();
        state.allow_exit();
        state.status();
        let news = GroupNews { is_leaderless: true, outcome: state.advance(true, None) };
        Some(Self {
            id,
            shared: SharedGroup::new(state, token, Timestamp::MAX, None),
            news: watch::channel(news).1,
        })
    }

    /// The thread comes before `begin` is called, so that no child is ever without one to reap it.
    fn tended(
        identity: &GroupIdentity,
        sink: impl OutputSink,
        ends_with_leader: bool,
        begin: impl FnOnce() -> io::Result<(GroupState, ChildStreams)>,
    ) -> io::Result<Self> {
        let running = RunningProgram::new(ends_with_leader);
        let (hand_over, handed) = oneshot::channel::<(Arc<SharedGroup>, _)>();
        let (tell, news) = watch::channel(GroupNews::default());
        thread::Builder::new().name("laneway-process".into()).spawn(move || {
            if let Ok((shared, outputs)) = handed.blocking_recv() {
                shared.tend(Pipes::new(outputs, sink), &tell, ends_with_leader, running);
            }
        })?;
        let (state, outputs) = begin()?;
        let id = state.id();
        let shared =
            SharedGroup::new(state, identity.token.clone(), identity.since, Some(Vec::new()));
        let _ = hand_over.send((shared.clone(), outputs));
        Ok(Self { id, shared, news })
    }

    pub(super) fn token(&self) -> &str {
        &self.shared.token
    }

    /// The id of the group, and of its leader.
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Sends the rule's signal, and has SIGKILL follow after its grace.
    pub(crate) fn stop(&self, rule: StopRule) {
        (!self.is_settled()).then(|| self.shared.note_memory());
        lock(&self.shared.state).stop(rule);
    }

    /// Signals the leader, but freezes and thaws the whole tree. False if the leader has ended.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<bool> {
        (!self.is_settled()).then(|| self.shared.note_memory());
        let is_for_all = matches!(signal, Signal::Stop | Signal::Continue);
        let is_sent = lock(&self.shared.state).send(signal, is_for_all)?;
        if is_sent && is_for_all {
            ProcessTree::of(&self.shared.token).signal(signal);
        }
        Ok(is_sent)
    }

    pub(crate) fn kill(&self) {
        (!self.is_settled()).then(|| self.shared.note_memory());
        lock(&self.shared.state).kill();
    }

    /// Leaves the group running, even past the end of this program. Its further output goes to `log`.
    pub(crate) fn release(&self, log: Option<File>) {
        *lock(&self.shared.overflow) = log;
        lock(&self.shared.state).release();
    }

    /// How the leader exited, if it has.
    pub(crate) fn status(&self) -> Option<ExitStatus> {
        lock(&self.shared.state).status()
    }

    /// Whether it has exited, even if its status has yet to come.
    pub(crate) fn has_ended(&self) -> bool {
        lock(&self.shared.state).has_ended()
    }

    /// How the leader came to that status, as the middle of a sentence.
    pub(crate) fn how_it_ended(&self, status: ExitStatus) -> String {
        match status.code().is_none() && lock(&self.shared.state).wanted_terminal() {
            true => {
                "was killed for trying to use the terminal, as a prompt for a password does".into()
            }
            false => how_it_ended(status),
        }
    }

    /// The leader's exit is not [failing](Self::failing_exit) unless it is a crash, even if it has just happened.
    pub(crate) fn allow_exit(&self) {
        lock(&self.shared.state).allow_exit();
    }

    /// The leader's status, if it has crashed, or exited before it was stopped, killed or allowed to.
    pub(crate) fn failing_exit(&self) -> Option<ExitStatus> {
        lock(&self.shared.state).failing_exit()
    }

    /// Whether any of its processes is working, or is waiting for a processor or a disk.
    pub(crate) async fn is_busy(&self) -> bool {
        let mut tree = ProcessTree::of(self.token());
        on_thread(move || tree.any() && tree.ids().any(system::is_busy)).await.unwrap_or(false)
    }

    pub(crate) fn has_daemons(&self) -> bool {
        matches!(self.news.borrow().outcome, Some(Ok(GroupExit { has_daemons: true, .. })))
    }

    /// Has `tell` hear of the shared memory that it makes, perhaps more than once.
    pub(crate) fn on_memory(&self, tell: impl Fn(Vec<SharedMemory>) + Send + Sync + 'static) {
        let _ = self.shared.on_memory.set(Box::new(tell));
    }

    /// Whether it was left running.
    pub(crate) fn is_released(&self) -> bool {
        lock(&self.shared.state).is_kept()
    }

    /// Whether its leader is reaped, no member is left and the sink is closed.
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.news.borrow().outcome, Some(Ok(_)))
    }

    /// Whether it is gone, released or given up on.
    pub(crate) fn is_settled(&self) -> bool {
        self.news.borrow().outcome.is_some()
    }

    pub(crate) fn block_until_settled(&self, limit: Instant) {
        while !self.is_settled() && Instant::now() < limit {
            thread::sleep(LOOKS.0);
        }
    }

    /// Waits until the output so far is in the sink.
    pub(crate) async fn caught_up(&self) {
        let (tell, told) = oneshot::channel();
        if lock(&self.shared.readers).as_mut().map(|readers| readers.push(tell)).is_some() {
            let _ = told.await;
        }
    }

    /// Waits until the leader has exited, or the group is released.
    pub(crate) async fn leaderless(&self) {
        let _ = self.news.clone().wait_for(|news| news.is_leaderless).await;
    }

    /// Waits until the leader is reaped, no member is left and the sink is closed.
    pub(crate) async fn gone(&self) -> Result<GroupExit, String> {
        let mut news = self.news.clone();
        let news = news.wait_for(|news| news.outcome.is_some()).await;
        let outcome = news.ok().and_then(|news| news.outcome.clone());
        outcome.unwrap_or_else(|| Err("it was left running".to_owned()))
    }
}

impl std::fmt::Debug for ProcessGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ProcessGroup").field("id", &self.id).finish_non_exhaustive()
    }
}

/// To signal group 1 is to signal every process.
fn group_id(id: u32) -> Option<u32> {
    (2..=i32::MAX.cast_unsigned()).contains(&id).then_some(id)
}

impl SharedGroup {
    fn new(
        state: GroupState,
        token: String,
        since: Timestamp,
        readers: Option<Vec<oneshot::Sender<()>>>,
    ) -> Arc<Self> {
        let (state, readers, (overflow, on_memory)) =
            (Mutex::new(state), Mutex::new(readers), Default::default());
        Arc::new(Self { state, token, since, overflow, on_memory, readers })
    }

    /// Only while its processes run can it be told what is theirs.
    fn note_memory(&self) {
        self.tell_of(SharedMemory::of_tree(&self.token, self.since));
    }

    fn tell_of(&self, memory: Vec<SharedMemory>) {
        self.on_memory.get().inspect(|tell| tell(memory));
    }

    fn tend(
        &self,
        mut pipes: Pipes<impl OutputSink>,
        tell: &watch::Sender<GroupNews>,
        ends_with_leader: bool,
        running: RunningProgram,
    ) {
        let (id, mut looked_for_memory) = (lock(&self.state).id(), Instant::now());
        let (mut members, mut tree) = (GroupMembers::of(id), ProcessTree::of(&self.token));
        let (mut is_group_empty, born) = (false, Instant::now());
        let (mut patience, mut exited_at, mut had_open_output) = (LOOKS.0, None, false);
        let outcome = loop {
            // A command closes its pipes a moment before it can be reaped.
            let is_exiting = ends_with_leader && pipes.have_ended() && exited_at.is_none();
            patience = if pipes.pump_until_exit(patience, is_exiting.then_some(id)) {
                LOOKS.0
            } else {
                LOOKS.1.min(2 * patience)
            };
            let readers = lock(&self.readers).as_mut().map(std::mem::take).unwrap_or_default();
            let is_leaderless = lock(&self.state).is_leaderless();
            if is_leaderless || !readers.is_empty() {
                pipes.catch_up();
            }
            drop(readers);
            if !ends_with_leader && looked_for_memory.elapsed() >= MEMORY_LOOKS {
                // A file is mapped a moment after it is made, so each gets several looks.
                let recently = looked_for_memory.elapsed() + 4 * MEMORY_LOOKS;
                looked_for_memory = Instant::now();
                SharedMemory::has_new_file(recently).then(|| self.note_memory());
            }
            is_group_empty = is_group_empty || (is_leaderless && (cfg!(windows) || !members.any()));
            let (daemons, due) = {
                let mut state = lock(&self.state);
                is_group_empty.then(|| state.note_empty());
                (state.daemons, state.due_to_daemons(is_group_empty))
            };
            // Ids do not come round again this soon, so a short command that is still the newest has had no child.
            let is_childless = || born.elapsed() < DETACHING && system::is_newest(id);
            let has_daemons =
                is_group_empty && daemons != Daemons::Left && !is_childless() && tree.any();
            match due.filter(|_| has_daemons || !is_group_empty) {
                Some(Signal::Kill) => tree.signal(Signal::Kill),
                Some(_) => tree.ask_to_stop(Some(id)),
                None => {}
            }
            let is_empty = is_group_empty && !(has_daemons && daemons == Daemons::Stopped);

            let mut state = lock(&self.state);
            #[cfg(target_os = "linux")]
            state.kill_if_it_prompts();
            if let Some(outcome) = state.advance(is_empty, tree.ids().min()) {
                break Some(outcome.map(|exit| GroupExit { had_open_output, has_daemons, ..exit }));
            } else if state.is_released() {
                break None;
            } else if pipes.is_full() {
                state.kill();
            } else if is_leaderless {
                tell.send_if_modified(|news| !std::mem::replace(&mut news.is_leaderless, true));
                let since = exited_at.get_or_insert_with(Instant::now).elapsed();
                if ends_with_leader && since >= if pipes.have_ended() { DETACHING } else { LINGER }
                {
                    had_open_output |= !pipes.have_ended();
                    state.stop_group(StopRule::default());
                }
            }
        };
        // What was kept or has become a daemon may go on writing.
        let (log, is_left) =
            (lock(&self.overflow).take(), lock(&self.state).daemons == Daemons::Left);
        let may_write =
            is_left || !matches!(outcome, Some(Ok(GroupExit { has_daemons: false, .. })));
        let open = pipes.close().filter(|_| may_write);
        let copy = |pipe| drain(pipe, log.as_ref().and_then(|log| log.try_clone().ok())).ok();
        let discarders: Vec<_> = open.filter_map(copy).collect();
        drop((log, running));
        #[cfg(windows)]
        (!matches!(outcome, Some(Ok(GroupExit { has_daemons: true, .. }))))
            .then(|| os::forget(&self.token));
        lock(&self.readers).take();
        let outcome = outcome.unwrap_or_else(|| Err("it was left running".to_owned()));
        if let Ok(exit) = &outcome {
            exit.has_daemons.then(|| self.note_memory());
            if exit.status.code().is_none() {
                self.tell_of(SharedMemory::left_by(id, self.since));
            }
        }
        tell.send_replace(GroupNews { is_leaderless: true, outcome: Some(outcome) });
        while lock(&self.state).needs_reaping() {
            thread::sleep(LOOKS.1);
        }
        discarders.into_iter().for_each(|mut discarder| drop(discarder.wait()));
    }
}
