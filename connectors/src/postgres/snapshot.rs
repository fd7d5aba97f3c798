//! A table's rows as of the start of a new slot.

use std::pin::Pin;

use futures::TryStreamExt;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow, SimpleQueryStream};

use super::listed;
use super::session::Session;
use super::slot::Slot;
use super::table::Table;
use crate::Fault;

pub struct Snapshot {
    rows: Pin<Box<SimpleQueryStream>>,
    /// Where the slot starts.
    pub position: u64,
}

impl Snapshot {
    pub fn take(session: &Session, table: &Table, slot: &Slot) -> Result<Self, Fault> {
        let files = "SELECT ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(to_regclass($1)))::text
                     || coalesce(pg_relation_filenode(to_regclass($1)), 0)";
        let files = || session.query(files, &[&table.name]).map(|rows| rows[0].get::<_, String>(0));
        let (before, position, rows) = (files()?, slot.create(session)?, table.rows());
        // Row security would hide rows from the snapshot that the stream then tells of.
        session.execute(&format!(
            "SET LOCAL row_security = off; SET LOCAL statement_timeout = 0; SELECT FROM {rows} LIMIT 0"
        ))?;
        // A table that was rewritten before that took its lock looks empty to an earlier snapshot.
        if files()? != before {
            return Err(Fault::Outage(format!("{} was rewritten as its snapshot began", table.name)));
        }
        let columns = listed(0..table.columns.len(), ", ", |column| table.quoted(column));
        let rows = session.wait(session.client.simple_query_raw(&format!("SELECT {columns} FROM {rows}; COMMIT")))?;
        Ok(Self { rows: Box::pin(rows), position })
    }

    /// Gives rows to `take` for as long as it asks for more. Says whether they have run out.
    pub fn read(&mut self, session: &Session, mut take: impl FnMut(&SimpleQueryRow) -> bool) -> Result<bool, Fault> {
        session.wait(async {
            while let Some(message) = self.rows.try_next().await? {
                if matches!(message, SimpleQueryMessage::Row(row) if !take(&row)) {
                    return Ok(false);
                }
            }
            Ok::<_, Fault>(true)
        })
    }
}
