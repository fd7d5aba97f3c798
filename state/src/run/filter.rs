//! A run's Bloom filter. It is held in memory while there is room, and otherwise read a page at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Body, Run, checksum};
use crate::Result;

const BITS_PER_KEY: usize = 12;
const PAGE_BYTES: usize = 16 << 10;
const WORD_BYTES: usize = size_of::<u64>();

/// The memory that the filters of a store's run files share.
pub(crate) struct FilterRoom {
    used_bytes: AtomicU64,
    pub bytes_max: AtomicU64,
}

impl Default for FilterRoom {
    fn default() -> Self {
        Self { used_bytes: 0.into(), bytes_max: u64::MAX.into() }
    }
}

pub(super) struct Lease(Arc<FilterRoom>, u64);

impl Lease {
    fn take(room: &Arc<FilterRoom>, bytes: u64) -> Option<Self> {
        let used = room.used_bytes.fetch_add(bytes, Relaxed) + bytes;
        Some(Self(room.clone(), bytes)).filter(|_| bytes == 0 || used <= room.bytes_max.load(Relaxed))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.used_bytes.fetch_sub(self.1, Relaxed);
    }
}

pub(super) enum Filter {
    Held { words: Bytes, _lease: Lease },
    Paged { checksums: Vec<u32> },
}

/// The page that a cursor read last. Probes ascend, so one is enough.
#[derive(Default)]
pub(super) struct Page(Option<(usize, Bytes)>);

impl Filter {
    /// Appends the filter of one block.
    pub fn build(hashes: &[u64], words: &mut Vec<u64>) {
        let start = words.len();
        let len = (hashes.len() * BITS_PER_KEY).div_ceil(64);
        words.resize(start + len, 0);
        for &hash in hashes {
            let (slot, bits) = probe(hash, len);
            words[start + slot] |= bits;
        }
    }

    /// Reads all of it, and checks it.
    pub fn load(run: &Run) -> Result<Self> {
        let (range, expected) = (run.summary.filter_start..run.summary.len, run.summary.filter_checksum);
        let len = range.end.saturating_sub(range.start);
        if let Some(lease) = Lease::take(&run.filter_room, if matches!(run.body, Body::File(_)) { len } else { 0 }) {
            let words = run.read(range)?;
            run.check(checksum(&words), expected, "the filter")?;
            return Ok(Self::Held { words, _lease: lease });
        }
        let (mut whole, mut checksums) = (Xxh3Default::new(), Vec::new());
        for number in 0..(len as usize).div_ceil(PAGE_BYTES) {
            let page = read_page(run, number)?;
            whole.update(&page);
            checksums.push(checksum(&page));
        }
        run.check(whole.digest() as u32, expected, "the filter")?;
        Ok(Self::Paged { checksums })
    }

    /// `block` is the range of one block's words.
    #[inline]
    pub fn may_contain(&self, run: &Run, page: &mut Page, block: Range<u32>, hash: u64) -> Result<bool> {
        let (slot, bits) = probe(hash, block.len());
        let offset = (block.start as usize + slot) * WORD_BYTES;
        let bytes = match self {
            Self::Held { words, .. } => words.get(offset..),
            Self::Paged { checksums } => page.turn_to(run, offset / PAGE_BYTES, checksums)?.get(offset % PAGE_BYTES..),
        };
        Ok(bytes.and_then(<[u8]>::first_chunk).is_none_or(|word| u64::from_le_bytes(*word) & bits == bits))
    }
}

impl Page {
    fn turn_to(&mut self, run: &Run, number: usize, checksums: &[u32]) -> Result<&[u8]> {
        let Some(&expected) = checksums.get(number) else { return Ok(&[]) };
        if self.0.as_ref().is_none_or(|(held, _)| *held != number) {
            let bytes = read_page(run, number)?;
            run.check(checksum(&bytes), expected, "the filter")?;
            self.0 = Some((number, bytes));
        }
        Ok(self.0.as_ref().map_or(&[], |(_, bytes)| bytes))
    }
}

fn read_page(run: &Run, number: usize) -> Result<Bytes> {
    let start = run.summary.filter_start + (number * PAGE_BYTES) as u64;
    run.read(start..run.summary.len.min(start + PAGE_BYTES as u64))
}

/// Uses only low bits of the hash, because the keys of one block share the high ones.
#[inline]
fn probe(hash: u64, words: usize) -> (usize, u64) {
    let bit = |shift: u32| 1 << ((hash >> shift) & 63);
    let slot = (((hash >> 24) & 0xffff) as usize * words) >> 16;
    (slot, bit(0) | bit(6) | bit(12) | bit(18))
}
