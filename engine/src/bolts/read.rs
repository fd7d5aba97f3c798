//! Reads all of a relation's stored rows from a snapshot.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::DataType;
use tine_runtime::{Backlog, Batch, Bolt, Collector, Cut, Failure, Next, Output, Split, Spout, Waker};
use tine_state::{Keyed, Snapshot, Txid, hashes_of};

use super::Emitter;
use crate::catalog::Entry;
use crate::layout::Layout;
use crate::wiring::column_types;

const SPLIT_BYTES: u64 = 1 << 20;

/// A stored relation, and which of its columns are wanted.
#[derive(Clone)]
pub struct Scan {
    pub layout: Layout,
    pub types: Vec<DataType>,
    pub wanted: Vec<DataType>,
}

/// Ranges of hashes that each cover about a megabyte of a state of this size.
pub fn hash_ranges(bytes: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
    let splits = bytes.div_ceil(SPLIT_BYTES) as usize;
    (0..splits).map(move |split| hashes_of(split, splits))
}

impl Scan {
    /// Every column of the entry's rows, if it keeps them.
    pub(crate) fn whole(entry: &Entry) -> Option<Self> {
        let types = column_types(entry.definition.relation()?);
        Some(Self { layout: entry.layout.clone()?, wanted: types.clone(), types })
    }

    pub fn read(
        &self,
        snapshot: &Snapshot,
        hashes: RangeInclusive<u64>,
        mut emit: impl FnMut(Batch) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut rows = Emitter::new(self.layout.decoder(&self.types, &self.wanted)?);
        let (mut reader, mut unpacker) = (snapshot.reader(self.layout.state), self.layout.unpacker());
        reader.scan(hashes)?;
        while let Some(entry) = reader.next_entry()? {
            unpacker.each_row(&entry, |row, weight| {
                rows.push(row, weight);
                if rows.is_full() { emit(rows.take()?) } else { Ok(()) }
            })?;
        }
        emit(rows.take()?)
    }
}

/// In a call, the whole relation is the batch.
impl Bolt for Scan {
    fn execute(&mut self, _: usize, _: Batch, _: &mut Collector) -> Result<(), Failure> {
        Ok(())
    }

    fn finish(&mut self, _: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.read(&out.transaction().snapshot, 0..=u64::MAX, |batch| out.emit(batch))
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// Gives a snapshot's rows to a new view, one range of hashes at a time.
pub struct SnapshotSpout {
    source: Arc<(Scan, Arc<Snapshot>)>,
    ranges: Vec<RangeInclusive<u64>>,
    given: usize,
}

impl SnapshotSpout {
    pub fn new(scan: Scan, snapshot: Arc<Snapshot>) -> Self {
        let ranges = hash_ranges(snapshot.usage(scan.layout.state).bytes).collect();
        Self { source: Arc::new((scan, snapshot)), ranges, given: 0 }
    }
}

struct HashRange(Arc<(Scan, Arc<Snapshot>)>, RangeInclusive<u64>);

impl Split for HashRange {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let (scan, snapshot) = &*self.0;
        scan.read(snapshot, self.1, |batch| out.emit(batch))
    }
}

impl Spout for SnapshotSpout {
    fn next_split(&mut self, _: &Waker) -> Result<Next, Failure> {
        let Some(hashes) = self.ranges.get(self.given).cloned() else { return Ok(Next::Ended) };
        self.given += 1;
        Ok(Next::Split(Box::new(HashRange(self.source.clone(), hashes))))
    }

    fn cut(&mut self, _: Txid) -> Result<Cut, Failure> {
        Ok(Cut::default())
    }

    fn ack(&mut self, _: Txid) {}

    fn is_finite(&self) -> bool {
        true
    }

    fn backlog(&self) -> Backlog {
        Backlog {
            read_bytes: self.given as u64 * SPLIT_BYTES,
            total_bytes: Some(self.ranges.len() as u64 * SPLIT_BYTES),
        }
    }
}
