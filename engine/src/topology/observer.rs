//! What goes into each commit of a running topology besides its bolts' state, and who hears of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tine_runtime::{Batch, Failure, Observer, Reject, Transaction};
use tine_state::{Ledger, Txid};
use tokio::sync::watch;

use super::queue::Queue;
use super::records;
use super::subscription::{LOG_BYTES_MAX, change_columns, change_rows};
use crate::catalog::Entry;
use crate::change_log::LogWriter;
use crate::{Event, Listener, rejects};

/// A relation whose changes are wanted.
pub(super) struct Watched {
    pub entry: Arc<Entry>,
    /// From the workers, until their txid commits.
    pub changes: Arc<Mutex<BTreeMap<Txid, Vec<Batch>>>>,
    pub log: Option<LogWriter>,
    /// A script has subscribed to it.
    pub tells_listener: bool,
}

pub(super) struct Live {
    pub name: String,
    pub watched: Vec<Watched>,
    pub queue: Arc<Queue>,
    pub commits: watch::Sender<()>,
    pub listener: Listener,
}

impl Observer for Live {
    fn prepare(&mut self, transaction: &Transaction, rejected: &[Reject], ledger: &Ledger) -> Result<(), Failure> {
        let Transaction { txid, clock_us, .. } = *transaction;
        for Watched { changes, log, .. } in &mut self.watched {
            let own = changes.lock().get(&txid).cloned();
            if let Some((log, own)) = log.as_mut().zip(own) {
                log.prepare(ledger, txid, &own, LOG_BYTES_MAX)?;
            }
        }
        records::prepare(self.queue.take_records(txid), txid, clock_us, ledger)?;
        rejects::prepare(rejected, txid, ledger)
    }

    fn committed(&mut self, transaction: &Transaction, rejected: Vec<Reject>) -> Result<(), Failure> {
        rejected.iter().for_each(|reject| (self.listener)(Event::Rejected(reject)));
        for Watched { entry, changes, tells_listener, .. } in &self.watched {
            let own = changes.lock().remove(&transaction.txid);
            if let Some(batches) = own.filter(|_| *tells_listener) {
                let rows = change_rows(change_columns(entry.definition.columns()), transaction.txid, batches)?;
                (self.listener)(Event::Changes { view: entry.name(), rows: &rows, is_snapshot: false });
            }
        }
        self.queue.committed(transaction.txid);
        self.commits.send_replace(());
        Ok(())
    }

    fn failed(&mut self, error: &tine_runtime::Error) {
        self.queue.close(Some(error.clone()));
        (self.listener)(Event::Stopped { topology: &self.name, error });
    }
}
