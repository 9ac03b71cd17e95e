//! The user's `tracing` spans that are open in a lane, so that a timeout can say where its code was.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use tracing::Metadata;

use super::scope::ScopeId;
use crate::guard::lock;
use crate::report::Nanos;
use crate::text::{Brief, Count, Time};

/// How many a timeout tells of.
const SHOWN: usize = 12;

/// They have a lock of their own, since a span may close wherever a value is dropped.
#[derive(Clone, Default)]
pub(crate) struct OpenSpans(Arc<Mutex<SpanList>>);

#[derive(Default)]
struct SpanList {
    spans: BTreeMap<SpanKey, OpenSpan>,
    opened: u64,
}

/// A span's scope, and its rank among the lane's spans.
pub(super) type SpanKey = (ScopeId, u64);

pub(super) struct OpenSpan {
    pub(super) metadata: &'static Metadata<'static>,
    /// Masked already.
    pub(super) fields: String,
    /// The ranks of the spans around it, outermost first.
    pub(super) within: Vec<u64>,
    pub(super) since: Nanos,
}

impl OpenSpans {
    pub(super) fn open(&self, scope: ScopeId, span: OpenSpan) -> SpanKey {
        let mut list = lock(&self.0);
        list.opened += 1;
        let key = (scope, list.opened);
        list.spans.insert(key, span);
        key
    }

    /// Only the latest values are kept of a span that records again and again.
    pub(super) fn add_fields(&self, key: SpanKey, fields: &str) {
        if let Some(span) = lock(&self.0).spans.get_mut(&key) {
            span.fields = crate::text::bounded(&format!("{} {fields}", span.fields).trim(), 1000);
        }
    }

    pub(super) fn close(&self, key: SpanKey) {
        lock(&self.0).spans.remove(&key);
    }

    /// A line for each span of that scope, under the one around it. Each begins with its line end.
    pub(crate) fn describe(&self, scope: ScopeId, now: Nanos) -> String {
        let list = lock(&self.0);
        let mut spans: Vec<_> = list.spans.range((scope, 0)..=(scope, u64::MAX)).collect();
        spans.sort_by_cached_key(|((_, rank), span)| [&span.within[..], &[*rank]].concat());
        let mut text = String::new();
        for (_, OpenSpan { metadata, fields, within, since }) in spans.iter().take(SHOWN) {
            let _ = write!(text, "\n{:1$}in {2}", "", 2 * within.len(), metadata.name());
            if !fields.is_empty() {
                let _ = write!(text, "{{{}}}", Brief(fields, 300));
            }
            let _ = write!(text, " for {}", Time(now.since(*since)));
            if let Some((file, line)) = metadata.file().zip(metadata.line()) {
                let _ = write!(text, ", at {file}:{line}");
            }
        }
        if let Some(others @ 1..) = spans.len().checked_sub(SHOWN) {
            let _ = write!(text, "\nand in {}", Count(others, "other span"));
        }
        text
    }
}
