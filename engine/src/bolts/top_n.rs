//! The first rows of each partition. Rows are stored in order, ties broken by their other columns'
//! bytes, so only the top of a partition is ever read, and the same rows win on every run.

use std::sync::Arc;

use arrow::array::{NullArray, UInt32Array, UInt64Array};
use arrow::datatypes::DataType;
use tine_planner::plan::Rank;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Keyed, Reader};

use super::Emitter;
use super::aggregate::KeyTable;
use super::keying::{Inbox, RowFormat, keep};
use super::overlay::Overlay;
use super::stateless::each;
use crate::row::{Codec, Encoded};

/// After a batch that the shortlist hardly shrank, this many go by without it.
const BATCHES_UNSIFTED: u32 = 15;

#[derive(Clone, Copy)]
pub struct Window {
    pub rank: Rank,
    pub skip: u64,
    pub limit: u64,
    /// No row is ever retracted, so one that falls out of the top is gone for good.
    pub append_only: bool,
}

/// Encodes rows, leaving out those that their own batch already outranks.
pub fn shortlist(format: RowFormat, window: Window) -> impl Bolt {
    let (mut table, mut keys, mut orders, mut groups) =
        (KeyTable::default(), Encoded::default(), Encoded::default(), Vec::new());
    let mut resting = 0;
    each(move |batch, out| {
        resting -= u32::from(resting > 0);
        if !window.append_only
            || window.rank == Rank::Dense
            || resting > 0
            || batch.len as u64 <= window.limit
            || window.limit == 0
        {
            return format.encode(&batch)?.send(out);
        }
        format.key.encode_into(&batch.columns, batch.len, &[], &mut keys)?;
        format.order.encode_into(&batch.columns, batch.len, &[], &mut orders)?;
        table.clear();
        table.intern(&mut keys, &mut groups);
        let cutoffs = cutoffs(&groups, table.len(), &orders, window.limit as usize);
        let makes_it = |row: &u32| {
            cutoffs[groups[*row as usize] as usize].is_none_or(|cutoff| orders.row(*row as usize) <= cutoff)
        };
        let kept: UInt32Array = (0..batch.len as u32).filter(makes_it).collect();
        resting = if kept.len() * 4 > batch.len * 3 { BATCHES_UNSIFTED + 1 } else { 0 };
        format.encode(&batch.take(&kept)?)?.send(out)
    })
}

/// For each group that has more than `limit` rows, the order of its `limit`th.
fn cutoffs<'a>(groups: &[u32], group_count: usize, orders: &'a Encoded, limit: usize) -> Vec<Option<&'a [u8]>> {
    let mut ends = vec![0; group_count + 1];
    groups.iter().for_each(|&group| ends[group as usize + 1] += 1);
    (0..group_count).for_each(|group| ends[group + 1] += ends[group]);
    let mut by_group: Vec<&[u8]> = vec![&[]; groups.len()];
    for (&group, order) in groups.iter().zip(orders.iter()) {
        by_group[ends[group as usize]] = order;
        ends[group as usize] += 1;
    }
    let mut start = 0;
    let cutoff = |&end: &usize| {
        let rows = &mut by_group[std::mem::replace(&mut start, end)..end];
        (rows.len() > limit).then(|| *rows.select_nth_unstable(limit - 1).1)
    };
    ends[..group_count].iter().map(cutoff).collect()
}

/// Ranks the rows of one version of a partition, as they go by in order.
#[derive(Clone, Copy, Default)]
struct Ranking {
    rows: u64,
    /// The rank of the current run of equal rows, once it has a row in this version.
    peer_rank: Option<u64>,
    peer_runs: u64,
}

/// The copies of a row that are in the top. Row numbers rise from `rank`; other ranks are all the same.
#[derive(Clone, Copy, PartialEq)]
struct Places {
    rank: u64,
    count: u64,
}

impl Ranking {
    /// The rank that the next row would get.
    fn next_rank(&self, rank: Rank) -> u64 {
        match rank {
            Rank::RowNumber => self.rows + 1,
            Rank::Gapped => self.peer_rank.unwrap_or(self.rows + 1),
            Rank::Dense => self.peer_rank.unwrap_or(self.peer_runs + 1),
        }
    }

    /// Takes in a row's copies, and says which of them are within the limit.
    fn place(&mut self, weight: i64, window: &Window) -> Places {
        let (rank, copies) = (self.next_rank(window.rank), weight.max(0) as u64);
        if copies > 0 {
            self.peer_runs += u64::from(self.peer_rank.replace(rank).is_none());
            self.rows += copies;
        }
        let room = window
            .limit
            .checked_sub(rank)
            .map_or(0, |after| if window.rank == Rank::RowNumber { after.saturating_add(1) } else { u64::MAX });
        Places { rank, count: copies.min(room) }
    }
}

pub struct TopN {
    inbox: Inbox,
    ranker: Ranker,
}

struct Ranker {
    window: Window,
    order: Codec,
    overlay: Overlay,
    peers: Vec<u8>,
    output: Emitter<2>,
    /// `None` if nothing reads the rank, so that a shift in ranks is no change.
    ranks: Option<Vec<u64>>,
}

impl TopN {
    pub fn new(format: &RowFormat, types: &[DataType], window: Window) -> Self {
        let (own, rank) = types.split_at(format.types.len());
        let (output, ranks) = (Emitter::new(format.decoder(own)), (!rank[0].is_null()).then(Vec::new));
        Self {
            inbox: Inbox::new(1),
            ranker: Ranker {
                window,
                order: format.order.clone(),
                overlay: Overlay::default(),
                peers: Vec::new(),
                output,
                ranks,
            },
        }
    }
}

impl Ranker {
    fn apply(
        &mut self,
        changes: &[Change],
        reader: &mut Reader,
        state: &mut Keyed,
        out: &mut Collector,
    ) -> Result<(), Failure> {
        let Self { window, order, overlay, peers, output, ranks } = self;
        let key = changes[0].key;
        let mut rankings = [Ranking::default(); 2];
        let mut rows = overlay.rows(reader, key, &[], changes)?;
        loop {
            // Past the last change, with as many rows in both versions, the rest keep their ranks.
            let has_settled =
                rows.is_past_changes() && window.rank == Rank::RowNumber && rankings[0].rows == rankings[1].rows;
            let Some(row) = rows.next()?.filter(|_| !has_settled) else { break };
            if window.rank != Rank::RowNumber && order.prefix(row.suffix) != peers.as_slice() {
                order.prefix(row.suffix).clone_into(peers);
                rankings.iter_mut().for_each(|ranking| ranking.peer_rank = None);
            }
            let is_out = |ranking: &Ranking| ranking.next_rank(window.rank) > window.limit;
            if rankings.iter().all(is_out) {
                break;
            }
            let (old, new) = (rankings[0].place(row.old, window), rankings[1].place(row.new, window));
            if window.append_only && new.count as i64 != row.old {
                keep(state, &Change { suffix: row.suffix, weight: new.count as i64 - row.old, ..changes[0] });
            }
            if old != new && out.is_heard() {
                emit(output, ranks, window, [key.bytes, row.suffix], old, new);
                if output.is_full() {
                    flush(output, ranks, out)?;
                }
            }
        }
        if !window.append_only {
            changes.iter().for_each(|change| keep(state, change));
        }
        Ok(())
    }
}

fn emit(
    output: &mut Emitter<2>,
    ranks: &mut Option<Vec<u64>>,
    window: &Window,
    row: [&[u8]; 2],
    old: Places,
    new: Places,
) {
    let shown = |places: Places| places.rank.max(window.skip.saturating_add(1))..places.rank + places.count;
    match (ranks, window.rank) {
        (None, Rank::RowNumber) => output.push(row, shown(new).size_hint().0 as i64 - shown(old).size_hint().0 as i64),
        (None, _) => output.push(row, new.count as i64 - old.count as i64),
        (Some(ranks), Rank::RowNumber) => {
            for (from, other, weight) in [(shown(old), shown(new), -1), (shown(new), shown(old), 1)] {
                for rank in from.filter(|rank| !other.contains(rank)) {
                    output.push(row, weight);
                    ranks.push(rank);
                }
            }
        }
        (Some(ranks), _) => {
            let (gone, come) = (-(old.count as i64), new.count as i64);
            let pairs = if old.rank == new.rank {
                [(old.rank, gone + come), (0, 0)]
            } else {
                [(old.rank, gone), (new.rank, come)]
            };
            for (rank, weight) in pairs.into_iter().filter(|(_, weight)| *weight != 0) {
                output.push(row, weight);
                ranks.push(rank);
            }
        }
    }
}

fn flush(output: &mut Emitter<2>, ranks: &mut Option<Vec<u64>>, out: &mut Collector) -> Result<(), Failure> {
    let mut rows = output.take()?;
    rows.columns.push(match ranks {
        Some(ranks) => Arc::new(UInt64Array::from(std::mem::take(ranks))),
        None => Arc::new(NullArray::new(rows.len)),
    });
    out.emit(rows)
}

impl Bolt for TopN {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.inbox.expire(states);
        let (mut reader, ranker) = (states[0].reader()?, &mut self.ranker);
        self.inbox.drain(|changes| ranker.apply(changes, &mut reader, &mut states[0], out))?;
        flush(&mut ranker.output, &mut ranker.ranks, out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
