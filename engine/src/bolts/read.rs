//! Reads stored rows from a snapshot: all of them, or those of some keys.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::datatypes::DataType;
use tine_runtime::{Backlog, Batch, Bolt, Collector, Cut, Failure, Next, Output, Split, Spout, Waker};
use tine_state::{Key, Keyed, Snapshot, Txid};

use super::{CHUNK_ROWS, Emitter};
use crate::catalog::Entry;
use crate::layout::Layout;
use crate::row::{Codec, Encoded};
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
    let start = move |split: usize| ((split as u128) << 64) / splits as u128;
    (0..splits).map(move |split| start(split) as u64..=(start(split + 1) - 1) as u64)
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

/// What a look-up compares: each column of the stored relation, with the input column that has its value.
pub struct Probe {
    pub bound: Vec<(usize, usize)>,
    pub keeps_unmatched: bool,
    pub nulls_match: bool,
}

/// Appends the stored rows that match each input row.
pub fn lookup(scan: Scan, inputs: &[DataType], probe: Probe) -> Result<impl Bolt + use<>, Failure> {
    let Scan { layout, types, mut wanted } = scan;
    let Probe { mut bound, keeps_unmatched, nulls_match } = probe;
    let sought = layout
        .bound_by(&bound.iter().map(|(column, _)| *column).collect::<Vec<_>>())
        .ok_or("this index does not serve the look-up")?;
    let input_keys: Vec<usize> = bound.iter().map(|(_, key)| *key).collect();
    let mut source_of =
        |column: &usize| bound.iter().position(|(own, _)| own == column).map(|position| bound.remove(position).1);
    let mut sources: Vec<usize> = layout.seekable().take(sought).filter_map(&mut source_of).collect();
    let (prefix, key) = (Codec::new(inputs, sources.split_off(layout.key.len()))?, Codec::new(inputs, sources)?);
    // What the index does not settle is compared afterwards.
    bound.iter().for_each(|(column, _)| wanted[*column] = types[*column].clone());
    let (stored_rest, input_rest) =
        (Codec::new(&types, bound.iter().map(|pair| pair.0))?, Codec::new(inputs, bound.iter().map(|pair| pair.1))?);
    let mut found = Emitter::new(layout.decoder(&types, &wanted)?);
    let mut sought: [Encoded; 3] = Default::default();
    let mut parents: Vec<u32> = Vec::new();
    let (mut check, mut unpacker) = (layout.decoder(&types, &wanted)?, layout.unpacker());

    Ok(super::stateless::each(move |batch, out| {
        let mut reader = out.transaction().snapshot.reader(layout.state);
        for (codec, encoded) in [&key, &prefix, &input_rest].into_iter().zip(&mut sought) {
            codec.encode_into(&batch.columns, batch.len, &[], encoded)?;
        }
        let [keys, prefixes, rests] = &sought;
        let nulls: Vec<_> =
            input_keys.iter().filter(|_| !nulls_match).filter_map(|&key| batch.columns[key].logical_nulls()).collect();
        let mut emit = |found: &mut Emitter<3>, parents: &mut Vec<u32>| {
            let mut joined = found.take()?;
            let is_each_once = parents.iter().copied().eq(0..batch.len as u32);
            let inputs = if is_each_once { batch.clone() } else { batch.take(&UInt32Array::from(parents.clone()))? };
            parents.clear();
            joined.columns.splice(..0, inputs.columns);
            out.emit(joined)
        };
        for row in 0..batch.len {
            let mut matched = false;
            if nulls.iter().all(|nulls| nulls.is_valid(row)) {
                reader.seek(Key::new(keys.row(row)), prefixes.row(row))?;
                unpacker.restart();
                while let Some(entry) = reader.next_entry()?.filter(|entry| entry.suffix.starts_with(prefixes.row(row)))
                {
                    unpacker.each_row(&entry, |parts, weight| {
                        if !stored_rest.is_empty() {
                            check.push(parts);
                            if stored_rest.encode(&check.finish()?, 1)?.row(0) != rests.row(row) {
                                return Ok(());
                            }
                        }
                        matched = true;
                        found.push(parts, batch.weight(row) * weight);
                        parents.push(row as u32);
                        if parents.len() >= CHUNK_ROWS { emit(&mut found, &mut parents) } else { Ok(()) }
                    })?;
                }
            }
            if keeps_unmatched && !matched {
                found.push_nulls(batch.weight(row));
                parents.push(row as u32);
            }
        }
        emit(&mut found, &mut parents)
    }))
}
