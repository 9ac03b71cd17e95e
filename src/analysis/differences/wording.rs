//! A failure's differences as titled lists, which every output draws.

use std::fmt::{self, Display};

use foldhash::HashSet;

use crate::report::{ComparedFile, LineKind, ReferenceLanes};
use crate::text::{Count, Number, Plain};

/// A log of no more lines is better read whole, if there is nothing to compare it with.
const SHORT: u64 = 10;
/// With no more logs than this that lack a reference, each is worth some lines.
const FEW: usize = 3;
/// How many lines of stack traces are shown of a log.
const FRAMES: usize = 3;
/// The width up to which the first column is aligned.
const COLUMN: usize = 40;

/// All its texts are safe for a terminal.
pub(crate) struct Finding<'a> {
    pub(crate) title: String,
    pub(crate) file: Option<&'a ComparedFile>,
    pub(crate) rows: Vec<FindingRow>,
    /// How many rows are left out.
    pub(crate) more: usize,
}

pub(crate) struct FindingRow {
    /// A field's path, or how often a line came.
    pub(crate) label: String,
    pub(crate) text: String,
    pub(crate) remark: String,
    #[cfg_attr(not(feature = "html"), expect(dead_code))]
    pub(crate) line: Option<u64>,
}

/// The findings for these files, in about `room` lines.
pub(crate) fn findings<'a>(
    shared: Option<&str>,
    files: &'a [ComparedFile],
    room: usize,
) -> Vec<Finding<'a>> {
    let alone = || files.iter().filter(|it| it.is_evidence && it.against.is_none() && it.lines > 0);
    let (are_few, has_trouble) =
        (alone().count() <= FEW, files.iter().any(ComparedFile::has_trouble));
    let is_settled = files.iter().any(|it| it.is_highlighted && it.has_trouble());
    let is_told = |file: &&ComparedFile| match &file.against {
        Some(_) => file.total > 0,
        None if !file.is_evidence => file.has_trouble() && !is_settled,
        None if file.lines <= SHORT && (are_few || file.is_highlighted) => false,
        None if is_settled && !file.is_highlighted => false,
        None if file.has_trouble() => true,
        None => {
            (file.total as u64) < file.lines && (are_few || file.is_highlighted || !has_trouble)
        }
    };
    let told: Vec<_> = files.iter().filter(is_told).collect();
    let sentence = |title: String| Finding { title, file: None, rows: Vec::new(), more: 0 };
    let (mut all, mut seen, mut baselines) =
        (Vec::from_iter(shared.map(|it| sentence(it.to_owned()))), HashSet::default(), Vec::new());
    let mut left = room;
    for (at, &file) in told.iter().enumerate() {
        // The first gets the most, but leaves the next few a place on the first screen.
        let share = if at + 1 == told.len() { left } else { left / 4 }.clamp(3, room * 2 / 3);
        if left < 3 {
            break;
        }
        let fields = file.fields.iter().map(|it| FindingRow {
            label: Plain(&it.path).to_string(),
            text: Plain(&it.change).to_string(),
            remark: String::new(),
            line: None,
        });
        // The servers of a cluster often all say the same.
        let mut kinds: Vec<_> =
            file.kinds.iter().filter(|it| !seen.contains(&it.id)).take(share).collect();
        kinds.retain(|it| {
            let is_telling = !it.is_common && (at == 0 || it.severity > 0);
            file.against.is_some() || !has_trouble || is_telling || (at == 0 && !file.has_trouble())
        });
        let mut frames = 0..;
        kinds.retain(|it| !it.is_frame || frames.next() < Some(FRAMES));
        seen.extend(kinds.iter().map(|it| it.id));
        // The sort is stable, so those that sound like trouble keep their ranks.
        kinds.sort_by_key(|it| (it.is_frame, (it.severity == 0).then_some(it.line)));
        let rows: Vec<_> = fields.take(share).chain(kinds.into_iter().map(row_of)).collect();
        if !rows.is_empty() {
            left = left.saturating_sub(rows.len() + 2);
            baselines.extend(
                file.against
                    .as_ref()
                    .and_then(|it| it.baseline.as_ref())
                    .filter(|it| !baselines.contains(it)),
            );
            all.push(Finding {
                title: title(file),
                file: Some(file),
                more: file.total - rows.len(),
                rows,
            });
        }
    }
    let unchanged = files.iter().filter_map(|it| it.against.as_ref()?.baseline.as_ref());
    let baselines = if baselines.is_empty() { unchanged.take(1).collect() } else { baselines };
    all.extend(baselines.into_iter().map(|it| sentence(format!("The baseline is {it}"))));
    all
}

fn title(file: &ComparedFile) -> String {
    let name = Plain(&file.name);
    let kinds = |count| format!("{} of line", Count(count, "kind"));
    let Some(ReferenceLanes { count, are_all, step, baseline }) = &file.against else {
        return format!(
            "{name} has {} in {}, and nothing to be compared with:",
            kinds(file.total),
            Count(file.lines as usize, "line")
        );
    };
    let place = if baseline.is_some() { " in the baseline" } else { "" };
    if !file.fields.is_empty() {
        let lanes = if *count == 1 { "lane".to_owned() } else { Count(*count, "lane").to_string() };
        let step =
            step.as_ref().map_or("this step".to_owned(), |it| format!("step '{}'", Plain(it)));
        return format!("{name} differs from the {lanes} that passed {step}{place}:");
    }
    let lanes = if *are_all {
        "no passing lane".to_owned()
    } else {
        format!("none of {}", Count(*count, "passing lane"))
    };
    let often = if file.kinds.iter().any(|it| it.usual > 0) { " as often" } else { "" };
    format!("{name} has {} that {lanes}{place} has{often}:", kinds(file.total))
}

fn row_of(kind: &LineKind) -> FindingRow {
    let (line, is_repeated) = (Number(kind.line as usize), kind.count > 1);
    let mut remark = format!("{}at line {line}", if is_repeated { "first " } else { "" });
    if kind.usual > 0 {
        remark += &format!("; a passing lane has {} at most", Number(kind.usual as usize));
    }
    let label = format!("×{}", Number(kind.count as usize));
    FindingRow { label, text: Plain(&kind.text).to_string(), remark, line: Some(kind.line) }
}

impl ComparedFile {
    pub(crate) fn has_trouble(&self) -> bool {
        self.kinds.iter().any(|it| it.severity > 0 && !it.is_common)
    }

    /// What there is to say of it in a few words, if anything.
    pub(crate) fn remark(&self) -> Option<String> {
        let news = self.against.as_ref().map(|_| match self.total {
            0 => "nothing new".to_owned(),
            total if self.fields.is_empty() => format!("{} of line", Count(total, "new kind")),
            total => Count(total, "different field").to_string(),
        });
        Some(Vec::from_iter(news.into_iter().chain(self.note.clone())).join("; "))
            .filter(|it| !it.is_empty())
    }
}

/// As lines of text, with its rows indented.
impl Display for Finding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.rows.iter().map(|row| row.label.chars().count());
        let width = widths.filter(|&it| it <= COLUMN).max().unwrap_or(0);
        f.write_str(&self.title)?;
        for FindingRow { label, text, remark, .. } in &self.rows {
            let gap = if remark.is_empty() { "" } else { "    " };
            write!(f, "\n  {label:width$}  {text}{gap}{remark}")?;
        }
        if self.more > 0 { write!(f, "\n  and {} more", Number(self.more)) } else { Ok(()) }
    }
}
