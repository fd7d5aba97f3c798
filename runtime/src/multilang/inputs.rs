//! A child that is a bolt. It answers heartbeats in turn, so they also tell how far behind it is.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::child::{Child, Handshake, Trouble};
use super::wire::Message;
use crate::tuple::TaskId;

/// A heartbeat follows this many tuples, or this many bytes.
const STRETCH_TUPLES: usize = 128;
const STRETCH_BYTES: usize = 256 << 10;
const UNANSWERED_MAX: usize = 4;
/// The id of heartbeats and ticks.
pub(super) const UNTRACKED: u64 = 0;

#[derive(Serialize)]
struct Input<'a, V> {
    id: String,
    comp: Option<&'a str>,
    stream: &'a str,
    task: TaskId,
    tuple: &'a [V],
}

pub(super) struct BoltChild<V> {
    pub child: Child<V>,
    last_id: u64,
    has_just_erred: bool,
    unanswered: usize,
    /// Tuples and bytes since the last heartbeat.
    stretch: (usize, usize),
}

impl<V: Serialize + DeserializeOwned + Send + 'static> BoltChild<V> {
    /// It is ready for work once it [has caught up](Self::has_caught_up).
    pub fn start(handshake: &Handshake) -> Result<Self, Trouble> {
        let mut bolt = Self {
            child: Child::start(handshake)?,
            last_id: UNTRACKED,
            has_just_erred: false,
            unanswered: 0,
            stretch: (0, 0),
        };
        bolt.heartbeat()?;
        Ok(bolt)
    }

    /// Waits until it has set itself up, or has begun to emit.
    pub fn await_setup(&mut self, handshake: &Handshake) -> Result<(), Trouble> {
        while !self.has_caught_up() {
            match self.receive_within(handshake.timeout)? {
                Some(Message::Error(text)) => (handshake.report_error)(&text),
                Some(Message::Sync) | None => {}
                Some(message) => {
                    self.child.put_back(message);
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn send(&mut self, id: u64, component: &str, stream: &str, task: TaskId, tuple: &[V]) -> Result<(), Trouble> {
        let bytes = self.child.send(&Input { id: id.to_string(), comp: Some(component), stream, task, tuple })?;
        self.stretch = (self.stretch.0 + 1, self.stretch.1 + bytes);
        if self.stretch.0 >= STRETCH_TUPLES || self.stretch.1 >= STRETCH_BYTES {
            self.heartbeat()?;
        }
        Ok(())
    }

    pub fn heartbeat(&mut self) -> Result<(), Trouble> {
        if self.has_caught_up() {
            self.child.expect_answer();
        }
        (self.unanswered, self.stretch) = (self.unanswered + 1, (0, 0));
        self.child.set_busy(self.unanswered > 1);
        self.child
            .send(&Input::<V> { id: UNTRACKED.to_string(), comp: None, stream: "__heartbeat", task: -1, tuple: &[] })
            .map(drop)
    }

    pub fn has_room(&self) -> bool {
        self.unanswered < UNANSWERED_MAX
    }

    /// Whether it has read all that came before the last heartbeat.
    pub fn has_caught_up(&self) -> bool {
        self.unanswered == 0
    }

    pub fn receive_within(&mut self, wait: Duration) -> Result<Option<Message<V>>, Trouble> {
        if self.has_caught_up() {
            self.child.expect_answer();
        }
        let message = self.child.receive_within(wait)?;
        // pystorm adds a `sync` to each error, which answers no heartbeat.
        let follows_error = message
            .as_ref()
            .is_some_and(|message| std::mem::replace(&mut self.has_just_erred, matches!(message, Message::Error(_))));
        if matches!(message, Some(Message::Sync)) && !follows_error {
            self.unanswered = self.unanswered.saturating_sub(1);
            self.child.set_busy(self.unanswered > 1);
        }
        Ok(message)
    }
}

pub(super) fn unknown(verb: &str, id: u64) -> Trouble {
    Trouble::Broken(format!("the program {verb} the id {id}, but has no such input, or has acked or failed it already"))
}
