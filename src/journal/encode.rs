//! Turning lines into the bytes that are stored.

use std::cell::Cell;

use serde::Serialize;

use super::record::{JournalLine, LineBody};

/// The most room that a thread keeps for its next line.
const SCRATCH_BYTES: usize = 16 << 10;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl JournalLine<'_> {
    /// Shows the line as it is stored, with its line end.
    pub(super) fn with_bytes<R>(&self, show: impl FnOnce(&[u8]) -> R) -> R {
        let mut bytes = SCRATCH.try_with(Cell::take).unwrap_or_default();
        bytes.clear();
        self.encode(&mut bytes);
        let shown = show(&bytes);
        if bytes.capacity() <= SCRATCH_BYTES {
            let _ = SCRATCH.try_with(|scratch| scratch.set(bytes));
        }
        shown
    }

    /// Gives what the line's `Serialize` does. That spends most of its time looking for characters
    /// to escape in the keys, so the keys of the commonest lines are spelled out here.
    fn encode(&self, out: &mut Vec<u8>) {
        match &self.record {
            LineBody::StepStarted { step, attempt } => {
                put(out, r#"{"event":"step_started","step":"#, step);
                put(out, r#","attempt":"#, attempt);
            }
            LineBody::StepFinished { step, status, skip_reason: None } => {
                put(out, r#"{"event":"step_finished","step":"#, step);
                put(out, r#","status":"#, status);
            }
            LineBody::LaneStarted { attempt } => {
                put(out, r#"{"event":"lane_started","attempt":"#, attempt);
            }
            LineBody::LaneFinished { status, skip_reason: None, process: None } => {
                put(out, r#"{"event":"lane_finished","status":"#, status);
            }
            body => {
                put(out, "", body);
                out.pop();
            }
        }
        self.lane.iter().for_each(|lane| put(out, r#","lane":"#, lane));
        self.index.iter().for_each(|index| put(out, r#","index":"#, index));
        put(out, r#","at_ns":"#, &self.at_ns);
        out.extend_from_slice(b"}\n");
    }
}

#[inline(always)]
fn put(out: &mut Vec<u8>, before: &str, value: &impl Serialize) {
    out.extend_from_slice(before.as_bytes());
    serde_json::to_writer(out, value).expect("a line has only string keys and plain values");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::report::{Nanos, Status};

    proptest! {
        #[test]
        fn a_line_is_what_serde_makes_of_it(
            text in "[a\"\\\\\n\u{1}é😀]{0,8}",
            status in prop::sample::select(&Status::ALL[..]),
            (attempt, lane, index, at) in any::<(u32, Option<u32>, Option<u32>, u64)>(),
        ) {
            let step = || text.as_str().into();
            for record in [
                LineBody::StepStarted { step: step(), attempt },
                LineBody::StepFinished { step: step(), status, skip_reason: None },
                LineBody::StepFinished { step: step(), status, skip_reason: Some("why".into()) },
                LineBody::LaneStarted { attempt },
                LineBody::LaneFinished { status, skip_reason: None, process: None },
                LineBody::Warning { text: text.clone() },
            ] {
                let line = JournalLine { record, lane, index, at_ns: Nanos(at) };
                let expected = serde_json::to_string(&line).unwrap() + "\n";
                prop_assert_eq!(line.with_bytes(<[u8]>::to_vec), expected.into_bytes());
            }
        }
    }
}
