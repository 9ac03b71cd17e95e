//! Filing the user's `tracing` events under the lane and attempt that logged them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::sync::{Arc, Weak};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::scope::{Scope, ScopeId};
use super::shared::LaneShared;
use super::spans::{OpenSpan, OpenSpans, SpanKey};
use crate::report::{Actor, LogLine};
use crate::text::displayed;

thread_local! {
    /// Whose span is being created on this thread. A span's fields could not carry this.
    static CREATING: Cell<Option<Destination>> = const { Cell::new(None) };
}

/// Where the events inside a span go.
struct Destination {
    lane: Weak<LaneShared>,
    by: Actor,
    scope: ScopeId,
}

/// Where a span of the user's is listed while it is open.
struct ListedSpan {
    lane: Weak<LaneShared>,
    list: OpenSpans,
    key: SpanKey,
}

/// A `tracing` layer that files log lines under the lane and attempt that they came from.
///
/// Each lane holds its latest lines, up to [`Limits::log_lines`](crate::Limits::log_lines). They
/// go into [`LaneReport::logs`](crate::LaneReport::logs) at each failure, and are dropped if there
/// is none. A filter on this layer must let the spans of the target `laneway` through.
///
/// It also follows your own spans, so that a timeout lists those that were open, with their fields.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(laneway::CaptureLayer::new()).init();
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CaptureLayer;

impl CaptureLayer {
    /// The layer. One serves every run in the process.
    pub fn new() -> Self {
        Self
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for CaptureLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let (destination, Some(span)) = (CREATING.try_with(Cell::take), context.span(id)) else {
            return;
        };
        if let Ok(Some(destination)) = destination {
            return span.extensions_mut().insert(destination);
        }
        let (mut within, metadata) = (Vec::new(), attributes.metadata());
        let found =
            span.scope().skip(1).filter(|_| metadata.target() != "laneway").find_map(|outer| {
                let extensions = outer.extensions();
                within.splice(..0, extensions.get::<ListedSpan>().map(|it| it.key.1));
                extensions.get::<Destination>().map(|to| (to.lane.upgrade(), to.scope))
            });
        let Some((Some(lane), scope)) = found else { return };
        let fields = fields_of(&lane, |visitor| attributes.record(visitor));
        let Some(list) = lane.with(|state| state.spans.get_or_insert_default().clone()) else {
            return;
        };
        let key = list.open(scope, OpenSpan { metadata, fields, within, since: lane.run().now() });
        span.extensions_mut().replace(ListedSpan { lane: Arc::downgrade(&lane), list, key });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let listed = context.span(id).and_then(|span| {
            let extensions = span.extensions();
            extensions
                .get::<ListedSpan>()
                .and_then(|it| Some((it.lane.upgrade()?, it.list.clone(), it.key)))
        });
        if let Some((lane, list, key)) = listed {
            list.add_fields(key, &fields_of(&lane, |visitor| values.record(visitor)));
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let listed =
            context.span(&id).and_then(|span| span.extensions_mut().remove::<ListedSpan>());
        listed.inspect(|it| it.list.close(it.key));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let found = context.event_scope(event).into_iter().flatten().find_map(|span| {
            span.extensions().get::<Destination>().map(|to| (to.lane.upgrade(), to.by.clone()))
        });
        let Some((Some(lane), by)) = found else { return };
        let limits = lane.run().limits();

        let line = LogLine {
            at: lane.run().now(),
            by,
            level: event.metadata().level().as_str().into(),
            target: lane.run().secrets().mask(event.metadata().target()).into(),
            text: fields_of(&lane, |visitor| event.record(visitor)).into(),
        };
        lane.with(|state| state.logs.push(line, limits.log_lines));
    }
}

/// The fields that `record` visits, as the report may hold them.
fn fields_of(lane: &LaneShared, record: impl Fn(&mut dyn Visit)) -> String {
    lane.run().note_text(&displayed(|out| {
        record(&mut Fields { out, gap: "" });
        Ok(())
    }))
}

struct Fields<W> {
    out: W,
    gap: &'static str,
}

impl<W: Write> Visit for Fields<W> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let gap = std::mem::replace(&mut self.gap, " ");
        // An error means that the line is full, which its writer marks.
        let _ = match field.name() {
            "message" => write!(self.out, "{gap}{value:?}"),
            name => write!(self.out, "{gap}{name}={value:?}"),
        };
    }
}

/// Calls `create`, and has the events inside the span that it makes filed under `scope`.
pub(crate) fn capturing<R>(lane: &Arc<LaneShared>, scope: &Scope, create: impl FnOnce() -> R) -> R {
    CREATING.set(Some(Destination {
        lane: Arc::downgrade(lane),
        by: lane.actor(scope),
        scope: scope.id(),
    }));
    let span = create();
    CREATING.set(None);
    span
}

/// A lane's latest log lines, until a failure makes them worth keeping.
#[derive(Default)]
pub(crate) struct RecentLogs {
    lines: VecDeque<LogLine>,
    dropped: usize,
}

impl RecentLogs {
    pub(crate) fn push(&mut self, line: LogLine, cap: usize) {
        self.lines.push_back(line);
        if self.lines.len() > cap {
            self.lines.pop_front();
            self.dropped += 1;
        }
    }

    /// Empties it, and gives what it held unless that is nothing.
    pub(crate) fn take(&mut self) -> Option<Self> {
        (!self.lines.is_empty()).then(|| std::mem::take(self))
    }

    /// The lines, after one that says how many were dropped, if any were.
    pub(crate) fn into_lines(self) -> impl Iterator<Item = LogLine> {
        let Self { lines, dropped } = self;
        let cut = lines.front().filter(|_| dropped > 0).map(|first| LogLine {
            level: "WARN".into(),
            target: "laneway".into(),
            text: format!("[cut: {dropped} earlier lines are left out (Limits::log_lines)]").into(),
            ..first.clone()
        });
        cut.into_iter().chain(lines)
    }
}
