//! Watermarks travel as a stream of their own: one row a txid, sent to every worker.
//!
//! A bolt gets the txid's watermark before it finishes, so a watermark never overtakes the rows
//! that it releases, and lateness is judged by the one before.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::Int64Type;
use tine_planner::plan::Moment;
use tine_runtime::{Batch, Bolt, Collector, Failure, NodeId};
use tine_state::{Keyed, NEVER, StateId};

use super::keying::times;
use crate::evaluate::reject;
use crate::row::numbers;

/// The watermark once no input can follow.
pub const END_OF_TIME: i64 = NEVER - 1;

#[derive(Clone, Copy, Debug)]
pub struct Watermark {
    pub time: i64,
    /// From this reading of the clock on, it advances with the clock unless input comes.
    pub drifts_from_us: i64,
    /// Its source has nothing to say, and need not hold others back.
    pub is_idle: bool,
}

impl Default for Watermark {
    fn default() -> Self {
        Self { time: i64::MIN, drifts_from_us: NEVER, is_idle: false }
    }
}

fn numbers_batch(columns: &[Vec<i64>]) -> Batch {
    Batch::new(
        columns.iter().map(|values| Arc::new(Int64Array::from(values.clone())) as ArrayRef).collect(),
        columns[0].len(),
    )
}

impl Watermark {
    pub fn from_batch(batch: &Batch) -> Self {
        let field = |column: usize| batch.columns[column].as_primitive::<Int64Type>().value(0);
        Self { time: field(0), drifts_from_us: field(1), is_idle: field(2) != 0 }
    }

    /// Every worker computes the same watermark or none, and the first one speaks for all.
    fn send(self, out: &mut Collector) -> Result<(), Failure> {
        match out.is_first_worker() {
            true => out.emit(numbers_batch(&[vec![self.time], vec![self.drifts_from_us], vec![self.is_idle.into()]])),
            false => Ok(()),
        }
    }
}

/// Finds the greatest time of each partition among this worker's rows.
pub struct Greatest {
    by_partition: HashMap<i64, i64>,
    /// A time this far past the clock is taken for a mistake, and moves no watermark.
    future_max_us: i64,
    /// The spout to tell, if it may read its partitions in any order.
    steered: Option<NodeId>,
}

impl Greatest {
    pub fn new(future_max_us: i64, steered: Option<NodeId>) -> Self {
        Self { by_partition: HashMap::new(), future_max_us, steered }
    }
}

impl Bolt for Greatest {
    fn execute(&mut self, _: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        let limit = out.transaction().clock_us.saturating_add(self.future_max_us).min(END_OF_TIME - 1);
        let (times, mut start) = (times(&batch, Moment { column: 0, offset_us: 0 }), 0);
        for rows in numbers::narrow(&batch.columns[1]).chunk_by(|a, b| a == b) {
            let sane = times[start..start + rows.len()].iter().map(|&time| if time <= limit { time } else { i64::MIN });
            let greatest = self.by_partition.entry(rows[0]).or_insert(i64::MIN);
            *greatest = sane.fold(*greatest, i64::max);
            self.steered.into_iter().for_each(|spout| out.transaction().observe(spout, rows[0] as u64, *greatest));
            start += rows.len();
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let (partitions, times): (Vec<i64>, Vec<i64>) = self.by_partition.drain().unzip();
        out.emit(numbers_batch(&[times, partitions]))
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// What a source's watermark depends on besides its rows.
#[derive(Clone, Copy)]
pub struct SourceTiming {
    pub spout: NodeId,
    pub idle_timeout_us: i64,
    /// Nothing can follow the end of its input.
    pub ends_for_good: bool,
}

/// Makes the watermark from [`Greatest`]'s rows. Its states' horizons hold the watermark and the greatest time.
pub struct Advance {
    timing: Option<SourceTiming>,
    by_partition: HashMap<i64, i64>,
    greatest: i64,
    /// When input last came, and where that left the watermark.
    last_input: Option<(i64, i64)>,
}

impl Advance {
    pub fn new(timing: Option<SourceTiming>) -> Self {
        Self { timing, by_partition: HashMap::new(), greatest: i64::MIN, last_input: None }
    }
}

impl Bolt for Advance {
    fn execute(&mut self, _: usize, batch: Batch, _: &mut Collector) -> Result<(), Failure> {
        for (&time, &partition) in numbers::narrow(&batch.columns[0]).iter().zip(&numbers::narrow(&batch.columns[1])) {
            let greatest = self.by_partition.entry(partition).or_insert(time);
            *greatest = time.max(*greatest);
            self.greatest = time.max(self.greatest);
        }
        self.last_input = None;
        Ok(())
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        if !out.is_first_worker() {
            return Ok(());
        }
        let (previous, greatest) = (states[0].horizon(), states[1].horizon().max(self.greatest));
        let (clock, mut mark) =
            (out.transaction().clock_us, Watermark { time: previous.max(greatest), ..Watermark::default() });
        if let Some((timing, spout)) =
            self.timing.and_then(|timing| Some((timing, out.transaction().spout(timing.spout)?)))
        {
            let held = spout
                .holding
                .iter()
                .map(|&partition| self.by_partition.get(&(partition as i64)).copied().unwrap_or(i64::MIN));
            mark.time = previous.max(held.min().filter(|_| !spout.ended).unwrap_or(greatest));
            let (quiet_since, quiet_at) = *self.last_input.get_or_insert((clock, mark.time));
            let idle_from = quiet_since.saturating_add(timing.idle_timeout_us);
            let is_quiet = clock >= idle_from && spout.holding.is_empty();
            mark.is_idle = spout.ended || (is_quiet && greatest == i64::MIN);
            if spout.ended && timing.ends_for_good {
                mark.time = END_OF_TIME;
            } else if !spout.ended && greatest > i64::MIN {
                mark.drifts_from_us = idle_from.max(clock);
                mark.time = mark.time.max(if is_quiet {
                    quiet_at.max(greatest).saturating_add(clock - idle_from).min(END_OF_TIME)
                } else {
                    i64::MIN
                });
            } else if !spout.ended && clock < idle_from {
                out.wake_at(idle_from);
            }
        }
        states[0].expire_through(mark.time);
        states[1].expire_through(greatest);
        mark.send(out)
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// The clock as a watermark. It jumps to the end when all of these spouts, if there are any, have ended.
pub struct Clock(pub Vec<NodeId>);

impl Bolt for Clock {
    fn execute(&mut self, _: usize, _: Batch, _: &mut Collector) -> Result<(), Failure> {
        Ok(())
    }

    fn finish(&mut self, _: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let transaction = out.transaction();
        let has_ended =
            !self.0.is_empty() && self.0.iter().all(|&spout| transaction.spout(spout).is_some_and(|spout| spout.ended));
        let clock = transaction.clock_us;
        Watermark { time: if has_ended { END_OF_TIME } else { clock }, drifts_from_us: clock, is_idle: false }.send(out)
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// The earliest of several watermarks. Its state's horizon keeps it from falling when an idle one wakes.
pub struct Earliest {
    pub marks: Vec<Watermark>,
    pub skips_idle: bool,
}

impl Bolt for Earliest {
    fn execute(&mut self, input: usize, batch: Batch, _: &mut Collector) -> Result<(), Failure> {
        self.marks[input] = Watermark::from_batch(&batch);
        Ok(())
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let is_idle = self.marks.iter().all(|mark| mark.is_idle);
        let counts = |mark: &&Watermark| !(self.skips_idle && mark.is_idle && (!is_idle || mark.time == i64::MIN));
        let earliest = self.marks.iter().filter(counts).min_by_key(|mark| mark.time).copied().unwrap_or_default();
        let time = earliest.time.max(states[0].horizon());
        states[0].expire_through(time);
        Watermark { time, is_idle, ..earliest }.send(out)
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// Rejects rows that the previous txid's watermark had passed. Its state's horizon is that watermark.
pub struct DropLate {
    moment: Moment,
    state: StateId,
    origin: String,
    previous: Option<i64>,
    current: Watermark,
}

impl DropLate {
    pub fn new(moment: Moment, state: StateId, origin: String) -> Self {
        Self { moment, state, origin, previous: None, current: Watermark::default() }
    }
}

impl Bolt for DropLate {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        if input == 1 {
            self.current = Watermark::from_batch(&batch);
            return Ok(());
        }
        let watermark = *self.previous.get_or_insert_with(|| out.transaction().snapshot.horizon(self.state));
        let times = times(&batch, self.moment);
        if times.iter().all(|&time| time > watermark) {
            return out.emit(batch);
        }
        let reason = match arrow::temporal_conversions::timestamp_us_to_datetime(watermark) {
            Some(time) => format!("late: the watermark was already at {time}"),
            None => "late: the end of the input had closed every window".into(),
        };
        (0..batch.len)
            .filter(|&row| times[row] <= watermark)
            .for_each(|row| reject(&batch, row, &self.origin, &reason, out));
        out.emit(batch.filter(&times.iter().map(|&time| Some(time > watermark)).collect::<BooleanArray>())?)
    }

    fn finish(&mut self, states: &mut [Keyed], _: &mut Collector) -> Result<(), Failure> {
        self.previous = Some(states[0].horizon().max(self.current.time));
        states[0].expire_through(self.current.time);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        0
    }
}
