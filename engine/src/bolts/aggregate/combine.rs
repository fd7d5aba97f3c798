use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::Keyed;

use super::{Accumulator, KeyTable, Shape};
use crate::bolts::CHUNK_ROWS;
use crate::bolts::keying::{Keyings, times};
use crate::row::{Codec, Encoded};

/// Each time that it has gained this many groups, the table must show that keeping the old ones pays.
const REVIEW_GROUPS: usize = 16 << 10;
/// It pays if at least one row in this many is of an old group.
const ROWS_PER_OLD_HIT_MAX: usize = 128;

/// Aggregates one input's rows on the worker that has them, and sends on a partial result for each group.
pub struct Combine {
    shape: Shape,
    input: usize,
    origin: String,
    key: Codec,
    /// The whole group key: `key`, then what goes in the state's suffix.
    group_key: Codec,
    table: KeyTable,
    accumulators: Vec<Box<dyn Accumulator>>,
    expiry: Vec<i64>,
    keys: Encoded,
    groups: Vec<u32>,
    review: Review,
}

/// Keys that come in bursts, or never twice, are better sent on early, so that the table stays in cache.
#[derive(Default)]
struct Review {
    /// Groups below this number were there at the review before last.
    old_groups: u32,
    last_groups: usize,
    rows: usize,
    old_hits: usize,
}

impl Review {
    fn says_flush(&mut self, groups: &[u32], group_count: usize) -> bool {
        self.rows += groups.len();
        self.old_hits += groups.iter().map(|&group| u32::from(group < self.old_groups)).sum::<u32>() as usize;
        if group_count < self.last_groups + REVIEW_GROUPS {
            return false;
        }
        let is_wasted = self.old_groups > 0 && self.old_hits * ROWS_PER_OLD_HIT_MAX < self.rows;
        *self = Self { old_groups: self.last_groups as u32, last_groups: group_count, rows: 0, old_hits: 0 };
        is_wasted
    }
}

impl Combine {
    pub fn new(shape: &Shape, input: usize, origin: String) -> Result<Self, Failure> {
        let [key, _] = shape.key_codecs()?;
        Ok(Self {
            group_key: key.then(&shape.types, shape.layout.suffix.clone())?,
            key,
            shape: shape.clone(),
            input,
            origin,
            table: KeyTable::default(),
            accumulators: shape.accumulators()?,
            expiry: Vec::new(),
            keys: Encoded::default(),
            groups: Vec::new(),
            review: Review::default(),
        })
    }

    /// The suffix of a partial result is the rest of its group key, then every accumulator.
    fn flush(&mut self, out: &mut Collector) -> Result<(), Failure> {
        self.table.forget_places();
        for start in (0..self.table.len()).step_by(CHUNK_ROWS) {
            let groups = start..self.table.len().min(start + CHUNK_ROWS);
            let (mut keys, mut partials) = (Encoded::default(), Encoded::default());
            for group in groups.clone() {
                let whole = self.table.key(group);
                let key = if self.shape.layout.suffix.is_empty() { whole } else { self.key.prefix(whole) };
                keys.push(key);
                tine_state::short::append(&mut partials.bytes, &whole[key.len()..]);
                self.accumulators.iter().for_each(|accumulator| accumulator.save(group, &mut partials.bytes));
                partials.end_row();
            }
            let expiry = self.shape.expiry.map(|_| self.expiry[groups.clone()].to_vec());
            Keyings { keys, suffixes: partials, weights: None, expiry }.send(out)?;
        }
        self.table.clear();
        self.expiry.clear();
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(0));
        self.review = Review::default();
        Ok(())
    }
}

impl Bolt for Combine {
    fn execute(&mut self, _: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        let rows = if self.group_key.is_empty() { 1 } else { batch.len };
        self.group_key.encode_into(&batch.columns, rows, &[], &mut self.keys)?;
        self.table.intern(&mut self.keys, &mut self.groups);
        self.groups.resize(batch.len, 0);
        if let Some(moment) = self.shape.expiry {
            self.expiry.resize(self.table.len(), 0);
            self.groups.iter().zip(times(&batch, moment)).for_each(|(&group, time)| self.expiry[group as usize] = time);
        }
        for (accumulator, (call, _)) in self.accumulators.iter_mut().zip(&self.shape.accumulated) {
            accumulator.resize(self.table.len());
            if call.input == self.input {
                accumulator.update(&self.groups, &batch)?;
                accumulator.report(&self.origin, out);
            }
        }
        let is_too_large = self.held_bytes() > out.transaction().workspace.bytes_max;
        if is_too_large || self.review.says_flush(&self.groups, self.table.len()) { self.flush(out) } else { Ok(()) }
    }

    fn finish(&mut self, _: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        if self.table.len() > 0 { self.flush(out) } else { Ok(()) }
    }

    fn held_bytes(&self) -> usize {
        self.table.bytes() + self.accumulators.iter().map(|accumulator| accumulator.bytes()).sum::<usize>()
    }
}
