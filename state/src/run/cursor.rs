use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::filter::Page;
use super::{Body, Run, checksum, flag};
use crate::{Entry, Error, Key, NEVER, Result, Value, short, varint};

const READ_AHEAD_BLOCKS_MAX: usize = 32;

/// A position in one run. Seeks that ascend continue from where the last one ended.
pub(crate) struct Cursor {
    run: Arc<Run>,
    /// The bytes of `window_blocks`, which begin at `window_start` in the run.
    window: Bytes,
    window_blocks: Range<usize>,
    window_start: u64,
    filter_page: Page,
    /// Where the last probe of the index landed.
    probed: usize,
    block: usize,
    /// What remains of the current block, within the window.
    unread: Range<usize>,
    on_entry: bool,
    /// Every entry before the current position is below whatever is sought next.
    settled: bool,
    anchor: Anchor,
    hash: u64,
    key: Range<usize>,
    suffix: Vec<u8>,
    kind: u8,
    weight: i64,
    value: Range<usize>,
    expires: i64,
}

/// An entry of the current block from which decoding can start again, so that a step back within a key is short.
#[derive(Clone, Copy)]
struct Anchor {
    /// Within the window.
    offset: usize,
    /// That of the entry before.
    expires: i64,
    /// The block's entries before it have lower hashes than this.
    hash: u64,
}

impl Cursor {
    pub fn new(run: Arc<Run>) -> Self {
        Self {
            run,
            window: Bytes::new(),
            window_blocks: 0..0,
            window_start: 0,
            filter_page: Page::default(),
            probed: 0,
            block: 0,
            unread: 0..0,
            on_entry: false,
            settled: false,
            anchor: Anchor { offset: 0, expires: NEVER, hash: 0 },
            hash: 0,
            key: 0..0,
            suffix: Vec::new(),
            kind: flag::DELETE,
            weight: 0,
            value: 0..0,
            expires: NEVER,
        }
    }

    #[inline]
    pub fn key(&self) -> Key<'_> {
        Key { hash: self.hash, bytes: &self.window[self.key.clone()] }
    }

    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        let value = match self.kind {
            flag::PUT => Value::Put(&self.window[self.value.clone()]),
            flag::DELETE => Value::Delete,
            _ => Value::Add(self.weight),
        };
        Entry { key: self.key(), suffix: &self.suffix, value, expires: self.expires }
    }

    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        self.hash.cmp(&other.hash).then_with(|| self.compare_to(other.key(), &other.suffix))
    }

    #[inline]
    fn compare_to(&self, key: Key, suffix: &[u8]) -> Ordering {
        if self.hash != key.hash {
            return self.hash.cmp(&key.hash);
        }
        short::order(self.key().bytes, key.bytes).then_with(|| short::order(&self.suffix, suffix))
    }

    /// Moves to the first entry of `key` at or after `suffix`, and says whether there is one.
    #[inline]
    pub fn seek(&mut self, key: Key, suffix: &[u8]) -> Result<bool> {
        let summary = &self.run.summary;
        if key.hash < summary.first_hash || key.hash > summary.last_hash {
            return Ok(false);
        }
        if self.settled && (!self.on_entry || self.compare_to(key, suffix).is_ge()) {
            return Ok(self.on_entry && self.key() == key);
        }
        let Some(block) = self.block_for(key, suffix)? else { return Ok(false) };
        let mut more =
            if self.settled && self.block == block { self.on_entry } else { self.approach(block, key.hash)? };
        while more && self.compare_to(key, suffix).is_lt() {
            more = self.advance()?;
        }
        self.settled = true;
        Ok(more && self.key() == key)
    }

    /// Must precede a seek that is not above everything sought and scanned so far.
    pub fn unsettle(&mut self) {
        self.settled = false;
    }

    /// The greatest suffix of `key` below `suffix`.
    pub fn suffix_before(&mut self, key: Key, suffix: &[u8]) -> Result<Option<Vec<u8>>> {
        self.unsettle();
        let Some(block) = self.block_for(key, suffix)? else { return Ok(None) };
        let mut found: Option<Vec<u8>> = None;
        let mut more = self.approach(block, key.hash)?;
        while more && self.compare_to(key, suffix).is_lt() {
            if self.key() == key {
                found.get_or_insert_default().clone_from(&self.suffix);
            }
            more = self.advance()?;
        }
        Ok(found)
    }

    /// Moves to the first entry whose hash is at least `hash`, and says whether there is one.
    pub fn seek_hash(&mut self, hash: u64) -> Result<bool> {
        self.unsettle();
        let block = self.run.index()?.first_reaching(hash, 0);
        self.approach(block, hash)
    }

    /// Moves to the first entry from this block on whose hash is at least `hash`.
    fn approach(&mut self, block: usize, hash: u64) -> Result<bool> {
        let mut more = if self.on_entry && self.block == block && self.anchor.hash <= hash {
            (self.unread.start, self.expires) = (self.anchor.offset, self.anchor.expires);
            self.advance()?
        } else {
            self.enter(block)?
        };
        while more && self.hash < hash {
            // Entering the next block puts it at the start of that.
            self.anchor = Anchor { offset: self.unread.start, expires: self.expires, hash };
            more = self.advance()?;
        }
        Ok(more)
    }

    /// The block to scan for (key, suffix): the last that starts before it, or else the first that
    /// could hold the key. The current block serves if the target is just ahead.
    #[inline]
    fn block_for(&mut self, key: Key, suffix: &[u8]) -> Result<Option<usize>> {
        let index = self.run.index()?;
        let first = index.first_reaching(key.hash, self.probed);
        if first == index.len() {
            return Ok(None);
        }
        self.probed = first;
        let block = index.block(first);
        if block.last_hash > key.hash {
            let words = index.before(first).filter_end..block.filter_end;
            let Some(filter) = self.run.filter()? else { return Ok(Some(first)) };
            return Ok(filter.may_contain(&self.run, &mut self.filter_page, words, key.hash)?.then_some(first));
        }
        let last = key.hash.checked_add(1).map_or(index.len(), |next| index.first_reaching(next, first));
        let last = last.min(index.len() - 1);
        if self.settled && self.scans_to(key, suffix, first..last + 1)? {
            return Ok(Some(self.block));
        }
        self.unsettle();
        self.bisect(key, suffix, first, last).map(Some)
    }

    /// Scans a short way forward within a key that spans `blocks`, and says if that reached the target.
    fn scans_to(&mut self, key: Key, suffix: &[u8], blocks: Range<usize>) -> Result<bool> {
        if !blocks.contains(&self.block) {
            return Ok(false);
        }
        let give_up = self.block + 2;
        while self.block < give_up {
            if self.compare_to(key, suffix).is_ge() || !self.advance()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The index holds no keys, so a key that spans blocks is searched by their first entries.
    fn bisect(&mut self, key: Key, suffix: &[u8], mut low: usize, mut high: usize) -> Result<usize> {
        while low < high && !suffix.is_empty() {
            let middle = (low + high).div_ceil(2);
            if self.enter(middle)? && self.compare_to(key, suffix).is_lt() {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        Ok(low)
    }

    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.unread.is_empty() {
            return self.enter(self.block + 1);
        }
        self.on_entry = self.decode().is_some();
        if self.on_entry { Ok(true) } else { Err(Error::damaged("an entry of a run cannot be decoded")) }
    }

    /// Moves to the first entry of a block, if the run has that block.
    fn enter(&mut self, number: usize) -> Result<bool> {
        self.on_entry = false;
        let index = self.run.index()?;
        if number >= index.len() {
            return Ok(false);
        }
        if !self.window_blocks.contains(&number) {
            let ahead = match self.run.body {
                Body::Memory(_) => index.len(),
                Body::File(_) if number == self.window_blocks.end && number > 0 => {
                    (self.window_blocks.len() * 2).min(READ_AHEAD_BLOCKS_MAX)
                }
                Body::File(_) => 1,
            };
            let blocks = number..(number + ahead).min(index.len());
            let start = index.before(number).end;
            self.window = self.run.read(start..index.before(blocks.end).end)?;
            (self.window_start, self.window_blocks) = (start, blocks);
        }
        let (before, block) = (index.before(number), index.block(number));
        let within = |offset: u64| offset.wrapping_sub(self.window_start) as usize;
        self.unread = within(before.end)..within(block.end);
        let bytes = self.window.get(self.unread.clone()).filter(|bytes| !bytes.is_empty());
        let bytes = bytes.ok_or_else(|| Error::damaged("the index of a run is out of order"))?;
        self.run.check(checksum(bytes), block.checksum, "a block")?;
        (self.block, self.key, self.expires) = (number, 0..0, NEVER);
        self.anchor = Anchor { offset: self.unread.start, expires: NEVER, hash: 0 };
        self.advance()
    }

    #[inline]
    fn decode(&mut self) -> Option<()> {
        let end = self.unread.end;
        let mut input = &self.window[self.unread.clone()];
        let span = |bytes: &[u8], rest: &[u8]| end - rest.len() - bytes.len()..end - rest.len();
        let flags = *input.split_off_first()?;
        let mut shared = usize::from(flags >> 4);
        if shared == flag::SHARED_FOLLOWS {
            shared = varint::read(&mut input)? as usize;
        }
        if flags & flag::NEW_KEY != 0 {
            let key = varint::read_bytes(&mut input)?;
            self.hash = Key::new(key).hash;
            self.key = span(key, input);
        }
        self.suffix.truncate(shared);
        short::append(&mut self.suffix, varint::read_bytes(&mut input)?);
        self.kind = flags & flag::KIND;
        match self.kind {
            flag::ADD_ONE => self.weight = 1,
            flag::ADD => self.weight = varint::read_signed(&mut input)?,
            flag::PUT => {
                let value = varint::read_bytes(&mut input)?;
                self.value = span(value, input);
            }
            _ => {}
        }
        if flags & flag::NEW_EXPIRY != 0 {
            self.expires = self.expires.wrapping_add(varint::read_signed(&mut input)?);
        }
        self.unread.start = end - input.len();
        Some(())
    }
}
