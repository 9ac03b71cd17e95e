//! Masking a file that was written before a secret was named.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::secrets::Secrets;

impl Secrets {
    /// Masks a file in place, which works since a mask is shorter than any secret. Gives its new length.
    pub(crate) fn mask_file(&self, mut file: &File) -> io::Result<u64> {
        let length = file.metadata()?.len();
        if self.is_empty() || self.pass_over(file, |_, _| Ok(()))? == length {
            return Ok(length);
        }
        let masked = self.pass_over(file, |at, bytes| {
            file.seek(SeekFrom::Start(at))?;
            file.write_all(bytes)
        })?;
        file.set_len(masked).map(|()| masked)
    }

    /// Hands `take` each masked piece with its position, and gives their length.
    fn pass_over(
        &self,
        mut file: &File,
        mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (mut masker, mut buffer, mut read, mut given) =
            (self.masker(), vec![0; 256 << 10], 0, 0);
        loop {
            file.seek(SeekFrom::Start(read))?;
            let count = file.read(&mut buffer)?;
            let masked = if count == 0 { masker.finish() } else { masker.push(&buffer[..count]) };
            take(given, masked)?;
            (read, given) = (read + count as u64, given + masked.len() as u64);
            if count == 0 {
                return Ok(given);
            }
        }
    }
}
