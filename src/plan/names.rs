//! The names in a plan: which are allowed, and how groups prefix them.

use crate::limits::MAX_NAME;
use crate::shape::GROUP_SEPARATOR;
use crate::text::{Number, bounded};

/// The groups that a builder is inside.
#[derive(Default)]
pub(super) struct Groups {
    /// Their names, each followed by the separator.
    prefix: String,
    /// What is wrong with the first bad name of a group, or in one.
    problem: Option<String>,
}

impl Groups {
    /// Gives what [`leave`](Self::leave) takes.
    pub(super) fn enter(&mut self, name: &str) -> usize {
        let outer = self.prefix.len();
        self.note("group", name);
        self.prefix.extend([name, GROUP_SEPARATOR]);
        outer
    }

    pub(super) fn leave(&mut self, outer: usize) {
        self.prefix.truncate(outer);
    }

    pub(super) fn is_inside(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// The full name of a step or hook, as `what` says, that is declared now.
    pub(super) fn qualify(&mut self, what: &str, name: String) -> String {
        if !self.is_inside() {
            return name;
        }
        self.note(what, &name);
        format!("{}{name}", self.prefix)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.problem.clone().map_or(Ok(()), Err)
    }

    fn note(&mut self, what: &str, name: &str) {
        if let (None, Err(problem)) = (&self.problem, check_name(name, true)) {
            let name = bounded(&format_args!("{}{name}", self.prefix), 200);
            self.problem = Some(format!("{what} '{name}' {problem}"));
        }
    }
}

/// `is_one_part` rules out the separator of groups.
pub(super) fn check_name(name: &str, is_one_part: bool) -> Result<(), String> {
    if name.chars().all(char::is_whitespace) {
        Err("has an empty name".to_owned())
    } else if name.len() > MAX_NAME {
        Err(format!(
            "has a name of {} bytes, and the limit is {}",
            Number(name.len()),
            Number(MAX_NAME)
        ))
    } else if is_one_part && name.bytes().any(|byte| byte == b':') && name.contains(GROUP_SEPARATOR)
    {
        Err("has '::' in its name, which is reserved".to_owned())
    } else {
        Ok(())
    }
}

pub(super) fn culprit(what: &str, number: usize, name: &str, problem: &str) -> String {
    match name.trim() {
        "" => format!("{what} {number} {problem}"),
        _ => format!("{what} '{}' {problem}", bounded(&name, 200)),
    }
}
