//! One txid's input to a stateful operator, gathered and then read back in the order of the state.

use std::ops::Range;

use crate::{Entry, Key, NEVER, Result, Spool, Value, Workspace, short, varint};

/// Past this size the changes are split by hash, so that each part sorts within the CPU's cache.
const UNSPLIT_BYTES_MAX: usize = 128 << 10;
const PARTITION_BITS: u32 = 8;
/// A partition that is still too large after this much splitting is one hot key, and must be held whole.
const SHARED_BITS_MAX: u32 = 2 * PARTITION_BITS;
const SORTING_BYTES_PER_CHANGE: usize = 2 * size_of::<Change>() + size_of::<Place>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub key: Key<'a>,
    pub suffix: &'a [u8],
    pub weight: i64,
    pub expires: i64,
    /// Which of the operator's inputs it came from. Within a key, changes are ordered by this first.
    pub input: u8,
}

impl<'a> Change<'a> {
    /// The bytes that `write` usually needs besides the key and the suffix.
    pub const OVERHEAD_BYTES: usize = 13;

    /// Appends the form in which changes travel and wait.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key.hash.to_le_bytes());
        out.push(self.input << 1 | u8::from(self.expires != NEVER));
        if self.expires != NEVER {
            out.extend_from_slice(&self.expires.to_le_bytes());
        }
        varint::write_signed(out, self.weight);
        varint::write_bytes(out, self.key.bytes);
        varint::write_bytes(out, self.suffix);
    }

    #[inline(always)]
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let hash = read_word(input)?;
        let tag = *input.split_off_first()?;
        let expires = if tag & 1 == 1 { read_word(input)? as i64 } else { NEVER };
        let weight = varint::read_signed(input)?;
        let key = Key { hash, bytes: varint::read_bytes(input)? };
        Some(Self { key, suffix: varint::read_bytes(input)?, weight, expires, input: tag >> 1 })
    }

    /// The entry that adds this change's weight to a state.
    #[inline]
    pub fn as_entry(&self) -> Entry<'a> {
        Entry { key: self.key, suffix: self.suffix, value: Value::Add(self.weight), expires: self.expires }
    }
}

#[derive(Default)]
pub struct Changes {
    partitions: Vec<Partition>,
    bytes: usize,
    /// How many leading bits all of the hashes share, when this is one partition of other changes.
    shared_bits: u32,
    spilled: Option<(Spool, Workspace)>,
}

/// The changes of one range of hashes.
#[derive(Default)]
struct Partition {
    records: Vec<u8>,
    count: usize,
    /// Where its earlier records are in the spool.
    pieces: Vec<Range<u64>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// What it holds in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn push(&mut self, change: &Change) {
        let partition = self.partition(change.key.hash);
        let before = partition.records.len();
        change.write(&mut partition.records);
        self.bytes += partition.records.len() - before;
    }

    /// Takes changes as [`Change::write`] wrote them, as those of this input.
    pub fn absorb(&mut self, mut written: &[u8], input: u8) {
        let mut rest = written;
        while let Some(change) = Change::read(&mut rest) {
            let record = std::mem::replace(&mut written, rest);
            let record = &record[..record.len() - rest.len()];
            let records = &mut self.partition(change.key.hash).records;
            let tag = records.len() + size_of::<u64>();
            records.extend_from_slice(record);
            records[tag] = input << 1 | (records[tag] & 1);
            self.bytes += record.len();
        }
    }

    /// Where one more change with this hash goes.
    #[inline]
    fn partition(&mut self, hash: u64) -> &mut Partition {
        if self.partitions.len() < 1 << PARTITION_BITS {
            self.split_if_large();
        }
        let number = (hash << self.shared_bits >> (64 - PARTITION_BITS)) as usize & (self.partitions.len() - 1);
        self.partitions[number].count += 1;
        &mut self.partitions[number]
    }

    fn split_if_large(&mut self) {
        self.partitions.resize_with(1, Partition::default);
        if self.bytes > UNSPLIT_BYTES_MAX {
            let whole = self.partitions.remove(0);
            self.partitions.resize_with(1 << PARTITION_BITS, Partition::default);
            self.bytes = 0;
            whole.iter().for_each(|change| self.push(&change));
        }
    }

    /// Moves the changes to disk if they have outgrown the workspace's limit.
    pub fn relieve(&mut self, workspace: &Workspace) -> Result<()> {
        if self.bytes <= workspace.bytes_max || self.partitions.len() == 1 {
            return Ok(());
        }
        let spilled =
            self.spilled.take().map_or_else(|| Ok((workspace.spool()?, workspace.clone())), Ok::<_, crate::Error>)?;
        let (spool, _) = self.spilled.insert(spilled);
        for partition in self.partitions.iter_mut().filter(|partition| !partition.records.is_empty()) {
            partition.pieces.push(spool.write(&std::mem::take(&mut partition.records))?);
        }
        self.bytes = 0;
        Ok(())
    }

    /// Takes the changes, and visits their sums in order, in slices of whole keys.
    pub fn drain<E: From<crate::Error>>(
        &mut self,
        visit: &mut impl FnMut(&[Change]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { partitions, shared_bits, spilled, .. } = std::mem::take(self);
        for mut partition in partitions.into_iter().filter(|partition| partition.count > 0) {
            if let Some((spool, workspace)) = &spilled {
                let spilled_bytes: u64 = partition.pieces.iter().map(|piece| piece.end - piece.start).sum();
                let is_too_large =
                    spilled_bytes as usize + partition.count * SORTING_BYTES_PER_CHANGE > workspace.bytes_max;
                if is_too_large && shared_bits < SHARED_BITS_MAX {
                    partition.split(shared_bits + PARTITION_BITS, spool, workspace)?.drain(visit)?;
                    continue;
                }
                partition.pieces.iter().try_for_each(|piece| spool.read(piece, &mut partition.records))?;
            }
            visit(&partition.consolidated())?;
        }
        Ok(())
    }
}

impl Partition {
    #[inline]
    fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        let mut input = self.records.as_slice();
        std::iter::from_fn(move || Change::read(&mut input))
    }

    fn split(mut self, shared_bits: u32, spool: &Spool, workspace: &Workspace) -> Result<Changes> {
        let mut finer = Changes { shared_bits, ..Changes::default() };
        loop {
            self.iter().for_each(|change| finer.push(&change));
            finer.relieve(workspace)?;
            let Some(piece) = self.pieces.pop() else { return Ok(finer) };
            self.records.clear();
            spool.read(&piece, &mut self.records)?;
        }
    }

    /// The changes by (key, input, suffix), with equal ones summed and those that cancel left out.
    fn consolidated(&self) -> Vec<Change<'_>> {
        let mut changes = Vec::with_capacity(self.count);
        changes.extend(self.iter());
        let places = sort(&changes);
        let mut sorted: Vec<Change> = places.iter().map(|place| changes[place.position as usize]).collect();
        let mut start = 0;
        for tied in places.chunk_by(|a, b| (a.hash, a.prefix) == (b.hash, b.prefix)) {
            if tied.len() > 1 {
                sorted[start..start + tied.len()].sort_unstable_by(|a, b| short::order(a.suffix, b.suffix));
            }
            start += tied.len();
        }
        // Two keys with one hash are rare, and only then did sorting by hash not suffice.
        if sorted.windows(2).any(|pair| pair[0].key.hash == pair[1].key.hash && pair[0].key != pair[1].key) {
            sorted.sort_by_key(|change| change.key);
        }
        sorted.dedup_by(|next, kept| {
            let same = next.key.hash == kept.key.hash
                && short::equal(next.suffix, kept.suffix)
                && (next.input, next.key) == (kept.input, kept.key);
            if same {
                kept.weight += next.weight;
            }
            same
        });
        sorted.retain(|change| change.weight != 0);
        sorted
    }
}

#[inline]
fn read_word(input: &mut &[u8]) -> Option<u64> {
    let (word, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(u64::from_le_bytes(*word))
}

#[derive(Clone, Copy, Default)]
struct Place {
    hash: u64,
    /// The input and the start of the suffix, which settle most comparisons within a key.
    prefix: u64,
    position: u32,
}

/// Hashes are uniform, so one counting pass leaves only tiny buckets to compare within.
fn sort(changes: &[Change]) -> Vec<Place> {
    let hashes = || changes.iter().map(|change| change.key.hash);
    let (least, greatest) = (hashes().min().unwrap_or(0), hashes().max().unwrap_or(0));
    let bucket_bits = changes.len().next_power_of_two().ilog2().clamp(1, 16);
    let shift = (64 - (greatest - least).leading_zeros()).saturating_sub(bucket_bits);
    let bucket = |hash: u64| ((hash - least) >> shift) as usize;

    let mut ends = vec![0u32; (1 << bucket_bits) + 1];
    hashes().for_each(|hash| ends[bucket(hash) + 1] += 1);
    (1..ends.len()).for_each(|next| ends[next] += ends[next - 1]);
    let mut places = vec![Place::default(); changes.len()];
    for (change, position) in changes.iter().zip(0..) {
        let end = &mut ends[bucket(change.key.hash)];
        places[*end as usize] = Place { hash: change.key.hash, prefix: prefix(change), position };
        *end += 1;
    }
    let mut start = 0;
    for end in ends {
        if end - start > 1 {
            let order = |place: &Place| (u128::from(place.hash) << 64) | u128::from(place.prefix);
            places[start as usize..end as usize].sort_unstable_by_key(order);
        }
        start = end;
    }
    places
}

#[inline]
fn prefix(change: &Change) -> u64 {
    let start = match change.suffix.first_chunk() {
        Some(eight) => u64::from_be_bytes(*eight),
        None => change.suffix.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (place * 8)).sum(),
    };
    (u64::from(change.input) << 56) | (start >> 8)
}
