//! The socket between a watcher and a worker, and what they say on it: one JSON value a line.
//!
//! Only a standard stream can be handed to a child without `unsafe`. So the socket starts as the
//! worker's standard input, and the real one comes through it.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::execute::TestEnd;
use super::repeat::Repetition;
use super::shared_setups::Invocation;
use super::sweep::SweepTask;
use super::unfinished::EarlyEnd;
use crate::guard::lock;
use crate::output::progress::Update;

/// The most descriptors that a worker is handed: two standard streams, and its own two pipes.
const DESCRIPTORS: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// The test of this name.
    Test(String, Option<Repetition>),
    /// Listing the lanes of the test of this name.
    List(String),
    Sweep(SweepTask),
}

/// A worker's task, and all that it must not work out differently from its watcher.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) task: Task,
    pub(super) root: OsString,
    /// Its name in a distributed run, which is random by default.
    pub(super) process_name: Option<String>,
    pub(super) invocation: Invocation,
    pub(super) hears_hangup: bool,
    pub(super) live_rows: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToWorker {
    /// The first message.
    Order(Order),
    /// The watcher's count of signals.
    Signals(u8),
    /// The answer to [`ToWatcher::WantsOutput`].
    Output(String),
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToWatcher {
    /// Sent before the code that named it goes on, and so before that could print it.
    Secret(String),
    /// What is in the test's folder is this run's from now on.
    Claimed,
    Show(Update),
    WantsOutput,
    /// It cannot finish, and waits to be ended.
    Stuck(EarlyEnd),
    Finished(TestEnd),
    /// It becomes a [reaper](super::reaper), so its end of the socket closes in place of an exit.
    Stays,
}

/// The sending side of a socket, for any thread.
pub(super) struct Sender(Mutex<UnixStream>);

impl Sender {
    pub(super) fn new(socket: &UnixStream) -> io::Result<Self> {
        Ok(Self(Mutex::new(socket.try_clone()?)))
    }

    pub(super) fn descriptor(&self) -> io::Result<OwnedFd> {
        lock(&self.0).try_clone().map(Into::into)
    }

    /// False if the other process has gone.
    pub(super) fn send(&self, message: &impl Serialize) -> bool {
        let mut line = serde_json::to_vec(message).expect("it has only text and numbers");
        line.push(b'\n');
        lock(&self.0).write_all(&line).is_ok()
    }
}

/// The watcher's receiving side, which never waits.
pub(super) struct WatcherInbox {
    /// `None` once the worker has closed its end.
    socket: Option<UnixStream>,
    unread: Vec<u8>,
}

impl WatcherInbox {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket: Some(socket), unread: Vec::new() }
    }

    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// Every whole message that has been sent so far.
    pub(super) fn take<M: DeserializeOwned>(&mut self) -> Vec<M> {
        let mut buffer = [0; 16 << 10];
        while let Some(socket) = &self.socket {
            match recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((count @ 1.., _)) => self.unread.extend(&buffer[..count]),
                Err(rustix::io::Errno::INTR) => {}
                Err(rustix::io::Errno::AGAIN) => break,
                _ => self.socket = None,
            }
        }
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<_> = self.unread.drain(..whole).collect();
        serde_json::Deserializer::from_slice(&lines).into_iter().map_while(Result::ok).collect()
    }
}

pub(super) fn send_descriptors(socket: &UnixStream, all: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(all));
    sendmsg(socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}

pub(super) fn receive_descriptors(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let Some(RecvAncillaryMessage::ScmRights(all)) = control.drain().next() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    // Unlike these, their copies are not inherited by the test's own children.
    all.map(|one| one.try_clone()).collect()
}
