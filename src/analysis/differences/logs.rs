//! Reducing a log to its kinds of line, and leaving out those that the references have.

use std::cmp::Reverse;
use std::io::{self, BufRead, BufReader, Read};

use foldhash::HashMap;
use serde_json::{Map, Value};

use super::templates::{TemplateIndex, Templates, VARIANTS, id_of};
use super::words::{LineWords, WordReader};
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
/// Past so many kinds of one template, in the references and in the failed lane, they are no longer told apart.
const MOST_KINDS: [u32; 2] = [1000, 40];
/// A known kind of trouble is news if a log has it so many times as often as any reference.
const SURGE: u64 = 10;

/// The kinds of line that the references have.
#[derive(Default)]
pub(super) struct KnownKinds {
    counts: HashMap<u64, KnownKind>,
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

#[derive(Default)]
struct KnownKind {
    /// How many lines of it the present reference has, and the most that any has.
    count: u32,
    most: u32,
    template: Option<TemplateIndex>,
}

impl KnownKinds {
    pub(super) fn learn(&mut self, reader: &WordReader, log: impl Read) -> io::Result<()> {
        let mut words = LineWords::default();
        each_line(log, |line, _| {
            reader.read(line, &mut words);
            let mut id = id_of(&words.words, 0);
            let known = self.counts.get(&id).map(|known| known.template);
            let template = known.unwrap_or_else(|| self.templates.join(&words));
            if let Some(template) = template.map(|at| self.templates.count_line(at))
                && known.is_none()
                && template.kinds > MOST_KINDS[0]
            {
                id = id_of(&words.words, template.values);
            }
            if self.counts.len() < KNOWN_KINDS || self.counts.contains_key(&id) {
                let kind =
                    self.counts.entry(id).or_insert(KnownKind { template, ..KnownKind::default() });
                kind.count = kind.count.saturating_add(1);
                kind.most = kind.most.max(kind.count);
            }
        })?;
        self.counts.values_mut().for_each(|kind| kind.count = 0);
        Ok(())
    }

    pub(super) fn has(&self, kind: &LineKind) -> bool {
        self.counts.contains_key(&kind.id)
    }

    pub(super) fn news(&self, reader: &WordReader, log: impl Read) -> io::Result<LogNews> {
        let (mut words, mut new, mut news) =
            (LineWords::default(), NewKinds::default(), LogNews::default());
        let mut is_frame = false;
        each_line(log, |line, _| {
            news.lines += 1;
            news.has_huge_line |= line.len() >= LONGEST_LINE;
            // The marks of laneway's own cuts begin so.
            if line.trim_ascii().is_empty() || line.starts_with("… [".as_bytes()) {
                return;
            }
            reader.read(line, &mut words);
            is_frame = is_of_stack_trace(line, is_frame);
            words.severity *= u8::from(!is_frame);
            let id = id_of(&words.words, 0);
            let usual = self.counts.get(&id).map(|kind| kind.most);
            let like = usual.is_none().then(|| self.templates.with_values_of(&words)).flatten();
            let open = like.map(|at| self.templates.get(at)).filter(|it| it.is_open(MOST_KINDS[0]));
            let usual = usual.or(open.map(|template| template.lines));
            if usual.is_none() || words.severity > 0 {
                let like = like.filter(|_| usual.is_none());
                let seen = SeenLine {
                    text: line,
                    number: news.lines,
                    usual: usual.unwrap_or(0).into(),
                    is_frame,
                    like,
                };
                news.is_partial |= !new.add(id, &words, seen);
            }
        })?;
        news.kinds = new.finish();
        Ok(news)
    }
}

/// Whether it is a frame as Java, JavaScript, Python, Go or Rust print them, or is indented under one.
fn is_of_stack_trace(line: &[u8], follows_frame: bool) -> bool {
    let text = line.trim_ascii_start();
    let starts: [&[u8]; 3] = [b"at ", b"File \"", b"... "];
    text.len() < line.len()
        && (follows_frame
            || line.starts_with(b"\t/")
            || starts.iter().any(|it| text.starts_with(it)))
}

struct SeenLine<'a> {
    text: &'a [u8],
    number: u64,
    /// The most lines like it that a reference has.
    usual: u64,
    is_frame: bool,
    /// The template of the references from which it differs only in a value.
    like: Option<TemplateIndex>,
}

#[derive(Default)]
struct NewKinds {
    positions: HashMap<u64, usize>,
    all: Vec<NewKind>,
    templates: Templates,
    /// Each severity has room of its own, so that no noise crowds out a late error.
    by_severity: [usize; 4],
    marks: usize,
}

struct NewKind {
    kind: LineKind,
    marks: Vec<u64>,
    words: Box<[u32]>,
    template: Option<TemplateIndex>,
    like: Option<TemplateIndex>,
}

impl NewKinds {
    /// Says whether there was room for it.
    fn add(&mut self, mut id: u64, words: &LineWords, seen: SeenLine<'_>) -> bool {
        let SeenLine { text, number: line, usual, is_frame, like } = seen;
        let known = self.positions.get(&id).map(|&position| self.all[position].template);
        let template = known.unwrap_or_else(|| self.templates.join(words));
        if let Some(template) = template.map(|at| self.templates.count_line(at))
            && known.is_none()
            && template.kinds > MOST_KINDS[1]
        {
            id = id_of(&words.words, template.values);
        }
        if let Some(&position) = self.positions.get(&id) {
            let NewKind { kind, marks, .. } = &mut self.all[position];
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
            let kind = LineKind {
                id,
                text: shown(text),
                line,
                count: 1,
                usual,
                severity,
                is_common: false,
                is_frame,
            };
            let words = template.map_or(&[][..], |_| &words.words).into();
            self.positions.insert(id, self.all.len());
            self.all.push(NewKind { kind, marks: vec![line], words, template, like });
        }
        *taken <= NEW_KINDS
    }

    /// Joins the kinds that differ only in a value.
    fn finish(self) -> Vec<(LineKind, Vec<u64>)> {
        let (mut positions, mut all) = (HashMap::default(), Vec::<(LineKind, Vec<u64>)>::new());
        // Where the references have their own values and this log has many others, those are ids after all.
        let mut new_values = HashMap::<_, u32>::default();
        self.all
            .iter()
            .filter_map(|it| it.like)
            .for_each(|like| *new_values.entry(like).or_default() += 1);
        let is_news = |it: &NewKind| it.like.is_none_or(|like| new_values[&like] < VARIANTS);
        for NewKind { kind, marks, words, template, .. } in self.all.into_iter().filter(is_news) {
            let open =
                template.map(|at| self.templates.get(at)).filter(|it| it.is_open(MOST_KINDS[1]));
            let id = open.map_or(kind.id, |template| id_of(&words, template.values));
            match *positions.entry((id, kind.usual > 0)).or_insert(all.len()) {
                earlier if earlier < all.len() => {
                    all[earlier].0.count += kind.count;
                    all[earlier].0.usual = all[earlier].0.usual.max(kind.usual);
                    all[earlier].1.extend(marks);
                }
                _ => all.push((LineKind { id, ..kind }, marks)),
            }
        }
        all.retain(|(kind, _)| kind.count >= SURGE * kind.usual);
        all.sort_by_key(|(kind, _)| (kind.is_frame, Reverse(kind.severity), kind.line));
        all
    }
}

/// A line as it is shown. Of a long one in JSON, the fields that say what happened come first.
fn shown(line: &[u8]) -> String {
    const LEADING: [&str; 8] =
        ["level", "severity", "msg", "message", "event", "err", "exc", "reason"];
    let line = String::from_utf8_lossy(line);
    let line = uncoloured(line.trim_end().rsplit('\r').next().unwrap_or_default());
    let fields =
        (line.len() > SHOWN).then(|| serde_json::from_str::<Map<String, Value>>(&line).ok());
    let leading = fields.iter().flatten().flat_map(|fields| {
        let named = move |start| {
            fields.iter().filter(move |(name, _)| name.to_ascii_lowercase().starts_with(start))
        };
        LEADING
            .into_iter()
            .flat_map(named)
            .map(|(name, value)| format!("{name:?}: {}", bounded(value, SHOWN / 2)))
    });
    match Vec::from_iter(leading).join(", ") {
        none if none.is_empty() => bounded(&line, SHOWN),
        leading => bounded(&format_args!("{{{leading}, …}}"), SHOWN + SHOWN / 4),
    }
}

/// Gives `visit` the start of each line, and the offset of that line's end.
pub(crate) fn each_line(log: impl Read, mut visit: impl FnMut(&[u8], u64)) -> io::Result<()> {
    let (mut log, mut line, mut end) = (BufReader::with_capacity(64 << 10, log), Vec::new(), 0);
    while log.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)? > 0 {
        end += line.len();
        // A progress bar draws itself again and again on one line, of which only the last part counts.
        while line.len() == LONGEST_LINE
            && !line.ends_with(b"\n")
            && let Some(at) = line[..LONGEST_LINE - 1].iter().rposition(|&byte| byte == b'\r')
        {
            line.drain(..=at);
            end += log.by_ref().take(at as u64 + 1).read_until(b'\n', &mut line)?;
        }
        if !line.ends_with(b"\n") {
            end += log.skip_until(b'\n')?;
        }
        visit(&line, end as u64);
        line.clear();
    }
    Ok(())
}
