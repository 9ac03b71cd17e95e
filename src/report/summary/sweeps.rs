//! What is left for a sweep, and how to start one.

use std::fmt::{self, Formatter};

use super::{LINES, section};
use crate::report::leftovers::Leftovers;
use crate::report::run::Report;
use crate::text::{Plain, shell_word};

pub(super) fn left_behind(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let folders = || report.leftovers.iter().filter(|folder| !folder.is_empty());
    let damage = folders().filter_map(|folder| folder.damage.as_ref());
    let damage = damage.map(|damage| format!("perhaps more, since {damage}"));
    let resources = folders().flat_map(|folder| &folder.resources).cloned();
    section(f, "Left behind", resources.chain(damage).collect())?;
    folders().take(LINES).try_for_each(|folder| write!(f, "\n  {}", Plain(&advice(folder))))
}

fn advice(Leftovers { folder, program, .. }: &Leftovers) -> String {
    match program {
        Some(program) => format!(
            "To remove it, run: LANEWAY_SWEEP={} {}",
            shell_word(&folder.to_string_lossy()),
            shell_word(program)
        ),
        None => format!("To remove it, run laneway::Sweep::new({folder:?}) with each kind."),
    }
}
