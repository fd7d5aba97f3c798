//! What goes into each commit of a running topology besides its bolts' state, and who hears of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tine_runtime::{Batch, Failure, Observer, Reject, Transaction};
use tine_state::{Ledger, Txid};
use tokio::sync::watch;

use super::queue::Queue;
use super::records;
use super::subscription::{change_columns, change_rows};
use crate::catalog::Entry;
use crate::publishing::Outbox;
use crate::{Event, Listener, rejects};

/// A relation that a script has subscribed to.
pub(super) struct Watched {
    pub entry: Arc<Entry>,
    /// From the workers, until their txid commits.
    pub changes: Arc<Mutex<BTreeMap<Txid, Vec<Batch>>>>,
}

pub(super) struct Live {
    pub name: String,
    pub watched: Vec<Watched>,
    pub queue: Arc<Queue>,
    pub outboxes: Vec<Arc<Outbox>>,
    pub commits: watch::Sender<()>,
    pub listener: Listener,
}

impl Observer for Live {
    fn prepare(&mut self, transaction: &Transaction, rejected: &[Reject], ledger: &Ledger) -> Result<(), Failure> {
        let Transaction { txid, clock_us, .. } = *transaction;
        records::prepare(self.queue.take_records(txid), txid, clock_us, ledger)?;
        rejects::prepare(rejected, txid, ledger)
    }

    fn committed(&mut self, transaction: &Transaction, rejected: Vec<Reject>) -> Result<(), Failure> {
        rejected.iter().for_each(|reject| (self.listener)(Event::Rejected(reject)));
        for Watched { entry, changes } in &self.watched {
            let own = changes.lock().remove(&transaction.txid);
            if let Some(batches) = own {
                let rows = change_rows(change_columns(entry.definition.columns()), transaction.txid, batches)?;
                (self.listener)(Event::Changes { view: entry.name(), rows: &rows, is_snapshot: false });
            }
        }
        self.queue.committed(transaction.txid);
        self.commits.send_replace(());
        self.outboxes.iter().for_each(|outbox| outbox.committed(transaction.txid));
        Ok(())
    }

    fn failed(&mut self, error: &tine_runtime::Error) {
        self.queue.close(Some(error.clone()));
        self.commits.send_replace(());
        (self.listener)(Event::Stopped { topology: &self.name, error });
    }
}
