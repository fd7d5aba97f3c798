//! The sinks' markers: one message for each transaction, keyed by the sink's identity, in a compacted topic.
//!
//! A consumer group's offset could carry a txid too, but Kafka forgets those after a quiet week.

use std::time::{Duration, Instant};

use rdkafka::{ClientConfig, Offset};
use serde::{Deserialize, Serialize};
use tine_state::Txid;

use super::client::{Client, PATIENCE};
use super::fetcher::{Fetcher, Run};
use crate::Fault;

pub const TOPIC: &str = "__tine_markers";
pub const PARTITION: i32 = 0;
/// Compaction leaves the newest segment alone, and keeps the ends of transactions for `delete.retention.ms`.
pub const SETTINGS: &[(&str, &str)] =
    &[("cleanup.policy", "compact"), ("segment.bytes", "8388608"), ("delete.retention.ms", "3600000")];
/// A busy sink's marker is among the last few.
const RECENT_OFFSETS: i64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub txid: Txid,
    /// Random for each run, so that a run can tell that another has taken its place.
    pub writer: u64,
}

/// The sink's last committed mark. Its earlier transactions must have ended. `scout` sees uncommitted offsets, since
/// the committed ones stop at any other sink's open transaction, and the mark may lie beyond that.
pub fn read(config: &ClientConfig, scout: &Client, topic: &str, identity: &str) -> Result<Option<Mark>, Fault> {
    let offset = |at| scout.offsets(&[(topic, PARTITION)], at).map(|offsets| offsets[0]);
    let (beginning, end) = (offset(Offset::Beginning)?, offset(Offset::End)?);
    let recent = beginning.max(end - RECENT_OFFSETS);
    match last_among(config, topic, identity, recent, end)? {
        None => last_among(config, topic, identity, beginning, recent),
        found => Ok(found),
    }
}

fn last_among(config: &ClientConfig, topic: &str, key: &str, mut next: i64, end: i64) -> Result<Option<Mark>, Fault> {
    if next >= end {
        return Ok(None);
    }
    let (mut fetcher, mut last, mut moved_at) = (Fetcher::new(config)?, None, Instant::now());
    fetcher.start(topic, PARTITION, next)?;
    while next < end {
        let before = next;
        fetcher.fetch(Duration::from_millis(20), |_, run| {
            match run {
                Run::End(offset) => next = offset,
                Run::Messages(run) => {
                    if let Some(own) = run.iter().rfind(|message| message.key() == Some(key.as_bytes())) {
                        last = own.value().map(serde_json::from_slice);
                    }
                }
            }
            Ok(())
        })?;
        next = next.max(fetcher.passed()[0].unwrap_or(next));
        if next > before {
            moved_at = Instant::now();
        } else if moved_at.elapsed() > PATIENCE {
            let symptom = Fault::Outage(format!("another sink's transaction is still open in topic '{topic}'"));
            return Err(fetcher.client.listen().explain(symptom));
        }
    }
    last.transpose().map_err(|error| Fault::Fatal(format!("its marker in topic '{topic}' is damaged: {error}")))
}
