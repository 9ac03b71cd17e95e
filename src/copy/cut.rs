//! Which parts of a file are kept, if it is past its cap.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::text::{SNIFFED, is_text};

/// The most bytes by which a cut moves to fall between two characters.
const SLACK: u64 = 3;

/// How much of a file was kept.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Copied {
    pub(crate) size: u64,
    /// Its whole size, if it was cut.
    pub(crate) cut_from: Option<u64>,
}

/// The start, the mark and the end, which together fit the cap.
#[derive(Debug, PartialEq)]
pub(crate) struct Cut {
    pub(crate) start: Range<u64>,
    pub(crate) mark: String,
    pub(crate) end: Range<u64>,
}

impl Cut {
    /// A binary file keeps its start alone, which its tools may still read. So does a text if the
    /// mark would take most of the cap.
    pub(crate) fn of(file: &mut (impl Read + Seek), size: u64, cap: u64) -> io::Result<Self> {
        let mark = format!("\n… [cut at {cap} bytes] …\n");
        let half = cap.saturating_sub(mark.len() as u64) / 2;
        if size <= cap || half < 4 * SLACK || !is_text(&read_at(file, 0, SNIFFED as u64)?) {
            return Ok(Self { start: 0..size.min(cap), mark: String::new(), end: size..size });
        }
        let start = 0..next_boundary(file, half - SLACK)?;
        Ok(Self { start, mark, end: next_boundary(file, size - half)?..size })
    }
}

fn next_boundary(file: &mut (impl Read + Seek), from: u64) -> io::Result<u64> {
    let bytes = read_at(file, from, SLACK)?;
    Ok(from + bytes.iter().take_while(|&&byte| byte & 0xc0 == 0x80).count() as u64)
}

fn read_at(file: &mut (impl Read + Seek), from: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(from))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_between_characters_and_fits_its_cap() {
        let text = "aé€😀".repeat(100);
        for cap in 60..200 {
            let cut = Cut::of(&mut io::Cursor::new(&text), text.len() as u64, cap).unwrap();
            let (start, end) = (&text[..cut.start.end as usize], &text[cut.end.start as usize..]);
            let kept = (start.len() + cut.mark.len() + end.len()) as u64;
            assert!((cap - 7..=cap).contains(&kept) && start.len().abs_diff(end.len()) <= 3);
        }
    }

    #[test]
    fn a_binary_keeps_its_start() {
        let cut = Cut::of(&mut io::Cursor::new([0; 500]), 500, 100).unwrap();
        assert_eq!(cut, Cut { start: 0..100, mark: String::new(), end: 500..500 });
    }
}
