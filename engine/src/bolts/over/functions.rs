//! Computes one window function for every row of some segments.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, UInt32Array, UInt64Array};
use arrow::compute::{kernels::zip::zip, take};
use arrow::datatypes::DataType;
use tine_planner::plan::{Call, Frame, Function, Rank, WindowCall};
use tine_runtime::{Batch, Failure};

use super::frames::{Place, Rows};
use super::reach::is_running;
use crate::bolts::aggregate::{Accumulator, Collected, Failures, accumulates, accumulator, picked};
use crate::evaluate::conform;
use crate::row::Encoded;

const UNREADABLE: &str = "a stored window total cannot be decoded";

pub struct WindowFunction {
    call: WindowCall,
    result: DataType,
    method: Method,
}

enum Method {
    Positional,
    /// With what comes before each segment, if it resumes from totals.
    Accumulated(Box<dyn Accumulator>, Option<Encoded>),
    Collected(Box<Collected>),
}

impl WindowFunction {
    pub fn new(call: &WindowCall, inputs: &[DataType], result: &DataType, resumes: bool) -> Result<Self, Failure> {
        let method = match call {
            WindowCall::Aggregate { call, frame } if accumulates(call, false) => Method::Accumulated(
                accumulator(call, inputs, result)?,
                (resumes && is_running(frame)).then(Encoded::default),
            ),
            WindowCall::Aggregate { call, .. } => Method::Collected(Box::new(Collected::new(call, inputs, result)?)),
            _ => Method::Positional,
        };
        Ok(Self { call: call.clone(), result: result.clone(), method })
    }

    /// Reads its part of each partition's `stored` totals, and appends its part of the `updated` ones.
    pub fn carry_totals(
        &mut self,
        versions: &[Rows; 2],
        stored: &mut [&[u8]],
        updated: &mut [Vec<u8>],
    ) -> Result<(), Failure> {
        let Method::Accumulated(totals, Some(before)) = &mut self.method else { return Ok(()) };
        totals.resize(0);
        totals.resize(stored.len());
        for (segment, stored) in stored.iter_mut().enumerate().filter(|(_, stored)| !stored.is_empty()) {
            totals.merge(segment, stored, 1).ok_or(UNREADABLE)?;
        }
        let add = |totals: &mut Box<dyn Accumulator>, rows: &Rows, weight: i64| {
            let segments: Vec<u32> = rows
                .partitions
                .iter()
                .zip(0..)
                .flat_map(|(partition, segment)| partition.rows.clone().map(move |_| segment))
                .collect();
            totals.update(&segments, &Batch::weighted(rows.batch.columns.clone(), vec![weight; rows.batch.len]))
        };
        add(totals, &versions[0], -1)?;
        before.clear();
        for segment in 0..stored.len() {
            totals.save(segment, &mut before.bytes);
            before.end_row();
        }
        add(totals, &versions[1], 1)?;
        updated.iter_mut().enumerate().for_each(|(segment, updated)| totals.save(segment, updated));
        Ok(())
    }

    pub fn evaluate(&mut self, rows: &Rows, failures: &mut Failures) -> Result<ArrayRef, Failure> {
        let values = match (&self.call, &mut self.method) {
            (WindowCall::Aggregate { frame, .. }, Method::Accumulated(sums, before)) => {
                slide(&mut **sums, before.as_ref(), rows, frame, failures)?
            }
            (WindowCall::Aggregate { call, frame }, Method::Collected(collected)) => {
                collect(collected, call, rows, frame, failures)?
            }
            (call, _) => positional(call, rows)?,
        };
        Ok(conform(values, &self.result)?)
    }
}

/// Each row's result is the one before it, plus the rows that enter its frame, less those that leave.
fn slide(
    sums: &mut dyn Accumulator,
    before: Option<&Encoded>,
    rows: &Rows,
    frame: &Frame,
    failures: &mut Failures,
) -> Result<ArrayRef, Failure> {
    let frames = rows.frames(frame);
    let (mut groups, mut members, mut weights) = (Vec::new(), Vec::new(), Vec::new());
    for partition in &rows.partitions {
        let mut previous = partition.rows.start..partition.rows.start;
        for row in partition.rows.clone() {
            let frame = frames[row].clone();
            for (member, weight) in
                (previous.end..frame.end).map(|row| (row, 1)).chain((previous.start..frame.start).map(|row| (row, -1)))
            {
                groups.push(row as u32);
                members.push(member as u32);
                weights.push(weight);
            }
            previous = frame;
        }
    }
    sums.resize(0);
    sums.resize(rows.batch.len);
    sums.update(&groups, &Batch::weighted(rows.batch.take(&members.into())?.columns, weights))?;
    let mut carried = Vec::new();
    for (segment, partition) in rows.partitions.iter().enumerate() {
        before.map_or(&[][..], |before| before.row(segment)).clone_into(&mut carried);
        for row in partition.rows.clone() {
            if !carried.is_empty() {
                sums.merge(row, &mut carried.as_slice(), 1).ok_or(UNREADABLE)?;
            }
            carried.clear();
            sums.save(row, &mut carried);
        }
    }
    sums.evaluate(failures)
}

/// The rows that `keep` picks, and each frame as a range of them.
fn among(
    keep: Option<arrow::buffer::NullBuffer>,
    len: usize,
    frames: Vec<Range<usize>>,
) -> (Vec<u32>, Vec<Range<usize>>) {
    let Some(keep) = keep else { return ((0..len as u32).collect(), frames) };
    let kept: Vec<u32> = keep.valid_indices().map(|row| row as u32).collect();
    let place = |row: usize| kept.partition_point(|&kept| (kept as usize) < row);
    let frames = frames.iter().map(|frame| place(frame.start)..place(frame.end)).collect();
    (kept, frames)
}

fn collect(
    collected: &Collected,
    call: &Call,
    rows: &Rows,
    frame: &Frame,
    failures: &mut Failures,
) -> Result<ArrayRef, Failure> {
    let (kept, mut frames) = among(picked(call, &rows.batch), rows.batch.len, rows.frames(frame));
    let values = rows.batch.take(&kept.into())?;
    if matches!(call.function, Function::First { .. }) {
        // The candidates for the least of this frame or a later one, in ascending order.
        let (encoded, mut candidates, mut entered) =
            (collected.codec.encode(&values.columns, values.len)?, VecDeque::new(), 0);
        for frame in &mut frames {
            for row in entered..frame.end {
                while candidates.back().is_some_and(|&last| encoded.row(last) >= encoded.row(row)) {
                    candidates.pop_back();
                }
                candidates.push_back(row);
            }
            entered = entered.max(frame.end);
            while candidates.front().is_some_and(|&first| first < frame.start) {
                candidates.pop_front();
            }
            *frame = candidates.front().map_or(0..0, |&least| least..least + 1);
        }
    }
    collected.evaluate(&values, &frames, failures)
}

fn positional(call: &WindowCall, rows: &Rows) -> Result<ArrayRef, Failure> {
    let whole =
        |each: &dyn Fn(&Place) -> usize| Arc::new(UInt64Array::from(rows.map(|place| each(place) as u64))) as ArrayRef;
    let share = |each: &dyn Fn(&Place) -> (usize, usize)| {
        Arc::new(Float64Array::from(
            rows.map(|place| Some(each(place)).map_or(0.0, |(part, of)| part as f64 / of.max(1) as f64)),
        )) as ArrayRef
    };
    let number = |place: &Place, row: usize| row - place.partition.rows.start + place.partition.rows_before as usize;
    let nth = |value: usize, skips_nulls: bool, frames, nth: i64| {
        let (kept, frames) =
            among(rows.batch.columns[value].logical_nulls().filter(|_| skips_nulls), rows.batch.len, frames);
        let pick = |mut frame: Range<usize>| {
            if nth < 0 { frame.nth_back((-1 - nth) as usize) } else { frame.nth((nth as usize).checked_sub(1)?) }
        };
        frames.into_iter().map(|frame| pick(frame).map(|place| kept[place])).collect::<UInt32Array>()
    };
    Ok(match *call {
        WindowCall::Rank(Rank::RowNumber) => whole(&|place| number(place, place.row) + 1),
        WindowCall::Rank(Rank::Gapped) => whole(&|place| number(place, place.runs[place.run].start) + 1),
        WindowCall::Rank(Rank::Dense) => whole(&|place| place.run + 1),
        WindowCall::PercentRank => {
            share(&|place| (number(place, place.runs[place.run].start), place.partition.rows.len() - 1))
        }
        WindowCall::CumeDist => share(&|place| (number(place, place.runs[place.run].end), place.partition.rows.len())),
        WindowCall::Ntile(tiles) => whole(&|place| {
            let (row, small, large_tiles) = (
                number(place, place.row),
                place.partition.rows.len() / tiles as usize,
                place.partition.rows.len() % tiles as usize,
            );
            1 + if row < large_tiles * (small + 1) { row / (small + 1) } else { (row - large_tiles) / small }
        }),
        WindowCall::Shift { value, offset: 0, .. } => rows.batch.columns[value].clone(),
        WindowCall::Shift { value, offset, default, skips_nulls } => {
            let others = rows.map(|place| {
                if offset < 0 { place.partition.rows.start..place.row } else { place.row + 1..place.partition.rows.end }
            });
            let places = nth(value, skips_nulls, others, offset);
            let is_found: BooleanArray = arrow::compute::is_not_null(&places)?;
            zip(&is_found, &take(&rows.batch.columns[value], &places, None)?, &rows.batch.columns[default])?
        }
        WindowCall::Nth { value, nth: place, frame, skips_nulls } => {
            take(&rows.batch.columns[value], &nth(value, skips_nulls, rows.frames(&frame), place), None)?
        }
        WindowCall::Aggregate { .. } => unreachable!("aggregates have another method"),
    })
}
