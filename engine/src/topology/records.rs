//! Small facts that commit along with a write or a change to the catalog.

use tine_state::{Entry, Key, Ledger, NEVER, StateId, Txid, Value};

use crate::Result;

#[derive(Clone)]
pub(crate) struct Record {
    pub state: StateId,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    /// How long it is kept, if not for ever.
    pub life_us: Option<i64>,
    /// The txid that it commits in is put before the value.
    pub notes_txid: bool,
}

impl Record {
    pub fn new(state: StateId, key: Vec<u8>, value: Vec<u8>) -> Self {
        Self { state, key, value, life_us: None, notes_txid: false }
    }
}

pub(super) fn prepare(mut records: Vec<Record>, txid: Txid, clock_us: i64, ledger: &Ledger) -> Result<()> {
    records.sort_by(|a, b| (a.state, Key::new(&a.key)).cmp(&(b.state, Key::new(&b.key))));
    for records in records.chunk_by(|a, b| a.state == b.state) {
        let mut state = ledger.begin(records[0].state, txid);
        for Record { key, value, life_us, notes_txid, .. } in records {
            let value = if *notes_txid { [&txid.to_be_bytes()[..], value].concat() } else { value.clone() };
            let expires = life_us.map_or(NEVER, |life_us| clock_us.saturating_add(life_us));
            state.write(&Entry { key: Key::new(key), suffix: &[], value: Value::Put(&value), expires });
            life_us.inspect(|_| state.expire_through(clock_us));
        }
        ledger.prepare(state)?;
    }
    Ok(())
}
