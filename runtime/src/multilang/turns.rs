//! A child that is a spout. It gets one order at a time, and ends its turn with `sync`.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::child::{Child, Handshake, Log, Trouble};
use super::wire::{Emit, Message};
use crate::tuple::TaskId;

/// What a spout is told to do.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "command", content = "id", rename_all = "lowercase")]
pub enum Order<'a> {
    /// Comes before the first `Next`.
    Activate,
    /// No `Next` comes until it is activated again.
    Deactivate,
    /// Emit, if there is anything to.
    Next,
    /// The tuple with this id is fully processed.
    Ack(&'a RawValue),
    /// The tuple with this id is not.
    Fail(&'a RawValue),
}

/// The protocol's side of a spout, whose tuples have values of type `V`.
pub struct SpoutChild<V> {
    child: Child<V>,
    report_error: Log,
    is_in_turn: bool,
}

impl<V: DeserializeOwned + Send + 'static> SpoutChild<V> {
    /// Starts the program and shakes hands.
    pub fn start(handshake: &Handshake) -> Result<Self, Trouble> {
        Ok(Self { child: Child::start(handshake)?, report_error: handshake.report_error.clone(), is_in_turn: false })
    }

    /// Whether its turn is still open. It takes no order until that is over.
    pub fn is_in_turn(&self) -> bool {
        self.is_in_turn
    }

    /// Opens a turn.
    pub fn order(&mut self, order: Order) -> Result<(), Trouble> {
        self.is_in_turn = true;
        self.child.expect_answer();
        match order {
            Order::Ack(_) | Order::Fail(_) => self.child.send(&order),
            _ => self.child.send(&WithoutId { order, id: "" }),
        }
        .map(drop)
    }

    /// The turn's next tuple, unless the turn ends or `wait` passes. Each must be [answered](Self::answer).
    pub fn emitted(&mut self, wait: Duration) -> Result<Option<Emit<V>>, Trouble> {
        match self.child.receive_within(wait)? {
            Some(Message::Emit(emit)) => return Ok(Some(emit)),
            Some(Message::Sync) => self.is_in_turn = false,
            Some(Message::Error(text)) => (self.report_error)(&text),
            Some(_) => return Err(Trouble::Broken("the program sent a message that only a bolt may send".into())),
            None => {}
        }
        Ok(None)
    }

    /// Tells it which tasks its tuple went to, if it has asked.
    pub fn answer(&self, emit: &Emit<V>, tasks: &[TaskId]) -> Result<(), Trouble> {
        self.child.answer(emit, tasks)
    }

    /// Closes its input, and gives it a moment to exit. Dropping it kills it at once.
    pub fn close(&mut self) {
        self.child.close();
    }
}

/// Storm sends an empty id with the orders that have none.
#[derive(Serialize)]
struct WithoutId<'a> {
    #[serde(flatten)]
    order: Order<'a>,
    id: &'a str,
}
