//! The stream from a slot, gathered into whole transactions.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent};
use postgres_protocol::escape::escape_literal;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::SimpleQueryMessage;

use super::listed;
use super::pgoutput::{Message, Value};
use super::session::Session;
use super::slot::until_empty;
use super::source::POLL_BYTES;
use super::table::Table;
use crate::Fault;

const POLL_WAIT: Duration = Duration::from_millis(100);
/// A larger transaction is handed on in parts.
const TRANSACTION_BYTES_MAX: usize = 128 << 20;
/// What a value that must be fetched is taken to cost.
const UNCHANGED_BYTES: usize = 8 << 10;
const FETCH_ROWS_MAX: usize = 1000;
/// PostgreSQL counts time from 2000.
const EPOCH_US: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, Default)]
pub struct Commit {
    pub lsn: u64,
    pub time_us: i64,
    xid: u32,
}

pub struct Change {
    /// One for each of the source's columns.
    pub values: Vec<Value>,
    pub is_delete: bool,
    pub commit: Commit,
}

#[derive(Default)]
pub struct Changes {
    /// Whether the table was emptied before these rows.
    pub clears: bool,
    pub rows: Vec<Change>,
    pub bytes: usize,
}

impl Changes {
    fn push(&mut self, values: Vec<Value>, is_delete: bool, commit: Commit) {
        let cost = |value: &Value| match value {
            Value::Text(text) => size_of::<Value>() + text.len(),
            Value::Null => size_of::<Value>(),
            Value::Unchanged => UNCHANGED_BYTES,
        };
        self.bytes += size_of::<Change>() + values.iter().map(cost).sum::<usize>();
        self.rows.push(Change { values, is_delete, commit });
    }

    fn take_from(&mut self, later: &mut Self) {
        let later = std::mem::take(later);
        if later.clears {
            *self = later;
        } else {
            self.rows.extend(later.rows);
            self.bytes += later.bytes;
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.clears && self.rows.is_empty()
    }
}

pub struct Stream {
    client: ReplicationClient,
    /// Every transaction that commits before this has been handed on.
    pub position: u64,
    /// For each relation, where the source's columns are in its rows.
    places: HashMap<u32, Vec<usize>>,
    commit: Option<Commit>,
    uncommitted: Changes,
}

impl Stream {
    pub fn new(client: ReplicationClient, position: u64) -> Self {
        Self { client, position, places: HashMap::new(), commit: None, uncommitted: Changes::default() }
    }

    pub fn confirm(&self, position: u64) {
        self.client.update_applied_lsn(Lsn::from_u64(position));
    }

    /// Reads until it has changes and has reached `goal`, or has plenty, or has waited long enough.
    pub fn read(&mut self, session: &Session, table: &Table, goal: u64) -> Result<Changes, Fault> {
        let mut changes = Changes::default();
        session.wait(async {
            let deadline = Instant::now() + POLL_WAIT;
            while changes.bytes < POLL_BYTES && (changes.is_empty() || self.position < goal) {
                let Ok(event) = timeout_at(deadline, self.client.recv()).await else { break };
                let event = event?.ok_or_else(|| Fault::outage("PostgreSQL ended the replication"))?;
                self.note(event, table, &mut changes)?;
            }
            Ok::<_, Fault>(())
        })?;
        let mut partial: Vec<_> =
            changes.rows.iter_mut().filter(|row| row.values.contains(&Value::Unchanged)).collect();
        partial.chunks_mut(FETCH_ROWS_MAX).try_for_each(|rows| fetch_unchanged(session, table, rows))?;
        Ok(changes)
    }

    fn note(&mut self, event: ReplicationEvent, table: &Table, changes: &mut Changes) -> Result<(), Fault> {
        match event {
            ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                self.commit = Some(Commit { lsn: final_lsn.as_u64(), time_us: commit_time_micros + EPOCH_US, xid });
            }
            ReplicationEvent::XLogData { data, .. } => {
                self.apply(Message::parse(data).ok_or_else(malformed)?, table)?;
                // After a restart all of it comes again, and has the same result.
                if self.uncommitted.bytes > TRANSACTION_BYTES_MAX {
                    changes.take_from(&mut self.uncommitted);
                }
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                changes.take_from(&mut self.uncommitted);
                (self.commit, self.position) = (None, self.position.max(end_lsn.as_u64()));
            }
            ReplicationEvent::KeepAlive { wal_end, .. } if self.commit.is_none() => {
                self.position = self.position.max(wal_end.as_u64());
            }
            _ => {}
        }
        Ok(())
    }

    fn apply(&mut self, message: Message, table: &Table) -> Result<(), Fault> {
        match message {
            Message::Relation { id, columns } => {
                let place = |name: &String| {
                    let lacks =
                        || Fault::Fatal(format!("{} was changed while it had no column \"{name}\"", table.name));
                    columns.iter().position(|own| own == name).ok_or_else(lacks)
                };
                self.places.insert(id, table.columns.iter().map(|it| place(&it.name)).collect::<Result<_, _>>()?);
            }
            Message::Row { relation, old, new } => {
                let (places, commit) = self.places.get(&relation).zip(self.commit).ok_or_else(malformed)?;
                let pick = |row: Vec<Value>| places.iter().map(|&place| row[place].clone()).collect::<Vec<_>>();
                let (old, mut new) = (old.map(pick), new.map(pick));
                if let Some(old) = old {
                    for (new, old) in new.iter_mut().flatten().zip(&old) {
                        if *new == Value::Unchanged && *old != Value::Null {
                            *new = old.clone();
                        }
                    }
                    if new.as_ref().is_none_or(|new| table.key.iter().any(|&column| new[column] != old[column])) {
                        self.uncommitted.push(only_key(&old, table), true, commit);
                    }
                }
                new.into_iter().for_each(|new| self.uncommitted.push(new, false, commit));
            }
            Message::Truncate => self.uncommitted = Changes { clears: true, ..Changes::default() },
            Message::Other => {}
        }
        Ok(())
    }
}

fn malformed() -> Fault {
    Fault::fatal("PostgreSQL sent a replication message that cannot be read")
}

fn only_key(row: &[Value], table: &Table) -> Vec<Value> {
    (0..row.len()).map(|column| if table.key.contains(&column) { row[column].clone() } else { Value::Null }).collect()
}

/// Takes the values that were not sent from the table as it is now. If they differ, or the row is gone, then a later
/// change in the stream says so too.
fn fetch_unchanged(session: &Session, table: &Table, rows: &mut [&mut Change]) -> Result<(), Fault> {
    // A commit is in the log a moment before others see it. Its lock goes after that.
    let running = "SELECT FROM pg_locks WHERE transactionid::text = ANY(string_to_array($1, ','))";
    until_empty(session, running, &listed(&*rows, ",", |row| row.commit.xid.to_string()))?;
    let literal = |row: &Change, column: usize| match &row.values[column] {
        Value::Text(text) => {
            format!("{}::{}", escape_literal(&String::from_utf8_lossy(text)), table.columns[column].sql_type)
        }
        _ => "NULL".into(),
    };
    let key = |row: &Change| listed(&table.key, ", ", |&column| literal(row, column));
    let query = format!(
        "SELECT {}, wanted.column1 FROM {} own JOIN (VALUES {}) wanted ON {}",
        listed(0..table.columns.len(), ", ", |column| format!("own.{}", table.quoted(column))),
        table.rows(),
        listed(rows.iter().enumerate(), ", ", |(number, row)| format!("({number}, {})", key(row))),
        listed(table.key.iter().zip(2..), " AND ", |(&it, at)| format!("own.{} = wanted.column{at}", table.quoted(it))),
    );
    for message in session.wait(session.client.simple_query(&query))? {
        let SimpleQueryMessage::Row(found) = message else { continue };
        let number: usize = found.get(table.columns.len()).and_then(|it| it.parse().ok()).ok_or_else(malformed)?;
        for (column, value) in rows[number].values.iter_mut().enumerate().filter(|(_, it)| **it == Value::Unchanged) {
            *value = found.get(column).map_or(Value::Null, |text| Value::Text(Bytes::copy_from_slice(text.as_bytes())));
        }
    }
    for row in rows.iter_mut().filter(|row| row.values.contains(&Value::Unchanged)) {
        (row.values, row.is_delete) = (only_key(&row.values, table), true);
    }
    Ok(())
}
