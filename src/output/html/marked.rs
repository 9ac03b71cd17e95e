//! A log as the page holds it if it has marked lines: whole, or else its two ends and the lines around its marks.

use std::fmt::Write;
use std::io::{self, Read};

use crate::analysis::differences::{LONGEST_LINE, each_line};
use crate::report::{Artifact, ComparedFile};
use crate::text::{Block, Count, bounded};

/// About how much is kept of a log: at its start, around marks that are not the first of a kind, and at its end.
const START: usize = 32 << 10;
const AROUND_MARKS: usize = 128 << 10;
const END: usize = 96 << 10;
/// How many lines are kept on each side of a mark, and how much of a line in a log that is cut.
const CONTEXT: u64 = 3;
const LINE: usize = 2 << 10;

pub(super) struct MarkedLog {
    pub(super) text: String,
    pub(super) is_whole: bool,
    /// Each marked line's position in the text, and its number in the file.
    pub(super) marks: Vec<(usize, u64)>,
}

impl MarkedLog {
    pub(super) fn read(log: &Artifact, file: &ComparedFile) -> io::Result<Self> {
        let mut this = Self { text: String::new(), is_whole: true, marks: Vec::new() };
        let mut firsts: Vec<_> = file.kinds.iter().map(|kind| kind.line).collect();
        firsts.sort_unstable();
        let fits = log.size() <= (START + AROUND_MARKS + END) as u64;
        let (mut number, mut last_kept, mut position, mut spent) = (0, 0, 0, 0);
        each_line(log.reader()?.take(log.size()), |line, end| {
            number += 1;
            let is_near = |marks: &[u64]| {
                let next = marks.partition_point(|mark| mark + CONTEXT < number);
                marks.get(next).is_some_and(|&mark| mark <= number + CONTEXT)
            };
            let is_due =
                fits || end <= START as u64 || end + END as u64 > log.size() || is_near(&firsts);
            if !(is_due || (spent < AROUND_MARKS && is_near(&file.marks))) {
                return;
            }
            if let gap @ 1.. = number - last_kept - 1 {
                let _ = writeln!(this.text, "… [{} left out] …", Count(gap as usize, "line"));
                (position, this.is_whole) = (position + 1, false);
            }
            let cap = if fits { 4 * LONGEST_LINE } else { LINE };
            let shown = bounded(&Block(&String::from_utf8_lossy(line), 0), cap);
            this.is_whole &= shown.len() <= cap && line.len() < LONGEST_LINE;
            this.text.extend([&shown, "\n"]);
            this.marks.extend(file.marks.binary_search(&number).ok().map(|_| (position, number)));
            spent += if is_due { 0 } else { shown.len() + 1 };
            (last_kept, position) = (number, position + 1);
        })?;
        this.text.pop();
        Ok(this)
    }
}
