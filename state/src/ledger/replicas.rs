//! A ledger's side of [`Peers`], and a replica's.

use std::sync::Arc;

use super::{Book, Ledger};
use crate::{Handover, MergeOrder, News, Peers, Result, RunNote, Snapshot, Txid, hashes_of};

impl Ledger {
    /// Tells the peers of the state as it is, and from now on of each change. Only the first call counts.
    pub fn share_with(&self, peers: Arc<dyn Peers>) {
        let book = self.book();
        let _writing = book.writing.lock();
        if book.peers.set(peers).is_ok() {
            book.inform_peers(&Snapshot::default(), &book.snapshot());
        }
    }

    /// Like [`prepare`](Self::prepare), for what a replica wrote.
    pub fn take_over(&self, txid: Txid, handovers: Vec<Handover>) -> Result<()> {
        let book = self.book();
        handovers.into_iter().try_for_each(|it| it.into_delta(txid, &book.shelf).map(|(id, it)| book.keep(id, it)))
    }

    /// On a replica: makes the files that were prepared for `txid` durable, and describes all of it.
    pub fn hand_over(&self, txid: Txid) -> Result<Vec<Handover>> {
        let visible = self.book().visible.lock();
        let all = visible.prepared.iter().flat_map(|(id, deltas)| deltas.iter().map(move |delta| (*id, delta)));
        let own: Vec<_> = all.filter(|(_, delta)| delta.txid == txid).map(|(id, delta)| (id, delta.clone())).collect();
        drop(visible);
        let files: Vec<_> = own.iter().flat_map(|(_, delta)| &delta.runs).filter_map(|run| run.file()).collect();
        self.book().shelf.sync(&files)?;
        Ok(own.iter().map(|(id, delta)| Handover::of(*id, delta)).collect())
    }

    /// On a replica: moves on to the next snapshot.
    pub fn follow(&self, news: News) -> Result<()> {
        let book = self.book();
        news.apply(&book.snapshot(), &book.shelf).map(|new| book.show(new))
    }

    /// On a replica: carries out its share of a merge.
    pub fn merge(&self, order: MergeOrder) -> Result<Option<RunNote>> {
        order.run(&self.book().shelf)
    }
}

impl Book {
    pub(super) fn inform_peers(&self, old: &Snapshot, new: &Snapshot) {
        let Some(peers) = self.peers.get() else { return };
        for process in 1..peers.processes() {
            peers.inform(process, News::between(old, new, &hashes_of(process, peers.processes())));
        }
    }
}
