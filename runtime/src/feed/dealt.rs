//! The feed of a hand, whose txids are opened, filled and cut by the coordinator.

use std::collections::VecDeque;
use std::sync::Arc;

use tine_state::{Ledger, Txid};

use super::{Feed, Line, Work};
use crate::spout_set::{SpoutSet, Turn};
use crate::worker::Layout;
use crate::{Settings, SpoutBatch, Transaction};

impl Feed {
    pub fn of_hand(ledger: Ledger, settings: Settings, layout: &Layout) -> Self {
        let dealt = (0..settings.workers).map(|_| VecDeque::new()).collect();
        let mut feed = Self::new(ledger, settings, SpoutSet::new(std::iter::empty()), layout, 0);
        feed.line.get_mut().dealt = Some(dealt);
        feed
    }

    pub fn open_as_told(&self, txid: Txid, clock_us: i64) -> Arc<Transaction> {
        let line = &mut *self.line.lock();
        line.clock_us = clock_us;
        self.begin(line, txid)
    }

    pub fn deal(&self, txid: Txid, thread: usize, turn: Turn) {
        let mut line = self.line.lock();
        if !line.is_over()
            && let Some(dealt) = &mut line.dealt
        {
            dealt[thread].push_back((txid, turn));
        }
        (self.waker)();
    }

    pub fn cut_as_told(&self, txid: Txid, spouts: Vec<SpoutBatch>) {
        if let Some(pending) = self.line.lock().find(txid) {
            pending.transaction.spouts.get_or_init(|| spouts);
            pending.is_cut = true;
        }
        (self.waker)();
    }

    /// Forgets the oldest txid, which has been handed over. Gives when its bolts want another.
    pub fn retire(&self, txid: Txid) -> Option<i64> {
        let mut line = self.line.lock();
        line.committed = txid;
        line.pending.pop_front()?.wake_at_us
    }
}

impl Line {
    pub(super) fn next_dealt(&mut self, txid: Txid, thread: usize) -> Work {
        let Some((transaction, is_cut)) = self.find(txid).map(|it| (it.transaction.clone(), it.is_cut)) else {
            return Work::Wait(None);
        };
        match self.dealt.as_mut().and_then(|dealt| dealt[thread].pop_front_if(|(own, _)| *own == txid)) {
            Some((_, turn)) => Work::Read(transaction, turn),
            None if is_cut => Work::Finish(transaction),
            None => Work::Wait(None),
        }
    }
}
