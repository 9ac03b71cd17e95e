//! Markdown tables, printed a row at a time so that a long measure shows its progress.

use super::child::Outcome;

const LABEL_WIDTH: usize = 26;
const CELL_WIDTH: usize = 9;

pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Prints the title and the head: a column of labels, and then these.
    pub fn new(title: &str, columns: &[&str]) -> Self {
        let widths = columns.iter().map(|column| column.len().max(CELL_WIDTH)).collect();
        let table = Self { widths };
        println!("\n{title}\n");
        table.row("", columns.iter().map(ToString::to_string));
        let rules = table.widths.iter().map(|width| format!("{:->width$}", ":"));
        table.row(&"-".repeat(LABEL_WIDTH), rules);
        table
    }

    pub fn row(&self, label: &str, cells: impl IntoIterator<Item = String>) {
        print!("| {label:LABEL_WIDTH$} |");
        for (cell, width) in cells.into_iter().zip(&self.widths) {
            print!(" {cell:>width$} |");
        }
        println!();
    }
}

/// One of a case's figures, or why it has none.
pub fn cell(outcome: &Outcome, figure: usize, show: impl Fn(f64) -> String) -> String {
    outcome.as_ref().map_or_else(String::clone, |turns| show(turns.median(figure)))
}

/// One of a case's figures as a multiple of another case's.
pub fn ratio(outcome: &Outcome, base: &Outcome, figure: usize) -> String {
    match (outcome, base) {
        (Ok(turns), Ok(base)) => digits(turns.over(base, figure)),
        (Err(why), _) | (_, Err(why)) => why.clone(),
    }
}

pub fn time(seconds: f64) -> String {
    match seconds.abs() {
        ..1e-3 => format!("{} µs", digits(seconds * 1e6)),
        ..1.0 => format!("{} ms", digits(seconds * 1e3)),
        _ => format!("{} s", digits(seconds)),
    }
}

pub fn mebibytes(bytes: f64) -> String {
    format!("{} MiB", digits(bytes / f64::from(1 << 20)))
}

/// About three significant digits.
fn digits(value: f64) -> String {
    match value.abs() {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
