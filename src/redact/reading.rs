//! Text as a reader takes it in: with its escapes undone, and without its quotes, colours and spacing.
//!
//! A secret and the text are both reduced to this, so no list is needed of the ways in which shells,
//! JSON, XML and URLs quote, or of how deeply they nest.

/// The most bytes of one escape or colour code, with those nested in it.
const LONGEST_ESCAPE: usize = 48;
/// About so many bytes of text lie between two checkpoints.
const STRIDE: usize = 256;
const ESC: u8 = 0x1b;

const KEPT: u8 = 1;
const STARTS_ESCAPE: u8 = 2;
static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'\\' | ESC => STARTS_ESCAPE,
            b'%' | b'&' | b'$' => STARTS_ESCAPE | KEPT,
            b'\'' | b'"' => 0,
            other if is_gap(other) => 0,
            _ => KEPT,
        };
        byte += 1;
    }
    classes
};

/// Whether it can stand between words. A form writes a space as a plus.
pub(super) const fn is_gap(byte: u8) -> bool {
    byte != ESC && matches!(byte, 0..=b' ' | b',' | b'+')
}

/// What is read in a text, and where.
pub(super) struct Reading<'a> {
    text: &'a [u8],
    pub(super) bytes: Vec<u8>,
    /// Positions in the text, each with how many bytes were read before it.
    checkpoints: Vec<(usize, usize)>,
}

impl<'a> Reading<'a> {
    pub(super) fn of(text: &'a [u8]) -> Self {
        // No escape stands for more bytes than it has.
        let (mut bytes, mut checkpoints, mut at, mut count) =
            (vec![0; text.len()], Vec::new(), 0, 0);
        while at < text.len() {
            checkpoints.push((at, count));
            let stride = &text[at..text.len().min(at + STRIDE)];
            for &byte in stride {
                let class = CLASSES[usize::from(byte)];
                if class & STARTS_ESCAPE != 0 {
                    break;
                }
                // With no branch, since quotes and spaces come too often to predict.
                bytes[count] = byte;
                (at, count) = (at + 1, count + usize::from(class));
            }
            if at < text.len() {
                at += read(&text[at..], |byte| {
                    bytes[count] = byte;
                    count += 1;
                });
            }
        }
        bytes.truncate(count);
        Self { text, bytes, checkpoints }
    }

    /// The part of the text that one of the bytes was read from.
    pub(super) fn source(&self, position: usize) -> std::ops::Range<usize> {
        let later = self.checkpoints.partition_point(|&(_, count)| count <= position);
        let (mut at, mut count) = self.checkpoints[later - 1];
        loop {
            let length = read(&self.text[at..], |_| count += 1);
            if count > position {
                return at..at + length;
            }
            at += length;
        }
    }
}

/// Where an escape starts that the text ends within, or its length if there is none.
pub(super) fn before_unfinished_escape(text: &[u8]) -> usize {
    let mut at = text.len().saturating_sub(LONGEST_ESCAPE);
    while at < text.len() {
        match escape(&text[at..]) {
            Err(NoEscape::Unfinished) => break,
            found => at += found.map_or(1, |(_, length)| length),
        }
    }
    at
}

/// Hands on what is read at the start of `text`, and gives how many bytes that took.
fn read(text: &[u8], mut take: impl FnMut(u8)) -> usize {
    let (unit, length) = escape(text).unwrap_or((Unit::Byte(text[0]), 1));
    let mut buffer = [0; 4];
    let bytes = match &unit {
        Unit::Byte(byte) => std::slice::from_ref(byte),
        Unit::Char(c) => c.encode_utf8(&mut buffer).as_bytes(),
    };
    bytes
        .iter()
        .filter(|&&byte| CLASSES[usize::from(byte)] & KEPT != 0)
        .for_each(|&byte| take(byte));
    length
}

#[derive(Clone, Copy)]
enum Unit {
    Byte(u8),
    Char(char),
}

/// What a colour code stands for.
const NOTHING: Unit = Unit::Byte(0);

enum NoEscape {
    Plain,
    /// The text ends before that can be told.
    Unfinished,
}

/// What the escape at the start of `text` stands for, and its length. If that starts an escape in turn,
/// as in `%2541` or `\u0026amp;`, that is undone too.
fn escape(text: &[u8]) -> Result<(Unit, usize), NoEscape> {
    let (mut unit, mut length) = (Unit::Byte(text[0]), 1);
    loop {
        let mut rest = EscapeReader { text: &text[..text.len().min(LONGEST_ESCAPE)], at: length };
        let next = match unit {
            Unit::Byte(b'\\') | Unit::Char('\\') => rest.after_backslash(),
            Unit::Byte(b'%') | Unit::Char('%') => {
                rest.digits(16, 2, 2).map(|it| Unit::Byte(it as u8))
            }
            Unit::Byte(b'&') | Unit::Char('&') => rest.after_ampersand(),
            // A shell's quote for escapes.
            Unit::Byte(b'$') | Unit::Char('$') => rest.expect(b"'").map(|()| NOTHING),
            Unit::Byte(ESC) | Unit::Char('\x1b') => rest.colour_code(),
            _ => Err(NoEscape::Plain),
        };
        match next {
            Ok(next) => (unit, length) = (next, rest.at),
            Err(NoEscape::Unfinished) if text.len() < LONGEST_ESCAPE => {
                return Err(NoEscape::Unfinished);
            }
            Err(_) => return Ok((unit, length)),
        }
    }
}

struct EscapeReader<'a> {
    text: &'a [u8],
    at: usize,
}

impl EscapeReader<'_> {
    fn peek(&self) -> Result<u8, NoEscape> {
        self.text.get(self.at).copied().ok_or(NoEscape::Unfinished)
    }

    /// Moves past `word` if that is next, and says whether so.
    fn skip(&mut self, word: &[u8]) -> Result<bool, NoEscape> {
        let rest = &self.text[self.at..];
        if rest.len() < word.len() && word.starts_with(rest) {
            return Err(NoEscape::Unfinished);
        }
        self.at += if rest.starts_with(word) { word.len() } else { 0 };
        Ok(rest.starts_with(word))
    }

    fn expect(&mut self, word: &[u8]) -> Result<(), NoEscape> {
        self.skip(word)?.then_some(()).ok_or(NoEscape::Plain)
    }

    fn digits(&mut self, radix: u32, least: usize, most: usize) -> Result<u32, NoEscape> {
        let (start, mut value) = (self.at, 0);
        while self.at - start < most
            && let Some(digit) = char::from(self.peek()?).to_digit(radix)
        {
            (self.at, value) = (self.at + 1, value * radix + digit);
        }
        (self.at - start >= least).then_some(value).ok_or(NoEscape::Plain)
    }

    fn after_backslash(&mut self) -> Result<Unit, NoEscape> {
        let letter = self.peek()?;
        if letter.is_ascii_digit() {
            return self.digits(8, 3, 3).map(|value| Unit::Byte(value as u8));
        }
        self.at += 1;
        match letter {
            b'\\' => Ok(Unit::Byte(b'\\')),
            b'n' | b'r' | b't' => Ok(NOTHING),
            b'e' | b'E' if self.peek()? == b'[' => Ok(Unit::Byte(ESC)),
            b'x' => self.digits(16, 2, 2).map(|value| Unit::Byte(value as u8)),
            b'U' => character(self.digits(16, 8, 8)?),
            b'u' if self.skip(b"{")? => {
                let value = self.digits(16, 1, 6)?;
                self.expect(b"}").and(character(value))
            }
            b'u' => match self.digits(16, 4, 4)? {
                high @ 0xd800..0xdc00 => {
                    while self.skip(b"\\")? {}
                    self.expect(b"u")?;
                    character(0x10000 + ((high & 0x3ff) << 10) + (self.digits(16, 4, 4)? & 0x3ff))
                }
                value => character(value),
            },
            _ => Err(NoEscape::Plain),
        }
    }

    fn after_ampersand(&mut self) -> Result<Unit, NoEscape> {
        if self.skip(b"#")? {
            let radix = if self.skip(b"x")? || self.skip(b"X")? { 16 } else { 10 };
            let value = self.digits(radix, 1, 7)?;
            return self.expect(b";").and(character(value));
        }
        for (name, byte) in
            [("amp;", b'&'), ("lt;", b'<'), ("gt;", b'>'), ("quot;", b'"'), ("apos;", b'\'')]
        {
            if self.skip(name.as_bytes())? {
                return Ok(Unit::Byte(byte));
            }
        }
        Err(NoEscape::Plain)
    }

    fn colour_code(&mut self) -> Result<Unit, NoEscape> {
        if self.skip(b"(B")? {
            return Ok(NOTHING);
        }
        self.expect(b"[")?;
        while matches!(self.peek()?, b'0'..=b'?') {
            self.at += 1;
        }
        let is_whole = self.peek()?.is_ascii_alphabetic();
        self.at += 1;
        is_whole.then_some(NOTHING).ok_or(NoEscape::Plain)
    }
}

fn character(value: u32) -> Result<Unit, NoEscape> {
    char::from_u32(value).map(Unit::Char).ok_or(NoEscape::Plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_quoting_of_a_text_reads_alike() {
        for text in [
            "a b/\"é<'😀",
            r#"a b\/\\\"\\u00e9\u003c'\\ud83d\\ude00"#,
            r#"'a b/"'$'\303\251''<'\' "'"\U0001f600"#,
            r#"a\tb/\"\u{e9}<\'\xf0\x9f\x98\x80"#,
            "a+b%2F%22%c3%a9%253C%27😀",
            r"a&#32;b&#x2F;&quot;&#233;&amp;lt;\u0026apos;😀",
            "\x1b[01;31m\x1b[Ka\x1b(B\x1b[m b/\r\n\\u001b[0mé<😀",
        ] {
            assert_eq!(
                String::from_utf8_lossy(&Reading::of(text.as_bytes()).bytes),
                "ab/é<😀",
                "{text}"
            );
        }
    }

    proptest! {
        #[test]
        fn each_byte_is_read_from_its_source(text in r"([ab\\%&#;ux0-3{} \[m\x1b]|amp;|%25|é){0,400}") {
            let reading = Reading::of(text.as_bytes());
            for (position, byte) in reading.bytes.iter().enumerate() {
                let mut read_there = Vec::new();
                read(&text.as_bytes()[reading.source(position).start..], |byte| read_there.push(byte));
                prop_assert!(read_there.contains(byte));
            }
        }
    }
}
