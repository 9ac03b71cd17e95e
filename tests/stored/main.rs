//! Report folders: what is written, what survives, and what loads.
#![allow(clippy::unit_arg, reason = "`Ok(cx.note(..))` keeps a step to one line")]

mod earlier;
mod files;
mod folder;
mod format_1;
mod format_1_suite;
mod load;
mod merging;
mod names;
mod plans;
mod process;
mod processes;
mod reading;
mod reruns;
mod sample;
mod suites;
#[allow(dead_code)]
#[path = "../engine/support.rs"]
mod support;
mod verdicts;
mod writing;
