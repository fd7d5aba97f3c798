//! How far one partition has been read, and the checks that what was read is still what Kafka has.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fetcher::{Fetched, Run};
use crate::Fault;
use crate::format::{Message, Messages};

#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    pub topic: String,
    pub topic_id: [i64; 2],
    pub number: i32,
    /// Tells it from the source's other partitions. Its low half is `number`.
    pub id: u64,
    /// The offsets that were consumed. Transactions and compaction leave holes in them.
    pub first: i64,
    pub next: i64,
    pub messages: u64,
    /// The last message's offset and hash. A log that was cut back and has grown again has another message there.
    pub last: Option<(i64, u64)>,
}

pub struct Partition {
    pub position: Position,
    /// Where its committed messages ended when Kafka was last asked.
    pub end: i64,
    /// Nothing from this offset on is read.
    pub stop: i64,
    /// In a replay, where it must come out.
    pub goal: Option<Position>,
    pub has_moved: bool,
    pub heard_at: Instant,
}

pub fn lost(what: &str) -> Fault {
    Fault::Fatal(format!("{what}; to start again from what Kafka has now, run with --reset"))
}

fn fingerprint(message: &Fetched) -> (i64, u64) {
    let parts = [message.key(), message.value()].map(Option::unwrap_or_default);
    let time = message.timestamp_ms().unwrap_or_default() as u64;
    (message.offset(), parts.iter().fold(time, |seed, part| xxh3_64_with_seed(part, seed)))
}

impl Partition {
    fn lost(&self, what: &str) -> Fault {
        lost(&format!("partition {} of topic '{}' {what}", self.position.number, self.position.topic))
    }

    /// Where to fetch from, given where the partition now begins. The last message is fetched again, to compare it.
    pub fn resume_at(&self, beginning: i64) -> Result<i64, Fault> {
        let (next, reached) = (self.position.next, self.goal.as_ref().unwrap_or(&self.position).next);
        if beginning > next && next < self.stop {
            Err(self.lost(&format!("has lost offsets {next} to {}, which expired or were deleted", beginning - 1)))
        } else if self.end < reached {
            Err(self.lost(&format!("was truncated: it ends at offset {}, but was read up to {reached}", self.end)))
        } else {
            Ok(self
                .position
                .last
                .map(|(offset, _)| offset)
                .filter(|&last| last >= beginning)
                .unwrap_or(next.max(beginning)))
        }
    }

    pub fn take(&mut self, run: Run, messages: &mut Messages) -> Result<(), Fault> {
        let run = match run {
            Run::Messages(run) => run,
            Run::End(offset) => return self.pass(offset),
        };
        let below = |offset| run.partition_point(|message| message.offset() < offset);
        let (again, rest) = run.split_at(below(self.position.next));
        if again.iter().any(|message| Some(fingerprint(message)) != self.position.last) {
            return Err(self.lost("was truncated and written again: a message that was read has changed"));
        }
        let new = &rest[..below(self.stop).saturating_sub(again.len())];
        for message in new {
            messages.push(Message {
                value: message.value(),
                key: message.key(),
                partition: self.position.id,
                offset: message.offset(),
                timestamp_us: message.timestamp_ms().and_then(|time| time.checked_mul(1000)),
                label: &self.position.topic,
            });
        }
        if let Some(last) = new.last() {
            self.position.messages += new.len() as u64;
            (self.position.last, self.heard_at) = (Some(fingerprint(last)), Instant::now());
        }
        run.last().map_or(Ok(()), |last| self.pass(last.offset() + 1))
    }

    /// Notes that there is nothing more below `offset`.
    pub fn pass(&mut self, offset: i64) -> Result<(), Fault> {
        if offset.min(self.stop) > self.position.next {
            (self.position.next, self.has_moved) = (offset.min(self.stop), true);
        }
        match &self.goal {
            Some(goal)
                if self.is_done() && (goal.messages, goal.last) != (self.position.messages, self.position.last) =>
            {
                Err(self.lost("no longer has the messages that were read: it was compacted or written again"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_done(&self) -> bool {
        self.position.next >= self.stop
    }

    /// In offsets, so it may count holes.
    pub fn lag(&self) -> u64 {
        (self.end.min(self.stop) - self.position.next).max(0) as u64
    }
}
