use std::collections::VecDeque;

use crate::report::LogLine;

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
