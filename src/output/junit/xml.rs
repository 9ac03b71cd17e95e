//! Users' text, made fit for XML 1.0 and for the tools that read JUnit.

use std::collections::HashMap;
use std::fmt::Display;

use quick_junit::XmlString;

use crate::limits::MAX_NAME;
use crate::text::{Plain, bounded};

/// Finishes text whose control characters are already escaped.
///
/// quick-junit would drop tabs, and would let through two characters that XML forbids. And no
/// message may pass for an attachment, or it could make a CI server publish any file.
pub(super) fn clean(text: &str) -> String {
    text.replace('\t', "    ")
        .replace('\u{fffe}', "\\u{fffe}")
        .replace('\u{ffff}', "\\u{ffff}")
        .replace("[[ATTACHMENT|", "[[ATTACHMENT |")
}

/// Any text as one short line, for an attribute.
pub(super) fn line(text: &dyn Display) -> String {
    // A class is two names.
    let text = bounded(text, 2 * MAX_NAME + 1);
    clean(&Plain(&text).to_string())
}

/// Hands out names that differ even after cleaning, since CI systems merge cases that are alike.
#[derive(Default)]
pub(super) struct Names {
    /// How often each was asked for.
    taken: HashMap<String, usize>,
}

impl Names {
    pub(super) fn unique(&mut self, wanted: &dyn Display) -> XmlString {
        // Some readers trim names, too.
        let wanted = line(wanted).trim().to_owned();
        let mut name = wanted.clone();
        while self.taken.contains_key(&name) {
            let times = self.taken.entry(wanted.clone()).or_default();
            *times += 1;
            name = format!("{wanted} ({times})").trim().to_owned();
        }
        let unique = XmlString::new(&name);
        self.taken.insert(name, 1);
        unique
    }
}
