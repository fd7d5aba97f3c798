//! A relation's changes, by txid, in keyed state. They commit with their txid, so a reader can resume after a crash.
//!
//! The log has one key. A suffix is a txid and a piece's number, and a value is that piece in Arrow IPC.
//! A piece expires at its txid, so the state's horizon says after which txid the log is whole.

use tine_runtime::{Batch, Failure};
use tine_state::{Entry, Key, Keyed, Ledger, Reader, Snapshot, StateId, Txid, Value};

/// The txid after which the log has every change, once any has been dropped or the log has been [begun](begin).
pub(crate) fn whole_after(snapshot: &Snapshot, log: StateId) -> Option<Txid> {
    snapshot.horizon(log).try_into().ok()
}

/// Has a log begin with what follows `txid`.
pub(crate) fn begin(ledger: &Ledger, log: StateId, txid: Txid) -> tine_state::Result<()> {
    let mut state = ledger.begin(log, txid);
    state.expire_through(txid as i64);
    ledger.prepare(state)
}

pub(crate) fn write(log: &mut Keyed, txid: Txid, number: u32, piece: &[u8]) {
    let suffix = [&txid.to_be_bytes()[..], &number.to_be_bytes()].concat();
    log.write(&Entry { key: Key::new(&[]), suffix: &suffix, value: Value::Put(piece), expires: txid as i64 });
}

/// Each txid after `after` that has changes, with their bytes, until they add up to `bytes_max`.
pub(crate) fn sizes(mut log: Reader, after: Txid, bytes_max: usize) -> tine_state::Result<Vec<(Txid, usize)>> {
    let (mut sizes, mut total) = (Vec::<(Txid, usize)>::new(), 0);
    log.seek(Key::new(&[]), &(after + 1).to_be_bytes())?;
    while let Some(entry) = log.next_entry()? {
        let (txid, bytes) = (entry.expires as Txid, entry.bytes().len());
        match sizes.last_mut() {
            Some((last, size)) if *last == txid => *size += bytes,
            _ if total >= bytes_max => break,
            _ => sizes.push((txid, bytes)),
        }
        total += bytes;
    }
    Ok(sizes)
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
