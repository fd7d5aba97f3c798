//! A relation's changes, by txid, in keyed state. They commit with their txid, so a reader can resume after a crash.
//!
//! The log has one key. A suffix is a txid and a piece's number, and a value is that piece in Arrow IPC.
//! A piece expires at its txid, so the state's horizon says after which txid the log is whole.

use std::collections::VecDeque;

use tine_runtime::{Batch, Failure};
use tine_state::{Entry, Key, Ledger, Reader, Snapshot, StateId, Txid, Value};

use crate::bolts::CHUNK_ROWS;

/// The txid after which the log has every change, if there is a log.
pub(crate) fn whole_after(snapshot: &Snapshot, log: StateId) -> Option<Txid> {
    snapshot.horizon(log).try_into().ok()
}

/// Has a log begin with what follows `txid`.
pub(crate) fn begin(ledger: &Ledger, log: StateId, txid: Txid) -> tine_state::Result<()> {
    let mut state = ledger.begin(log, txid);
    state.expire_through(txid as i64);
    ledger.prepare(state)
}

pub(crate) struct LogWriter {
    log: StateId,
    /// What each txid in the log takes up.
    sizes: VecDeque<(Txid, usize)>,
    bytes: usize,
}

impl LogWriter {
    pub fn open(snapshot: &Snapshot, log: StateId) -> Result<Self, Failure> {
        let (mut writer, mut entries) = (Self { log, sizes: VecDeque::new(), bytes: 0 }, snapshot.reader(log));
        entries.seek(Key::new(&[]), &[])?;
        while let Some(entry) = entries.next_entry()? {
            writer.count(entry.expires as Txid, entry.bytes().len());
        }
        Ok(writer)
    }

    fn count(&mut self, txid: Txid, bytes: usize) {
        self.bytes += bytes;
        match self.sizes.back_mut() {
            Some((last, size)) if *last == txid => *size += bytes,
            _ => self.sizes.push_back((txid, bytes)),
        }
    }

    /// Logs a txid's changes, retractions first, and drops the oldest txids that do not fit in `bytes_max`.
    pub fn prepare(&mut self, ledger: &Ledger, txid: Txid, changes: &[Batch], bytes_max: usize) -> Result<(), Failure> {
        let (mut state, mut pieces) = (ledger.begin(self.log, txid), Vec::new());
        for is_retraction in [true, false] {
            let own = changes.iter().map(|batch| batch.filter_weights(|weight| (weight < 0) == is_retraction));
            pieces.extend(own.collect::<Result<Vec<_>, _>>()?.into_iter().filter(|batch| batch.len > 0));
        }
        let (mut pieces, mut number) = (pieces.into_iter().peekable(), 0u32);
        while let Some(first) = pieces.next() {
            let mut room = CHUNK_ROWS.saturating_sub(first.len);
            let mut fits = |next: &Batch| room.checked_sub(next.len).map(|left| room = left).is_some();
            let joined = [first].into_iter().chain(std::iter::from_fn(|| pieces.next_if(&mut fits)));
            let bytes = Batch::concat(joined.collect())?.encode(Vec::new())?;
            let suffix = [&txid.to_be_bytes()[..], &number.to_be_bytes()].concat();
            state.write(&Entry {
                key: Key::new(&[]),
                suffix: &suffix,
                value: Value::Put(&bytes),
                expires: txid as i64,
            });
            self.count(txid, bytes.len());
            number += 1;
        }
        while let Some((oldest, size)) = self.sizes.pop_front_if(|(oldest, _)| self.bytes > bytes_max && *oldest < txid)
        {
            self.bytes -= size;
            state.expire_through(oldest as i64);
        }
        Ok(ledger.prepare(state)?)
    }
}

/// Reads a snapshot's log, from after some txid.
pub(crate) struct LogReader {
    entries: Reader,
    ahead: Option<(Txid, Batch)>,
}

impl LogReader {
    pub fn open(snapshot: &Snapshot, log: StateId, after: Txid) -> Result<Self, Failure> {
        let mut reader = Self { entries: snapshot.reader(log), ahead: None };
        reader.entries.seek(Key::new(&[]), &(after + 1).to_be_bytes())?;
        reader.ahead = reader.read()?;
        Ok(reader)
    }

    fn read(&mut self) -> Result<Option<(Txid, Batch)>, Failure> {
        let Some(entry) = self.entries.next_entry()? else { return Ok(None) };
        Ok(Some((entry.expires as Txid, Batch::decode(entry.bytes()).ok_or("a change log cannot be decoded")?)))
    }

    /// The next piece, its txid, and whether it is the last of that txid.
    pub fn next(&mut self) -> Result<Option<(Txid, Batch, bool)>, Failure> {
        let Some((txid, piece)) = self.ahead.take() else { return Ok(None) };
        self.ahead = self.read()?;
        Ok(Some((txid, piece, self.ahead.as_ref().is_none_or(|(next, _)| *next > txid))))
    }
}
