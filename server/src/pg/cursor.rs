//! A statement's rows, as the engine makes them.

use std::collections::VecDeque;

use arrow::array::Array;
use tine_engine::{Outcome, Reply, Rows, Subscription};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::connection::Connection;
use super::problem::{Problem, Result};

/// How much of a suspended portal's result is kept while another statement runs.
const HELD_BYTES_MAX: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Cursor {
    pub ready: VecDeque<Rows>,
    feed: Option<Feed>,
    /// How many rows the statement wrote.
    pub written: usize,
}

enum Feed {
    /// The thread waits for each piece to be taken.
    Thread(mpsc::Receiver<Outcome>, JoinHandle<tine_engine::Result<Reply>>),
    Changes(Box<Subscription>),
}

impl Cursor {
    pub fn of(rows: Option<Rows>, written: usize) -> Self {
        Self { ready: rows.into_iter().collect(), feed: None, written }
    }

    pub fn spawn(work: impl FnOnce(&mut dyn FnMut(Outcome)) -> tine_engine::Result<Reply> + Send + 'static) -> Self {
        let (sender, outcomes) = mpsc::channel(1);
        let thread = spawn_blocking(move || work(&mut |outcome| _ = sender.blocking_send(outcome)));
        Self { feed: Some(Feed::Thread(outcomes, thread)), ..Self::default() }
    }

    /// Takes the thread's next outcome, or its end. False if there is no thread. It is safe to drop halfway.
    async fn pull(&mut self) -> Result<bool> {
        let Some(Feed::Thread(outcomes, thread)) = &mut self.feed else { return Ok(false) };
        match outcomes.recv().await {
            Some(Outcome::Rows(rows) | Outcome::MoreRows(rows)) => self.ready.push_back(rows),
            Some(Outcome::Plan(lines)) => {
                self.ready.push_back(Rows::of_text(["plan"], lines.into_iter().map(|line| [line])))
            }
            Some(Outcome::Written(count)) => self.written += count,
            None => {
                let ended = thread.await;
                self.feed = None;
                if let Reply::Subscribed(subscription) = ended?? {
                    self.feed = Some(Feed::Changes(subscription.into()));
                }
            }
        }
        Ok(true)
    }

    /// Lets the thread finish.
    pub async fn hold_rest(&mut self) -> Result<()> {
        let mut bytes = 0;
        while self.pull().await? {
            let arrays = self.ready.back().into_iter().flat_map(|rows| &rows.arrays);
            bytes += arrays.map(|array| array.get_buffer_memory_size()).sum::<usize>();
            if bytes > HELD_BYTES_MAX {
                let problem = Problem::limit(format!("a suspended portal has over {} MiB left", HELD_BYTES_MAX >> 20));
                return Err(problem.hint("read or close it first, or use a second connection"));
            }
        }
        Ok(())
    }
}

impl Connection {
    pub async fn next_rows(&mut self, cursor: &mut Cursor) -> Result<Option<Rows>> {
        loop {
            if let Some(rows) = cursor.ready.pop_front() {
                return Ok(Some(rows));
            }
            match cursor.feed.take_if(|feed| matches!(feed, Feed::Changes(_))) {
                Some(Feed::Changes(mut subscription)) => {
                    let poll = spawn_blocking(|| (subscription.poll(), subscription));
                    let (update, mut subscription) = self.attend(poll).await??;
                    cursor.ready.extend(update?.map(|update| update.rows));
                    if cursor.ready.is_empty() {
                        self.wire.flush().await?;
                        self.attend(subscription.changed()).await?;
                    }
                    cursor.feed = Some(Feed::Changes(subscription));
                }
                _ if cursor.feed.is_none() => return Ok(None),
                _ => _ = self.attend(cursor.pull()).await??,
            }
        }
    }

    /// Waits for a statement that gives no rows. If it is interrupted too late, it has happened, and is reported so.
    pub async fn finish(&mut self, cursor: &mut Cursor) -> Result<()> {
        match self.attend(cursor.hold_rest()).await {
            Ok(ended) => ended,
            Err(interruption) => {
                self.stop.cancel();
                cursor.hold_rest().await.map_err(|_| interruption)
            }
        }
    }
}
