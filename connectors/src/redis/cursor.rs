//! A place in a stream, and the proof that nothing after it is missing.
//!
//! Ids have gaps, so they cannot show a loss. But since version 7, Redis counts the entries that a stream has ever had.

use std::collections::HashMap;
use std::fmt;

use redis::{FromRedisValue, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Fault;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub ms: u64,
    sequence: u64,
}

impl Id {
    fn parse(text: &str) -> Result<Self, Fault> {
        let parts = text.split_once('-').and_then(|(ms, sequence)| ms.parse().ok().zip(sequence.parse().ok()));
        parts.map(|(ms, sequence)| Self { ms, sequence }).ok_or_else(|| Fault::fatal("Redis sent a malformed id"))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.sequence)
    }
}

fn read<T: FromRedisValue>(value: Value) -> Result<T, Fault> {
    T::from_redis_value(value).map_err(|error| Fault::Fatal(format!("Redis sent an unexpected reply: {error}")))
}

pub struct Entry {
    pub id: Id,
    pub label: String,
    /// Names and values in turn.
    fields: Vec<Vec<u8>>,
}

impl Entry {
    fn new(value: Value) -> Result<Self, Fault> {
        let (label, fields): (String, _) = read(value)?;
        Ok(Self { id: Id::parse(&label)?, label, fields })
    }

    pub fn list(reply: Value) -> Result<Vec<Self>, Fault> {
        read::<Vec<Value>>(reply)?.into_iter().map(Self::new).collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields.as_chunks().0.iter().map(|[name, value]| (&name[..], &value[..]))
    }

    /// Names match exactly, or else ignoring case.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let exact = self.fields().find(|(own, _)| *own == name.as_bytes());
        exact.or_else(|| self.fields().find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()))).map(|it| it.1)
    }

    pub fn bytes(&self) -> usize {
        self.fields.iter().map(Vec::len).sum::<usize>() + self.label.len()
    }

    fn digest(&self) -> u64 {
        self.fields.iter().fold(0, |digest, field| xxh3_64_with_seed(field, digest))
    }
}

/// What XINFO STREAM says. The default is a stream that does not exist.
#[derive(Default)]
pub struct Info {
    pub added: u64,
    length: u64,
    first: Option<Id>,
    last_generated: Id,
    /// By XDEL. Trimming does not move it.
    max_deleted: Id,
}

impl Info {
    pub fn new(reply: Value) -> Result<Self, Fault> {
        let mut facts: HashMap<String, Value> = read(reply)?;
        let mut fact = |name| facts.remove(name).ok_or_else(|| Fault::fatal("reading a stream needs Redis 7 or later"));
        Ok(Self {
            added: read(fact("entries-added")?)?,
            length: read(fact("length")?)?,
            first: read::<Option<Value>>(fact("first-entry")?)?.map(Entry::new).transpose()?.map(|entry| entry.id),
            last_generated: Id::parse(&read::<String>(fact("last-generated-id")?)?)?,
            max_deleted: Id::parse(&read::<String>(fact("max-deleted-entry-id")?)?)?,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Reading goes on after this.
    pub last: Id,
    /// How many of the entries ever added have been read, or were not there to be read at the start.
    pub passed: u64,
    /// Of the last entry that was read.
    digest: Option<u64>,
    /// What had been deleted before the start is no loss.
    deleted_at_start: Id,
}

impl Cursor {
    pub fn start(info: &Info, is_at_end: bool) -> Self {
        let (last, unread) = if is_at_end { (info.last_generated, 0) } else { (Id::default(), info.length) };
        Self { last, passed: info.added - unread, digest: None, deleted_at_start: info.max_deleted }
    }

    /// Moves past `entries`, which with `info` are one moment's view of the stream from `last` on, and leaves the new
    /// ones in it. `is_all` says that there are no more. Fails with what became of the stream, if it cannot be read on.
    pub fn advance(&mut self, info: &Info, entries: &mut Vec<Entry>, is_all: bool) -> Result<(), String> {
        let known = entries.first().is_some_and(|entry| entry.id == self.last).then(|| entries.remove(0));
        let holds_only_unread = info.first.is_none_or(|first| first > self.last);
        let is_another = match (self.digest, known) {
            (Some(digest), Some(known)) => digest != known.digest(),
            (Some(_), None) => !holds_only_unread && info.max_deleted < self.last,
            (None, _) => false,
        };
        let (unread, last) = (info.added.saturating_sub(self.passed), self.last);
        let present = [is_all.then_some(entries.len() as u64), holds_only_unread.then_some(info.length)];
        let present = present.into_iter().flatten().next();
        if is_another || info.added < self.passed || info.last_generated < last || present > Some(unread) {
            return Err(format!("was deleted, made anew or set back after it had been read through {last}"));
        } else if present.unwrap_or(info.length) < unread || info.max_deleted > last.max(self.deleted_at_start) {
            return Err(format!("has lost entries after {last} that were trimmed or deleted before they were read"));
        }
        if let Some(entry) = entries.last() {
            (self.last, self.digest) = (entry.id, Some(entry.digest()));
            self.passed += entries.len() as u64;
        }
        Ok(())
    }
}
