//! Keeps an outside key-value store equal to a state, in Storm's stored forms.
//!
//! Each txid's new values come from the sink's log, so they are the same whenever they are sent. After a failure some
//! txids are sent again, and the txid beside each stored value tells which writes have been made.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tine_connectors::encode::json_writer;
use tine_connectors::{Fault, Marker, Piece, Pieces, Publisher};
use tine_runtime::Failure;
use tine_state::Txid;

use super::StateSpec;
use super::supplied::Reached;
use crate::bolts::CHUNK_ROWS;

/// The values of a group's fields, as JSON. A state without `group_by` has one key, which is empty.
pub type Key = Vec<Value>;

/// A key-value store: Storm's `IBackingMap`. After an error both calls are made again, after a growing pause.
pub trait BackingMap<T>: Send + 'static {
    /// What is stored under each key, in order.
    fn multi_get(&mut self, keys: &[Key]) -> Result<Vec<Option<T>>, Failure>;

    /// Stores each value under its key. It may fail with any of them stored, but each must be stored whole or not at all.
    fn multi_put(&mut self, keys: Vec<Key>, values: Vec<T>) -> Result<(), Failure>;
}

/// Its serde form is `[txid, value]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, Option<V>)", into = "(u64, Option<V>)")]
pub struct TransactionalValue<V: Clone> {
    /// The txid that wrote it.
    pub txid: u64,
    /// `None` if the aggregate is null, or its group is gone.
    pub value: Option<V>,
}

/// Its serde form is `[txid, current, previous]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, Option<V>, Option<V>)", into = "(u64, Option<V>, Option<V>)")]
pub struct OpaqueValue<V: Clone> {
    /// The txid that wrote it.
    pub txid: u64,
    /// `None` if the aggregate is null, or its group is gone.
    pub current: Option<V>,
    /// The value before that txid.
    pub previous: Option<V>,
}

impl<V: Clone> From<(u64, Option<V>)> for TransactionalValue<V> {
    fn from((txid, value): (u64, Option<V>)) -> Self {
        Self { txid, value }
    }
}

impl<V: Clone> From<TransactionalValue<V>> for (u64, Option<V>) {
    fn from(stored: TransactionalValue<V>) -> Self {
        (stored.txid, stored.value)
    }
}

impl<V: Clone> From<(u64, Option<V>, Option<V>)> for OpaqueValue<V> {
    fn from((txid, current, previous): (u64, Option<V>, Option<V>)) -> Self {
        Self { txid, current, previous }
    }
}

impl<V: Clone> From<OpaqueValue<V>> for (u64, Option<V>, Option<V>) {
    fn from(stored: OpaqueValue<V>) -> Self {
        (stored.txid, stored.current, stored.previous)
    }
}

/// Map state that stores [`TransactionalValue`]s.
pub enum TransactionalMap {}

impl TransactionalMap {
    /// The state `name`, copied to `store`. `V` is the aggregate's type, or a tuple if there are several.
    pub fn build<V: Clone + PartialEq + DeserializeOwned + 'static>(
        name: &str,
        store: impl BackingMap<TransactionalValue<V>>,
    ) -> StateSpec {
        spec(name, store, Form { pack: |txid, value, _| TransactionalValue { txid, value }, unpack: Into::into })
    }
}

/// Map state that stores [`OpaqueValue`]s.
pub enum OpaqueMap {}

impl OpaqueMap {
    /// The state `name`, copied to `store`. `V` is the aggregate's type, or a tuple if there are several.
    pub fn build<V: Clone + PartialEq + DeserializeOwned + 'static>(
        name: &str,
        store: impl BackingMap<OpaqueValue<V>>,
    ) -> StateSpec {
        let pack = |txid, current, previous| OpaqueValue { txid, current, previous };
        spec(name, store, Form { pack, unpack: |stored| (stored.txid, stored.current) })
    }
}

struct Form<V, T> {
    pack: fn(Txid, Option<V>, Option<V>) -> T,
    unpack: fn(T) -> (Txid, Option<V>),
}

/// Connects, given how many of the state's fields are keys.
pub(super) type MapStore = Box<dyn Fn(usize, Reached) -> Box<dyn Publisher> + Send + Sync>;

fn spec<V: PartialEq + DeserializeOwned + 'static, T: 'static>(
    name: &str,
    store: impl BackingMap<T>,
    form: Form<V, T>,
) -> StateSpec {
    let copier = Arc::new(Mutex::new(Copier { store: Box::new(store), form, written: None, ahead: HashMap::new() }));
    let connect: MapStore =
        Box::new(move |width, reached| Box::new(Connection { copier: copier.clone(), width, reached }));
    StateSpec { name: name.into(), store: Some(connect) }
}

/// It lasts through outages.
struct Copier<V, T> {
    store: Box<dyn BackingMap<T>>,
    form: Form<V, T>,
    /// The last piece that the store has taken whole, so that a large txid does not start over at each failure.
    written: Option<(Txid, u32)>,
    /// Keys that are stored with a txid yet to be sent again. If that txid does not write them, they are not ours.
    ahead: HashMap<Key, Txid>,
}

struct Connection<V, T> {
    copier: Arc<Mutex<Copier<V, T>>>,
    width: usize,
    reached: Reached,
}

struct Change {
    key: Key,
    old: Value,
    new: Value,
}

fn foreign(key: &Key, txid: Txid) -> Fault {
    Fault::fatal(format!(
        "the store holds a value for the key {}, from txid {txid}, that this state did not write; \
         it was left as it is: empty the store, or use the state folder that filled it",
        Value::from(key.clone())
    ))
}

fn json_values(array: &ArrayRef) -> Result<Vec<Value>, Fault> {
    let (write, floats, mut text) = (json_writer(array), array.as_primitive_opt::<Float64Type>(), String::new());
    let value = |row| {
        text.clear();
        write(row, &mut text);
        match (serde_json::from_str(&text).map_err(Fault::fatal)?, floats) {
            // The parser may miss a float's last digit.
            (Value::Number(_), Some(floats)) => Ok(floats.value(row).into()),
            (value, _) => Ok(value),
        }
    };
    (0..array.len()).map(value).collect()
}

fn typed<V: DeserializeOwned>(value: &Value) -> Result<Option<V>, Fault> {
    let misfit = |error| Fault::fatal(format!("the value {value} does not fit the store's type: {error}"));
    Option::deserialize(value).map_err(misfit)
}

fn entries(piece: &Piece, width: usize) -> Result<Vec<(Key, Value)>, Fault> {
    let mut columns = piece.rows.columns().iter().map(json_values).collect::<Result<Vec<_>, _>>()?;
    let entry = |row: usize| {
        let mut key: Key = columns.iter_mut().map(|column| column[row].take()).collect();
        let mut values = key.split_off(width);
        (key, if values.len() == 1 { values.remove(0) } else { values.into() })
    };
    Ok((0..piece.rows.num_rows()).map(entry).collect())
}

impl<V: PartialEq + DeserializeOwned, T: 'static> Copier<V, T> {
    /// Whether `txid` has yet to write its change, given what is stored.
    fn is_due(&mut self, txid: Txid, reached: Txid, change: &Change, stored: Option<T>) -> Result<bool, Fault> {
        let Some((theirs, value)) = stored.map(self.form.unpack) else { return Ok(true) };
        let is_ours = match theirs.cmp(&txid) {
            std::cmp::Ordering::Less => value.is_none() || !change.old.is_null(),
            std::cmp::Ordering::Equal => {
                self.ahead.remove(&change.key);
                // A store that keeps JSON may give a float back as that parser reads it.
                value == typed(&change.new)? || serde_json::from_str(&change.new.to_string()).ok() == Some(value)
            }
            std::cmp::Ordering::Greater => {
                self.ahead.insert(change.key.clone(), theirs);
                theirs <= reached
            }
        };
        if is_ours { Ok(theirs < txid) } else { Err(foreign(&change.key, theirs)) }
    }

    fn write(&mut self, txid: Txid, reached: Txid, changes: &[Change]) -> Result<(), Fault> {
        let keys: Vec<Key> = changes.iter().map(|change| change.key.clone()).collect();
        let stored = self.store.multi_get(&keys).map_err(Fault::outage)?;
        if stored.len() != keys.len() {
            return Err(Fault::fatal(format!("multi_get gave {} results for {} keys", stored.len(), keys.len())));
        }
        let (mut due, mut values) = (Vec::new(), Vec::new());
        for ((change, key), stored) in changes.iter().zip(keys).zip(stored) {
            if self.is_due(txid, reached, change, stored)? {
                due.push(key);
                values.push((self.form.pack)(txid, typed(&change.new)?, typed(&change.old)?));
            }
        }
        if due.is_empty() { Ok(()) } else { self.store.multi_put(due, values).map_err(Fault::outage) }
    }
}

impl<V: PartialEq + DeserializeOwned, T: 'static> Publisher for Connection<V, T> {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(Marker::NotKept)
    }

    fn publish(&mut self, _: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        let (reached, mut copier) = (self.reached.fetch_max(through, Relaxed).max(through), self.copier.lock());
        let (mut pieces, mut retracted) = (pieces.peekable(), HashMap::new());
        while let Some(piece) = pieces.next().transpose()? {
            let mut changes = Vec::new();
            for (key, value) in entries(&piece, self.width)? {
                match piece.is_retraction {
                    true => drop(retracted.insert(key, value)),
                    false => changes.push(Change { old: retracted.remove(&key).unwrap_or_default(), key, new: value }),
                }
            }
            if pieces.peek().is_none_or(|next| next.as_ref().is_ok_and(|next| next.txid != piece.txid)) {
                changes.extend(retracted.drain().map(|(key, old)| Change { key, old, new: Value::Null }));
            }
            if copier.written < Some((piece.txid, piece.number)) {
                changes.chunks(CHUNK_ROWS).try_for_each(|changes| copier.write(piece.txid, reached, changes))?;
                copier.written = Some((piece.txid, piece.number));
            }
        }
        copier.ahead.iter().find(|(_, txid)| **txid <= through).map_or(Ok(()), |(key, txid)| Err(foreign(key, *txid)))
    }
}
