//! Window functions.
//!
//! For each changed partition it reads a *segment*: the changed rows, and as many around them as
//! the functions reach. It computes the functions over the segment before and after the txid, and
//! emits the difference. Rows at a segment's edge may lack part of their frames, but they lack it
//! in both versions, so they show no difference.
//!
//! Running counts and sums reach to the end of the partition, but not back to its start: what
//! comes before a segment is the partition's stored total, less the segment itself.

mod frames;
mod functions;
mod reach;

use std::ops::Range;

use arrow::array::UInt32Array;
use arrow::datatypes::DataType;
use tine_planner::plan::WindowCall;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Entry, Key, Keyed, Reader, Value, varint};

use super::CHUNK_ROWS;
use super::keying::{Inbox, RowFormat, keep};
use super::overlay::Overlay;
use crate::evaluate::reject;
use crate::row::{Codec, Decoder, Encoded};
use frames::{Partition, Rows};
use functions::WindowFunction;
use reach::Reach;

pub struct Over {
    inbox: Inbox,
    segments: Segments,
}

struct Segments {
    order: Codec,
    descending: bool,
    reach: Reach,
    functions: Vec<WindowFunction>,
    results: Codec,
    origin: String,
    overlay: Overlay,
    decoder: Decoder<2>,
    /// For each distinct row: its weight in both versions, its run of peers, and its place on the order's scale.
    weights: Vec<[i64; 2]>,
    peers: Vec<u32>,
    steps: Vec<Option<i64>>,
    last_order: Vec<u8>,
    /// For each segment: its rows and expiry, its key, and its partition's stored totals.
    spans: Vec<(Range<usize>, i64)>,
    keys: Encoded,
    totals: Encoded,
}

impl Over {
    /// The rows, and each partition's totals.
    pub const STATES: usize = 2;

    pub fn new(
        format: &RowFormat,
        descending: bool,
        calls: &[WindowCall],
        types: &[DataType],
        origin: String,
    ) -> Result<Self, Failure> {
        let results = &types[format.types.len()..];
        let reach = Reach::of(calls);
        let functions = calls
            .iter()
            .zip(results)
            .map(|(call, of)| WindowFunction::new(call, &format.types, of, reach.is_running()));
        let segments = Segments {
            order: format.order.clone(),
            descending,
            functions: functions.collect::<Result<_, _>>()?,
            reach,
            results: Codec::new(results, 0..results.len())?,
            origin,
            overlay: Overlay::default(),
            decoder: format.decoder(&format.types),
            weights: Vec::new(),
            peers: Vec::new(),
            steps: Vec::new(),
            last_order: Vec::new(),
            spans: Vec::new(),
            keys: Encoded::default(),
            totals: Encoded::default(),
        };
        Ok(Self { inbox: Inbox::new(1), segments })
    }
}

impl Segments {
    fn load(&mut self, changes: &[Change], [stored, totals]: &mut [Reader; 2]) -> Result<(), Failure> {
        let (key, start) = (changes[0].key, self.weights.len());
        let (from, mut end) = self.reach.bounds(changes, &self.order, self.descending, stored)?;
        let mut rows = self.overlay.rows(stored, key, &from, changes)?;
        while let Some(row) = rows.next()?.filter(|row| end.admits(row.suffix, &self.order)) {
            let order = self.order.prefix(row.suffix);
            let is_new_peer = self.weights.len() == start || order != self.last_order;
            order.clone_into(&mut self.last_order);
            self.peers.push(self.peers.last().map_or(0, |last| last + u32::from(is_new_peer)));
            self.steps.push(
                self.reach
                    .uses_values
                    .then(|| self.order.first_number(order))
                    .flatten()
                    .map(|value| value ^ -i64::from(self.descending)),
            );
            self.weights.push([row.old, row.new]);
            self.decoder.push([key.bytes, row.suffix]);
        }
        self.spans.push((start..self.weights.len(), changes[0].expires));
        self.keys.push(key.bytes);
        self.totals.push(if self.reach.is_running() { totals.get(key, &[])?.unwrap_or_default() } else { &[] });
        Ok(())
    }

    /// One version's rows, each as many times as its weight.
    fn version(&self, distinct: &Batch, version: usize) -> Result<Rows, Failure> {
        let (mut origins, mut partitions) = (Vec::new(), Vec::new());
        for (rows, _) in &self.spans {
            let start = origins.len();
            rows.clone().for_each(|row| {
                origins.extend(std::iter::repeat_n(row as u32, self.weights[row][version].max(0) as usize))
            });
            partitions.push(Partition { rows: start..origins.len(), rows_before: 0 });
        }
        let (peers, steps) = origins.iter().map(|&row| (self.peers[row as usize], self.steps[row as usize])).unzip();
        Ok(Rows { batch: distinct.take(&origins.into())?, partitions, peers, steps })
    }

    fn flush(&mut self, totals: &mut Keyed, out: &mut Collector) -> Result<(), Failure> {
        if self.spans.is_empty() {
            return Ok(());
        }
        let distinct = Batch::new(self.decoder.finish()?, self.weights.len());
        let mut versions = [self.version(&distinct, 0)?, self.version(&distinct, 1)?];
        if self.reach.is_running() {
            self.carry_totals(&mut versions, totals)?;
        }
        let (mut outputs, mut encoded, mut failures) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
        for (rows, failures) in versions.iter().zip(&mut failures) {
            let results = self
                .functions
                .iter_mut()
                .map(|function| function.evaluate(rows, failures))
                .collect::<Result<Vec<_>, _>>()?;
            encoded.push(self.results.encode(&results, rows.batch.len)?);
            outputs.push(rows.batch.with_columns([rows.batch.columns.clone(), results].concat()));
            failures.sort();
        }
        let failure = |version: usize, row: usize| {
            failures[version].binary_search_by_key(&row, |(row, _)| *row).ok().map(|found| &failures[version][found].1)
        };
        let (mut next, mut changed): ([usize; 2], [Vec<u32>; 2]) = Default::default();
        for weights in &self.weights {
            for copy in 0..weights[0].max(weights[1]) {
                let places = [0, 1].map(|version| (copy < weights[version]).then_some(next[version] + copy as usize));
                let shown = [0, 1].map(|version| {
                    places[version].filter(|&row| failure(version, row).is_none()).map(|row| encoded[version].row(row))
                });
                if shown[0] != shown[1] {
                    (0..2).for_each(|version| {
                        changed[version].extend(shown[version].and(places[version]).map(|row| row as u32))
                    });
                }
                if let Some((row, reason)) = places[1]
                    .and_then(|row| Some((row, failure(1, row)?)))
                    .filter(|_| shown[0].is_some() || places[0].is_none())
                {
                    reject(&versions[1].batch, row, &self.origin, reason, out);
                }
            }
            next = [0, 1].map(|version| next[version] + weights[version].max(0) as usize);
        }
        for ((output, rows), weight) in outputs.iter().zip(changed).zip([-1, 1]) {
            for rows in rows.chunks(CHUNK_ROWS) {
                out.emit(Batch::weighted(
                    output.take(&UInt32Array::from(rows.to_vec()))?.columns,
                    vec![weight; rows.len()],
                ))?;
            }
        }
        (self.weights, self.peers, self.steps, self.spans, self.keys, self.totals) = Default::default();
        Ok(())
    }

    /// Works out what comes before each segment, and stores the partitions' new totals.
    fn carry_totals(&mut self, versions: &mut [Rows; 2], state: &mut Keyed) -> Result<(), Failure> {
        let mut stored: Vec<&[u8]> = self.totals.iter().collect();
        let mut updated = vec![Vec::new(); stored.len()];
        for (segment, (stored, updated)) in stored.iter_mut().zip(&mut updated).enumerate() {
            let before =
                varint::read(stored).unwrap_or(0).saturating_sub(versions[0].partitions[segment].rows.len() as u64);
            versions.iter_mut().for_each(|rows| rows.partitions[segment].rows_before = before);
            varint::write(updated, before + versions[1].partitions[segment].rows.len() as u64);
        }
        self.functions
            .iter_mut()
            .try_for_each(|function| function.carry_totals(versions, &mut stored, &mut updated))?;
        for (segment, (totals, (_, expires))) in updated
            .iter()
            .zip(&self.spans)
            .enumerate()
            .filter(|(_, (_, (_, expires)))| state.outlives_txid(*expires))
            .collect::<Vec<_>>()
        {
            let value = if totals[0] == 0 { Value::Delete } else { Value::Put(totals) };
            state.write(&Entry { key: Key::new(self.keys.row(segment)), suffix: &[], value, expires: *expires });
            if !self.totals.row(segment).is_empty() {
                state.note_replaced();
            }
        }
        Ok(())
    }
}

impl Bolt for Over {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.inbox.expire(states);
        let (mut readers, segments) = ([states[0].reader()?, states[1].reader()?], &mut self.segments);
        self.inbox.drain(|changes| {
            segments.load(changes, &mut readers)?;
            changes.iter().for_each(|change| keep(&mut states[0], change));
            if segments.weights.len() >= CHUNK_ROWS { segments.flush(&mut states[1], out) } else { Ok(()) }
        })?;
        segments.flush(&mut states[1], out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
