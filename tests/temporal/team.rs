//! The processes of one run, and the trace that they leave.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use laneway::Report;

use crate::server::Server;
use crate::support::{Ended, Job, Running, Vars, until};

pub struct Team {
    pub job: Job,
    pub id: String,
    address: String,
    fixture: &'static str,
    vars: Vec<(String, String)>,
}

/// A line of the trace.
#[derive(Debug)]
pub struct Trace {
    pub what: String,
    pub lane: String,
    pub process: String,
}

impl Team {
    pub fn new(server: &Server, fixture: &'static str, vars: Vars<'_>) -> Self {
        Self::at(&server.address, fixture, vars)
    }

    /// Each of its processes has two slots, unless `vars` say otherwise.
    pub fn at(address: &str, fixture: &'static str, vars: Vars<'_>) -> Self {
        let job = Job::new();
        let id = job.path("").file_name().unwrap().to_str().unwrap().to_owned();
        let vars = [("LANEWAY_SLOTS", "2")].iter().chain(vars);
        let vars = vars.map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        Self { job, id, address: address.to_owned(), fixture, vars }
    }

    pub fn start(&self, name: &str, vars: Vars<'_>) -> Running {
        let own = [
            ("LANEWAY_TEMPORAL", &*self.address),
            ("LANEWAY_RUN_ID", &self.id),
            ("LANEWAY_PROCESS_NAME", name),
        ];
        let shared = self.vars.iter().map(|(name, value)| (&**name, &**value));
        let all: Vec<_> = own.into_iter().chain(shared).chain(vars.iter().copied()).collect();
        self.job.start(self.fixture, &[], &all)
    }

    pub fn start_all<const N: usize>(&self, names: [&str; N]) -> [Running; N] {
        names.map(|name| self.start(name, &[]))
    }

    pub fn run(&self, name: &str, vars: Vars<'_>) -> Ended {
        end(self.start(name, vars))
    }

    pub fn touch(&self, file: &str) {
        fs::write(self.job.path(file), "").unwrap();
    }

    pub fn folder(&self, process: &str) -> PathBuf {
        let folders =
            fs::read_dir(self.job.path("reports/temporal-fixtures")).into_iter().flatten();
        let is_its =
            |folder: &PathBuf| folder.to_str().unwrap().ends_with(&format!(".process-{process}"));
        folders.map(|folder| folder.unwrap().path()).find(is_its).unwrap_or_default()
    }

    #[track_caller]
    pub fn report(&self, process: &str) -> Report {
        Report::load(self.folder(process)).unwrap()
    }

    #[track_caller]
    pub fn merge(&self, processes: &[&str]) -> Report {
        Report::merge(processes.iter().map(|name| self.report(name))).unwrap()
    }

    pub fn sweep(&self, process: &str) -> Ended {
        let folder = self.folder(process);
        let vars = [("LANEWAY_SWEEP", folder.to_str().unwrap())];
        end(self.job.start_binary(&env::current_exe().unwrap(), self.fixture, &[], &vars))
    }

    /// The files that its lanes have created, and nothing has removed.
    pub fn leftovers(&self) -> BTreeSet<String> {
        let files = fs::read_dir(self.job.path("made")).into_iter().flatten();
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn trace(&self) -> Vec<Trace> {
        let text = fs::read_to_string(self.job.path("trace")).unwrap_or_default();
        let parse = |line: &str| {
            let mut words = line.strip_suffix('\n')?.split(' ').map(str::to_owned);
            Some(Trace { what: words.next()?, lane: words.next()?, process: words.next()? })
        };
        text.split_inclusive('\n').filter_map(parse).collect()
    }

    pub fn traces(&self, what: &str) -> Vec<Trace> {
        self.trace().into_iter().filter(|line| line.what == what).collect()
    }

    #[track_caller]
    pub fn await_traces(&self, what: &str, count: usize) -> Vec<Trace> {
        until(what, || self.traces(what).len() >= count);
        self.traces(what)
    }

    /// The most lanes that were between `enter-<what>` and `leave-<what>` at once.
    pub fn most_at_once(&self, what: &str) -> i32 {
        let changes = self.trace().into_iter().map(|line| match line.what.split_once('-') {
            Some(("enter", its)) if its == what => 1,
            Some(("leave", its)) if its == what => -1,
            _ => 0,
        });
        let count = |inside: &mut i32, change| {
            *inside += change;
            Some(*inside)
        };
        changes.scan(0, count).max().unwrap_or(0)
    }

    #[track_caller]
    pub fn assert_none_ran_twice(&self) {
        let starts = self.traces("start");
        let lanes: BTreeSet<_> = starts.iter().map(|line| &line.lane).collect();
        assert_eq!(lanes.len(), starts.len(), "{starts:?}");
    }
}

/// Waits for a process, but not for ever.
#[track_caller]
pub fn end(mut running: Running) -> Ended {
    until("a process to end", || running.child().try_wait().unwrap().is_some());
    running.end()
}

#[track_caller]
pub fn all_exit<const N: usize>(processes: [Running; N], code: i32) -> [Ended; N] {
    processes.map(|running| end(running).exits(code))
}
