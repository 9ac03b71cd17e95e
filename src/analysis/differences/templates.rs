//! Finding the words of log lines that are values, such as a user's name, much as the Drain algorithm does.
//!
//! A place counts as a value only once many words have stood in it, so that `connection lost` is never taken
//! for `connection made`. Even then it may have a small set of words, among which a new one is news.

use foldhash::HashMap;

use super::words::{LineWords, mix};

/// A longer line has no template.
const MOST_WORDS: usize = 48;
/// About how many different words make a place a value.
pub(super) const VARIANTS: u32 = 10;
const MOST_TEMPLATES: usize = 8_000;
const MOST_ALIKE: usize = 64;

pub(super) type TemplateIndex = u16;

#[derive(Default)]
pub(super) struct Templates {
    all: Vec<Template>,
    by_length_and_tone: HashMap<(usize, u64), Vec<TemplateIndex>>,
}

pub(super) struct Template {
    /// Those of its first line.
    words: Box<[u32]>,
    /// For each place, one bit for each word that has stood there.
    seen: Box<[u64]>,
    /// One bit for each place that holds a value.
    pub(super) values: u64,
    /// How many different lines it has had, and how many in all.
    pub(super) kinds: u32,
    pub(super) lines: u32,
}

impl Template {
    /// Whether its values keep changing, so that a new one is to be expected.
    pub(super) fn is_open(&self, most_kinds: u32) -> bool {
        self.values != 0 && (self.kinds > most_kinds || self.kinds > self.lines / 2)
    }

    /// One bit for each place at which the words are not its own.
    fn differences(&self, words: &[u32]) -> u64 {
        let places = self.words.iter().zip(words).enumerate();
        places.fold(0, |bits, (place, (one, other))| bits | u64::from(one != other) << place)
    }
}

impl Templates {
    pub(super) fn get(&self, at: TemplateIndex) -> &Template {
        &self.all[usize::from(at)]
    }

    pub(super) fn count_line(&mut self, at: TemplateIndex) -> &Template {
        let template = &mut self.all[usize::from(at)];
        template.lines = template.lines.saturating_add(1);
        template
    }

    /// The template from which the line differs only in its values.
    pub(super) fn with_values_of(&self, line: &LineWords) -> Option<TemplateIndex> {
        self.find(line)
            .filter(|&at| self.get(at).differences(&line.words) & !self.get(at).values == 0)
    }

    /// Learns from a line that is of no known kind. `None` if there is no room for its template.
    pub(super) fn join(&mut self, line: &LineWords) -> Option<TemplateIndex> {
        let at = self.find(line).or_else(|| self.add(line))?;
        let template = &mut self.all[usize::from(at)];
        template.kinds = template.kinds.saturating_add(1);
        for (place, (seen, word)) in template.seen.iter_mut().zip(&line.words).enumerate() {
            *seen |= 1 << (word % 64);
            template.values |= u64::from(seen.count_ones() >= VARIANTS) << place;
        }
        Some(at)
    }

    fn find(&self, LineWords { words, tone, .. }: &LineWords) -> Option<TemplateIndex> {
        let fits = |&at: &TemplateIndex| {
            let mut others =
                self.get(at).words.iter().zip(words).filter(|(one, other)| one != other);
            others.nth((words.len() / 3).min(3)).is_none()
        };
        self.by_length_and_tone.get(&(words.len(), *tone))?.iter().copied().find(fits)
    }

    fn add(&mut self, LineWords { words, tone, .. }: &LineWords) -> Option<TemplateIndex> {
        let at =
            Some(self.all.len()).filter(|&at| at < MOST_TEMPLATES && words.len() <= MOST_WORDS)?;
        let alike = self.by_length_and_tone.entry((words.len(), *tone)).or_default();
        (alike.len() < MOST_ALIKE).then(|| {
            let seen = vec![0; words.len()].into();
            self.all.push(Template {
                words: words.as_slice().into(),
                seen,
                values: 0,
                kinds: 0,
                lines: 0,
            });
            alike.push(at as TemplateIndex);
            at as TemplateIndex
        })
    }
}

/// A hash of the words, without those at the places that `values` has a bit for.
pub(super) fn id_of(words: &[u32], values: u64) -> u64 {
    let shown =
        |(place, &word): (u32, &u32)| if values.unbounded_shr(place) & 1 == 1 { 0 } else { word };
    (0..).zip(words).map(shown).fold(1, mix)
}
