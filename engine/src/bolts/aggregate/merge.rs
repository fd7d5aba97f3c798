//! Merges partial results into each group's stored one.
//!
//! A group's value is its encoded results and then its accumulators. The results give the row to
//! retract without computing it again, and let a view be read straight from this state.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use tine_runtime::{Batch, Bolt, Collector, Failure, NodeId};
use tine_state::short::{append, equal, shared_prefix};
use tine_state::{Change, Entry, Key, Keyed, NEVER, Reader, Value};

use super::collected::prefix;
use super::{Accumulator, Collected, Shape, Source};
use crate::bolts::keying::{Inbox, by_input, keep};
use crate::bolts::overlay::Overlay;
use crate::bolts::{CHUNK_ROWS, Emitter};
use crate::evaluate::reject;
use crate::layout::{frame_value, framed_value};
use crate::row::{Codec, Decoder, Encoded, unread};

const UNREADABLE: &str = "a stored aggregate cannot be decoded";

pub struct Merge {
    inbox: Inbox,
    merger: Merger,
    /// See [`Aggregate::batches_of`](tine_planner::plan::Aggregate::batches_of).
    batches_of: Option<Vec<NodeId>>,
}

struct Merger {
    shape: Shape,
    origin: String,
    key_codecs: [Codec; 2],
    results: Codec,
    accumulators: Vec<Box<dyn Accumulator>>,
    collected: Vec<Collected>,
    overlay: Overlay,
    old_results: Vec<u8>,
    new_results: Encoded,
    value: Vec<u8>,
    output: Emitter<3>,
}

/// A group that the txid touched.
struct Group<'a> {
    key: Key<'a>,
    suffix: &'a [u8],
    expires: i64,
    was_stored: bool,
    /// Where its old results are, if it had a row.
    shown: Option<Range<usize>>,
}

impl Merge {
    /// The groups, and the collected values.
    pub const STATES: usize = 2;

    /// Its inputs are the partial results of each of the aggregate's own, then each collected call's values.
    pub fn new(shape: &Shape, origin: String, batches_of: Option<Vec<NodeId>>) -> Result<Self, Failure> {
        let (key_codecs, results) =
            (shape.key_codecs()?, Codec::new(&shape.types, shape.spec.keys..shape.types.len())?);
        let collected = shape.collected.iter().map(|(call, of)| Collected::new(call, &shape.inputs[call.input], of));
        let merger = Merger {
            output: Emitter::new(Decoder::new(&shape.types, [&key_codecs[0], &key_codecs[1], &results])),
            accumulators: shape.accumulators()?,
            collected: collected.collect::<Result<_, _>>()?,
            shape: shape.clone(),
            origin,
            key_codecs,
            results,
            overlay: Overlay::default(),
            old_results: Vec::new(),
            new_results: Encoded::default(),
            value: Vec::new(),
        };
        Ok(Self { inbox: Inbox::new(shape.inputs.len() + shape.collected.len()), merger, batches_of })
    }
}

impl Merger {
    /// Loads and merges the groups of some whole keys, then writes them.
    fn apply(
        &mut self,
        changes: &[Change],
        [stored, values]: &mut [Reader; 2],
        states: &mut [Keyed],
        out: &mut Collector,
    ) -> Result<(), Failure> {
        let mut groups = Vec::new();
        for of_key in changes.chunk_by(|a, b| a.key == b.key) {
            let [mut partials, collected] = by_input(of_key);
            loop {
                let first = partials.first().unwrap_or(&of_key[0]);
                let suffix = self.key_codecs[1].prefix(first.suffix);
                let count = if suffix.is_empty() {
                    partials.len()
                } else {
                    partials.iter().take_while(|partial| shared_prefix(partial.suffix, suffix) == suffix.len()).count()
                };
                let group =
                    self.load(groups.len(), first, suffix, partials.split_off(..count).unwrap_or_default(), stored)?;
                groups.push(group);
                for (number, call) in self.collected.iter_mut().enumerate() {
                    call.read_group(
                        self.overlay.rows(values, first.key, &prefix(number), Collected::own(collected, number))?,
                        number,
                    )?;
                }
                if groups.len() >= CHUNK_ROWS || self.collected.iter().any(|call| call.rows_read() >= 16 * CHUNK_ROWS) {
                    self.write(std::mem::take(&mut groups), &mut states[0], out)?;
                }
                if partials.is_empty() {
                    break;
                }
            }
            collected.iter().for_each(|change| keep(&mut states[1], change));
        }
        self.write(groups, &mut states[0], out)
    }

    #[inline]
    fn load<'a>(
        &mut self,
        number: usize,
        first: &Change<'a>,
        suffix: &'a [u8],
        partials: &[Change],
        stored: &mut Reader,
    ) -> Result<Group<'a>, Failure> {
        if number.is_power_of_two() || number == 0 {
            self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize((2 * number).max(1)));
        }
        let mut merge = |mut saved: &[u8], times| {
            self.accumulators
                .iter_mut()
                .try_for_each(|accumulator| accumulator.merge(number, &mut saved, times))
                .ok_or(UNREADABLE)
        };
        let mut group = Group { key: first.key, suffix, expires: first.expires, was_stored: false, shown: None };
        if let Some((shown, saved)) = stored.get(first.key, suffix)?.map(framed_value) {
            merge(saved, 1)?;
            group.was_stored = true;
            group.shown = shown.map(|shown| self.old_results.len()..self.old_results.len() + shown.len());
            append(&mut self.old_results, shown.unwrap_or_default());
        }
        partials.iter().try_for_each(|partial| merge(&partial.suffix[suffix.len()..], partial.weight))?;
        Ok(group)
    }

    fn write(&mut self, groups: Vec<Group>, state: &mut Keyed, out: &mut Collector) -> Result<(), Failure> {
        let mut failures = Vec::new();
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(groups.len()));
        let accumulated = self
            .accumulators
            .iter_mut()
            .map(|accumulator| accumulator.evaluate(&mut failures))
            .collect::<Result<Vec<_>, _>>()?;
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.report(&self.origin, out));
        let collected =
            self.collected.iter_mut().map(|call| call.finish(&mut failures)).collect::<Result<Vec<_>, _>>()?;
        let mut columns = unread(self.shape.spec.keys, groups.len());
        columns.extend(self.shape.sources.iter().map(|source| match *source {
            Source::Accumulator(number) => accumulated[number].clone(),
            Source::Values(number) => collected[number].clone(),
        }));
        self.results.encode_into(&columns, groups.len(), &[], &mut self.new_results)?;
        failures.sort();
        let row_counts = accumulated[0].as_primitive::<Int64Type>().values();

        for (number, group) in groups.iter().enumerate() {
            let exists = row_counts[number] != 0 || self.shape.spec.keys == 0;
            let failure = failures
                .binary_search_by_key(&number, |(group, _)| *group)
                .ok()
                .filter(|_| exists)
                .map(|found| &failures[found].1);
            let (old, new) = (
                group.shown.clone().map(|shown| &self.old_results[shown]),
                (exists && failure.is_none()).then(|| self.new_results.row(number)),
            );
            // A group that is only ever added to, and has no results, has nothing new to store.
            let is_settled = group.was_stored && self.shape.spec.append_only && self.shape.spec.calls.is_empty();
            if (exists || group.was_stored) && !is_settled && state.outlives_txid(group.expires) {
                let value = frame_value(&mut self.value, new);
                self.accumulators.iter().for_each(|accumulator| accumulator.save(number, value));
                state.write(&Entry {
                    key: group.key,
                    suffix: group.suffix,
                    value: if exists { Value::Put(value) } else { Value::Delete },
                    expires: group.expires,
                });
                if exists && group.was_stored {
                    state.note_replaced();
                }
            }
            if out.is_heard()
                && (self.shape.spec.emits_touched || !old.zip(new).is_some_and(|(old, new)| equal(old, new)))
            {
                old.into_iter().for_each(|old| self.output.push([group.key.bytes, group.suffix, old], -1));
                new.into_iter().for_each(|new| self.output.push([group.key.bytes, group.suffix, new], 1));
            }
            if let Some(reason) = failure.filter(|_| old.is_some() || !group.was_stored) {
                let mut keys = Decoder::new(&self.shape.types, [&self.key_codecs[0], &self.key_codecs[1]]);
                keys.push([group.key.bytes, group.suffix]);
                reject(&Batch::new(keys.finish()?, 1), 0, &self.origin, reason, out);
            }
        }
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(0));
        self.old_results.clear();
        self.output.flush_if_full(out)
    }
}

impl Bolt for Merge {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive_as(
            input,
            u8::from(input >= self.merger.shape.inputs.len()),
            &batch,
            &out.transaction().workspace,
        )
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.inbox.expire(states);
        let mut readers = [states[0].reader()?, states[1].reader()?];
        // Without keys there is a row before any input.
        let (only_key, transaction) = (Key::new(&[]), out.transaction());
        let had_batch = |spouts: &Vec<NodeId>| {
            spouts.iter().any(|&spout| transaction.spout(spout).is_some_and(|spout| spout.had_input))
        };
        if self.merger.shape.spec.keys == 0
            && self.inbox.changes.is_empty()
            && out.owns(only_key.hash)
            && self.batches_of.as_ref().is_none_or(had_batch)
            && readers[0].get(only_key, &[])?.is_none()
        {
            let mut nothing = Vec::new();
            for accumulator in &mut self.merger.accumulators {
                accumulator.resize(1);
                accumulator.save(0, &mut nothing);
            }
            self.inbox.changes.push(&Change { key: only_key, suffix: &nothing, weight: 1, expires: NEVER, input: 0 });
        }
        self.inbox.changes.drain(&mut |changes| self.merger.apply(changes, &mut readers, states, out))?;
        self.merger.output.flush(out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
