//! The thread that commits each txid once every worker has sealed it.

use std::sync::Arc;

use tine_state::{Key, Ledger};

use crate::error::guard;
use crate::feed::{Feed, Pending, Phase};
use crate::spout_set::PositionEdits;
use crate::{Error, Failure, Reject, Transaction};

/// Takes part in every commit of a topology.
pub trait Observer: Send {
    /// Whatever this prepares in `ledger` commits with the txid.
    fn prepare(&mut self, transaction: &Transaction, rejects: &[Reject], ledger: &Ledger) -> Result<(), Failure>;

    /// The txid is durable and visible.
    fn committed(&mut self, transaction: &Transaction, rejects: Vec<Reject>) -> Result<(), Failure>;

    /// The topology has stopped by itself.
    fn failed(&mut self, error: &Error);
}

pub(crate) fn run(feed: &Feed, mut observer: Box<dyn Observer>) {
    while let Some((transaction, positions, rejects)) = next_sealed(feed) {
        if let Err(error) = commit(feed, &mut *observer, &transaction, positions, rejects) {
            feed.enter(Phase::Failed(error));
            break;
        }
        let mut line = feed.line.lock();
        let Some(Pending { wake_at_us, opened, .. }) = line.pending.pop_front() else { break };
        line.commits += 1;
        line.commit_time += opened.elapsed();
        if line.pending.is_empty() {
            line.wake_at_us = line.wake_at_us.into_iter().chain(wake_at_us).min();
        }
        line.committed = transaction.txid;
        line.spouts.ack(transaction.txid);
        feed.changed.notify_all();
        (feed.waker)();
    }
    feed.failure().inspect(|error| observer.failed(error));
}

pub(crate) fn next_sealed(feed: &Feed) -> Option<(Arc<Transaction>, PositionEdits, Vec<Reject>)> {
    let mut line = feed.line.lock();
    while !line.is_over() {
        if let Some(oldest) = line.pending.front_mut().filter(|pending| pending.unsealed == 0) {
            return Some((
                oldest.transaction.clone(),
                std::mem::take(&mut oldest.positions),
                std::mem::take(&mut oldest.rejects),
            ));
        }
        feed.sealed.wait(&mut line);
    }
    None
}

fn commit(
    feed: &Feed,
    observer: &mut dyn Observer,
    transaction: &Transaction,
    positions: PositionEdits,
    rejects: Vec<Reject>,
) -> Result<(), Error> {
    for (id, cut) in positions {
        let mut state = feed.ledger.begin(id, transaction.txid);
        let mut edits: Vec<_> = cut.positions.iter().map(|(key, value)| (Key::new(key), value)).collect();
        edits.sort_unstable();
        for (key, value) in edits {
            match value {
                Some(value) => state.put(key, b"", value),
                None => state.delete(key, b""),
            }
        }
        feed.ledger.prepare(state)?;
    }
    guard("the commit", || observer.prepare(transaction, &rejects, &feed.ledger))?;
    guard("the commit", || Ok(feed.ledger.decide(transaction.txid).map_err(Error::from)?))?;
    guard("the commit", || observer.committed(transaction, rejects))
}
