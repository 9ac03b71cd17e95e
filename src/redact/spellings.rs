//! What to look for, given a secret: its parts, and the encodings that [reading](super::reading) does
//! not undo.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::matcher::SHORTEST;
use super::reading::{Reading, is_gap};

/// A longer secret is looked for only as it is written, since its encodings take many times its memory.
const LONGEST_ENCODED: usize = 1 << 20;
/// Nobody prints a longer one byte by byte.
const LONGEST_AS_BYTES: usize = 4 << 10;
/// Shorter lines and fields of a secret, such as the braces of a JSON key, are not secrets by themselves.
const SHORTEST_PART: usize = 16;
/// A shorter spelling would be found across the ends of ordinary words, as `test` is in `create state`.
const SHORTEST_SPREAD: usize = 10;

#[derive(Default)]
pub(super) struct Spellings {
    /// To be found byte for byte.
    pub(super) exact: BTreeSet<Vec<u8>>,
    /// To be found in what a text reads as.
    pub(super) spread: BTreeSet<Vec<u8>>,
    /// The same, but not across a space or a line's end.
    pub(super) unbroken: BTreeSet<Vec<u8>>,
}

/// Every spelling to look for, and why not all of them are there, if so.
pub(super) fn spellings(secret: &str) -> (Spellings, Result<(), &'static str>) {
    // A secret from a file ends in a line break, which its users drop.
    let (secret, mut all) = (secret.trim(), Spellings::default());
    if secret.len() < SHORTEST {
        return (all, Err("the secret is too short to mask: give it at least 4 bytes"));
    } else if secret.len() > LONGEST_ENCODED {
        all.exact.extend(long_lines(secret).chain([secret]).map(Into::into));
        let problem = "the secret is over 1 MiB, so it cannot be masked where it is encoded: name its parts instead";
        return (all, Err(problem));
    }
    let mut secrets = BTreeSet::from([secret.to_owned()]);
    add_fields(secret, &mut secrets);
    for secret in &secrets {
        // The lines of a key are often printed with a prefix between them.
        long_lines(secret).chain([&**secret]).for_each(|text| all.add(text));
        base64(secret).for_each(|encoded| all.add(&encoded));
        as_bytes(secret).for_each(|printed| _ = all.add_reading(&printed));
    }
    (all, Ok(()))
}

impl Spellings {
    fn add(&mut self, text: &str) {
        // Beside other text it may read differently, as `nuts` does after a backslash.
        self.exact.insert(text.into());
        if text.ends_with('$') {
            self.add_reading(&format!("{text}'"));
        }
        if !self.add_reading(text) {
            let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
            let json = |text: &str| unquoted(Value::from(text).to_string());
            let in_url = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
                true => char::from(byte).to_string(),
                false => format!("%{byte:02X}"),
            };
            let (url, shell) = (text.bytes().map(in_url).collect(), text.replace('\'', r"'\''"));
            self.exact.extend([json(&json(text)), json(text), url, shell].map(Vec::from));
        }
    }

    /// False if it is short, and what is read of it would be found in ordinary text: `pass'` in `passed`.
    fn add_reading(&mut self, text: &str) -> bool {
        let (text, read) = (text.trim().as_bytes(), Reading::of(text.as_bytes()).bytes);
        let is_long = read.len() >= SHORTEST_SPREAD;
        let has_its_ends = (read.first(), read.last()) == (text.first(), text.last());
        let is_enough = is_long || (read.len() >= SHORTEST && has_its_ends);
        if is_enough {
            let may_spread = is_long || text.iter().copied().any(is_gap);
            if may_spread { &mut self.spread } else { &mut self.unbroken }.insert(read);
        }
        is_enough
    }
}

fn long_lines(secret: &str) -> impl Iterator<Item = &str> {
    secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PART)
}

/// Adds the long values of a secret that is a JSON or YAML file.
fn add_fields(secret: &str, all: &mut BTreeSet<String>) {
    let mut add =
        |value: &str| all.extend((value.len() >= SHORTEST_PART).then(|| value.to_owned()));
    if let Ok(json) = serde_json::from_str(secret.trim_start_matches('\u{feff}')) {
        let mut pending: Vec<Value> = vec![json];
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => add(text.trim()),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.into_values()),
                _ => {}
            }
        }
        return;
    }
    for line in secret.lines().map(str::trim) {
        let item = line.strip_prefix("- ");
        let Some(value) = line.split_once(": ").map(|(_, value)| value).or(item).map(str::trim)
        else {
            continue;
        };
        let quoted = value.split_at_checked(1).filter(|(quote, _)| ["'", "\""].contains(quote));
        let quoted = quoted.and_then(|(quote, rest)| Some(rest.rsplit_once(quote)?.0));
        add(quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or(value).trim_end()));
    }
}

/// The characters that depend on the secret alone, wherever it stands in what was encoded.
fn base64(secret: &str) -> impl Iterator<Item = String> {
    (0..3).flat_map(move |offset| {
        let bytes = [&[0; 2][..offset], secret.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..bytes.len() * 8 / 6;
        [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
            .map(|alphabet| alphabet.encode(&bytes)[own.clone()].to_owned())
    })
}

/// Its bytes as numbers, as a `Vec<u8>` prints. Reading drops whatever stands between them.
fn as_bytes(secret: &str) -> impl Iterator<Item = String> {
    let ways: [fn(u8) -> String; 5] = [
        |byte| format!("{byte} "),
        |byte| format!("{byte:02x} "),
        |byte| format!("{byte:02X} "),
        |byte| format!("0x{byte:02x} "),
        |byte| format!("0x{byte:02X} "),
    ];
    let ways = ways.into_iter().filter(|_| secret.len() <= LONGEST_AS_BYTES);
    ways.map(|print| secret.bytes().map(print).collect())
}
