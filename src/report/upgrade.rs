//! What reports of 0.1.0 did not store, worked out from what they did.

use super::failure::{Failure, FailureKind};

/// The phrases that a timeout's `incidental` would list, so that it is alike to a later version's.
/// They read `; 3 probes ran`, and go on up to the colon before what was seen.
pub(super) fn incidental_phrases(failure: &Failure) -> Vec<String> {
    let is_loaded = failure.facts.error.is_none();
    if !is_loaded || failure.kind() != FailureKind::Timeout {
        return Vec::new();
    }
    let phrases_of = |text: &str| -> Vec<String> {
        let phrase = |(at, _)| {
            let rest: &str = &text[at..];
            let counted = rest[2..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
            let ends = [": ", ", inside ", " (not retried", "\n"].map(|end| rest.find(end));
            (counted.starts_with(" probe ran") || counted.starts_with(" probes ran"))
                .then(|| rest[..ends.into_iter().flatten().min().unwrap_or(rest.len())].to_owned())
        };
        text.match_indices("; ").filter_map(phrase).collect()
    };
    std::iter::once(failure.message()).chain(failure.causes().last()).flat_map(phrases_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_timeout_is_alike_to_one_that_lists_its_phrases() {
        let timeout = |probes: &str, is_released: bool| {
            let mut failure = Failure::sample();
            let facts = failure.facts_mut();
            facts.message = format!("timed out after 5s waiting for a; b{probes}: 2 ready").into();
            (facts.kind, facts.error) = (FailureKind::Timeout, None);
            facts.incidental.extend((!is_released).then(|| probes.to_owned()));
            failure
        };
        let hung = "; 1,200 probes ran; the last had no answer after 1s, and the one before saw";
        assert_eq!(incidental_phrases(&timeout(hung, true)), [hung]);
        let answered = timeout("; 1 probe ran; the last saw", false);
        assert_eq!(timeout(hung, true).signature(), answered.signature());
    }
}
