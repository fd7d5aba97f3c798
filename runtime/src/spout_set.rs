//! Takes turns among a topology's spouts.

use std::time::Instant;

use tine_state::{StateId, Txid};

use crate::error::guard;
use crate::{Backlog, Cut, Error, Health, Next, NodeId, Split, SpoutBatch, SpoutSpec, Waker};

struct Slot {
    id: NodeId,
    name: String,
    spec: SpoutSpec,
    /// The share of its input taken in this txid. Keeping these level keeps event times aligned.
    turn: f64,
    had_input: bool,
    /// It has nothing more for this txid.
    resting: bool,
    retry_at: Option<Instant>,
    ended: bool,
    /// It has run dry since the last call to `look_again`.
    caught_up: bool,
    has_run_dry: bool,
    /// It leads, and its first input is still on its way.
    is_loading: bool,
}

pub(crate) struct Turn {
    pub spout: NodeId,
    /// Its place among the splits of its txid.
    pub number: u32,
    pub split: Box<dyn Split>,
}

pub(crate) struct SpoutSet {
    slots: Vec<Slot>,
    splits: u32,
    /// A spout ended, and no txid has yet told the bolts.
    pub newly_ended: bool,
}

pub(crate) type PositionEdits = Vec<(StateId, Cut)>;

impl SpoutSet {
    pub fn new(spouts: impl Iterator<Item = (NodeId, String, SpoutSpec)>) -> Self {
        let slot = |(id, name, spec)| Slot {
            id,
            name,
            spec,
            turn: 0.0,
            had_input: false,
            resting: false,
            retry_at: None,
            ended: false,
            caught_up: false,
            has_run_dry: false,
            is_loading: false,
        };
        Self { slots: spouts.map(slot).collect(), splits: 0, newly_ended: false }
    }

    /// The next split of the open txid, or `None` when every spout has run dry.
    pub fn next_split(&mut self, waker: &Waker) -> Result<Option<Turn>, Error> {
        let now = Instant::now();
        let largest = self.slots.iter().filter_map(|slot| slot.spec.spout.backlog().total_bytes).max().unwrap_or(0);
        loop {
            let is_loading = self.slots.iter().any(|slot| slot.is_loading);
            let ready = self
                .slots
                .iter_mut()
                .filter(|slot| !slot.ended && !slot.resting && slot.retry_at.is_none_or(|at| at <= now))
                .filter(|slot| !is_loading || slot.spec.leads || !slot.spec.spout.can_wait());
            let next = ready.min_by(|a, b| b.spec.leads.cmp(&a.spec.leads).then(a.turn.total_cmp(&b.turn)));
            let Some(slot) = next else { break };
            (slot.retry_at, slot.is_loading) = (None, false);
            match guard(&slot.name, || slot.spec.spout.next_split(waker))? {
                Next::Split(split) => {
                    let total = slot.spec.spout.backlog().total_bytes.unwrap_or(largest);
                    slot.turn += (largest + 1) as f64 / (total + 1) as f64;
                    slot.had_input = true;
                    self.splits += 1;
                    return Ok(Some(Turn { spout: slot.id, number: self.splits, split }));
                }
                Next::Full => {
                    slot.resting = true;
                    slot.caught_up |= !slot.spec.spout.is_finite();
                    if slot.spec.leads && slot.spec.spout.is_finite() {
                        break;
                    }
                }
                Next::Pending => (slot.resting, slot.is_loading) = (true, slot.spec.leads && !slot.has_run_dry),
                Next::Dry(retry) => {
                    slot.has_run_dry = true;
                    (slot.resting, slot.caught_up, slot.retry_at) = (true, true, retry.map(|after| now + after))
                }
                Next::Ended => (slot.ended, self.newly_ended) = (true, true),
            }
        }
        self.slots.iter_mut().for_each(|slot| slot.resting = false);
        Ok(None)
    }

    pub fn owed_split(&mut self) -> Option<Turn> {
        self.slots.iter_mut().find_map(|slot| {
            let split = slot.spec.spout.owed_split()?;
            slot.had_input = true;
            self.splits += 1;
            Some(Turn { spout: slot.id, number: self.splits, split })
        })
    }

    pub fn cut(&mut self, txid: Txid) -> Result<(Vec<SpoutBatch>, PositionEdits), Error> {
        let (mut batches, mut positions) = (Vec::new(), Vec::new());
        for slot in &mut self.slots {
            let mut cut = guard(&slot.name, || slot.spec.spout.cut(txid))?;
            let holding = std::mem::take(&mut cut.holding);
            batches.push(SpoutBatch { spout: slot.id, had_input: slot.had_input, holding, ended: slot.ended });
            positions.extend(slot.spec.positions.map(|state| (state, cut)));
            (slot.turn, slot.had_input, slot.resting) = (0.0, false, false);
        }
        (self.splits, self.newly_ended) = (0, false);
        Ok((batches, positions))
    }

    pub fn observe(&mut self, observations: impl Iterator<Item = (NodeId, u64, i64)>) {
        for (spout, partition, time) in observations {
            self.slots
                .iter_mut()
                .filter(|slot| slot.id == spout)
                .for_each(|slot| slot.spec.spout.observe(partition, time));
        }
    }

    pub fn ack(&mut self, txid: Txid) {
        self.slots.iter_mut().for_each(|slot| slot.spec.spout.ack(txid));
    }

    /// When a spout next wants to be asked.
    pub fn retry_at(&self) -> Option<Instant> {
        self.slots.iter().filter(|slot| !slot.ended).filter_map(|slot| slot.retry_at).min()
    }

    /// Makes every spout show again that it has nothing more.
    pub fn look_again(&mut self) {
        for slot in &mut self.slots {
            (slot.caught_up, slot.resting, slot.retry_at) = (false, false, None);
            slot.spec.spout.look_again();
        }
    }

    pub fn caught_up(&self) -> bool {
        self.slots.iter().all(|slot| slot.ended || slot.caught_up)
    }

    pub fn finite_ones_ended(&self) -> bool {
        self.slots.iter().all(|slot| slot.ended || !slot.spec.spout.is_finite())
    }

    pub fn readings(&self) -> Vec<(NodeId, Backlog, Health)> {
        self.slots.iter().map(|slot| (slot.id, slot.spec.spout.backlog(), slot.spec.spout.health())).collect()
    }

    pub fn backlog(&self) -> Backlog {
        let backlogs = || self.slots.iter().map(|slot| slot.spec.spout.backlog());
        Backlog {
            read_bytes: backlogs().map(|backlog| backlog.read_bytes).sum(),
            total_bytes: backlogs().map(|backlog| backlog.total_bytes).sum(),
        }
    }
}
