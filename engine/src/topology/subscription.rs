//! A view's rows, and then its changes, read at the subscriber's own pace from the view's log.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use tine_planner::Column;
use tine_planner::plan::Order;
use tine_runtime::Batch;
use tine_state::{Snapshot, StateId, Txid};
use tokio::sync::watch;

use super::{Status, Topology};
use crate::bolts::CHUNK_ROWS;
use crate::bolts::read::{Scan, hash_ranges};
use crate::catalog::{Catalog, Entry};
use crate::change_log::{self, LogReader, whole_after};
use crate::{Error, Result, Rows};

/// What a view's log holds for subscribers that are behind, or away.
pub(crate) const LOG_BYTES_MAX: usize = 64 << 20;
/// A log that nobody has read for this long is ended.
const LOG_PATIENCE_US: i64 = 3600 * 1_000_000;

/// For each log: a token that its subscribers hold, and when one was last seen.
pub(super) type Interest = HashMap<StateId, (Arc<()>, i64)>;

/// Some or all of one txid's changes to a view.
pub struct Update {
    /// The txid that made them.
    pub txid: u64,
    /// These are the view's rows, and replace all that came before.
    pub is_snapshot: bool,
    /// `txid`, `diff`, then the view's columns. Retractions come first.
    pub rows: Rows,
    /// A large txid or snapshot comes in pieces, and this ends it.
    pub is_last: bool,
}

/// A view's rows, and then its changes. Iterate over it, [poll](Self::poll) it, or [make it a stream](Self::into_stream).
pub struct Subscription {
    topology: Arc<Topology>,
    entry: Arc<Entry>,
    columns: Arc<[Column]>,
    /// The txid that it will be at once `reading` is done.
    through: Txid,
    reading: Option<Reading>,
    commits: watch::Receiver<()>,
    _interest: Arc<()>,
    /// The topology's count of stops when this began.
    stops: u64,
    has_ended: bool,
}

/// What an iterator or a stream does next.
pub(crate) enum Step {
    Give(Result<Update>),
    Wait,
    End,
}

enum Reading {
    Rows(Arc<Snapshot>, Vec<RangeInclusive<u64>>),
    Log(Box<LogReader>),
}

impl Topology {
    /// Subscribes to a view. Without `after`, or if its log no longer reaches back to that txid, it starts with a snapshot.
    pub fn subscription(self: &Arc<Self>, view: &str, after: Option<u64>) -> Result<Subscription> {
        let (commits, (published, mut snapshot)) = (self.commits.subscribe(), self.view());
        let mut entry = watchable(&published.catalog, view)?.clone();
        let mut interest = self.interest_in(entry.log());
        if whole_after(&snapshot, entry.log()).is_none() {
            let _alone = self.alone();
            entry = watchable(&self.view().0.catalog, view)?.clone();
            interest = self.interest_in(entry.log());
            if whole_after(&self.ledger.snapshot(), entry.log()).is_none() {
                self.rewire(|| {
                    self.commit_aside(|txid| Ok(change_log::begin(&self.ledger, entry.log(), txid)?), |_| true)
                })?;
            }
            snapshot = self.ledger.snapshot();
        }
        let kept = whole_after(&snapshot, entry.log()).unwrap_or(Txid::MAX)..=snapshot.txid();
        let after = after.filter(|after| kept.contains(after));
        let bytes = entry.layout.as_ref().map_or(0, |layout| snapshot.usage(layout.state).bytes);
        Ok(Subscription {
            topology: self.clone(),
            columns: change_columns(entry.definition.columns()),
            entry,
            through: after.unwrap_or(snapshot.txid()),
            reading: after.is_none().then(|| Reading::Rows(snapshot, hash_ranges(bytes).collect())),
            commits,
            _interest: interest,
            stops: self.stops.load(SeqCst),
            has_ended: false,
        })
    }

    fn interest_in(&self, log: StateId) -> Arc<()> {
        let (now, mut interest) = (self.clock_us(), self.interest.lock());
        let (token, seen_us) = interest.entry(log).or_default();
        *seen_us = now;
        token.clone()
    }

    /// Ends the logs that nobody has read for an hour. Call it now and then.
    pub fn tidy(&self) -> Result<()> {
        let unread = || {
            let (now, (published, snapshot), mut interest) = (self.clock_us(), self.view(), self.interest.lock());
            interest.retain(|&log, _| published.catalog.keeps(log));
            let mut is_unread = |log: &StateId| {
                let (token, seen_us) = interest.entry(*log).or_insert((Arc::default(), now));
                *seen_us = if Arc::strong_count(token) > 1 { now } else { *seen_us };
                now - *seen_us > LOG_PATIENCE_US
            };
            subscribed(&published.catalog, &snapshot)
                .map(|entry| entry.log())
                .filter(&mut is_unread)
                .collect::<Vec<_>>()
        };
        if unread().is_empty() {
            return Ok(());
        }
        let (_alone, unread) = (self.alone(), unread());
        self.rewire(|| self.commit_aside(|_| Ok(()), |state| !unread.contains(&state)))
    }
}

/// The relations whose changes are logged for subscribers.
pub(super) fn subscribed<'a>(catalog: &'a Catalog, snapshot: &Snapshot) -> impl Iterator<Item = &'a Arc<Entry>> {
    catalog.entries().filter(|entry| entry.outbox.is_none() && whole_after(snapshot, entry.log()).is_some())
}

pub(crate) fn watchable<'a>(catalog: &'a Catalog, view: &str) -> Result<&'a Arc<Entry>> {
    let (entry, _) = catalog.relation(view)?;
    match entry.id == 0 || entry.definition.kind == tine_planner::Kind::Sink {
        true => Err(tine_planner::Error::new(format!("\"{view}\" cannot be subscribed to")).about(view).into()),
        false => Ok(entry),
    }
}

impl Subscription {
    /// The columns of each update's rows.
    pub fn columns(&self) -> Arc<[Column]> {
        self.columns.clone()
    }

    pub(crate) fn starts_with_snapshot(&self) -> bool {
        matches!(self.reading, Some(Reading::Rows(..)))
    }

    /// The next update, or `None` when it has caught up. It may read the disk.
    pub fn poll(&mut self) -> Result<Option<Update>> {
        if let Some(update) = self.read()? {
            return Ok(Some(update));
        }
        self.commits.mark_unchanged();
        let ((published, snapshot), name) = (self.topology.view(), self.entry.name());
        let is_same = published.catalog.relation(name).is_ok_and(|(entry, _)| entry.id == self.entry.id);
        match whole_after(&snapshot, self.entry.log()).filter(|_| is_same) {
            None => return Err(Error::Failed(format!("\"{name}\" was dropped or rebuilt; subscribe again"))),
            Some(start) if start > self.through => return Err(Error::Lagged { txid: self.through }),
            Some(_) => {}
        }
        self.reading = Some(Reading::Log(Box::new(LogReader::open(&snapshot, self.entry.log(), self.through)?)));
        self.through = snapshot.txid();
        self.read()
    }

    pub(crate) fn step(&mut self) -> Step {
        // Asked before a poll, so that the last changes are not missed; and after, since a poll forgets earlier signals.
        let mut ending = self.ending();
        while !self.has_ended {
            let polled = self.poll().transpose();
            self.has_ended = polled.as_ref().map_or(ending.is_some(), Result::is_err);
            match (polled, ending) {
                (Some(update), _) => return Step::Give(update),
                (None, Some(Err(failure))) => return Step::Give(Err(failure)),
                (None, _) => ending = self.ending(),
            }
            if ending.is_none() && !self.has_ended {
                return Step::Wait;
            }
        }
        Step::End
    }

    /// How the topology has ended, if it has.
    fn ending(&self) -> Option<Result<()>> {
        let has_stopped = self.topology.stops.load(SeqCst) != self.stops || self.topology.status() == Status::Killed;
        self.topology.failure().map(Err).or(has_stopped.then_some(Ok(())))
    }

    fn read(&mut self) -> Result<Option<Update>> {
        let (txid, batches, is_last, is_snapshot) = match &mut self.reading {
            Some(Reading::Log(log)) => {
                let (mut pieces, mut rows) = (Vec::new(), 0);
                loop {
                    // Taking it lets go of the snapshot's runs.
                    let Some((txid, piece, is_last)) = log.next()? else { return Ok(self.reading.take().and(None)) };
                    rows += piece.len;
                    pieces.push(piece);
                    if is_last || rows >= CHUNK_ROWS {
                        break (txid, pieces, is_last, false);
                    }
                }
            }
            Some(Reading::Rows(snapshot, ranges)) => {
                let mut batches = Vec::new();
                if let Some((hashes, scan)) = ranges.pop().zip(Scan::whole(&self.entry)) {
                    scan.read(snapshot, hashes, |batch| {
                        batches.push(batch);
                        Ok(())
                    })?;
                }
                (self.through, batches, ranges.is_empty(), true)
            }
            None => return Ok(None),
        };
        if is_snapshot && is_last {
            self.reading = None;
        }
        Ok(Some(Update { txid, is_snapshot, rows: change_rows(self.columns(), txid, batches)?, is_last }))
    }

    /// Resolves when [`poll`](Self::poll) may have more.
    pub async fn changed(&mut self) {
        // The sender lives as long as the topology, which this holds.
        _ = self.commits.changed().await;
    }
}

pub(crate) fn change_columns(columns: &[Column]) -> Arc<[Column]> {
    let number = |name: &str| Column { name: name.into(), data_type: DataType::Int64 };
    [number("txid"), number("diff")].into_iter().chain(columns.iter().cloned()).collect()
}

pub(super) fn change_rows(columns: Arc<[Column]>, txid: Txid, batches: Vec<Batch>) -> Result<Rows> {
    let with_diff = |batch: Batch| {
        let (txid, diff) =
            (Int64Array::from_value(txid as i64, batch.len), Int64Array::from_iter_values(batch.each_weight()));
        Batch::new([Arc::new(txid) as ArrayRef, Arc::new(diff)].into_iter().chain(batch.columns).collect(), batch.len)
    };
    Ok(Rows::gather(columns, batches.into_iter().map(with_diff).collect(), &[Order::ascending(1)])?)
}
