//! What the coordinator decides for one process.

use crate::distributed::message::FailureNews;
use crate::report::StopCause;
use crate::runtime::StopLevel;
use crate::store::Registration;

#[derive(Clone, Debug)]
pub(in crate::distributed) enum Notice {
    Joined,
    OfferAccepted,
    /// It is no part of the run, for this reason.
    Refused(String),
    Start {
        lane: u32,
    },
    /// Some process has been given lanes.
    HandedOut,
    WaveStarted {
        wave: usize,
        of: usize,
        lanes: usize,
    },
    Answer {
        ticket: u64,
        answer: Result<(), String>,
    },
    Stop {
        level: StopLevel,
        cause: StopCause,
    },
    MonitorFailed {
        process: String,
        failure: FailureNews,
        halts: bool,
    },
    /// Another process is lost, and has left these.
    Lost {
        member: usize,
        lanes: Vec<u32>,
        resources: Vec<Registration>,
    },
    Warning(String),
    /// No lane is running, and none will start.
    LanesEnded,
    /// Every process is done or lost.
    Over,
}

/// A ticket, after the position of the member that gave it.
pub(super) type MemberTicket = (usize, u64);

/// The answers that a change has brought about.
pub(super) type TicketAnswers = Vec<(MemberTicket, Result<(), String>)>;
