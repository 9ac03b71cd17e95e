//! Ports that no two running lanes share, in this process or any other.
//!
//! A process takes a block of ports by listening on the first, which the system frees however it ends.
//! The blocks lie below the ports that the system gives to outgoing connections.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::panic::Location;
use std::sync::{Arc, Mutex};

use socket2::{Domain, Socket, Type};

use super::cleanups::Deferred;
use super::context::Cx;
use crate::error::{StepError, StepResult};
use crate::guard::lock;

const FIRST: u16 = 10_240;
const BLOCK: u16 = u64::BITS as u16;
/// They end before Kubernetes' node ports.
const BLOCKS: u16 = (30_000 - FIRST) / BLOCK;

static HELD: Mutex<Vec<PortBlock>> = Mutex::new(Vec::new());

struct PortBlock {
    _lock: TcpListener,
    first: u16,
    /// A bit for each port that a lane has.
    taken: u64,
    /// The latest that was given. They go round, so that one is not reused at once.
    latest: u16,
}

/// Gives its port back when it is dropped.
pub(super) struct ReservedPort(pub(super) u16);

impl<T: Send + Sync + 'static> Cx<T> {
    /// A TCP port on which nothing listens at 127.0.0.1, and which no other running lane is given, in this
    /// test or any other. It is the lane's until its cleanups, or those of this attempt before a retry.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("web");
    /// plan.step("listen", async |cx| Ok(std::net::TcpListener::bind(("127.0.0.1", cx.free_port()?))?));
    /// ```
    ///
    /// # Errors
    ///
    /// If none is left of the 19,000 that it picks from, or the lane has ended.
    #[track_caller]
    pub fn free_port(&self) -> StepResult<u16> {
        let (cx, declared) = (self.raw(), Location::caller());
        let failed = |why: &dyn std::fmt::Display| {
            StepError::at(declared, format!("cannot reserve a port: {why}"))
        };
        let port = reserve().map_err(|error| failed(&error))?;
        let kept = Deferred::Kept(Arc::new(ReservedPort(port)), "a port");
        let pushed = cx.lane().with(|state| state.cleanups.push(cx.scope().owner(), kept));
        pushed.map(|()| port).ok_or_else(|| failed(&"its lane has ended"))
    }
}

fn reserve() -> io::Result<u16> {
    let mut held = lock(&HELD);
    for block in held.iter_mut().rev() {
        if let Some(port) = block.take()? {
            return Ok(port);
        }
    }
    let start = RandomState::new().hash_one(()) as u16 % BLOCKS;
    for first in (0..BLOCKS).map(|at| FIRST + (start + at) % BLOCKS * BLOCK) {
        let Some(_lock) = unless_in_use(TcpListener::bind((Ipv4Addr::LOCALHOST, first)))? else {
            continue;
        };
        let mut block = PortBlock { _lock, first, taken: 0, latest: 0 };
        if let Some(port) = block.take()? {
            held.push(block);
            return Ok(port);
        }
    }
    Err(io::Error::other("all are in use"))
}

/// Reserves a port of an earlier process again, unless another process has its block by now.
pub(super) fn reclaim(port: u16) -> Option<ReservedPort> {
    let (mut held, offset) = (lock(&HELD), port.checked_sub(FIRST)? % BLOCK);
    let first = port - offset;
    if held.iter().all(|block| block.first != first) {
        let _lock = TcpListener::bind((Ipv4Addr::LOCALHOST, first)).ok()?;
        held.push(PortBlock { _lock, first, taken: 0, latest: offset });
    }
    let block =
        held.iter_mut().find(|block| block.first == first && block.taken & 1 << offset == 0)?;
    block.taken |= 1 << offset;
    Some(ReservedPort(port))
}

impl PortBlock {
    fn take(&mut self) -> io::Result<Option<u16>> {
        for offset in (1..=BLOCK).map(|at| (self.latest + at) % BLOCK) {
            if offset > 0 && self.taken & 1 << offset == 0 && is_free(self.first + offset)? {
                (self.taken, self.latest) = (self.taken | 1 << offset, offset);
                return Ok(Some(self.first + offset));
            }
        }
        Ok(None)
    }
}

/// The socket does not listen, since a child that is just starting would share it and keep a server out.
fn is_free(port: u16) -> io::Result<bool> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(cfg!(target_os = "linux"))?;
    Ok(unless_in_use(socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()))?.is_some())
}

fn unless_in_use<V>(bound: io::Result<V>) -> io::Result<Option<V>> {
    match bound {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied
            ) =>
        {
            Ok(None)
        }
        bound => bound.map(Some),
    }
}

impl Drop for ReservedPort {
    fn drop(&mut self) {
        lock(&HELD).retain_mut(|block| {
            let offset = self.0.checked_sub(block.first).filter(|&offset| offset < BLOCK);
            block.taken &= !offset.map_or(0, |offset| 1 << offset);
            block.taken != 0
        });
    }
}
