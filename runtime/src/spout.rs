//! Where rows come from.
//!
//! A spout cuts its input into [`Split`]s, in order and cheaply, and the workers decode them in
//! parallel. A txid is whatever splits were handed out between two calls to [`Spout::cut`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tine_state::Txid;

use crate::{Batch, Failure, Reject};

/// A spout's own record of how far it has read. It commits with the rows, and is given back on a restart.
pub type Positions = BTreeMap<Vec<u8>, Vec<u8>>;

/// Asks the executor to call [`Spout::next_split`] again. It never blocks, and works from any thread.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Calls come from one thread at a time, and other workers wait meanwhile, so keep them short.
pub trait Spout: Send {
    fn next_split(&mut self, waker: &Waker) -> Result<Next, Failure>;

    /// A split that the open txid must take before it is cut, as when one write spans several spouts.
    fn owed_split(&mut self) -> Option<Box<dyn Split>> {
        None
    }

    /// From now on, it may say [`Next::Dry`] only once it has given all that is available now.
    fn look_again(&mut self) {}

    /// Whether it may be left unread while a table that it is looked up in loads.
    fn can_wait(&self) -> bool {
        true
    }

    /// Ends a txid. Other workers may still be reading its splits; this may wait for them.
    fn cut(&mut self, txid: Txid) -> Result<Cut, Failure>;

    /// Rows of a partition have reached this event time. Reading the one furthest behind first keeps the watermark moving.
    fn observe(&mut self, _partition: u64, _time: i64) {}

    /// Everything through `txid` is durable and visible.
    fn ack(&mut self, txid: Txid);

    /// Whether [`Next::Ended`] will come.
    fn is_finite(&self) -> bool;

    fn backlog(&self) -> Backlog;

    fn health(&self) -> Health {
        Health::default()
    }
}

pub enum Next {
    Split(Box<dyn Split>),
    /// There is more, but it belongs to the next txid.
    Full,
    /// Nothing for now. Ask again after this long, or else when the waker is called.
    Dry(Option<Duration>),
    /// There is more, or may be, but it has not arrived. The waker will be called.
    Pending,
    Ended,
}

/// A piece of input. Each one handed out is read at once, unless the topology has failed.
pub trait Split: Send {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure>;
}

pub trait Output {
    /// Runs the batch through the bolts downstream. A few thousand rows stay in the CPU's cache.
    fn emit(&mut self, batch: Batch) -> Result<(), Failure>;

    fn reject(&mut self, reject: Reject);

    /// `Some` if the bolts run in another process, which had better do the decoding too.
    fn elsewhere(&mut self) -> Option<&mut dyn Elsewhere> {
        None
    }
}

pub trait Elsewhere {
    /// Both reach the [`Unpack`](crate::crew::Unpack) that the other process has for this spout.
    fn decode(&mut self, about: Vec<u8>, records: Vec<u8>);
}

#[derive(Debug, Default)]
pub struct Cut {
    /// The entries of the spout's [`Positions`] that changed in this txid; `None` removes one.
    pub positions: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// The partitions that hold the watermark back: those with unread input, and live ones that
    /// have not yet been quiet for long.
    pub holding: Vec<u64>,
}

/// How much of its input a spout has handed out since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub read_bytes: u64,
    /// What `read_bytes` will reach, if that is known.
    pub total_bytes: Option<u64>,
}

impl Backlog {
    /// Of a spout whose input is not measured in bytes.
    pub const NONE: Self = Self { read_bytes: 0, total_bytes: Some(0) };
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The records that wait at the source, if it can tell.
    pub lag_records: Option<u64>,
    /// An outage that is being retried.
    pub trouble: Option<String>,
}

/// A spout with no input.
pub struct Idle;

impl Spout for Idle {
    fn next_split(&mut self, _: &Waker) -> Result<Next, Failure> {
        Ok(Next::Ended)
    }

    fn cut(&mut self, _: Txid) -> Result<Cut, Failure> {
        Ok(Cut::default())
    }

    fn ack(&mut self, _: Txid) {}

    fn is_finite(&self) -> bool {
        true
    }

    fn backlog(&self) -> Backlog {
        Backlog::NONE
    }
}
