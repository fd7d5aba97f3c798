//! Cuts content into chunks of whole records.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;

use memchr::memchr;

use super::{Content, Tally};
use crate::Error;
use crate::format::{Chunk, Format, Layout, Origin, Segment, count_lines, line_end};

/// Small enough to stay in a core's own cache from reading to decoding.
pub const CHUNK_BYTES: usize = 512 << 10;
const RECORD_BYTES_MAX: usize = 64 << 20;

const TOO_LONG: &str =
    "the record does not end within the limit of 64 MiB; a line end or a closing quote may be missing";
const CONTINUED: &str = "this continues a last line that had no line end, and was already read as a whole record; \
                         to wait for line ends, set follow = true";

/// What the end of the content means.
pub enum Ending {
    /// A last record needs no line end.
    Final,
    /// More may be written, so a last record without its line end is left unread.
    Growing,
    /// The content is read as if it had ended at each of these offsets in turn, and never past the last.
    Stops(Vec<u64>),
}

pub struct Reader {
    content: Content,
    format: Arc<Format>,
    pub origin: Arc<Origin>,
    ending: Ending,
    /// `None` until the preamble has been read.
    layout: Option<Layout>,
    /// Covers all that has been handed out.
    pub tally: Tally,
    /// What has been read but not handed out.
    carry: Vec<u8>,
    /// The rest of the current line belongs to a record that was rejected for its length.
    is_skipping: bool,
    is_done: bool,
}

impl Reader {
    pub fn new(content: Content, format: Arc<Format>, origin: Arc<Origin>, ending: Ending) -> Self {
        let (layout, tally, carry) = Default::default();
        Self { content, format, origin, ending, layout, tally, carry, is_skipping: false, is_done: false }
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whether it stopped short of a half-written record.
    pub fn is_holding_back(&self) -> bool {
        !self.carry.is_empty()
    }

    /// Goes on in `content`, which has been read as far as `tally`. The reader's own content supplies the header.
    pub fn resume(&mut self, content: Content, tally: Tally) -> Result<(), Error> {
        while self.format.has_header() && self.layout.is_none() && !self.is_done {
            self.read(&mut Chunk::default())?;
        }
        self.layout.get_or_insert(Layout::Lines);
        (self.content, self.tally, self.carry, self.is_skipping, self.is_done) =
            (content, tally, Vec::new(), false, false);
        Ok(())
    }

    /// The file, and an offset up to which others may read it, if every line end there ends a record.
    pub fn shareable(&self) -> Option<(&Arc<File>, u64)> {
        match (&self.content, &self.layout) {
            (Content::Plain { file, size, .. }, Some(Layout::Lines)) if !self.tally.is_mid_line() => {
                Some((file, self.stop().min(*size)))
            }
            _ => None,
        }
    }

    /// Others have read a shareable file as far as `tally`.
    pub fn catch_up(&mut self, tally: Tally) {
        if let Content::Plain { offset, .. } = &mut self.content {
            *offset = tally.offset();
        }
        self.carry.clear();
        self.tally = tally;
    }

    fn stop(&self) -> u64 {
        let Ending::Stops(stops) = &self.ending else { return u64::MAX };
        stops.iter().copied().find(|&stop| stop > self.tally.offset()).unwrap_or(self.tally.offset())
    }

    /// Appends about a chunk of records to `chunk`, or less if that is all there is.
    pub fn read(&mut self, chunk: &mut Chunk) -> Result<(), Error> {
        let (mut start, segments) = (chunk.bytes.len(), chunk.segments.len());
        chunk.bytes.append(&mut self.carry);
        while chunk.segments.len() == segments && !self.is_done {
            let (held, stop) = (chunk.bytes.len() - start, self.stop());
            let until_stop = stop - self.tally.offset() - held as u64;
            // Doubling keeps the search for the end of a long record linear.
            let count = until_stop.min(held.max(CHUNK_BYTES).min(RECORD_BYTES_MAX + 1 - held) as u64);
            let is_growing = matches!(self.ending, Ending::Growing);
            let has_ended = match self.content.append(count as usize, &mut chunk.bytes) {
                Err(error) if is_growing && error.kind() == ErrorKind::UnexpectedEof => true,
                outcome => outcome.map_err(|error| Error::io(&self.origin.label, error))?,
            };
            let is_at_stop = self.tally.offset() + (chunk.bytes.len() - start) as u64 == stop;
            let is_final = is_at_stop || has_ended && !is_growing;
            let is_full = chunk.bytes.len() - start > RECORD_BYTES_MAX;
            if has_ended || is_final || is_full || memchr(b'\n', &chunk.bytes[start + held..]).is_some() {
                start = self.frame(chunk, start, is_final)?;
            }
            self.is_done = has_ended || is_at_stop && self.stop() == stop;
            if chunk.segments.len() == segments && start > 2 * CHUNK_BYTES {
                // Only skipped bytes have piled up, and there may be no end to them.
                break;
            }
        }
        self.carry.extend(chunk.bytes.drain(start..));
        Ok(())
    }

    /// Hands out the whole records from `start` on, and gives the offset of what is left.
    fn frame(&mut self, chunk: &mut Chunk, mut start: usize, is_final: bool) -> Result<usize, Error> {
        let is_full = |chunk: &Chunk, start| chunk.bytes.len() - start > RECORD_BYTES_MAX;
        let layout = match &self.layout {
            Some(layout) => layout.clone(),
            None => {
                let found = self.format.preamble(&chunk.bytes[start..], is_final || is_full(chunk, start));
                let found = found.map_err(|reason| Error::Unreadable { path: self.origin.label.clone(), reason })?;
                let Some((length, layout)) = found else { return Ok(start) };
                self.tally.add_preamble(&chunk.bytes[start..start + length]);
                start += length;
                self.layout.insert(layout).clone()
            }
        };
        if self.tally.is_mid_line() {
            let end = line_end(&chunk.bytes, start);
            let rest = &chunk.bytes[start..end];
            let has_end = rest.ends_with(b"\n");
            if !has_end && !is_final && !is_full(chunk, start) {
                return Ok(start);
            }
            let is_refused = !self.is_skipping && !rest.trim_ascii().is_empty();
            self.is_skipping = !has_end && !is_final;
            start = self.hand_out(chunk, start, end, is_refused.then_some(Err(CONTINUED)));
        }
        let length = layout.whole_records(&chunk.bytes[start..], is_final);
        if length == 0 && is_full(chunk, start) {
            let end = line_end(&chunk.bytes, start);
            self.is_skipping = chunk.bytes[end - 1] != b'\n';
            return Ok(self.hand_out(chunk, start, end, Some(Err(TOO_LONG))));
        }
        Ok(self.hand_out(chunk, start, start + length, (length > 0).then_some(Ok(layout))))
    }

    fn hand_out(
        &mut self,
        chunk: &mut Chunk,
        start: usize,
        end: usize,
        layout: Option<Result<Layout, &'static str>>,
    ) -> usize {
        let (origin, first_line) = (self.origin.clone(), self.tally.line());
        chunk.segments.extend(layout.map(|layout| Segment { origin, range: start..end, first_line, layout }));
        let bytes = &chunk.bytes[start..end];
        self.tally.add(bytes, count_lines(bytes));
        end
    }
}
