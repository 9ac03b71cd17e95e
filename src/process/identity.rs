//! Telling, from another process and at any later time, which group a run started.
//!
//! A process id alone proves nothing, since ids are reused. And a run can be killed between starting
//! a child and writing down its id. So a random token is written down first, and the child gets it
//! in its environment.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::members::stop_orphans;
use super::shared_memory::SharedMemory;
use super::signal::StopRule;
use super::system::{self, ProcessStat};
use super::tree::{ProcessTree, TreeMark};
use crate::store::{PROGRAM, Registration};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GroupIdentity {
    pub(super) token: String,
    #[serde(flatten)]
    system: System,
    /// The id of the group and its leader, and the leader's start in clock ticks since the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) started: Option<u64>,
    #[serde(default, skip_serializing_if = "StopRule::is_default")]
    pub(crate) stop: StopRule,
    /// The shared memory that it is known to have made.
    #[serde(rename = "segments", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) memory: Vec<SharedMemory>,
    /// A moment before its start. Without one, no file is taken for its own.
    #[serde(default = "Timestamp::now")]
    pub(super) since: Timestamp,
}

/// Where a process id holds. What the system does not tell is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct System {
    host: String,
    machine: String,
    boot: String,
    namespace: String,
}

static THIS_SYSTEM: LazyLock<System> = LazyLock::new(|| {
    let machine = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let machine = Some(machine.trim()).filter(|id| !id.is_empty());
    System {
        host: gethostname::gethostname().to_string_lossy().into_owned(),
        // The id itself is not to be published, and report folders are.
        machine: machine
            .map(|id| format!("{:016x}", crate::hash::stable(0, &[id])))
            .unwrap_or_default(),
        boot: system::boot_id().unwrap_or_default(),
        namespace: fs::read_link("/proc/self/ns/pid").unwrap_or_default().display().to_string(),
    }
});

impl GroupIdentity {
    /// For a group that is about to start.
    pub(crate) fn new() -> Self {
        let token = crate::hash::random() + &crate::hash::random();
        Self {
            token,
            system: THIS_SYSTEM.clone(),
            id: None,
            started: None,
            stop: StopRule::default(),
            memory: Vec::new(),
            since: Timestamp::now(),
        }
    }

    pub(crate) fn token(&self) -> &str {
        &self.token
    }

    /// Adds the id, by which the group is known even if its leader changes its environment.
    pub(crate) fn set_id(&mut self, id: u32) {
        let stat = system::process(id).unwrap_or_default();
        (self.id, self.started) = (Some(id), stat.map(|stat| stat.started));
    }

    /// Why this process cannot tell whether the group is there, if it cannot.
    pub(crate) fn why_out_of_sight(&self) -> Option<&'static str> {
        let (then, now) = (&self.system, &*THIS_SYSTEM);
        let has_rebooted = then.boot != now.boot
            && !then.machine.is_empty()
            && (&then.machine, &then.host) == (&now.machine, &now.host);
        if then.boot.is_empty() || now.boot.is_empty() {
            Some("this system does not tell a process from a later one with its id")
        } else if self.is_of_this_boot() || has_rebooted {
            None
        } else {
            Some("it was started on another machine, or in another container")
        }
    }

    /// The group, if it provably is the one that was started. This blocks.
    pub(crate) fn find(&self) -> io::Result<HashSet<u32>> {
        let mut groups = HashSet::new();
        for process in self.candidates()? {
            let is_leader = (Some(process.id), Some(process.started)) == (self.id, self.started);
            if is_leader || self.is_in(process.id)? {
                groups.insert(process.group);
            }
        }
        // rustix's `getpgrp` panics if the group lies outside this namespace.
        let own = system::process(std::process::id())?.map(|it| it.group);
        // To signal group 1 is to signal every process.
        groups.retain(|&it| it > 1 && Some(it) != own);
        Ok(groups)
    }

    /// Stops all that stems from the program, when nothing tends it any more. This blocks.
    pub(crate) fn stop(&self) -> io::Result<()> {
        let token = if self.is_of_this_boot() { &self.token } else { "" };
        let mut memory = SharedMemory::of_tree(token, self.since);
        memory.extend(self.memory.iter().filter(|_| self.is_of_this_boot()).cloned());
        stop_orphans(self.find()?, ProcessTree::of(token), self.stop)?;
        memory.iter().try_for_each(SharedMemory::remove)
    }

    /// What has gone meanwhile is dropped, since a server may make and remove some for each request.
    pub(crate) fn add_memory(&mut self, new: Vec<SharedMemory>) {
        self.memory.retain(SharedMemory::exists);
        self.memory.extend(new);
    }

    /// Whether any of its shared memory is still there.
    pub(crate) fn has_memory(&self) -> bool {
        self.memory.iter().any(SharedMemory::exists)
    }

    /// `None` unless that entry of a ledger is a program's.
    pub(crate) fn of(resource: &Registration) -> Option<Self> {
        Self::deserialize(&resource.description).ok().filter(|_| resource.kind == PROGRAM)
    }

    /// Whether its leader runs, or with `any_part` anything that stems from it. This blocks.
    pub(crate) fn is_running(&self, any_part: bool) -> bool {
        let leader = self.id.zip(self.started).and_then(|(id, at)| system::alive(id, at).ok()?);
        self.is_of_this_boot()
            && (leader.is_some() || (any_part && ProcessTree::of(&self.token).any()))
    }

    /// Tells, again and again, whether nothing is left of it. That blocks briefly.
    pub(crate) fn watch_for_end(&self) -> Box<dyn FnMut() -> bool + Send> {
        let (mut tree, mut has_ended) = (ProcessTree::of(&self.token), false);
        Box::new(move || {
            has_ended = has_ended || !tree.any();
            has_ended
        })
    }

    /// Whether a group has its id and no leader, so that it may be this one or a later one.
    pub(crate) fn may_be_leaderless(&self) -> io::Result<bool> {
        let Some(id) = self.id else { return Ok(false) };
        Ok(self.candidates()?.iter().any(|it| !it.is_zombie) && system::process(id)?.is_none())
    }

    /// The processes that may be its members.
    fn candidates(&self) -> io::Result<Vec<ProcessStat>> {
        let mut all = if self.is_of_this_boot() { system::all_processes()? } else { Vec::new() };
        all.retain(|process| self.id.is_none_or(|id| process.group == id));
        Ok(all)
    }

    fn is_of_this_boot(&self) -> bool {
        let (then, now) = (&self.system, &*THIS_SYSTEM);
        !now.boot.is_empty() && (&then.boot, &then.namespace) == (&now.boot, &now.namespace)
    }

    fn is_in(&self, process: u32) -> io::Result<bool> {
        TreeMark::of(&self.token).map_or(Ok(false), |mark| mark.is_on(process))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// A stored ledger has these texts, and its processes are swept only if they still match.
    #[test]
    fn the_system_is_spelled_as_the_kernel_does() {
        let read = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap();
        assert_eq!(THIS_SYSTEM.host, read("hostname").trim());
        assert_eq!(THIS_SYSTEM.boot, read("random/boot_id").trim());
        assert!(THIS_SYSTEM.namespace.starts_with("pid:["));
    }
}
