//! The life of a txid: open, cut, sealed by every worker, committed.
//!
//! Workers pull their splits from here, and whichever finds the txid due cuts it. A txid is cut as
//! soon as the input runs dry; under backlog it grows until it is a second old or holds too much
//! memory. Only a few may be uncommitted at once, and that is all the backpressure there is.

mod dealt;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tine_state::{Ledger, Txid};

use crate::graph::Outcome;
use crate::meter::Meters;
use crate::pace::Pace;
use crate::spout_set::{PositionEdits, SpoutSet, Turn};
use crate::worker::Layout;
use crate::{Error, Reject, Settings, Transaction, Waker};

/// One being read, one being finished, and one being committed.
const UNCOMMITTED_MAX: usize = 3;
/// A txid that is read this fast costs mostly its commit. The next one waits for that, and gathers more meanwhile.
const TRICKLE: Duration = Duration::from_micros(250);

pub(crate) struct Feed {
    pub ledger: Ledger,
    pub settings: Settings,
    pub line: Mutex<Line>,
    /// Signals a commit, a failure, or that the spouts ran dry.
    pub changed: Condvar,
    /// Signals the committer.
    pub sealed: Condvar,
    pub rows_read: AtomicU64,
    pub meters: Meters,
    pub waker: Waker,
    sleepers: Arc<Mutex<Vec<Waker>>>,
    seals_per_txid: usize,
}

pub(crate) struct Line {
    pub spouts: SpoutSet,
    /// The uncommitted txids, oldest first. Only the last can still be open.
    pub pending: VecDeque<Pending>,
    pub committed: Txid,
    pub commits: u64,
    pub commit_time: Duration,
    /// When to run a txid even without input.
    pub wake_at_us: Option<i64>,
    clock_us: i64,
    pace: Pace,
    /// What the open txid may exchange before it is cut.
    budget_bytes: usize,
    pub phase: Phase,
    /// On a hand, which has no spouts: what each thread has been dealt.
    dealt: Option<Vec<VecDeque<(Txid, Turn)>>>,
}

pub(crate) enum Phase {
    Running,
    /// What has begun commits, and nothing else begins.
    Draining,
    Halted,
    Failed(Error),
}

pub(crate) struct Pending {
    pub transaction: Arc<Transaction>,
    pub opened: Instant,
    is_cut: bool,
    is_trickle: bool,
    exchanged_at_cut: usize,
    pub unsealed: usize,
    pub positions: PositionEdits,
    pub rejects: Vec<Reject>,
    pub wake_at_us: Option<i64>,
}

pub(crate) enum Work {
    Read(Arc<Transaction>, Turn),
    Finish(Arc<Transaction>),
    Wait(Option<Duration>),
}

impl Feed {
    pub fn new(ledger: Ledger, settings: Settings, spouts: SpoutSet, layout: &Layout, hands: usize) -> Self {
        let sleepers: Arc<Mutex<Vec<Waker>>> = Arc::default();
        let to_wake = sleepers.clone();
        let line = Line {
            spouts,
            pending: VecDeque::new(),
            committed: ledger.snapshot().txid(),
            commits: 0,
            commit_time: Duration::ZERO,
            wake_at_us: settings.starts_with_txid.then_some(i64::MIN),
            clock_us: i64::MIN,
            pace: Pace::new(&settings, hands + 1),
            budget_bytes: 0,
            phase: Phase::Running,
            dealt: None,
        };
        Self {
            ledger,
            meters: Meters::new(settings.workers, layout.nodes.len()),
            seals_per_txid: layout.stages.len() * settings.workers + hands,
            settings,
            line: Mutex::new(line),
            changed: Condvar::new(),
            sealed: Condvar::new(),
            rows_read: AtomicU64::new(0),
            waker: Arc::new(move || to_wake.lock().iter().for_each(|wake| wake())),
            sleepers,
        }
    }

    /// `wake` is called whenever a [`Work::Wait`] may be over.
    pub fn enlist(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.sleepers.lock().push(Arc::new(wake));
    }

    /// What a thread that has finished everything before `txid` should do next.
    pub fn next(&self, txid: Txid, thread: usize) -> Result<Work, Error> {
        let line = &mut *self.line.lock();
        if line.dealt.is_some() {
            return Ok(line.next_dealt(txid, thread));
        }
        let Some(pending) = line.find(txid) else { return self.open(line, txid) };
        let (transaction, opened, is_cut) = (pending.transaction.clone(), pending.opened, pending.is_cut);
        line.spouts.observe(transaction.observations.lock().drain(..));
        if is_cut {
            return Ok(Work::Finish(transaction));
        }
        let may_grow = matches!(line.phase, Phase::Running)
            && opened.elapsed() < self.settings.batch_time_max
            && !transaction.is_full_elsewhere.load(Relaxed)
            && transaction.bytes() < self.settings.batch_bytes_max
            && transaction.exchanged_bytes.load(Relaxed) < line.budget_bytes;
        if may_grow && let Some(turn) = line.spouts.next_split(&self.waker)? {
            return Ok(Work::Read(transaction, turn));
        }
        self.cut(line, transaction)
    }

    fn open(&self, line: &mut Line, txid: Txid) -> Result<Work, Error> {
        let follows_a_trickle = line.pending.back().is_some_and(|last| last.is_trickle);
        if !matches!(line.phase, Phase::Running) || line.pending.len() >= UNCOMMITTED_MAX || follows_a_trickle {
            return Ok(Work::Wait(None));
        }
        let split = line.spouts.next_split(&self.waker)?;
        line.clock_us = line.clock_us.max((self.settings.clock)());
        let until_wake =
            line.wake_at_us.map(|at| Duration::from_micros(at.saturating_sub(line.clock_us).max(0) as u64));
        if split.is_none() && until_wake != Some(Duration::ZERO) && !self.owes_end(line) {
            self.changed.notify_all();
            let until_retry = line.spouts.retry_at().map(|at| at.saturating_duration_since(Instant::now()));
            return Ok(Work::Wait(until_wake.into_iter().chain(until_retry).min()));
        }
        line.wake_at_us = None;
        let transaction = self.begin(line, txid);
        line.budget_bytes = line.pace.budget_bytes(&transaction.snapshot);
        match split {
            Some(turn) => Ok(Work::Read(transaction, turn)),
            None => self.cut(line, transaction),
        }
    }

    fn begin(&self, line: &mut Line, txid: Txid) -> Arc<Transaction> {
        let workspace = self.ledger.workspace(self.settings.bolt_bytes_max);
        let transaction =
            Arc::new(Transaction::new(txid, line.clock_us, self.ledger.snapshot(), Vec::new(), workspace));
        line.pending.push_back(Pending {
            transaction: transaction.clone(),
            opened: Instant::now(),
            is_cut: false,
            is_trickle: false,
            exchanged_at_cut: 0,
            unsealed: self.seals_per_txid,
            positions: Vec::new(),
            rejects: Vec::new(),
            wake_at_us: None,
        });
        (self.waker)();
        transaction
    }

    /// Whether the bolts have yet to be told that a spout ended.
    pub fn owes_end(&self, line: &Line) -> bool {
        self.settings.announces_end && line.spouts.newly_ended
    }

    fn cut(&self, line: &mut Line, transaction: Arc<Transaction>) -> Result<Work, Error> {
        if let Some(turn) = line.spouts.owed_split() {
            return Ok(Work::Read(transaction, turn));
        }
        let (batches, positions) = line.spouts.cut(transaction.txid)?;
        transaction.spouts.get_or_init(|| batches);
        if let Some(pending) = line.find(transaction.txid) {
            (pending.is_cut, pending.positions) = (true, positions);
            pending.is_trickle = pending.opened.elapsed() < TRICKLE;
            pending.exchanged_at_cut = transaction.exchanged_bytes.load(Relaxed);
        }
        Ok(Work::Finish(transaction))
    }

    pub fn transaction(&self, txid: Txid) -> Option<Arc<Transaction>> {
        self.line.lock().find(txid).map(|pending| pending.transaction.clone())
    }

    /// For those that belong to no stage.
    pub fn add_rejects(&self, transaction: &Transaction, rejects: Vec<Reject>) {
        if !rejects.is_empty() {
            let bytes: usize = rejects.iter().map(Reject::bytes).sum();
            transaction.held_bytes.fetch_add(bytes as isize, Relaxed);
            if let Some(pending) = self.line.lock().find(transaction.txid) {
                pending.rejects.extend(rejects);
            }
        }
    }

    /// One stage on one worker, or a whole hand, has finished `txid`, and prepared its states.
    pub fn seal(&self, txid: Txid, outcome: Outcome) {
        let mut line = self.line.lock();
        let Some(pending) = line.find(txid) else { return };
        pending.rejects.extend(outcome.rejects);
        pending.wake_at_us = pending.wake_at_us.into_iter().chain(outcome.wake_at_us).min();
        pending.unsealed -= 1;
        if pending.unsealed == 0 {
            let (at_cut, in_all) = (pending.exchanged_at_cut, pending.transaction.exchanged_bytes.load(Relaxed));
            line.pace.learn(at_cut, in_all);
            self.sealed.notify_one();
        }
    }

    pub fn failure(&self) -> Option<Error> {
        if let Phase::Failed(error) = &self.line.lock().phase { Some(error.clone()) } else { None }
    }

    /// Moves to `phase`, unless the topology has already stopped.
    pub fn enter(&self, phase: Phase) {
        let mut line = self.line.lock();
        if !line.is_over() {
            line.phase = phase;
        }
        self.changed.notify_all();
        self.sealed.notify_one();
        (self.waker)();
    }
}

impl Line {
    fn find(&mut self, txid: Txid) -> Option<&mut Pending> {
        self.pending.get_mut(txid.checked_sub(self.committed + 1)? as usize)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Halted | Phase::Failed(_))
    }

    /// The newest txid that has begun.
    pub fn last_txid(&self) -> Txid {
        self.committed + self.pending.len() as Txid
    }
}
