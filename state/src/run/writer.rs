use xxhash_rust::xxh3::Xxh3Default;

use super::filter::Filter;
use super::index::Block;
use super::{Summary, checksum, flag};
use crate::short::{append, shared_prefix};
use crate::{Entry, Key, NEVER, Value, varint};

const BLOCK_BYTES: usize = 4096;

/// Encodes entries, which must ascend, as a run.
pub(crate) struct RunWriter {
    /// The part of the run that has not been drained.
    out: Vec<u8>,
    drained: u64,
    block_start: usize,
    block_hashes: Vec<u64>,
    index: Vec<u8>,
    filter: Vec<u64>,
    filter_words_taken: usize,
    filter_checksum: Xxh3Default,
    hash: u64,
    key: Vec<u8>,
    suffix: Vec<u8>,
    expires: i64,
    summary: Summary,
}

impl Default for RunWriter {
    fn default() -> Self {
        Self {
            out: Vec::new(),
            drained: 0,
            block_start: 0,
            block_hashes: Vec::new(),
            index: Vec::new(),
            filter: Vec::new(),
            filter_words_taken: 0,
            filter_checksum: Xxh3Default::new(),
            hash: 0,
            key: Vec::new(),
            suffix: Vec::new(),
            expires: NEVER,
            summary: Summary {
                len: 0,
                index_start: 0,
                filter_start: 0,
                index_checksum: 0,
                filter_checksum: 0,
                entries: 0,
                garbage: 0,
                first_hash: u64::MAX,
                last_hash: 0,
                first_expiry: NEVER,
                last_expiry: i64::MIN,
            },
        }
    }
}

impl RunWriter {
    pub fn entries(&self) -> u64 {
        self.summary.entries
    }

    pub fn buffered_bytes(&self) -> usize {
        self.out.len()
    }

    pub fn note_garbage(&mut self, entries: u64) {
        self.summary.garbage += entries;
    }

    /// Appends the entry, or returns false if it does not come after the last one.
    #[inline]
    #[must_use]
    pub fn push(&mut self, entry: &Entry) -> bool {
        let last_key = Key { hash: self.hash, bytes: &self.key };
        let mut new_key = self.summary.entries == 0 || entry.key != last_key;
        let mut shared = 0;
        if !new_key {
            shared = shared_prefix(&self.suffix, entry.suffix);
            if entry.suffix.get(shared) <= self.suffix.get(shared) {
                return false;
            }
        } else if self.summary.entries > 0 && entry.key < last_key {
            return false;
        }
        if self.out.len() - self.block_start >= BLOCK_BYTES {
            self.close_block();
            (new_key, shared) = (true, 0);
        }
        self.encode(entry, new_key, shared);
        self.summary.entries += 1;
        self.summary.first_hash = self.summary.first_hash.min(entry.key.hash);
        self.summary.first_expiry = self.summary.first_expiry.min(entry.expires);
        self.summary.last_expiry = self.summary.last_expiry.max(entry.expires);
        true
    }

    #[inline]
    fn encode(&mut self, entry: &Entry, new_key: bool, shared: usize) {
        let kind = match entry.value {
            Value::Add(1) => flag::ADD_ONE,
            Value::Add(_) => flag::ADD,
            Value::Put(_) => flag::PUT,
            Value::Delete => flag::DELETE,
        };
        let new_expiry = entry.expires != self.expires;
        let out = &mut self.out;
        out.push(
            kind | (u8::from(new_key) * flag::NEW_KEY)
                | (u8::from(new_expiry) * flag::NEW_EXPIRY)
                | ((shared.min(flag::SHARED_FOLLOWS) as u8) << 4),
        );
        if shared >= flag::SHARED_FOLLOWS {
            varint::write(out, shared as u64);
        }
        if new_key {
            varint::write_bytes(out, entry.key.bytes);
            self.hash = entry.key.hash;
            self.key.clear();
            append(&mut self.key, entry.key.bytes);
            self.block_hashes.push(entry.key.hash);
        }
        let fresh = &entry.suffix[shared..];
        self.suffix.truncate(shared);
        varint::write_bytes(out, fresh);
        append(&mut self.suffix, fresh);
        match entry.value {
            Value::Add(1) | Value::Delete => {}
            Value::Add(weight) => varint::write_signed(out, weight),
            Value::Put(value) => varint::write_bytes(out, value),
        }
        if new_expiry {
            varint::write_signed(out, entry.expires.wrapping_sub(self.expires));
            self.expires = entry.expires;
        }
    }

    fn close_block(&mut self) {
        Filter::build(&self.block_hashes, &mut self.filter);
        let block = Block {
            last_hash: self.hash,
            end: self.drained + self.out.len() as u64,
            checksum: checksum(&self.out[self.block_start..]),
            filter_end: (self.filter_words_taken + self.filter.len()) as u32,
        };
        block.write(&mut self.index);
        self.block_hashes.clear();
        self.block_start = self.out.len();
        self.expires = NEVER;
    }

    /// Hands over the closed blocks, so that a run larger than memory can stream to a file.
    pub fn drain<E>(&mut self, write: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<(), E> {
        write(&self.out[..self.block_start])?;
        self.out.drain(..self.block_start);
        self.drained += self.block_start as u64;
        self.block_start = 0;
        Ok(())
    }

    pub fn filter_bytes(&self) -> usize {
        size_of_val(&self.filter[..])
    }

    /// Hands over the filter so far, which belongs after the index.
    pub fn take_filter(&mut self) -> Vec<u8> {
        self.filter_words_taken += self.filter.len();
        let bytes: Vec<u8> = self.filter.drain(..).flat_map(u64::to_le_bytes).collect();
        self.filter_checksum.update(&bytes);
        bytes
    }

    /// The run's summary, what was not drained of its blocks and index, and what was not taken of its filter.
    pub fn finish(mut self) -> (Summary, Vec<u8>, Vec<u8>) {
        if self.out.len() > self.block_start {
            self.close_block();
        }
        let filter = self.take_filter();
        let Self { mut out, mut summary, drained, .. } = self;
        summary.last_hash = self.hash;
        summary.index_start = drained + out.len() as u64;
        summary.index_checksum = checksum(&self.index);
        out.extend(self.index);
        summary.filter_start = drained + out.len() as u64;
        summary.filter_checksum = self.filter_checksum.digest() as u32;
        summary.len = summary.filter_start + (self.filter_words_taken * size_of::<u64>()) as u64;
        (summary, out, filter)
    }
}
