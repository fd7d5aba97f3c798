//! Which runs to merge, and the merge itself.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::run::{NamedFile, Run, Summary};
use crate::snapshot::{State, Stored};
use crate::store::Shelf;
use crate::{Peers, Reader, Result, Value};

/// A layer is rewritten once the newer ones together are this many times its size.
const GROWTH_PER_MERGE: u64 = 7;
/// Past this many layers the newest are merged whatever their sizes, to keep reads cheap.
const LAYERS_WANTED: usize = 24;
/// Past this many, commits wait for compaction, which slows the sources.
pub(crate) const LAYERS_MAX: usize = 48;
/// A merge this small costs less than a sync, so it rides along with the commit that caused it.
const INLINE_BYTES_MAX: u64 = 128 << 10;
/// A larger merge is shared among the processes of a cluster.
const UNSHARED_BYTES_MAX: u64 = 1 << 20;
/// Syncing as a merge goes keeps a commit's own sync from queueing behind all of its output.
const UNSYNCED_BYTES_MAX: usize = 16 << 20;

/// Consecutive layers of one state, to be replaced by one layer.
pub(crate) struct Merge {
    pub inputs: Vec<Stored>,
    pub horizon: i64,
    /// With nothing older left, deletions have nothing to hide.
    pub reaches_oldest: bool,
    /// At least half of the input is garbage.
    pub reclaims: bool,
}

fn total(runs: &[Stored], field: impl Fn(&Summary) -> u64) -> u64 {
    runs.iter().map(|stored| field(&stored.run.summary)).sum()
}

/// The dead entries of a run, taking expiry times to be spread evenly.
fn garbage(summary: &Summary, horizon: i64) -> u64 {
    let passed = horizon as f64 - summary.first_expiry as f64;
    let span = summary.last_expiry as f64 - summary.first_expiry as f64;
    let expired = if passed > 0.0 { (passed / span).min(1.0) } else { 0.0 };
    summary.garbage + (summary.entries as f64 * expired) as u64
}

impl Merge {
    /// The merge that `state` needs among its layers above `busy_rank`, if any.
    pub fn needed(state: &State, busy_rank: Option<u64>) -> Option<Self> {
        let busy = state.runs.partition_point(|stored| Some(stored.rank) <= busy_rank);
        let dead = total(&state.runs, |summary| garbage(summary, state.horizon));
        let reclaims = busy == 0 && dead > 0 && dead * 2 >= total(&state.runs, |summary| summary.entries);
        let start = if reclaims { 0 } else { busy + outgrown(&state.runs[busy..])? };
        Some(Self {
            inputs: state.runs[start..].to_vec(),
            horizon: state.horizon,
            reaches_oldest: start == 0,
            reclaims,
        })
    }

    pub fn is_small(&self) -> bool {
        total(&self.inputs, |summary| summary.len) <= INLINE_BYTES_MAX
    }

    pub fn top_rank(&self) -> u64 {
        self.inputs.last().map_or(0, |stored| stored.rank)
    }

    /// Merges the inputs. Gives `None` if `cancelled` was raised first.
    pub fn run(self, shelf: &Shelf, peers: Option<&dyn Peers>, cancelled: &AtomicBool) -> Result<Option<Merged>> {
        let runs = match peers.filter(|_| total(&self.inputs, |summary| summary.len) > UNSHARED_BYTES_MAX) {
            Some(peers) => self.share(peers, shelf, cancelled)?,
            None => self.write(0..=u64::MAX, shelf, cancelled)?.into_iter().collect(),
        };
        let output = runs.into_iter().map(|run| shelf.stored(run, self.top_rank())).collect();
        let inputs = self.inputs.iter().map(|stored| stored.id).collect();
        Ok((!cancelled.load(Relaxed)).then_some(Merged { inputs, output }))
    }

    /// Merges one range of hashes. Gives `None` if nothing is left of it, or once `cancelled` is raised.
    pub fn write(
        &self,
        hashes: RangeInclusive<u64>,
        shelf: &Shelf,
        cancelled: &AtomicBool,
    ) -> Result<Option<Arc<Run>>> {
        let inputs: Vec<_> = self.inputs.iter().filter(|stored| stored.run.summary.reaches(&hashes)).cloned().collect();
        let (mut output, mut unsynced) = (shelf.builder(), 0);
        let mut reader = Reader::new(inputs.iter().map(|stored| &stored.run), self.horizon);
        reader.scan(hashes)?;
        while let Some(entry) = reader.next_merged()? {
            let void = entry.value == Value::Add(0) || (entry.value == Value::Delete && self.reaches_oldest);
            if !void && entry.expires > self.horizon && !output.writer.push(&entry) {
                return Err(crate::Error::damaged("a run is out of order"));
            }
            if output.is_due() {
                unsynced += output.writer.buffered_bytes();
                let file = output.step(shelf)?;
                if unsynced >= UNSYNCED_BYTES_MAX {
                    unsynced = 0;
                    file.catch_up()?;
                }
            }
            if cancelled.load(Relaxed) {
                return Ok(None);
            }
        }
        if !self.reaches_oldest {
            let removed = total(&inputs, |summary| summary.entries) - output.writer.entries();
            output.writer.note_garbage(total(&inputs, |summary| summary.garbage).saturating_sub(removed));
        }
        let output = output.finish()?;
        output.iter().filter_map(Run::file).try_for_each(NamedFile::sync)?;
        Ok(output.map(Arc::new))
    }
}

/// Where the oldest layer starts that the newer ones have outgrown.
fn outgrown(runs: &[Stored]) -> Option<usize> {
    let layers = || runs.chunk_by(|a, b| a.rank == b.rank).rev();
    let growth = if layers().count() > LAYERS_WANTED { 1 } else { GROWTH_PER_MERGE };
    let (mut start, mut newer_bytes, mut oldest) = (runs.len(), 0, None);
    for (newer_layers, layer) in layers().enumerate() {
        let bytes = total(layer, |summary| summary.len);
        start -= layer.len();
        if (newer_layers as u64 >= GROWTH_PER_MERGE && bytes * growth <= newer_bytes)
            || newer_layers == LAYERS_WANTED + 8
        {
            oldest = Some(start);
        }
        newer_bytes += bytes;
    }
    oldest
}

pub(crate) struct Merged {
    inputs: Vec<u64>,
    output: Vec<Stored>,
}

impl Merged {
    /// Swaps the output in. False if every input has since been dropped or has expired.
    pub fn install(&self, state: &mut State) -> bool {
        let before = state.runs.len();
        state.runs.retain(|stored| !self.inputs.contains(&stored.id));
        let wanted = state.runs.len() < before;
        if wanted {
            state.runs.extend(self.output.clone());
            state.runs.sort_by_key(|stored| stored.rank);
        }
        wanted
    }
}
