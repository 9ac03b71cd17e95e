//! Reducing a log to its kinds of line, and leaving out those that the references have.

use std::cmp::Reverse;
use std::io::{self, BufRead, BufReader, Read};

use foldhash::HashMap;

use super::words::{LineWords, WordReader, mix};
use crate::report::LineKind;
use crate::text::{bounded, uncoloured};

/// How much of a line is read. Of a longer one only the start is compared.
pub(crate) const LONGEST_LINE: usize = 16 << 10;
/// How much of a line is shown.
const SHOWN: usize = 400;
/// These bound the memory: the kinds of the references, those of one severity here, and marked lines.
const KNOWN_KINDS: usize = 400_000;
const NEW_KINDS: usize = 4_000;
const MARKS: usize = 20_000;
/// A known kind of trouble is news if a log has it so many times as often as any reference.
const SURGE: u64 = 10;

/// The kinds of line that the references have.
#[derive(Default)]
pub(super) struct KnownKinds {
    /// How many lines of each the present reference has, and the most that any has.
    counts: HashMap<u64, (u32, u32)>,
    templates: Templates,
}

/// What a log has that the references lack.
#[derive(Default)]
pub(super) struct LogNews {
    /// Each with the numbers of its first lines.
    pub(super) kinds: Vec<(LineKind, Vec<u64>)>,
    pub(super) lines: u64,
    pub(super) has_huge_line: bool,
    /// Whether it had more kinds than there was room for.
    pub(super) is_partial: bool,
}

impl KnownKinds {
    pub(super) fn learn(&mut self, reader: &WordReader, log: impl Read) -> io::Result<()> {
        let mut words = LineWords::default();
        each_line(log, |line, _| {
            reader.read(line, &mut words);
            let mut id = id_of(&words.words, 0);
            if !self.counts.contains_key(&id) {
                id = self.templates.join(&words);
            }
            if self.counts.len() < KNOWN_KINDS || self.counts.contains_key(&id) {
                let (count, most) = self.counts.entry(id).or_default();
                *count = count.saturating_add(1);
                *most = (*most).max(*count);
            }
        })?;
        self.counts.values_mut().for_each(|(count, _)| *count = 0);
        Ok(())
    }

    pub(super) fn has(&self, kind: &LineKind) -> bool {
        self.counts.contains_key(&kind.id)
    }

    pub(super) fn news(&self, reader: &WordReader, log: impl Read) -> io::Result<LogNews> {
        let (mut words, mut new, mut news) =
            (LineWords::default(), NewKinds::default(), LogNews::default());
        each_line(log, |line, _| {
            news.lines += 1;
            news.has_huge_line |= line.len() >= LONGEST_LINE;
            // The marks of laneway's own cuts begin so.
            if line.trim_ascii().is_empty() || line.starts_with("… [".as_bytes()) {
                return;
            }
            reader.read(line, &mut words);
            let id = id_of(&words.words, 0);
            let known =
                self.counts.get(&id).or_else(|| self.counts.get(&self.templates.id(&words)));
            if known.is_none() || words.severity > 0 {
                let usual = known.map_or(0, |&(_, most)| most.into());
                news.is_partial |= !new.add(id, &words, line, news.lines, usual);
            }
        })?;
        news.kinds = new.finish();
        Ok(news)
    }
}

#[derive(Default)]
struct NewKinds {
    positions: HashMap<u64, usize>,
    all: Vec<(LineKind, Vec<u64>, LineWords)>,
    templates: Templates,
    /// Each severity has room of its own, so that no noise crowds out a late error.
    by_severity: [usize; 4],
    marks: usize,
}

impl NewKinds {
    /// Says whether there was room for it.
    fn add(&mut self, exact: u64, words: &LineWords, text: &[u8], line: u64, usual: u64) -> bool {
        let id =
            if self.positions.contains_key(&exact) { exact } else { self.templates.join(words) };
        if let Some(&position) = self.positions.get(&id) {
            let (kind, marks, _) = &mut self.all[position];
            kind.count += 1;
            if self.marks < MARKS && usual == 0 {
                self.marks += 1;
                marks.push(line);
            }
            return true;
        }
        let (severity, taken) =
            (words.severity, &mut self.by_severity[usize::from(words.severity)]);
        *taken += 1;
        if *taken <= NEW_KINDS {
            let text = bounded(&uncoloured(String::from_utf8_lossy(text).trim_end()), SHOWN);
            let kind = LineKind { id, text, line, count: 1, usual, severity, is_common: false };
            let kept = LineWords {
                words: words.words.iter().copied().take(MOST_WORDS + 1).collect(),
                ..*words
            };
            self.positions.insert(id, self.all.len());
            self.all.push((kind, vec![line], kept));
        }
        *taken <= NEW_KINDS
    }

    /// Joins the kinds that came before their word was known to vary.
    fn finish(self) -> Vec<(LineKind, Vec<u64>)> {
        let (mut positions, mut all) = (HashMap::default(), Vec::<(LineKind, Vec<u64>)>::new());
        for (kind, marks, words) in self.all {
            let id =
                if words.words.len() > MOST_WORDS { kind.id } else { self.templates.id(&words) };
            match *positions.entry((id, kind.usual > 0)).or_insert(all.len()) {
                earlier if earlier < all.len() => {
                    all[earlier].0.count += kind.count;
                    all[earlier].0.usual += kind.usual;
                    all[earlier].1.extend(marks);
                }
                _ => all.push((LineKind { id, ..kind }, marks)),
            }
        }
        all.retain(|(kind, _)| kind.count >= SURGE * kind.usual);
        all.sort_by_key(|(kind, _)| (Reverse(kind.severity), kind.line));
        all
    }
}

/// A longer line has no template.
const MOST_WORDS: usize = 48;
/// A place in a template that has had about so many different words holds a value, such as a user's name.
const VARIANTS: u32 = 10;
const MOST_TEMPLATES: usize = 8_000;
const MOST_ALIKE: usize = 64;

/// Finds the words that are values, much as the Drain algorithm does. But a place counts as one only once many
/// words have stood in it, so that `connection lost` is never taken for `connection made`.
#[derive(Default)]
struct Templates {
    /// By their length and tone.
    all: HashMap<(usize, u64), Vec<Template>>,
    count: usize,
}

struct Template {
    /// Those of its first line.
    words: Box<[u32]>,
    /// For each place, one bit for each word that has stood there.
    seen: Box<[u64]>,
    /// One bit for each place that holds a value.
    values: u64,
}

impl Template {
    fn fits(&self, words: &[u32]) -> bool {
        let differing = self.words.iter().zip(words).filter(|(one, other)| one != other).count();
        differing <= (words.len() / 3).min(3)
    }
}

impl Templates {
    /// The id of the line's kind.
    fn id(&self, LineWords { words, tone, .. }: &LineWords) -> u64 {
        let mut alike = self.all.get(&(words.len(), *tone)).into_iter().flatten();
        id_of(words, alike.find(|it| it.fits(words)).map_or(0, |it| it.values))
    }

    /// The same, after learning from the line.
    fn join(&mut self, LineWords { words, tone, .. }: &LineWords) -> u64 {
        let alike = self.all.get_mut(&(words.len(), *tone));
        let has_room = alike.as_ref().is_none_or(|it| it.len() < MOST_ALIKE);
        if let Some(template) = alike.and_then(|alike| alike.iter_mut().find(|it| it.fits(words))) {
            for (place, (seen, word)) in template.seen.iter_mut().zip(words).enumerate() {
                *seen |= 1 << (word % 64);
                template.values |= u64::from(seen.count_ones() >= VARIANTS) << place;
            }
            return id_of(words, template.values);
        }
        if has_room && self.count < MOST_TEMPLATES && words.len() <= MOST_WORDS {
            let seen = words.iter().map(|word| 1 << (word % 64)).collect();
            let template = Template { words: words.as_slice().into(), seen, values: 0 };
            self.all.entry((words.len(), *tone)).or_default().push(template);
            self.count += 1;
        }
        id_of(words, 0)
    }
}

/// A hash of the words, without those at the places that `values` has a bit for.
pub(super) fn id_of(words: &[u32], values: u64) -> u64 {
    let shown =
        |(place, &word): (u32, &u32)| if values.unbounded_shr(place) & 1 == 1 { 0 } else { word };
    (0..).zip(words).map(shown).fold(1, mix)
}

/// Gives `visit` the start of each line, and the offset of that line's end.
pub(crate) fn each_line(log: impl Read, mut visit: impl FnMut(&[u8], u64)) -> io::Result<()> {
    let (mut log, mut line, mut end) = (BufReader::with_capacity(64 << 10, log), Vec::new(), 0);
    while log.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)? > 0 {
        end += line.len() + if line.ends_with(b"\n") { 0 } else { log.skip_until(b'\n')? };
        visit(&line, end as u64);
        line.clear();
    }
    Ok(())
}
