//! How far from a changed row a partition must be read.

use tine_planner::plan::{Frame, FrameUnit, Rank, WindowCall};
use tine_state::{Change, Reader, Result};

use crate::bolts::aggregate::accumulates;
use crate::row::Codec;

/// The distances count both ways: a change alters the rows whose frames hold it, and those need their whole frames.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    rows: u64,
    values: i64,
    pub uses_values: bool,
    /// Some function runs from the start of the partition, and can resume from its totals.
    running: bool,
    whole: bool,
}

/// Decides, row by row, where a segment ends.
pub struct End {
    /// Rows are in while their suffix is at most this, or their order is at most `last_order`.
    last_change: Vec<u8>,
    last_order: Option<Vec<u8>>,
    more_rows: u64,
}

impl End {
    pub fn admits(&mut self, suffix: &[u8], order: &Codec) -> bool {
        let is_within = suffix <= self.last_change.as_slice()
            || self.last_order.as_ref().is_some_and(|last| order.prefix(suffix) <= last.as_slice());
        is_within || self.more_rows.checked_sub(1).inspect(|left| self.more_rows = *left).is_some()
    }
}

/// Whether an aggregate over this frame is a total from the start of the partition.
pub fn is_running(frame: &Frame) -> bool {
    frame.start.is_none() && frame.end == Some(0) && frame.unit != FrameUnit::Values
}

impl Reach {
    pub fn of(calls: &[WindowCall]) -> Self {
        let mut reach = Self::default();
        for call in calls {
            match call {
                WindowCall::Rank(Rank::RowNumber | Rank::Gapped) => reach.running = true,
                WindowCall::Shift { offset, skips_nulls: false, .. } => {
                    reach.rows = reach.rows.max(offset.unsigned_abs())
                }
                WindowCall::Aggregate { call, frame } if is_running(frame) && accumulates(call, false) => {
                    reach.running = true
                }
                WindowCall::Aggregate { frame, .. } | WindowCall::Nth { frame, .. } => {
                    reach.uses_values |= frame.unit == FrameUnit::Values;
                    match (frame.unit, frame.start.zip(frame.end).map(|(start, end)| (-start).max(0) + end.max(0))) {
                        (FrameUnit::Rows, Some(span)) => reach.rows = reach.rows.max(span as u64),
                        (FrameUnit::Values, Some(span)) => reach.values = reach.values.max(span),
                        _ => reach.whole = true,
                    }
                }
                _ => reach.whole = true,
            }
        }
        reach
    }

    pub fn is_running(&self) -> bool {
        self.running && !self.whole
    }

    /// The suffix at which the segment around a key's changes starts, and its end.
    pub fn bounds(
        &self,
        changes: &[Change],
        order: &Codec,
        descending: bool,
        stored: &mut Reader,
    ) -> Result<(Vec<u8>, End)> {
        let (first, last) = (&changes[0], &changes[changes.len() - 1]);
        let mut end = End {
            last_change: last.suffix.to_vec(),
            last_order: None,
            more_rows: if self.running { u64::MAX } else { self.rows },
        };
        let mut from = if self.running { order.prefix(first.suffix) } else { first.suffix }.to_vec();
        let values = self.uses_values.then(|| order.first_number(first.suffix).zip(order.first_number(last.suffix)));
        if self.whole || values == Some(None) {
            return Ok((Vec::new(), End { more_rows: u64::MAX, ..end }));
        }
        if let Some((first, last)) = values.flatten() {
            let forward = if descending { -self.values } else { self.values };
            from = order.number_prefix(first.saturating_sub(forward));
            end.last_order = Some(order.number_prefix(last.saturating_add(forward)));
        }
        for _ in 0..self.rows {
            let Some((earlier, _)) = stored.before(first.key, &from)? else { break };
            from = earlier;
        }
        Ok((from, end))
    }
}
