//! Copying what is kept of one file.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::cut::{Copied, Cut};
use crate::redact::Secrets;

const BUFFER: u64 = 128 << 10;

/// A file that cannot be read spoils only itself, but a full disk spoils every copy.
#[derive(Debug)]
pub(crate) enum CopyError {
    Read(io::Error),
    Write(io::Error),
}

/// Copies the first `size` bytes of `from`, masked and cut to `cap`. What is cut is not read.
pub(crate) fn copy(
    from: &mut (impl Read + Seek),
    size: u64,
    to: &mut impl Write,
    cap: u64,
    secrets: &Secrets,
) -> Result<Copied, CopyError> {
    let Cut { start, mark, end } = Cut::of(from, size, cap).map_err(CopyError::Read)?;
    let mut written = 0;
    let mut write = |bytes: &[u8]| {
        written += bytes.len() as u64;
        to.write_all(bytes).map_err(CopyError::Write)
    };
    copy_range(from, start, &mut write, secrets)?;
    write(mark.as_bytes())?;
    copy_range(from, end, &mut write, secrets)?;
    Ok(Copied { size: written, cut_from: (size > cap).then_some(size) })
}

/// What [`copy`] would keep of these bytes.
pub(crate) fn fit(bytes: Vec<u8>, cap: usize, secrets: &Secrets) -> (Vec<u8>, Copied) {
    let size = bytes.len() as u64;
    if bytes.len() <= cap && secrets.is_empty() {
        return (bytes, Copied { size, cut_from: None });
    }
    let mut kept = Vec::with_capacity(bytes.len().min(cap));
    let copied = copy(&mut Cursor::new(bytes), size, &mut kept, cap as u64, secrets);
    (kept, copied.expect("memory can be read and written"))
}

fn copy_range(
    from: &mut (impl Read + Seek),
    range: Range<u64>,
    write: &mut impl FnMut(&[u8]) -> Result<(), CopyError>,
    secrets: &Secrets,
) -> Result<(), CopyError> {
    if range.is_empty() {
        return Ok(());
    }
    // A secret that crosses a cut can only be seen by reading past it.
    let reach = secrets.reach() as u64;
    let first = range.start.saturating_sub(reach);
    let mut masker = secrets.masker().within(range.start - first..range.end - first);
    from.seek(SeekFrom::Start(first)).map_err(CopyError::Read)?;
    let mut from = from.take(range.end.saturating_add(reach) - first);
    let mut buffer = vec![0; from.limit().min(BUFFER) as usize];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return write(masker.finish()),
            Ok(count) => write(masker.push(&buffer[..count]))?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(CopyError::Read(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_piece_of_a_secret_is_left_at_a_cut() {
        let secrets = Secrets::default();
        assert!(secrets.add("HUNTER-TWO").is_ok());
        for cap in 0..120 {
            let (kept, copied) = fit("a HUNTER-TWO z".repeat(20).into(), cap, &secrets);
            assert!(!kept.iter().any(u8::is_ascii_uppercase) && kept.len() <= cap + 4);
            assert_eq!((copied.size, copied.cut_from), (kept.len() as u64, Some(280)));
        }
    }
}
