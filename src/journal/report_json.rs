//! Writing `report.json`, for which everything else at a run's end waits.

use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use crate::report::{LaneReport, Report};

/// About how many steps a thread serializes at a time.
const BATCH_STEPS: usize = 2000;
/// A thread hands on what it makes in chunks, and may be only so many ahead of the file.
const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 16;
/// One thread writes what these make, and cannot keep up with more.
const MOST_THREADS: usize = 4;

/// Writes the report's serde form as one line. A large report's lanes are shared among threads.
pub(super) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let outer = serde_json::to_vec(&report.without_lanes())?;
    out.write_all(outer.strip_suffix(b"]}").expect("the lanes come last"))?;
    write_batches(&batches(report.lanes()), out)?;
    out.write_all(b"]}\n")
}

fn batches(lanes: &[LaneReport]) -> Vec<&[LaneReport]> {
    let mut steps = 0;
    let ends_batch = |lane: &LaneReport| {
        steps = if steps >= BATCH_STEPS { 0 } else { steps } + lane.steps().len() + 1;
        steps >= BATCH_STEPS
    };
    lanes.split_inclusive(ends_batch).collect()
}

fn write_batches(batches: &[&[LaneReport]], out: &mut dyn Write) -> io::Result<()> {
    let cores = || thread::available_parallelism().map_or(1, NonZero::get);
    let threads = if batches.len() > 2 { cores().min(MOST_THREADS) } else { 0 };
    thread::scope(|scope| {
        let start = |first| {
            let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
            let mut share = batches.iter().skip(first).step_by(threads);
            let work = move || share.try_for_each(|batch| ChunkSender(&sender).send_batch(batch));
            thread::Builder::new().spawn_scoped(scope, work).ok().map(|_| chunks)
        };
        let makers: Vec<_> = (0..threads).map(start).collect();
        let mut turns = makers.iter().cycle();
        for (number, batch) in batches.iter().enumerate() {
            out.write_all(if number > 0 { b"," } else { b"" })?;
            match turns.next().and_then(Option::as_ref) {
                Some(chunks) => {
                    while let Some(chunk) = chunks.recv().map_err(io::Error::other)? {
                        out.write_all(&chunk)?;
                    }
                }
                None => write_lanes(batch, out)?,
            }
        }
        Ok(())
    })
}

fn write_lanes(lanes: &[LaneReport], out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, out);
    for (number, lane) in lanes.iter().enumerate() {
        out.write_all(if number > 0 { b"," } else { b"" })?;
        serde_json::to_writer(&mut out, lane)?;
    }
    out.flush()
}

/// Sends each write as a chunk, and `None` at the end of a batch.
struct ChunkSender<'a>(&'a SyncSender<Option<Vec<u8>>>);

impl ChunkSender<'_> {
    fn send_batch(mut self, lanes: &[LaneReport]) -> io::Result<()> {
        write_lanes(lanes, &mut self)?;
        self.0.send(None).map_err(io::Error::other)
    }
}

impl Write for ChunkSender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.send(Some(chunk.to_vec())).map(|()| chunk.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
