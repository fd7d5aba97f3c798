//! Keeps a table equal to a query. Each range of txids is one transaction, which also moves the sink's marker.
//!
//! All rows travel by COPY: straight into the table if they are new, and otherwise through a temporary one.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::SinkExt;
use postgres_protocol::escape::escape_identifier;
use tine_state::Txid;
use tokio_postgres::error::SqlState;

use super::address::Address;
use super::session::Session;
use super::{copy, listed};
use crate::options::Options;
use crate::sink::{Outlet, Upserts, upserts};
use crate::{Fault, Marker, Pieces, Publisher, SinkSpec, SpecError};

const STAGE: &str = "pg_temp.tine_stage";
/// The server reads one lot while the next is encoded.
const LOT_ROWS: usize = 4096;
/// A marker that is lost in a crash would look like lost history. A dead connection must not hold the marker for long.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '1min'; SET temp_buffers = '64MB'";

struct Definition {
    address: Address,
    spec: SinkSpec,
}

pub fn new(spec: &SinkSpec, options: &Options) -> Result<Arc<dyn Outlet>, SpecError> {
    if spec.key.is_none() {
        spec.require_append_only("a table without a key", "name the table's key, as in primary_key = 'id'")?;
    }
    Ok(Arc::new(Definition { address: Address::new(&spec.name, options)?, spec: spec.clone() }))
}

impl Definition {
    fn has_declared_key(&self) -> bool {
        self.spec.options.contains_key("primary_key")
    }

    /// Creates what is missing, which takes no privilege if nothing is.
    fn create(&self, session: &Session, markers: &str, identity: &str) -> Result<(), Fault> {
        let (table, fields) = (&self.address.table, self.spec.schema.fields());
        session.execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('tine_sinks'))")?;
        if !session.has_table(markers)? {
            session.execute(&format!("CREATE TABLE {markers} (sink text PRIMARY KEY, txid bigint NOT NULL)"))?;
        }
        if !session.has_table(table)? {
            let name = |column: usize| escape_identifier(fields[column].name());
            let columns =
                listed(0..fields.len(), ", ", |it| format!("{} {}", name(it), copy::sql_type(fields[it].data_type())));
            let key = listed(self.spec.key.iter().flatten(), ", ", |&column| name(column));
            // A group's key may be NULL. Without a replica identity, a publication of all tables would forbid updates.
            let identify = format!("ALTER TABLE {table} REPLICA IDENTITY FULL");
            session.execute(&match self.has_declared_key() {
                _ if key.is_empty() => format!("CREATE TABLE {table} ({columns}); {identify}"),
                true => format!("CREATE TABLE {table} ({columns}, PRIMARY KEY ({key}))"),
                false => format!("CREATE TABLE {table} ({columns}, UNIQUE ({key})); {identify}"),
            })?;
            // Whatever the marker speaks of went with an earlier table.
            session.query(&format!("DELETE FROM {markers} WHERE sink = $1"), &[&identity])?;
        }
        session.execute("COMMIT")
    }
}

impl Outlet for Definition {
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        let (session, table) = (Session::open(&self.address.server)?, self.address.table.clone());
        let markers = format!("{}tine_sinks", self.address.schema);
        session.execute(SETTINGS)?;
        self.create(&session, &markers, identity)?;
        let names: Vec<_> = self.spec.schema.fields().iter().map(|field| escape_identifier(field.name())).collect();
        let probe = session.wait(session.client.prepare(&format!("SELECT {} FROM {table}", names.join(", "))))?;
        let is_array = |it: &tokio_postgres::Column| matches!(it.type_().kind(), tokio_postgres::types::Kind::Array(_));
        let arrays = probe.columns().iter().map(is_array).collect();
        let (identity, key) = (identity.into(), self.spec.key.clone());
        let mut writer = Writer { session, table, markers, identity, names, arrays, key, has_met_strangers: false };
        if !writer.prepare_upserts()? {
            if !self.spec.is_append_only || self.has_declared_key() {
                let key = writer.list(writer.key.as_deref().unwrap_or_default());
                return Err(Fault::Fatal(format!("{} needs a primary key or a unique index on ({key})", writer.table)));
            }
            writer.key = None;
        }
        Ok(Box::new(writer))
    }
}

struct Writer {
    session: Session,
    /// These names are all quoted.
    table: String,
    markers: String,
    names: Vec<String>,
    identity: String,
    /// Which columns are arrays at the server.
    arrays: Vec<bool>,
    /// `None` if rows are only appended.
    key: Option<Vec<usize>>,
    /// Whether the table turned out to have keys that this sink did not put there.
    has_met_strangers: bool,
}

impl Writer {
    fn list(&self, columns: &[usize]) -> String {
        listed(columns, ", ", |&column| self.names[column].clone())
    }

    /// Says whether the table has the index that they need.
    fn prepare_upserts(&self) -> Result<bool, Fault> {
        let Some(key) = self.key.as_ref().filter(|key| !key.is_empty()) else { return Ok(true) };
        let (columns, table) = (self.names.join(", "), &self.table);
        self.session.execute(&format!("CREATE TEMP TABLE {STAGE} AS SELECT {columns} FROM {table} LIMIT 0"))?;
        let trial = format!("EXPLAIN {}", self.merge(key));
        self.session.wait(unless(&SqlState::INVALID_COLUMN_REFERENCE, self.session.client.batch_execute(&trial)))
    }

    fn merge(&self, key: &[usize]) -> String {
        let rest = self.names.iter().enumerate().filter(|(column, _)| !key.contains(column));
        let updates = listed(rest, ", ", |(_, name)| format!("{name} = excluded.{name}"));
        let action = if updates.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {updates}") };
        let (table, columns, key) = (&self.table, self.names.join(", "), self.list(key));
        format!(
            "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {STAGE} ON CONFLICT ({key}) DO {action}"
        )
    }

    /// Deletes the staged keys that have a NULL in them, which no index takes for equal, or else those that have none.
    fn delete(&self, key: &[usize], with_nulls: bool) -> String {
        let each = |separator, part: fn(&String) -> String| listed(key, separator, |&column| part(&self.names[column]));
        let condition = match with_nulls {
            false => each(" AND ", |it| format!("own.{it} = staged.{it}")),
            true => format!(
                "num_nulls({}) > 0 AND {}",
                each(", ", |it| format!("staged.{it}")),
                each(" AND ", |it| format!("(own.{it} = staged.{it} OR own.{it} IS NULL AND staged.{it} IS NULL)"))
            ),
        };
        format!("DELETE FROM {} own USING {STAGE} staged WHERE {condition}", self.table)
    }

    /// `batches` have these `columns`.
    async fn copy(
        &self,
        into: &str,
        columns: &[usize],
        batches: impl Iterator<Item = RecordBatch>,
    ) -> Result<(), tokio_postgres::Error> {
        let statement = format!("COPY {into} ({}) FROM STDIN", self.list(columns));
        let mut copy = std::pin::pin!(self.session.client.copy_in::<_, Bytes>(&statement).await?);
        for rows in batches {
            for start in (0..rows.num_rows()).step_by(LOT_ROWS) {
                let lot = rows.slice(start, LOT_ROWS.min(rows.num_rows() - start));
                copy.send(copy::encode(&lot, columns.iter().map(|&column| self.arrays[column]))).await?;
            }
        }
        copy.finish().await.map(drop)
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.names.len()).collect()
    }

    /// Runs `statements` with the rows in the temporary table.
    fn with_staged(&self, columns: &[usize], rows: RecordBatch, statements: &[String]) -> Result<(), Fault> {
        // Truncating costs a new file, but nothing vacuums a temporary table.
        let clear = format!("TRUNCATE {STAGE}");
        // Without statistics, a few keys would be taken for thousands, and the whole table might be scanned.
        let plan = format!("SET LOCAL enable_seqscan = {}; SET LOCAL jit = off", rows.num_rows() > LOT_ROWS);
        self.session.wait(self.copy(STAGE, columns, [rows].into_iter()))?;
        self.session.execute(&[&[plan], statements, &[clear]].concat().join("; "))
    }

    /// COPY is about three times as fast as an upsert. Says whether all the keys were indeed new.
    fn try_as_new(&self, rows: &RecordBatch) -> Result<bool, Fault> {
        let columns = self.all_columns();
        self.session.execute("SAVEPOINT new_keys")?;
        let copying = self.copy(&self.table, &columns, [rows.clone()].into_iter());
        let were_new = self.session.wait(unless(&SqlState::UNIQUE_VIOLATION, copying))?;
        self.session.execute(if were_new { "RELEASE new_keys" } else { "ROLLBACK TO new_keys" }).map(|()| were_new)
    }

    fn apply(&mut self, key: &[usize], Upserts { deleted, put }: Upserts, are_new: bool) -> Result<(), Fault> {
        if key.is_empty() {
            self.session.execute(&format!("DELETE FROM {}", self.table))?;
            return self.session.wait(self.copy(&self.table, &self.all_columns(), [put].into_iter()));
        }
        let delete_nulls = |rows: &RecordBatch| {
            key.iter().any(|&column| rows.column(column).logical_null_count() > 0).then(|| self.delete(key, true))
        };
        if deleted.num_rows() > 0 {
            let statements: Vec<_> = delete_nulls(&deleted).into_iter().chain([self.delete(key, false)]).collect();
            self.with_staged(key, deleted.project(key).map_err(Fault::fatal)?, &statements)?;
        }
        let nulls = delete_nulls(&put);
        let is_worth_trying = are_new && nulls.is_none() && !self.has_met_strangers;
        if put.num_rows() == 0 || is_worth_trying && self.try_as_new(&put)? {
            return Ok(());
        }
        self.has_met_strangers |= is_worth_trying;
        self.with_staged(&self.all_columns(), put, &nulls.into_iter().chain([self.merge(key)]).collect::<Vec<_>>())
    }

    fn move_marker(&self, from: Marker, through: Txid) -> Result<(), Fault> {
        let (markers, identity) = (&self.markers, &self.identity);
        let statement = match from {
            Marker::Through(from) => {
                format!("UPDATE {markers} SET txid = {through} WHERE sink = '{identity}' AND txid = {from}")
            }
            _ => format!("INSERT INTO {markers} VALUES ('{identity}', {through}) ON CONFLICT DO NOTHING"),
        };
        let moved = self.session.wait(self.session.client.query_typed(&format!("{statement} RETURNING 1"), &[]))?;
        if moved.is_empty() { Err(Fault::outage("another connection has moved this sink's marker")) } else { Ok(()) }
    }
}

/// Says whether it succeeded, if it did or failed in the `expected` way.
async fn unless(
    expected: &SqlState,
    work: impl Future<Output = Result<(), tokio_postgres::Error>>,
) -> Result<bool, tokio_postgres::Error> {
    work.await.map(|()| true).or_else(|error| if error.code() == Some(expected) { Ok(false) } else { Err(error) })
}

impl Publisher for Writer {
    fn marker(&mut self) -> Result<Marker, Fault> {
        let query = format!("SELECT txid FROM {} WHERE sink = $1 FOR UPDATE", self.markers);
        let found = self.session.query(&query, &[&self.identity])?;
        Ok(found.first().map_or(Marker::Absent, |row| Marker::Through(row.get::<_, i64>(0) as Txid)))
    }

    fn publish(&mut self, from: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        self.session.execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        self.move_marker(from, through)?;
        if let Some(key) = self.key.clone() {
            let has_retracted = Cell::new(false);
            let mut pieces =
                pieces.inspect(|it| has_retracted.update(|has| has || it.as_ref().is_ok_and(|it| it.is_retraction)));
            upserts(&mut pieces, &key).try_for_each(|window| self.apply(&key, window?, !has_retracted.take()))?;
        } else {
            let mut outcome = Ok(());
            let batches = pieces.map_while(|piece| piece.map_err(|fault| outcome = Err(fault)).ok()).map(|it| it.rows);
            self.session.wait(self.copy(&self.table, &self.all_columns(), batches))?;
            outcome?;
        }
        self.session.execute("COMMIT")
    }
}
