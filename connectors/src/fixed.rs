//! Trident's FixedBatchSpout: given rows, one batch in each txid.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tine_runtime::{Backlog, Cut, Failure, Next, Positions, Spout, Waker};
use xxhash_rust::xxh3::xxh3_64;

use crate::format::{Chunk, Format, Layout, Origin, Plan, Segment, Sequence, count_lines};
use crate::options::Options;
use crate::position::{self, Tag};
use crate::{Error, SpecError};

const KEY: &[u8] = b"rows";

#[derive(Debug)]
pub struct FixedOptions {
    rows: Vec<u8>,
    layout: Layout,
    /// Each record's bytes and line.
    records: Vec<(Range<usize>, u64)>,
    batch_size: usize,
    pub cycle: bool,
}

impl FixedOptions {
    pub fn new(options: &Options, format: &Format) -> Result<Self, SpecError> {
        let rows = options.required("rows", "the cow jumped over the moon")?.as_bytes();
        let found = format.preamble(rows, true).map_err(|reason| options.error("rows", format!("rows: {reason}")))?;
        let (mut start, layout) = found.unwrap_or((rows.len(), Layout::Lines));
        let (mut records, mut line) = (Vec::new(), 1 + count_lines(&rows[..start]));
        while start < rows.len() {
            let end = layout.record_end(rows, start);
            if format.keeps_blank_lines() || !rows[start..end].trim_ascii().is_empty() {
                records.push((start..end, line));
            }
            (start, line) = (end, line + count_lines(&rows[start..end]));
        }
        let batch_size = options.positive("batch_size")?;
        let cycle = options.flag("cycle")?.unwrap_or(false);
        if cycle && records.is_empty() {
            return Err(options.error("cycle", "there are no rows to cycle through"));
        }
        Ok(Self { rows: rows.into(), layout, records, batch_size: batch_size.unwrap_or(usize::MAX), cycle })
    }

    /// Covers every record that has been handed out by then. A last line end may come and go.
    fn hash(&self, place: Place) -> Option<u64> {
        let count = if place.laps > 0 { self.records.len() } else { place.records };
        let (last, _) = self.records.get(count.checked_sub(1)?)?;
        Some(xxh3_64(self.rows[..last.end].trim_ascii_end()))
    }

    fn stored_place(&self, positions: &Positions) -> Result<Option<Place>, Error> {
        let Some(bytes) = positions.get(KEY) else {
            return if positions.is_empty() { Ok(Some(Place::default())) } else { Err(Error::Positions) };
        };
        let (place, hash): (Place, Option<u64>) = position::decode(Tag::Fixed, bytes)?;
        Ok((self.hash(place) == hash).then_some(place))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Place {
    /// How often it has gone back to the first record.
    laps: u64,
    records: usize,
}

pub fn open(options: Arc<FixedOptions>, plan: Arc<Plan>, positions: &Positions) -> Result<Box<dyn Spout>, Error> {
    let place = options.stored_place(positions)?.ok_or_else(|| Error::Edited("option 'rows'".into()))?;
    let end = (!options.cycle).then_some(Place { laps: place.laps, records: options.records.len() });
    Ok(Box::new(FixedSpout { place, ..FixedSpout::new(options, plan, end) }))
}

pub fn replay(options: Arc<FixedOptions>, plan: Arc<Plan>, positions: &Positions) -> Result<Box<dyn Spout>, Error> {
    let end = options.stored_place(positions)?.ok_or_else(|| Error::HistoryGone("option 'rows' has changed".into()))?;
    Ok(Box::new(FixedSpout { is_replay: true, ..FixedSpout::new(options, plan, Some(end)) }))
}

struct FixedSpout {
    options: Arc<FixedOptions>,
    plan: Arc<Plan>,
    sequence: Sequence,
    place: Place,
    end: Option<Place>,
    is_replay: bool,
    /// The open txid has had its batch.
    is_full: bool,
    read_bytes: u64,
}

impl FixedSpout {
    fn new(options: Arc<FixedOptions>, plan: Arc<Plan>, end: Option<Place>) -> Self {
        let (sequence, place) = Default::default();
        Self { options, plan, sequence, place, end, is_replay: false, is_full: false, read_bytes: 0 }
    }

    fn has_ended(&self) -> bool {
        Some(self.place) == self.end
    }
}

impl Spout for FixedSpout {
    fn next_split(&mut self, _waker: &Waker) -> Result<Next, Failure> {
        if self.has_ended() {
            return Ok(Next::Ended);
        }
        if std::mem::replace(&mut self.is_full, true) {
            return Ok(Next::Full);
        }
        let FixedOptions { rows, layout, records, batch_size, .. } = &*self.options;
        if self.place.records == records.len() {
            self.place = Place { laps: self.place.laps + 1, records: 0 };
        }
        let lap_end = self.end.filter(|end| end.laps == self.place.laps).map_or(records.len(), |end| end.records);
        let end = lap_end.min(self.place.records.saturating_add(*batch_size));
        let ((first, first_line), (last, _)) = (&records[self.place.records], &records[end - 1]);
        let bytes = rows[first.start..last.end].to_vec();
        let (origin, layout) = (Origin::unnamed("rows"), Ok(layout.clone()));
        let segments = vec![Segment { origin, range: 0..bytes.len(), first_line: *first_line, layout }];
        self.place.records = end;
        self.read_bytes += bytes.len() as u64;
        Ok(Next::Split(self.plan.split(vec![Chunk { bytes, segments }], &mut self.sequence)))
    }

    fn cut(&mut self, _txid: u64) -> Result<Cut, Failure> {
        let mut cut = Cut { holding: if self.has_ended() { vec![] } else { vec![0] }, ..Cut::default() };
        if std::mem::take(&mut self.is_full) && !self.is_replay {
            let entry = (self.place, self.options.hash(self.place));
            cut.positions.insert(KEY.into(), Some(position::encode(Tag::Fixed, &entry)));
        }
        Ok(cut)
    }

    fn ack(&mut self, _txid: u64) {}

    fn is_finite(&self) -> bool {
        self.end.is_some()
    }

    fn backlog(&self) -> Backlog {
        Backlog { read_bytes: self.read_bytes, total_bytes: self.has_ended().then_some(self.read_bytes) }
    }
}
