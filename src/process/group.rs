//! A handle to a process group, and the thread that reads its output and reaps it.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

use super::command::{Streams, spawn};
use super::members::GroupMembers;
use super::pipes::{OutputSink, Pipes, discard};
use super::state::{GRACE, GroupExit, GroupState};
use crate::guard::lock;

/// How long a command's other processes have to finish their output, once its leader has exited.
const LINGER: Duration = Duration::from_millis(250);
/// The shortest and the longest wait between two looks at a quiet group.
const LOOKS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

/// Dropping it does nothing: the owner must stop, kill or release the group.
#[derive(Clone, Debug)]
pub(crate) struct ProcessGroup {
    id: u32,
    shared: Arc<SharedGroup>,
    news: watch::Receiver<GroupNews>,
}

#[derive(Debug)]
struct SharedGroup {
    state: Mutex<GroupState>,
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
    ) -> io::Result<Self> {
        let ends_with_leader = matches!(streams, Streams::Apart { .. });
        // The thread comes first, so that no child is ever without one to reap it.
        let (hand_over, handed) = oneshot::channel::<(Arc<SharedGroup>, _)>();
        let (tell, news) = watch::channel(GroupNews::default());
        thread::Builder::new().name("laneway-process".into()).spawn(move || {
            if let Ok((shared, readers)) = handed.blocking_recv() {
                shared.tend(Pipes::new(readers, sink), &tell, ends_with_leader);
            }
        })?;
        let (leader, readers) = spawn(command, streams)?;
        let id = leader.id();
        let state = Mutex::new(GroupState::new(leader));
        let shared = Arc::new(SharedGroup { state, readers: Mutex::new(Some(Vec::new())) });
        let _ = hand_over.send((shared.clone(), readers));
        Ok(Self { id, shared, news })
    }

    /// The id of the group, and of its leader.
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Sends SIGTERM, and has SIGKILL follow after `grace`.
    pub(crate) fn stop(&self, grace: Duration) {
        lock(&self.shared.state).stop(grace);
    }

    pub(crate) fn kill(&self) {
        lock(&self.shared.state).kill();
    }

    /// Leaves the group running, even past the end of this program.
    pub(crate) fn release(&self) {
        lock(&self.shared.state).release();
    }

    /// How the leader exited, if it has.
    pub(crate) fn status(&self) -> Option<ExitStatus> {
        lock(&self.shared.state).status()
    }

    /// How the leader came to that status, as the middle of a sentence.
    pub(crate) fn how_it_ended(&self, status: ExitStatus) -> String {
        match status.code() {
            Some(code) => format!("exited with code {code}"),
            None if lock(&self.shared.state).wanted_terminal() => {
                "was killed for trying to use the terminal, as a prompt for a password does".into()
            }
            None => format!("was ended by {status}"),
        }
    }

    /// The leader's exit is not [unasked](Self::unasked_exit), even if it has just happened.
    pub(crate) fn allow_exit(&self) {
        lock(&self.shared.state).allow_exit();
    }

    /// The leader's status, if it exited before it was stopped, killed or allowed to.
    pub(crate) fn unasked_exit(&self) -> Option<ExitStatus> {
        lock(&self.shared.state).unasked_exit()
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

impl SharedGroup {
    fn tend(
        &self,
        mut pipes: Pipes<impl OutputSink>,
        tell: &watch::Sender<GroupNews>,
        ends_with_leader: bool,
    ) {
        let id = lock(&self.state).id();
        let mut members = GroupMembers::of(id);
        let (mut patience, mut exited_at, mut had_open_output) = (LOOKS.0, None, false);
        let outcome = loop {
            patience = if pipes.pump(patience, None) { LOOKS.0 } else { LOOKS.1.min(2 * patience) };
            let readers = lock(&self.readers).as_mut().map(std::mem::take).unwrap_or_default();
            let is_leaderless = lock(&self.state).is_leaderless();
            if is_leaderless || !readers.is_empty() {
                pipes.catch_up();
            }
            drop(readers);
            let is_empty = is_leaderless && !members.any();

            let mut state = lock(&self.state);
            #[cfg(target_os = "linux")]
            state.kill_if_it_prompts();
            if let Some(outcome) = state.advance(is_empty) {
                break Some(outcome.map(|exit| GroupExit { had_open_output, ..exit }));
            } else if state.is_released() {
                break None;
            } else if pipes.is_full() {
                state.kill();
            } else if is_leaderless {
                tell.send_if_modified(|news| !std::mem::replace(&mut news.is_leaderless, true));
                let since = exited_at.get_or_insert_with(Instant::now).elapsed();
                if ends_with_leader && (pipes.have_ended() || since >= LINGER) {
                    had_open_output |= !pipes.have_ended();
                    state.stop(GRACE);
                }
            }
        };
        let open = pipes.close().filter(|_| outcome.is_none());
        let discarders: Vec<_> =
            open.filter_map(|pipe| discard(pipe, id.as_raw_pid()).ok()).collect();
        lock(&self.readers).take();
        let outcome = outcome.unwrap_or_else(|| Err("it was left running".to_owned()));
        tell.send_replace(GroupNews { is_leaderless: true, outcome: Some(outcome) });
        while !lock(&self.state).is_leaderless() {
            thread::sleep(LINGER);
        }
        discarders.into_iter().for_each(|mut discarder| drop(discarder.wait()));
    }
}
