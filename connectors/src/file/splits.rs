//! The splits whose bytes the workers read themselves, outside the spouts' lock.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use memchr::memchr;
use tine_runtime::{Failure, Output, Split};

use super::entry::Entry;
use super::promise::{Awaited, Promise, promise};
use super::reading::Task;
use crate::Error;
use crate::format::{Chunk, Layout, Origin, Plan, Segment, Sequence, count_lines};
use crate::input::{CHUNK_BYTES, Reader, Tally, read_at};

/// Small files, read one after another into the same batches.
pub struct FilesSplit {
    pub plan: Arc<Plan>,
    pub tasks: Vec<Task>,
    pub sequence: i64,
    pub entries: Promise<Vec<(u64, Entry)>>,
}

impl Split for FilesSplit {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Self { plan, tasks, mut sequence, entries } = *self;
        let bytes = Vec::with_capacity(tasks.iter().map(|task| task.bytes() as usize + 1).sum());
        let (mut chunk, mut finished) = (Chunk { bytes, segments: Vec::new() }, Vec::new());
        for task in tasks {
            let Some(mut reader) = entries.sharing(task.start(&plan.format))? else { continue };
            while !reader.is_done() {
                // A small compressed file can hold a great deal.
                if chunk.bytes.len() > CHUNK_BYTES {
                    entries.sharing(plan.decode(std::mem::take(&mut chunk), &mut sequence, out))?;
                }
                entries.sharing(reader.read(&mut chunk))?;
            }
            finished.push((task.id, entries.sharing(task.finish(&reader))?));
        }
        entries.keep(finished);
        plan.decode(chunk, &mut sequence, out)
    }
}

/// Cuts a plain file into ranges of whole lines, reading only a little around each cut.
pub struct Ranges {
    file: Arc<File>,
    origin: Arc<Origin>,
    unread: Range<u64>,
    /// The tally at the end of the last range handed out.
    pub tally: Awaited<Tally>,
}

impl Ranges {
    /// Takes over from `reader`, if its file allows that.
    pub fn new(reader: &Reader) -> Option<Self> {
        let (file, end) = reader.shareable()?;
        let (unread, tally) = (reader.tally.offset()..end, Awaited::ready(reader.tally.clone()));
        Some(Self { file: file.clone(), origin: reader.origin.clone(), unread, tally })
    }

    pub fn offset(&self) -> u64 {
        self.unread.start
    }

    /// Gives `None` near the end, or at a very long line. Both are left to the reader.
    pub fn next(
        &mut self,
        task: &Arc<Task>,
        plan: &Arc<Plan>,
        sequence: &mut Sequence,
    ) -> Result<Option<RangeSplit>, Error> {
        let from = self.unread.start + CHUNK_BYTES as u64;
        for count in [1 << 10, 16 << 10, CHUNK_BYTES] {
            if from + count as u64 >= self.unread.end {
                break;
            }
            let mut probe = Vec::new();
            read_at(&self.file, from, count, &mut probe).map_err(|error| Error::io(&self.origin.label, error))?;
            let Some(length) = memchr(b'\n', &probe) else { continue };
            let range = self.unread.start..from + length as u64 + 1;
            self.unread.start = range.end;
            let (after, awaited) = promise();
            return Ok(Some(RangeSplit {
                plan: plan.clone(),
                task: task.clone(),
                file: self.file.clone(),
                origin: self.origin.clone(),
                range,
                sequence: sequence.next_split(),
                before: std::mem::replace(&mut self.tally, awaited),
                after,
            }));
        }
        Ok(None)
    }
}

/// The line number and the fingerprint pass from each range to the next as soon as its bytes are
/// in memory, so no split waits for another's decoding.
pub struct RangeSplit {
    plan: Arc<Plan>,
    task: Arc<Task>,
    file: Arc<File>,
    origin: Arc<Origin>,
    range: Range<u64>,
    sequence: i64,
    before: Awaited<Tally>,
    after: Promise<Tally>,
}

impl Split for RangeSplit {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Self { plan, task, file, origin, range, mut sequence, before, after } = *self;
        let (count, mut bytes) = ((range.end - range.start) as usize, Vec::new());
        after
            .sharing(read_at(&file, range.start, count, &mut bytes).map_err(|error| Error::io(&origin.label, error)))?;
        let lines = count_lines(&bytes);
        let mut tally = after.sharing(before.wait())?.clone();
        if tally.offset() != range.start || bytes.len() != count || !bytes.ends_with(b"\n") {
            after.sharing(task.disturbed())?;
            after.keep(tally);
            return Ok(());
        }
        let segments = vec![Segment { origin, range: 0..count, first_line: tally.line(), layout: Ok(Layout::Lines) }];
        tally.add(&bytes, lines);
        after.keep(tally);
        plan.decode(Chunk { bytes, segments }, &mut sequence, out)
    }
}
