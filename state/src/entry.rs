use std::cmp::Ordering;

use crate::short;

/// The expiry time of an entry that never expires.
pub const NEVER: i64 = i64::MAX;

/// A partition key with its hash. State is ordered by hash, then key, then suffix.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Key<'a> {
    pub hash: u64,
    pub bytes: &'a [u8],
}

impl<'a> Key<'a> {
    /// The hash function is part of the stored format.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { hash: xxhash_rust::xxh3::xxh3_64(bytes), bytes }
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && short::equal(self.bytes, other.bytes)
    }
}

impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.hash.cmp(&other.hash).then_with(|| short::order(self.bytes, other.bytes))
    }
}

impl PartialOrd for Key<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The worker that owns a key. Each owns one range of hashes, so the same runs serve any number.
#[inline]
pub fn owner(hash: u64, workers: usize) -> usize {
    ((u128::from(hash) * workers as u128) >> 64) as usize
}

/// What an entry says about its (key, suffix). One state uses either weights or values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Adds to the weight, without reading it. A weight of zero is no entry.
    Add(i64),
    Put(&'a [u8]),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub key: Key<'a>,
    pub suffix: &'a [u8],
    pub value: Value<'a>,
    /// The entry is gone once the state's horizon reaches this time. It must never fall between
    /// writes of one (key, suffix), or an older write would show through.
    pub expires: i64,
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn weight(&self) -> i64 {
        match self.value {
            Value::Add(weight) => weight,
            Value::Put(_) => 1,
            Value::Delete => 0,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        match self.value {
            Value::Put(bytes) => bytes,
            Value::Add(_) | Value::Delete => &[],
        }
    }
}
