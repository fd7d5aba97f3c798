//! Bolts that keep a relation's rows.

use arrow::array::AsArray;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Keyed, NEVER};

use super::Emitter;
use super::keying::{Inbox, RowFormat, packet};
use super::stateless::each;
use crate::layout::{frame_value, framed_value};
use crate::row::{Codec, Decoder};

/// Adds rows to a state, without reading it. Anything downstream gets the txid's net changes.
pub struct Store {
    inbox: Inbox,
    output: Emitter<2>,
}

impl Store {
    pub fn new(format: &RowFormat) -> Self {
        Self { inbox: Inbox::new(1), output: Emitter::new(format.decoder(&format.types)) }
    }
}

impl Bolt for Store {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.inbox.changes.drain(&mut |changes| {
            for change in changes {
                states.iter_mut().for_each(|state| state.write(&change.as_entry()));
                if out.is_heard() {
                    self.output.push([change.key.bytes, change.suffix], change.weight);
                    self.output.flush_if_full(out)?;
                }
            }
            Ok::<_, Failure>(())
        })?;
        self.output.flush(out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}

/// Keeps the last row of each key. Its input's suffix is the arrival, then the row's other columns.
pub struct Upsert {
    inbox: Inbox,
    arrival: Codec,
    output: Emitter<2>,
    /// The suffix of this txid's last [`Batch::CLEAR`].
    cleared: Option<Vec<u8>>,
}

impl Upsert {
    pub fn new(format: &RowFormat, value: &Codec) -> Self {
        let types = &format.types[..format.types.len() - 1];
        Self {
            inbox: Inbox::new(1),
            arrival: format.order.clone(),
            output: Emitter::new(Decoder::new(types, [&format.key, value])),
            cleared: None,
        }
    }

    /// Sends each row to its key's worker, and a [`Batch::CLEAR`] to every worker.
    pub fn keying(format: RowFormat) -> impl Bolt {
        each(move |batch, out| {
            let rows = format.encode(&batch)?;
            if !is_clear(&batch) {
                return rows.send(out);
            }
            let share = u64::MAX / out.workers() as u64;
            (0..out.workers() as u64).try_for_each(|worker| {
                let packet = packet(share * worker + share / 2, rows.suffixes.row(0).into());
                out.emit(batch.with_columns(packet.columns))
            })
        })
    }
}

fn is_clear(batch: &Batch) -> bool {
    batch.len == 1 && batch.weight(0) == Batch::CLEAR
}

impl Bolt for Upsert {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        if is_clear(&batch) {
            self.cleared = self.cleared.take().max(Some(batch.columns[1].as_binary::<i64>().value(0).into()));
            return Ok(());
        }
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let (cleared, Self { inbox, arrival, output, .. }) = (self.cleared.take(), self);
        if let Some(suffix) = &cleared {
            let mut stored = states[0].reader()?;
            stored.scan(0..=u64::MAX)?;
            while let Some(entry) = stored.next_entry()? {
                if out.owns(entry.key.hash) {
                    inbox.changes.push(&Change { key: entry.key, suffix, weight: -1, expires: NEVER, input: 0 });
                    inbox.changes.relieve(&out.transaction().workspace)?;
                }
            }
        }
        let (mut reader, state, mut framed) = (states[0].reader()?, &mut states[0], Vec::new());
        inbox.drain(|changes| {
            let last = &changes[changes.len() - 1];
            let is_kept = last.weight > 0 && cleared.as_deref() < Some(last.suffix);
            let new = is_kept.then(|| &last.suffix[arrival.prefix(last.suffix).len()..]);
            let old = reader.get(last.key, &[])?.and_then(|value| framed_value(value).0);
            if new == old {
                return Ok(());
            }
            match new {
                Some(_) => state.put(last.key, &[], frame_value(&mut framed, new)),
                None => state.delete(last.key, &[]),
            }
            if old.is_some() && new.is_some() {
                state.note_replaced();
            }
            for (row, weight) in [(old, -1), (new, 1)].into_iter().filter(|_| out.is_heard()) {
                row.into_iter().for_each(|row| output.push([last.key.bytes, row], weight));
            }
            output.flush_if_full(out)
        })?;
        output.flush(out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
