//! Changes that wait for a watermark: a closed window's result, or the retraction of a row that has aged out.
//!
//! They are kept in a few queues, each one key whose suffixes start with the time.

use std::sync::LazyLock;

use tine_planner::plan::Moment;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Changes, Key, Keyed, NEVER, Reader};

use super::Emitter;
use super::keying::{Inbox, Keyings, RowFormat, keep, times};
use super::stateless::each;
use crate::row::{Codec, Decoder, Encoded};

const QUEUE_BITS: u32 = 4;
/// The least time between two txids that only time causes.
const WAKE_INTERVAL_MIN_US: i64 = 10_000;

/// Keys whose hashes are evenly spread and ascend, so that workers own equal shares.
static QUEUES: LazyLock<Vec<[u8; 1]>> = LazyLock::new(|| {
    let lands_in =
        |queue: u64| (0..=u8::MAX).map(|byte| [byte]).find(|key| Key::new(key).hash >> (64 - QUEUE_BITS) == queue);
    (0..1 << QUEUE_BITS).filter_map(lands_in).collect()
});

/// Sends each row to a queue of its own choosing, so that its retraction goes to the same one.
pub fn queueing(format: RowFormat, moment: Moment) -> impl Bolt {
    each(move |batch, out| {
        let (mut keys, suffixes) = (Encoded::default(), format.suffix.encode(&batch.columns, batch.len)?);
        suffixes.iter().for_each(|row| keys.push(&QUEUES[Key::new(row).hash as usize % QUEUES.len()]));
        Keyings { keys, suffixes, expiry: Some(times(&batch, moment)), weights: batch.weights }.send(out)
    })
}

pub struct Timer {
    inbox: Inbox,
    time: Codec,
    offset_us: i64,
    /// Rows pass at once, and it is their retractions that wait.
    expires: bool,
    /// No queue of this worker has anything due sooner. Unknown at first.
    next_due: i64,
    output: Emitter<1>,
}

impl Timer {
    pub fn new(format: &RowFormat, wanted: &[arrow::datatypes::DataType], moment: Moment, expires: bool) -> Self {
        let output = Emitter::new(Decoder::new(wanted, [&format.suffix]));
        Self {
            inbox: Inbox::new(1),
            time: format.order.clone(),
            offset_us: moment.offset_us,
            expires,
            next_due: i64::MIN,
            output,
        }
    }

    /// Moves what is due at `now` out of this worker's queues.
    fn take_due(
        &mut self,
        mut reader: Reader,
        since: i64,
        now: i64,
        due: &mut Changes,
        out: &Collector,
    ) -> Result<(), Failure> {
        self.next_due = NEVER;
        let from = self.time.number_prefix(since.saturating_sub(self.offset_us));
        for key in QUEUES.iter().map(|key| Key::new(key)).filter(|key| out.owns(key.hash)) {
            reader.seek(key, &from)?;
            while let Some(entry) = reader.next_entry()? {
                if entry.expires > now {
                    self.next_due = self.next_due.min(entry.expires);
                    break;
                }
                due.push(&spread(entry.suffix, entry.weight()));
                due.relieve(&out.transaction().workspace)?;
            }
        }
        Ok(())
    }
}

fn spread(row: &[u8], weight: i64) -> Change<'_> {
    Change { key: Key::new(row), suffix: &[], weight, expires: NEVER, input: 0 }
}

impl Bolt for Timer {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let (state, mark) = (&mut states[0], self.inbox.watermark);
        let (since, now) = (state.horizon(), state.horizon().max(mark.time));
        state.expire_through(now);
        // A waiting row and its retraction may fall due together, so they are summed before they leave.
        let mut due = Changes::default();
        if self.next_due <= now {
            self.take_due(state.reader()?, since, now, &mut due, out)?;
        }
        let nothing_stored = due.is_empty();
        self.inbox.changes.drain(&mut |changes| {
            for &change in changes {
                let is_due = change.expires <= now;
                if !is_due {
                    keep(
                        state,
                        &Change { weight: if self.expires { -change.weight } else { change.weight }, ..change },
                    );
                    self.next_due = self.next_due.min(change.expires);
                }
                if is_due != self.expires && nothing_stored {
                    self.output.push([change.suffix], change.weight);
                    self.output.flush_if_full(out)?;
                } else if is_due != self.expires {
                    due.push(&spread(change.suffix, change.weight));
                }
            }
            Ok::<_, Failure>(due.relieve(&out.transaction().workspace)?)
        })?;
        due.drain(&mut |changes| {
            changes.iter().try_for_each(|change| {
                self.output.push([change.key.bytes], change.weight);
                self.output.flush_if_full(out)
            })
        })?;
        if self.next_due < NEVER && mark.drifts_from_us < NEVER {
            out.wake_at(
                mark.drifts_from_us.saturating_add(self.next_due.saturating_sub(now).max(WAKE_INTERVAL_MIN_US)),
            );
        }
        self.output.flush(out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
