//! The report as JUnit XML, for a CI system's list of tests.
//!
//! It is made one lane at a time, and at least twice. A first pass that writes nothing finds the
//! counts that the file must begin with, and whether it would be too large.

mod attachments;
mod case;
mod document;
mod element;
mod evidence;
mod folding;
mod lane;
mod names;
mod run;
mod superseded;
mod xml;

use std::io;
use std::path::Path;

use self::document::JunitDocument;
use crate::analysis::digest::Digest;
use crate::file::write_atomically;
use crate::report::Report;

impl Report {
    /// Writes the report as JUnit XML: a suite for each lane, and a case for each of its planned
    /// steps.
    ///
    /// Whatever else went wrong is a case too, so a run that did not pass always has a failure or
    /// an error. A file that would reach 30 MB counts the lanes that did not fail, in place of
    /// listing them. It is replaced atomically, and missing folders are created. This blocks.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// laneway::Report::load("target/e2e")?.write_junit("target/e2e/junit.xml")?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn write_junit(&self, file: impl AsRef<Path>) -> io::Result<()> {
        self.write_junit_beside(file.as_ref(), &[])
    }

    /// The page may be among the files `beside`, which are still being written.
    pub(crate) fn write_junit_beside(&self, file: &Path, beside: &[&Path]) -> io::Result<()> {
        write_atomically(file, |out| JunitDocument::new(&Digest::new(self), beside).write(out))
    }
}
