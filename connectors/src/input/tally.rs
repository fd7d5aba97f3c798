//! Recognises content that was read before, without reading all of it again.
//!
//! A fingerprint hashes all of the first MiB, then 32 pages from each doubling of the length, then
//! the last page. Which pages count does not depend on the final length, so it is built as the
//! bytes go by, and checking a terabyte reads less than 4 MiB.

use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Content;
use crate::format::count_lines;

const PAGE_BYTES: usize = 4096;
const PAGE: u64 = PAGE_BYTES as u64;
const WHOLE_PAGES: u64 = 256;
/// How much of its start is needed to look a file up by content.
pub const HEAD_BYTES: usize = PAGE_BYTES;

/// The lines, counted from the first record, that are remembered one by one to tell an edit from a replacement.
const LANDMARK_LINES: [u64; 16] = [0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 63, 94, 141, 211, 316];
/// How many lines an edit may have moved the landmarks by.
const SHIFT_LINES_MAX: i64 = 16;

/// Describes the first `len` bytes of some content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub len: u64,
    pub head: u64,
    samples: u64,
    tail: u64,
    lines: u64,
    /// The bytes and lines before the first record. Unrelated files often share them.
    preamble_bytes: u64,
    preamble_lines: u64,
    /// Zero stands for a blank line.
    landmarks: Vec<u32>,
}

/// A fingerprint in the making.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    /// All but `tail`, and `head` within the first page, are current.
    print: Fingerprint,
    /// The last page's worth of bytes.
    recent: Vec<u8>,
}

impl Tally {
    pub fn offset(&self) -> u64 {
        self.print.len
    }

    /// The number of the line that the next byte is on.
    pub fn line(&self) -> u64 {
        self.print.lines + 1
    }

    pub fn is_mid_line(&self) -> bool {
        self.print.has_records() && self.recent.last() != Some(&b'\n')
    }

    pub fn add_preamble(&mut self, bytes: &[u8]) {
        self.hash(bytes);
        self.print.lines = count_lines(bytes);
        (self.print.preamble_bytes, self.print.preamble_lines) = (self.print.len, self.print.lines);
    }

    /// `bytes` holds this many line ends.
    pub fn add(&mut self, bytes: &[u8], lines: u64) {
        let landmarks = &mut self.print.landmarks;
        if self.print.len < WHOLE_PAGES * PAGE {
            let mut numbered = (self.print.lines - self.print.preamble_lines..).zip(each_line(bytes));
            while let Some(&wanted) = LANDMARK_LINES.get(landmarks.len())
                && let Some((_, line)) = numbered.find(|(number, _)| *number == wanted)
            {
                landmarks.push(landmark(line));
            }
        }
        self.print.lines += lines;
        self.hash(bytes);
    }

    fn hash(&mut self, bytes: &[u8]) {
        let (start, end) = (self.print.len, self.print.len + bytes.len() as u64);
        let mut page = next_sampled(start / PAGE);
        while (page + 1) * PAGE <= end {
            let own = &bytes[(page * PAGE).saturating_sub(start) as usize..((page + 1) * PAGE - start) as usize];
            let joined = (own.len() < PAGE_BYTES).then(|| [last(&self.recent, PAGE_BYTES - own.len()), own].concat());
            let whole = joined.as_deref().unwrap_or(own);
            self.print.samples = xxh3_64_with_seed(whole, self.print.samples);
            if page == 0 {
                self.print.head = xxh3_64(whole);
            }
            page = next_sampled(page + 1);
        }
        self.recent.drain(..(self.recent.len() + bytes.len()).saturating_sub(PAGE_BYTES).min(self.recent.len()));
        self.recent.extend_from_slice(last(bytes, PAGE_BYTES));
        self.print.len = end;
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let head = if self.print.len < PAGE {
            xxh3_64(&self.recent[..head_length(self.recent.len())])
        } else {
            self.print.head
        };
        Fingerprint { head, tail: xxh3_64(&self.recent), ..self.print.clone() }
    }
}

impl Fingerprint {
    pub fn has_records(&self) -> bool {
        self.len > self.preamble_bytes
    }

    pub fn is_of_same_bytes(&self, other: &Self) -> bool {
        (self.len, self.samples, self.tail) == (other.len, other.samples, other.tail)
    }

    /// If `content` begins with what this describes, reads past that and gives the tally to go on with.
    pub fn verify(&self, content: &mut Content) -> io::Result<Option<Tally>> {
        let mut tally = Tally { print: Self { len: 0, samples: 0, ..self.clone() }, recent: Vec::new() };
        while tally.offset() < self.len {
            let at = tally.offset();
            let from = (next_sampled(at.div_ceil(PAGE)) * PAGE).min(self.len.saturating_sub(PAGE).max(at));
            let count = (self.len - from).min(if from < WHOLE_PAGES * PAGE { 16 * PAGE } else { PAGE }) as usize;
            content.skip(from - at)?;
            let bytes = content.take(count)?;
            tally.print.len = from;
            tally.hash(&bytes);
            if bytes.len() < count || tally.print.head != self.head {
                return Ok(None);
            }
        }
        Ok(tally.fingerprint().is_of_same_bytes(self).then_some(tally))
    }

    /// Whether `content`, which failed to verify, is an edit of what this describes rather than something new.
    ///
    /// If `may_be_growing`, a few familiar lines are not enough: a restarted log begins with the same banner.
    pub fn resembles(&self, content: &mut Content, may_be_growing: bool) -> io::Result<bool> {
        let start = content.take((WHOLE_PAGES * PAGE) as usize)?;
        let records = each_line(&start).skip(self.preamble_lines as usize);
        let lines: Vec<_> =
            records.take(LANDMARK_LINES[15] as usize + SHIFT_LINES_MAX as usize + 1).map(landmark).collect();
        let marks =
            || LANDMARK_LINES.iter().map(|&line| line as i64).zip(&self.landmarks).filter(|(_, hash)| **hash != 0);
        let shared =
            |shift: i64| marks().filter(|(line, hash)| lines.get((line + shift) as usize) == Some(hash)).count();
        let shared = (-SHIFT_LINES_MAX..=SHIFT_LINES_MAX).map(shared).max().unwrap_or(0);
        let possible = marks().filter(|(line, _)| may_be_growing || (*line as usize) < lines.len()).count();
        if shared > 0 && 2 * shared >= possible {
            return Ok(true);
        }
        // Very long lines make few landmarks, so the first and last pages count too.
        if self.len < PAGE || self.preamble_bytes > PAGE / 2 {
            return Ok(false);
        }
        let tail = match start.get((self.len - PAGE) as usize..) {
            Some(tail) => [tail, &content.take(PAGE_BYTES)?].concat(),
            None => content.skip(self.len - PAGE - start.len() as u64).and_then(|()| content.take(PAGE_BYTES))?,
        };
        let is_page = |bytes: &[u8], hash| bytes.get(..PAGE_BYTES).is_some_and(|page| xxh3_64(page) == hash);
        let ends_alike = self.lines < 8 && is_page(last(&start, PAGE_BYTES), self.tail);
        Ok(is_page(&start, self.head) || is_page(&tail, self.tail) || ends_alike)
    }
}

/// The `head` of every fingerprint that could describe content with this start, longest first.
pub fn head_hashes(start: &[u8]) -> impl Iterator<Item = u64> {
    let shorter = |&length: &usize| (length > 1).then(|| head_length(length - 1));
    std::iter::successors(Some(head_length(start.len())), shorter).map(|length| xxh3_64(&start[..length]))
}

/// Rounds down to one of a few lengths, so that a look-up can try them all.
fn head_length(len: usize) -> usize {
    let len = len.min(HEAD_BYTES);
    let dropped_bits = len.max(1).ilog2().saturating_sub(4);
    len >> dropped_bits << dropped_bits
}

fn next_sampled(page: u64) -> u64 {
    if page < WHOLE_PAGES { page } else { page.next_multiple_of(1 << (page.ilog2() - 5)) }
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(count)..]
}

fn each_line(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..crate::format::line_end(bytes, 0)).filter(|line| !line.is_empty()))
}

fn landmark(line: &[u8]) -> u32 {
    let line = line.trim_ascii();
    if line.is_empty() { 0 } else { xxh3_64(line) as u32 | 1 }
}
