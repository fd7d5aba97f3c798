//! The messages of PostgreSQL's output plugin, in version 1 of its protocol and with values as text.

use bytes::{Buf, Bytes};

#[derive(Clone, PartialEq)]
pub enum Value {
    Null,
    /// A large value that an update left as it was, and that is not sent again.
    Unchanged,
    Text(Bytes),
}

pub enum Message {
    /// The names of the columns of the rows that follow.
    Relation {
        id: u32,
        columns: Vec<Bytes>,
    },
    /// An insert, update or delete. `old` has at least the key, and an update that keeps its key may lack it.
    Row {
        relation: u32,
        old: Option<Vec<Value>>,
        new: Option<Vec<Value>>,
    },
    Truncate,
    Other,
}

impl Message {
    pub fn parse(mut bytes: Bytes) -> Option<Self> {
        let bytes = &mut bytes;
        Some(match bytes.try_get_u8().ok()? {
            b'R' => {
                let id = bytes.try_get_u32().ok()?;
                let (_schema, _table, _identity) = (name(bytes)?, name(bytes)?, take(bytes, 1)?);
                let columns = (0..bytes.try_get_u16().ok()?).map(|_| {
                    let (_flags, name, _type) = (take(bytes, 1)?, name(bytes)?, take(bytes, 8)?);
                    Some(name)
                });
                Self::Relation { id, columns: columns.collect::<Option<_>>()? }
            }
            b'I' | b'U' | b'D' => {
                let (relation, mut old, mut new) = (bytes.try_get_u32().ok()?, None, None);
                while let Ok(kind) = bytes.try_get_u8() {
                    *if kind == b'N' { &mut new } else { &mut old } = Some(tuple(bytes)?);
                }
                Self::Row { relation, old, new }
            }
            b'T' => Self::Truncate,
            _ => Self::Other,
        })
    }
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

fn name(bytes: &mut Bytes) -> Option<Bytes> {
    let name = bytes.split_to(memchr::memchr(0, bytes)?);
    take(bytes, 1).and(Some(name))
}

fn tuple(bytes: &mut Bytes) -> Option<Vec<Value>> {
    let count = bytes.try_get_u16().ok()?;
    let value = |_| match bytes.try_get_u8().ok()? {
        b'n' => Some(Value::Null),
        b'u' => Some(Value::Unchanged),
        b't' => bytes.try_get_u32().ok().and_then(|len| take(bytes, len as usize)).map(Value::Text),
        _ => None,
    };
    (0..count).map(value).collect()
}
