//! How the entries of a spout's `Positions` are stored.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tine_runtime::Positions;

use crate::Error;

/// Comes first in every entry. A new layout takes a new number.
#[derive(Clone, Copy)]
pub enum Tag {
    File = 1,
    Pipe = 2,
    Fixed = 3,
    Datagen = 4,
    Redis = 5,
    RabbitMq = 6,
    Kafka = 9,
    Object = 20,
}

pub fn encode(tag: Tag, entry: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(entry, vec![tag as u8]).expect("positions are plain data")
}

pub fn decode<T: DeserializeOwned>(tag: Tag, bytes: &[u8]) -> Result<T, Error> {
    bytes.strip_prefix(&[tag as u8]).and_then(|body| postcard::from_bytes(body).ok()).ok_or(Error::Positions)
}

/// Entries whose keys are big-endian numbers.
pub fn numbered<T: DeserializeOwned>(tag: Tag, positions: &Positions) -> Result<BTreeMap<u64, T>, Error> {
    let number = |key: &[u8]| key.try_into().map(u64::from_be_bytes).map_err(|_| Error::Positions);
    positions.iter().map(|(key, value)| Ok((number(key)?, decode(tag, value)?))).collect()
}

/// For a spout that keeps one entry.
pub fn only<T: DeserializeOwned>(tag: Tag, positions: &Positions) -> Result<Option<T>, Error> {
    positions.values().next().map(|bytes| decode(tag, bytes)).transpose()
}
