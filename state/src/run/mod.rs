//! A run: immutable entries sorted by (key hash, key, suffix). A commit's delta, the output of a
//! compaction and the cold tier on disk all have this one format.
//!
//! ```text
//! run    = block* index filter
//! block  = entry*                      about 4 KiB, decodable alone
//! entry  = flags [shared] [key] suffix (weight | value)? [expiry]
//! index  = (last hash: u64, end: u64, checksum: u32, filter end: u32) for each block
//! filter = u64 words: a Bloom filter of each block's key hashes
//! ```
//!
//! A key is written only where it changes, and a suffix without the bytes that it shares with the
//! one before. Hashes are recomputed on reading, which is cheaper than writing them to disk.

mod builder;
mod cursor;
mod filter;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod index;
mod writer;

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use builder::{NamedFile, RunBuilder};
pub(crate) use cursor::Cursor;
use filter::Filter;
pub(crate) use filter::FilterRoom;
use index::Index;
use writer::RunWriter;

use crate::{Error, Result};

mod flag {
    pub const KIND: u8 = 0b11;
    pub const ADD_ONE: u8 = 0;
    pub const ADD: u8 = 1;
    pub const PUT: u8 = 2;
    pub const DELETE: u8 = 3;
    pub const NEW_KEY: u8 = 1 << 2;
    pub const NEW_EXPIRY: u8 = 1 << 3;
    /// The high four bits are the shared length; this value says that a varint holds it.
    pub const SHARED_FOLLOWS: usize = 15;
}

/// Reading this much of a filter costs about what one needless block read does.
const FILTER_BYTES_PER_PROBE: u64 = 4096;

/// What the manifest knows of a run without reading it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub len: u64,
    index_start: u64,
    filter_start: u64,
    index_checksum: u32,
    filter_checksum: u32,
    pub entries: u64,
    /// How many entries a merge with all older runs would remove because of this one.
    pub garbage: u64,
    pub first_hash: u64,
    pub last_hash: u64,
    pub first_expiry: i64,
    pub last_expiry: i64,
}

impl Summary {
    pub fn reaches(&self, hashes: &RangeInclusive<u64>) -> bool {
        self.first_hash <= *hashes.end() && self.last_hash >= *hashes.start()
    }
}

pub(crate) enum Body {
    Memory(Bytes),
    File(NamedFile),
}

pub(crate) struct Run {
    pub summary: Summary,
    pub body: Body,
    index: OnceLock<Index>,
    filter: OnceLock<Filter>,
    filter_room: Arc<FilterRoom>,
    unfiltered_probes: AtomicU64,
}

impl Run {
    pub fn new(summary: Summary, body: Body, filter_room: Arc<FilterRoom>) -> Self {
        let (index, filter) = (OnceLock::new(), OnceLock::new());
        Self { summary, body, index, filter, filter_room, unfiltered_probes: AtomicU64::new(0) }
    }

    pub fn file(&self) -> Option<&NamedFile> {
        if let Body::File(file) = &self.body { Some(file) } else { None }
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let limit = match &self.body {
            Body::Memory(bytes) => bytes.len() as u64,
            Body::File(_) => self.summary.len,
        };
        if range.start > range.end || range.end > limit {
            return Err(Error::damaged("a run is shorter than its index says"));
        }
        match &self.body {
            Body::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Body::File(file) => Ok(file.read(range.start, (range.end - range.start) as usize)?.into()),
        }
    }

    fn check(&self, checksum: u32, expected: u32, part: &str) -> Result<()> {
        // A fuzzer cannot guess checksums, and would never reach the decoder.
        if checksum == expected || cfg!(fuzzing) {
            return Ok(());
        }
        let name = match &self.body {
            Body::Memory(_) => "a run in sled".into(),
            Body::File(NamedFile { file, .. }) => file.name(),
        };
        Err(Error::damaged(format!("{part} of {name} fails its checksum")))
    }

    #[inline]
    fn index(&self) -> Result<&Index> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let bytes = self.read(self.summary.index_start..self.summary.filter_start)?;
        self.check(checksum(&bytes), self.summary.index_checksum, "the index")?;
        Ok(self.index.get_or_init(|| Index::new(bytes)))
    }

    fn load_filter(&self) -> Result<&Filter> {
        Filter::load(self).map(|filter| self.filter.get_or_init(|| filter))
    }

    /// The filter, once enough probes have gone without it to pay for reading it. A process that
    /// makes one look-up thus never reads a large filter.
    #[inline]
    fn filter(&self) -> Result<Option<&Filter>> {
        if let Some(filter) = self.filter.get() {
            return Ok(Some(filter));
        }
        let probes = self.unfiltered_probes.fetch_add(1, Ordering::Relaxed) + 1;
        let len = self.summary.len.saturating_sub(self.summary.filter_start);
        (probes * FILTER_BYTES_PER_PROBE >= len).then(|| self.load_filter()).transpose()
    }

    /// Reads every byte, and checks it.
    pub fn verify(self: &Arc<Self>) -> Result<()> {
        self.load_filter()?;
        let mut cursor = Cursor::new(self.clone());
        let mut more = cursor.seek_hash(0)?;
        while more {
            more = cursor.advance()?;
        }
        Ok(())
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(bytes) as u32
}
