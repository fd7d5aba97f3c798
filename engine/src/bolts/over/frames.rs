use std::ops::Range;

use tine_planner::plan::{Frame, FrameUnit};
use tine_runtime::Batch;

/// One version of some segments, in order.
pub struct Rows {
    pub batch: Batch,
    pub partitions: Vec<Partition>,
    /// Equal for rows that are equal in order.
    pub peers: Vec<u32>,
    /// The order column, flipped if need be so that it ascends.
    pub steps: Vec<Option<i64>>,
}

pub struct Partition {
    pub rows: Range<usize>,
    /// How many of its rows come before the segment.
    pub rows_before: u64,
}

/// Where a row stands in its partition.
pub struct Place<'a> {
    pub row: usize,
    pub partition: &'a Partition,
    /// The partition's runs of peers, and which of them the row is in.
    pub runs: &'a [Range<usize>],
    pub run: usize,
}

impl Rows {
    pub fn map<T>(&self, mut each: impl FnMut(&Place) -> T) -> Vec<T> {
        let (mut results, mut runs) = (Vec::with_capacity(self.batch.len), Vec::new());
        for partition in &self.partitions {
            let mut start = partition.rows.start;
            runs.clear();
            for peers in self.peers[partition.rows.clone()].chunk_by(|a, b| a == b) {
                runs.push(start..start + peers.len());
                start += peers.len();
            }
            for (run, rows) in runs.iter().enumerate() {
                results.extend(rows.clone().map(|row| each(&Place { row, partition, runs: &runs, run })));
            }
        }
        results
    }

    /// Each row's frame. Within a partition neither end ever moves back.
    pub fn frames(&self, frame: &Frame) -> Vec<Range<usize>> {
        self.map(|place| {
            let all = &place.partition.rows;
            let start = frame.start.map_or(all.start, |distance| self.boundary(place, frame.unit, distance));
            start..frame.end.map_or(all.end, |distance| self.boundary_after(place, frame.unit, distance)).max(start)
        })
    }

    fn boundary_after(&self, place: &Place, unit: FrameUnit, distance: i64) -> usize {
        match (unit, self.steps[place.row]) {
            (FrameUnit::Values, None) => place.runs[place.run].end,
            _ => self.boundary(place, unit, distance + 1),
        }
    }

    /// The first row that is at least `distance` after this one.
    fn boundary(&self, place: &Place, unit: FrameUnit, distance: i64) -> usize {
        let (all, runs) = (&place.partition.rows, place.runs);
        let run = match (unit, self.steps[place.row]) {
            (FrameUnit::Rows, _) => {
                return place.row.saturating_add_signed(distance as isize).clamp(all.start, all.end);
            }
            (FrameUnit::Peers, _) => place.run.saturating_add_signed(distance as isize),
            // A null is at no distance from any value: its frame is its peers.
            (FrameUnit::Values, None) => place.run,
            (FrameUnit::Values, Some(own)) => runs.partition_point(|run| match self.steps[run.start] {
                Some(step) => i128::from(step) < i128::from(own) + i128::from(distance),
                None => run.start < place.row,
            }),
        };
        runs.get(run).map_or(all.end, |run| run.start)
    }
}
