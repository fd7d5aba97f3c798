//! A run's block index, read in place from its stored bytes.

use bytes::Bytes;

const RECORD_BYTES: usize = 24;

#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub last_hash: u64,
    pub end: u64,
    pub checksum: u32,
    pub filter_end: u32,
}

impl Block {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.last_hash.to_le_bytes());
        out.extend(self.end.to_le_bytes());
        out.extend(self.checksum.to_le_bytes());
        out.extend(self.filter_end.to_le_bytes());
    }
}

pub(super) struct Index(Bytes);

impl Index {
    pub fn new(bytes: Bytes) -> Self {
        Self(bytes)
    }

    #[inline]
    fn records(&self) -> &[[u8; RECORD_BYTES]] {
        self.0.as_chunks().0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.records().len()
    }

    #[inline]
    pub fn block(&self, number: usize) -> Block {
        let record = &self.records()[number];
        let tail = word(record, 2);
        Block {
            last_hash: word(record, 0),
            end: word(record, 1),
            checksum: tail as u32,
            filter_end: (tail >> 32) as u32,
        }
    }

    /// Where the block before `number` ends.
    #[inline]
    pub fn before(&self, number: usize) -> Block {
        number.checked_sub(1).map_or_else(Block::default, |previous| self.block(previous))
    }

    /// The first block that reaches `hash`. Probes mostly ascend, so `near` is tried first.
    #[inline]
    pub fn first_reaching(&self, hash: u64, near: usize) -> usize {
        let records = self.records();
        let falls_short = |record: &[u8; RECORD_BYTES]| word(record, 0) < hash;
        if near < records.len()
            && (near == 0 || falls_short(&records[near - 1]))
            && let Some(step) = records[near..].iter().take(4).position(|record| !falls_short(record))
        {
            return near + step;
        }
        records.partition_point(falls_short)
    }
}

#[inline]
fn word(record: &[u8; RECORD_BYTES], position: usize) -> u64 {
    u64::from_le_bytes(record.as_chunks().0[position])
}
