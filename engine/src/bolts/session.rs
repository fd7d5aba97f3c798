//! Session windows. A key's open rows are stored by time, and are cut into sessions again when they change.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Entry, Key, Keyed, NEVER, Reader, Value, varint};

use super::Emitter;
use super::keying::{Inbox, RowFormat};
use crate::row::{Codec, Encoded, numbers};

#[derive(Clone, Copy, Default, PartialEq)]
struct Membership {
    weight: i64,
    start: i64,
    end: i64,
}

/// Values are put, and not added, so that a row's expiry can follow its session's end.
pub struct Session {
    inbox: Inbox,
    sessions: Sessions,
}

struct Sessions {
    time: Codec,
    gap_us: i64,
    /// How long after its end a session can still change, if a watermark says.
    lag_us: Option<i64>,
    suffixes: Encoded,
    /// Each row's time, and its session before and after the txid.
    rows: Vec<(i64, [Membership; 2])>,
    output: Emitter<2>,
    bounds: [Vec<i64>; 2],
    bound_types: Vec<DataType>,
}

impl Session {
    pub fn new(format: &RowFormat, types: &[DataType], gap_us: i64) -> Self {
        let (own, bounds) = types.split_at(format.types.len());
        let sessions = Sessions {
            time: format.order.clone(),
            gap_us,
            lag_us: format.expiry.map(|moment| moment.offset_us),
            suffixes: Encoded::default(),
            rows: Vec::new(),
            output: Emitter::new(format.decoder(own)),
            bounds: Default::default(),
            bound_types: bounds.to_vec(),
        };
        Self { inbox: Inbox::new(1), sessions }
    }
}

impl Sessions {
    fn load(&mut self, reader: &mut Reader, mut changes: &[Change]) -> Result<(), Failure> {
        self.suffixes.clear();
        self.rows.clear();
        reader.seek(changes[0].key, &[])?;
        while let Some(entry) = reader.next_entry()? {
            let old = varint::read_signed(&mut entry.bytes()).unwrap_or(0);
            let before = changes
                .split_off(..changes.iter().take_while(|change| change.suffix < entry.suffix).count())
                .unwrap_or_default();
            before.iter().for_each(|change| self.push(change.suffix, 0, change.weight));
            let same = changes
                .split_off(..usize::from(changes.first().is_some_and(|change| change.suffix == entry.suffix)))
                .unwrap_or_default();
            self.push(entry.suffix, old, old + same.first().map_or(0, |change| change.weight));
        }
        changes.iter().for_each(|change| self.push(change.suffix, 0, change.weight));
        Ok(())
    }

    fn push(&mut self, suffix: &[u8], old: i64, new: i64) {
        self.suffixes.push(suffix);
        self.rows.push((
            self.time.first_number(suffix).unwrap_or(0),
            [old, new].map(|weight| Membership { weight, ..Membership::default() }),
        ));
    }

    fn cut(&mut self, version: usize) {
        let mut session: Option<(i64, i64)> = None;
        for (time, memberships) in self.rows.iter_mut().filter(|(_, memberships)| memberships[version].weight != 0) {
            let start = session.filter(|(_, end)| *time <= *end).map_or(*time, |(start, _)| start);
            session = Some((start, time.saturating_add(self.gap_us)));
            memberships[version].start = start;
        }
        let mut session = None;
        for (time, memberships) in
            self.rows.iter_mut().rev().filter(|(_, memberships)| memberships[version].weight != 0)
        {
            let row = &mut memberships[version];
            row.end = session
                .filter(|(start, _)| *start == row.start)
                .map_or(time.saturating_add(self.gap_us), |(_, end)| end);
            session = Some((row.start, row.end));
        }
    }

    fn apply(&mut self, key: Key, state: &mut Keyed, out: &mut Collector) -> Result<(), Failure> {
        (0..2).for_each(|version| self.cut(version));
        let mut weight = Vec::new();
        for position in 0..self.rows.len() {
            let ([old, new], suffix) = (self.rows[position].1, self.suffixes.row(position));
            if old == new {
                continue;
            }
            let expires = self.lag_us.map_or(NEVER, |lag| new.end.saturating_add(lag));
            if (old.weight != new.weight || expires < NEVER) && state.outlives_txid(expires) {
                weight.clear();
                varint::write_signed(&mut weight, new.weight);
                state.write(&Entry {
                    key,
                    suffix,
                    value: if new.weight == 0 { Value::Delete } else { Value::Put(&weight) },
                    expires,
                });
                if old.weight != 0 && new.weight != 0 {
                    state.note_replaced();
                }
            }
            for (row, weight) in [(old, -old.weight), (new, new.weight)].into_iter().filter(|(_, weight)| *weight != 0)
            {
                self.output.push([key.bytes, suffix], weight);
                self.bounds[0].push(row.start);
                self.bounds[1].push(row.end);
            }
            if self.output.is_full() {
                self.flush(out)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<(), Failure> {
        let mut rows = self.output.take()?;
        for (bounds, of) in self.bounds.iter_mut().map(std::mem::take).zip(&self.bound_types) {
            let unread = || Ok(Arc::new(arrow::array::NullArray::new(rows.len)) as ArrayRef);
            rows.columns.push(if of.is_null() { unread() } else { numbers::from_narrow(bounds, None, of) }?);
        }
        out.emit(rows)
    }
}

impl Bolt for Session {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.inbox.expire(states);
        let (mut reader, sessions) = (states[0].reader()?, &mut self.sessions);
        self.inbox.drain(|changes| {
            sessions.load(&mut reader, changes)?;
            sessions.apply(changes[0].key, &mut states[0], out)
        })?;
        sessions.flush(out)
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
