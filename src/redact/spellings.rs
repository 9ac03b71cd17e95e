//! The ways in which programs write a secret.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

/// A shorter secret would be found all over ordinary text, and the gaps would give it away.
const SHORTEST: usize = 4;
/// A longer secret is looked for only as it is written, since its other spellings can take a
/// hundred times its memory.
const LONGEST_ENCODED: usize = 1 << 20;
/// Shorter lines of a secret, such as the braces of a JSON key, are not secrets by themselves.
const SHORTEST_LINE: usize = 16;

/// The punctuation that common URL encoders leave as it is: none, RFC 3986's unreserved, that with
/// the slash of a path, JavaScript's, an HTML form's, and what a password in a URL may have.
const URL_SAFE: [&str; 7] =
    ["", "-._~", "-._~/", "-._~!*'()", "-._*", "-._~$&+,;=", "-._~!*'()$&+,%"];

/// Every spelling to look for, and why not all of them are there, if so.
pub(super) fn spellings(secret: &str) -> (BTreeSet<String>, Result<(), &'static str>) {
    // A secret from a file ends in a line break, which its users drop.
    let secret = secret.trim();
    if secret.len() < SHORTEST {
        return (BTreeSet::new(), Err("the secret is too short to mask: give it at least 4 bytes"));
    }
    // The lines of a key are often printed with an indent or a prefix between them.
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
    let mut all: BTreeSet<_> = lines.chain([secret]).map(str::to_owned).collect();
    if secret.len() > LONGEST_ENCODED {
        return (
            all,
            Err(
                "the secret is over 1 MiB, so it cannot be masked where it is encoded: name its parts instead",
            ),
        );
    }
    for once in escaped(secret) {
        // As in a JSON log line that quotes a request's body.
        all.extend(escaped(&once));
        all.insert(once);
    }
    all.extend(url_encoded(secret));
    all.extend(base64(secret));
    (all, Ok(()))
}

/// Inside a string of Rust's `Debug`, and of JSON as Rust, Go, Python and PHP write it.
fn escaped(text: &str) -> [String; 5] {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = unquoted(serde_json::Value::from(text).to_string());
    let with_codes = |needs_code: fn(char) -> bool| {
        let spell = |c: char| match needs_code(c) {
            true => c.encode_utf16(&mut [0; 2]).iter().map(|at| format!("\\u{at:04x}")).collect(),
            false => c.to_string(),
        };
        json.chars().map(spell).collect::<String>()
    };
    let go = with_codes(|c| matches!(c, '<' | '>' | '&'));
    let python = with_codes(|c| !c.is_ascii());
    let php = python.replace('/', "\\/");
    [unquoted(format!("{text:?}")), json, go, python, php]
}

fn url_encoded(secret: &str) -> impl Iterator<Item = String> {
    URL_SAFE.into_iter().flat_map(move |safe| {
        let encode = |code: fn(u8) -> String| {
            let spell = |byte: u8| match char::from(byte) {
                c if c.is_ascii_alphanumeric() || safe.contains(c) => c.to_string(),
                _ => code(byte),
            };
            let encoded: String = secret.bytes().map(spell).collect();
            [encoded.replace("%20", "+"), encoded]
        };
        [encode(|byte| format!("%{byte:02X}")), encode(|byte| format!("%{byte:02x}"))].concat()
    })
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

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

    use super::*;

    #[test]
    fn a_secret_is_known_as_common_encoders_write_it() {
        let (all, _) = spellings("a b/\"é<~*\n");
        for spelling in [
            "a b/\"é<~*",
            r#"a b/\"é<~*"#,
            r#"a b/\\\"é<~*"#,
            r#"a b/\"é\u003c~*"#,
            r#"a b/\"\u00e9<~*"#,
            r#"a b\/\"\u00e9<~*"#,
            "a%20b%2F%22%C3%A9%3C~*",
            "a%20b/%22%C3%A9%3C~%2A",
            "a+b%2F%22%C3%A9%3C%7E*",
            "a+b%2f%22%c3%a9%3c~%2a",
        ] {
            assert!(all.contains(spelling), "no {spelling} in {all:#?}");
        }
    }

    #[test]
    fn base64_is_known_at_every_alignment() {
        let (all, _) = spellings("hunter2???>>>");
        for (before, after) in [("", ""), ("a", "z"), ("ab", "yz"), ("admin:", "\n")] {
            for alphabet in [BASE64_STANDARD, BASE64_URL_SAFE] {
                let encoded = alphabet.encode(format!("{before}hunter2???>>>{after}"));
                assert!(all.iter().any(|one| one.len() >= 16 && encoded.contains(one)));
            }
        }
    }

    #[test]
    fn the_long_lines_of_a_secret_are_secrets() {
        let (all, _) = spellings("{\r\n  \"key\": \"0123456789\"\r\n}");
        assert!(all.contains("\"key\": \"0123456789\"") && !all.contains("{"));
    }

    #[test]
    fn no_spelling_is_shorter_than_the_shortest_secret() {
        assert!(spellings(" abc\n").0.is_empty());
        assert_eq!(spellings("abcd").0.iter().map(String::len).min(), Some(SHORTEST));
    }
}
