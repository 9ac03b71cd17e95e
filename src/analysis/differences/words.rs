//! A log line as its words, without times, numbers and ids, and how much it sounds like an error.

use std::ops::Range;

use foldhash::HashMap;

/// The words for a warning, an error and a fatal one. Two complaints weigh as much as an error.
const LEVELS: [&str; 3] = [
    "warn warning",
    "err error exception severe traceback",
    "alert crit critical emerg fatal oom panic panicked segfault",
];
const COMPLAINTS: &str = "abort aborted aborting bad broken cannot conflict corrupt corrupted couldn crash \
    crashed deadlock denied died dropped evicted exceed exceeded exhausted expired fail failed failing failure \
    forbidden illegal incompatible inconsistent insufficient invalid killed lost malformed mismatch missing \
    overflow refused refusing rejected stuck timed unable unauthorized unavailable undefined unexpected unhealthy \
    unreachable unsupported wrong";
/// These complain only in a pair.
const PAIRS: [(&str, &str); 9] = [
    ("can", "t"),
    ("could", "not"),
    ("does", "not"),
    ("no", "space"),
    ("no", "such"),
    ("not", "allowed"),
    ("not", "found"),
    ("out", "of"),
    ("too", "many"),
];
const DATES: &str =
    "jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun am pm";
const UNITS: &str = "b kb kib mb mib gb gib ms ns us µs s sec";

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    /// A date, a unit, or a word by which the lanes' names differ.
    Incidental,
    Level(u8),
    Complaint,
    /// It takes back the level before it, as in `error=nil`.
    Nothing,
    /// It takes back the level after it, as in `non critical`.
    Not,
    /// The number after it says how a request went.
    Status,
    Http,
    Exit,
    /// The number after it may be a level, as some loggers give them: 40 for a warning.
    LevelNumber,
}

#[derive(Default)]
pub(super) struct LineWords {
    pub(super) words: Vec<u32>,
    /// From 0 to 3.
    pub(super) severity: u8,
    /// A hash of its words of trouble. Lines that differ in those are never alike.
    pub(super) tone: u64,
}

pub(super) struct WordReader {
    meanings: HashMap<u32, Meaning>,
    pairs: [(u32, u32); PAIRS.len()],
}

/// What the words so far mean for the next.
#[derive(Default)]
struct LineState {
    level: u8,
    level_before: u8,
    complaints: u8,
    previous: Option<Meaning>,
    /// Whether a number that comes now is an exit status.
    is_exit: bool,
}

impl WordReader {
    /// `lanes` are the names of the lanes whose logs it is to read.
    pub(super) fn new(lanes: &[&str]) -> Self {
        let mut meanings = HashMap::default();
        let mut teach = |words: &str, meaning| {
            let words = words.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
            meanings.extend(words.map(|word| (hash(word.as_bytes()), meaning)));
        };
        let of_names = lanes.iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
        let own = of_names.filter(|word| !lanes.iter().all(|name| name.contains(word)));
        own.chain([DATES, UNITS]).for_each(|words| teach(words, Meaning::Incidental));
        LEVELS.iter().zip(1..).for_each(|(words, level)| teach(words, Meaning::Level(level)));
        teach(COMPLAINTS, Meaning::Complaint);
        teach("nil null none", Meaning::Nothing);
        teach("no non without", Meaning::Not);
        teach("status code", Meaning::Status);
        teach("http", Meaning::Http);
        teach("level", Meaning::LevelNumber);
        teach("exit exited", Meaning::Exit);
        Self {
            meanings,
            pairs: PAIRS.map(|(one, other)| (hash(one.as_bytes()), hash(other.as_bytes()))),
        }
    }

    pub(super) fn read(&self, line: &[u8], into: &mut LineWords) {
        let (mut state, mut at, mut id_end) = (LineState::default(), 0, usize::MAX);
        into.words.clear();
        into.tone = 0;
        // Go's and C++'s usual loggers begin a line as `E0102`.
        if let [
            letter @ (b'W' | b'E' | b'F'),
            b'0' | b'1',
            b'0'..=b'9',
            b'0'..=b'3',
            b'0'..=b'9',
            ..,
        ] = line
        {
            state.take_level_letter(*letter, into);
        }
        while let Some((Range { start, end }, classes)) = next_run(line, at) {
            let (run, follows_id) = (
                &line[start..end],
                start == id_end.wrapping_add(1)
                    && start > 0
                    && matches!(line[start - 1], b'-' | b'_'),
            );
            let around =
                || [start.wrapping_sub(1), end].map(|at| line.get(at).copied().unwrap_or(b' '));
            at = end;
            if is_id(run, classes) {
                id_end = end;
                let is_count = || {
                    matches!(line[..start].trim_ascii_end(), [.., b':' | b'='])
                        && !line.get(end + 1).is_some_and(u8::is_ascii_digit)
                };
                (run == b"0" && is_count()).then(|| state.take_back());
                state.take_number(run, into);
            } else if follows_id && !self.meanings.contains_key(&hash(run)) {
                id_end = end;
            } else if let &[letter @ b'A'..=b'Z'] = run {
                // One capital is an id, or else a level.
                let is_level = b"WEF".contains(&letter)
                    && matches!(around(), [b' ' | b'[', b' ' | b']' | b'/']);
                is_level.then(|| state.take_level_letter(letter, into));
            } else if classes & UPPER == 0 && around().contains(&b'_') {
                // A part of the name of a counter or a setting, which tells of no trouble.
                let word = Some(hash(run))
                    .filter(|it| self.meanings.get(it) != Some(&Meaning::Incidental));
                state.previous = word
                    .and_then(|it| self.meanings.get(&it).copied())
                    .filter(|it| *it == Meaning::Status);
                state.is_exit |= run == b"exit";
                into.words.extend(word);
            } else if classes & (UPPER | LOWER) == UPPER | LOWER {
                let parts = run
                    .chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase()));
                parts.for_each(|part| self.take_word(hash(part), &mut state, into));
            } else {
                self.take_word(hash(run), &mut state, into);
            }
        }
        into.severity = state.level.max(2.min(state.level + state.complaints));
    }

    #[inline]
    fn take_word(&self, word: u32, state: &mut LineState, into: &mut LineWords) {
        let completes_pair = |&before: &u32| self.pairs.contains(&(before, word));
        let meaning = match into.words.last().is_some_and(completes_pair) {
            true => Some(Meaning::Complaint),
            false => self.meanings.get(&word).copied(),
        };
        match meaning {
            Some(Meaning::Incidental) => return,
            Some(Meaning::Level(level)) if state.previous != Some(Meaning::Not) => {
                (state.level_before, state.level) = (state.level, state.level.max(level));
                into.add_trouble(word);
            }
            Some(Meaning::Complaint) => {
                state.complaints = 2.min(state.complaints + 1);
                into.add_trouble(word);
            }
            Some(Meaning::Nothing) if matches!(state.previous, Some(Meaning::Level(_))) => {
                state.take_back();
                into.add_trouble(word);
            }
            _ => into.words.push(word),
        }
        state.is_exit |= meaning == Some(Meaning::Exit);
        state.previous = meaning;
    }
}

impl LineState {
    /// Has the word before say nothing of trouble, as in `errors: 0`.
    fn take_back(&mut self) {
        match self.previous {
            Some(Meaning::Level(_)) => self.level = self.level_before,
            Some(Meaning::Complaint) => self.complaints = self.complaints.saturating_sub(1),
            _ => {}
        }
    }

    fn take_level_letter(&mut self, letter: u8, into: &mut LineWords) {
        self.level = self.level.max(if letter == b'W' { 1 } else { 2 });
        into.add_trouble(letter.into());
    }

    /// A number is left out, but not that it is the status of a failure.
    #[inline]
    fn take_number(&mut self, run: &[u8], into: &mut LineWords) {
        let class = match (self.previous, run) {
            (Some(Meaning::Status | Meaning::Exit), [b'1'..=b'9', ..])
                if self.is_exit && run.len() <= 3 =>
            {
                1
            }
            (Some(Meaning::Status | Meaning::Http), [b'4' | b'5', b'0'..=b'9', b'0'..=b'9']) => {
                hash(run)
            }
            (Some(Meaning::LevelNumber), &[tens @ b'4'..=b'6', b'0']) => {
                self.level = self.level.max(tens - b'3');
                into.add_trouble(tens.into());
                0
            }
            // The protocol's version.
            (Some(Meaning::Http), [_]) => return,
            _ => 0,
        };
        self.previous = None;
        if class != 0 {
            self.complaints = 2.min(self.complaints + 1);
            into.add_trouble(class);
        }
    }
}

impl LineWords {
    fn add_trouble(&mut self, word: u32) {
        self.words.push(word);
        self.tone = mix(self.tone, word);
    }
}

pub(super) fn mix(hash: u64, word: u32) -> u64 {
    (hash.rotate_left(23) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Without its case, and without a plural's `s`, which follows from a count.
#[inline]
fn hash(word: &[u8]) -> u32 {
    let word = word
        .strip_suffix(b"s")
        .filter(|rest| rest.len() > 1)
        .or(word.strip_suffix(b"S").filter(|rest| rest.len() > 1))
        .unwrap_or(word);
    word.iter().fold(0x811c_9dc5, |hash: u32, byte| {
        (hash ^ u32::from(byte | 0x20)).wrapping_mul(0x0100_0193)
    })
}

const DIGIT: u8 = 1;
const UPPER: u8 = 2;
const LOWER: u8 = 4;
const VOWEL: u8 = 8;
const NOT_HEX: u8 = 16;

/// Zero for a byte that parts words.
static CLASSES: [u8; 256] = {
    let (mut classes, mut at) = ([0; 256], 0);
    while at < 256 {
        let byte = at as u8;
        let case = if byte.is_ascii_uppercase() { UPPER } else { LOWER };
        classes[at] = match byte.to_ascii_lowercase() {
            b'0'..=b'9' => DIGIT,
            b'a' | b'e' => case | VOWEL,
            b'b'..=b'f' => case,
            b'i' | b'o' | b'u' | b'y' | 0x80.. => case | VOWEL | NOT_HEX,
            b'g'..=b'z' => case | NOT_HEX,
            _ => 0,
        };
        at += 1;
    }
    classes
};

/// The next run of letters and digits that is no part of a colour code, and the classes of its bytes.
#[inline]
fn next_run(line: &[u8], mut at: usize) -> Option<(Range<usize>, u8)> {
    while CLASSES[usize::from(*line.get(at)?)] == 0 {
        let is_code = line[at] == 0x1b && line.get(at + 1) == Some(&b'[');
        at += 1 + if is_code { line[at..].iter().position(u8::is_ascii_alphabetic)? } else { 0 };
    }
    let (start, mut classes) = (at, 0);
    while let Some(class @ 1..) = line.get(at).map(|&byte| CLASSES[usize::from(byte)]) {
        (at, classes) = (at + 1, classes | class);
    }
    Some((start..at, classes))
}

/// Whether it has a digit, or is letters that spell no word.
#[inline]
fn is_id(run: &[u8], classes: u8) -> bool {
    let humps = || {
        run.windows(2).filter(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase()).count()
    };
    classes & DIGIT != 0
        || (run.len() >= 5 && classes & VOWEL == 0)
        || (run.len() >= 6 && classes & NOT_HEX == 0)
        || (run.len() >= 6
            && classes & (UPPER | LOWER) == UPPER | LOWER
            && 4 * humps() >= run.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> (Vec<u32>, u8) {
        let mut words = LineWords::default();
        WordReader::new(&["pool-east", "pool-west"]).read(line.as_bytes(), &mut words);
        (words.words, words.severity)
    }

    #[test]
    fn times_numbers_ids_colours_and_lane_names_make_no_difference() {
        for (one, other) in [
            ("Dec 31 23:59:59 took 12ms for 1 pod", "Jan  1 00:00:01 took 1.5 s for 20 pods"),
            ("pod web-7d9f8-xaqze on 10.0.0.1:80", "pod web-55c6b-loipa on [::1]:8080"),
            ("id abcdefab-aaaa-1c2d commit deadbeef", "id 01234567-89ab-cdef commit 1a2b3c4d"),
            ("\x1b[1;31mERROR\x1b[0m in pool-east\r", "ERROR in pool-west"),
            ("\"GET / HTTP/1.1\" 200 512", "\"GET / HTTP/1.1\" 304 0"),
        ] {
            assert_eq!(read(one), read(other), "{one}");
        }
    }

    #[test]
    fn trouble_is_heard_in_words_and_statuses() {
        for (line, severity) in [
            ("listening on port 5432, error=nil", 0),
            ("exited with code 0", 0),
            (r#"{"level":50,"msg":"gave up"}"#, 2),
            ("(non critical) finished without errors", 0),
            ("exited with code 137", 1),
            ("\"GET / HTTP/2.0\" 502 0", 1),
            ("W0102 15:04:05 slow disk", 1),
            ("java.lang.NullPointerException", 2),
            ("ERROR: could not open file", 2),
            ("FATAL: password authentication failed", 3),
            ("12:00:00 E | peer is gone", 2),
            ("total_error_replies:7, expired: 0.", 0),
        ] {
            assert_eq!(read(line).1, severity, "{line}");
        }
    }
}
