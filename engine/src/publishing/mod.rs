//! Takes each sink's committed changes from its log to the far side, on a thread of its own.

mod courier;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tine_state::{Key, Keyed, Snapshot, StateId, Txid};

pub(crate) use courier::Courier;

use crate::catalog::Entry;
use crate::change_log::{self, whole_after};
use crate::{Result, Stop};

/// While a sink is this far behind, its topology commits nothing more.
const UNPUBLISHED_BYTES_MAX: usize = 512 << 20;
/// How long a stop waits for a sink that is working. What is left goes out after the next start.
const FAREWELL: Duration = Duration::from_secs(30);

/// What a sink's log, its thread and its topology know of each other.
pub(crate) struct Outbox {
    pub entry: Arc<Entry>,
    /// The log, and the record of what has been published under which identity.
    pub states: [StateId; 2],
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    committed: Txid,
    /// Nothing through this txid remains to be published.
    settled: Txid,
    /// The last txid that the far side has taken under this identity.
    published: Option<Txid>,
    unpublished_bytes: usize,
    /// Txids through this one wait for no others.
    hurried: Txid,
    trouble: Option<String>,
    /// Commits through this one hold no other back.
    excused: Txid,
    /// No more will be committed.
    is_closed: bool,
    is_over: bool,
}

impl Outbox {
    pub fn open(entry: Arc<Entry>, states: [StateId; 2], snapshot: &Snapshot) -> Result<Self> {
        let settled = whole_after(snapshot, states[0]).unwrap_or(0);
        let mut record = snapshot.reader(states[1]);
        let is_ours = record.get(Key::new(&[]), &[])? == Some(entry.identity.as_bytes());
        let sizes = change_log::sizes(snapshot.reader(states[0]), settled, usize::MAX)?;
        let progress = Progress {
            committed: snapshot.txid(),
            settled,
            published: is_ours.then_some(settled),
            unpublished_bytes: sizes.iter().map(|(_, bytes)| bytes).sum(),
            ..Progress::default()
        };
        Ok(Self { entry, states, progress: Mutex::new(progress), changed: Condvar::new() })
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.changed.notify_all();
    }

    pub fn note_logged(&self, bytes: usize) {
        self.progress.lock().unpublished_bytes += bytes;
    }

    /// Whether more has been published than the snapshot records.
    pub fn is_ahead_of(&self, snapshot: &Snapshot) -> bool {
        self.progress.lock().published > whole_after(snapshot, self.states[0])
    }

    /// Drops from the log what has been published.
    pub fn record(&self, states: &mut [Keyed]) {
        if let Some(published) = self.progress.lock().published.filter(|&txid| txid as i64 > states[0].horizon()) {
            states[0].expire_through(published as i64);
            states[1].put(Key::new(&[]), &[], self.entry.identity.as_bytes());
        }
    }

    /// Tells of a commit, and holds the next one back while the log is full.
    pub fn committed(&self, txid: Txid) {
        self.update(|progress| progress.committed = txid);
        self.changed.wait_while(&mut self.progress.lock(), |it| {
            it.unpublished_bytes > UNPUBLISHED_BYTES_MAX && it.settled < txid && it.excused < txid && !it.is_over
        });
    }

    /// Waits for at most `patience` until all through `txid` is published, or never will be. Says if the wait is over.
    pub fn flush(&self, txid: Txid, patience: Duration, stop: &Stop) -> Result<bool> {
        self.update(|progress| progress.hurried = progress.hurried.max(txid));
        let is_waiting = |it: &mut Progress| it.settled < txid.min(it.committed) && !it.is_over;
        let is_over = !self.changed.wait_while_for(&mut self.progress.lock(), is_waiting, patience).timed_out();
        Ok(is_over || stop.check().map(|()| false)?)
    }

    /// The bytes that wait, and any outage.
    pub fn health(&self) -> (usize, Option<String>) {
        let progress = self.progress.lock();
        (progress.unpublished_bytes, progress.trouble.clone())
    }

    pub fn is_full(&self) -> bool {
        self.progress.lock().unpublished_bytes > UNPUBLISHED_BYTES_MAX
    }

    pub fn overfill(&self) {
        self.update(|progress| progress.excused = progress.excused.max(progress.committed));
    }

    pub fn release_commits(&self) {
        self.update(|progress| progress.excused = Txid::MAX);
    }

    pub fn abandon(&self) {
        self.update(|progress| (progress.is_closed, progress.is_over) = (true, true));
    }

    /// Lets the thread publish what is left, unless the far side is away, and end.
    pub fn close(&self) {
        self.update(|progress| progress.is_closed = true);
        let mut progress = self.progress.lock();
        self.changed.wait_while_for(&mut progress, |it| !it.is_over && it.trouble.is_none(), FAREWELL);
        progress.is_over = true;
    }
}
