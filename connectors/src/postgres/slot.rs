//! What a source keeps at the server: a replication slot, and a publication of the same name.

use std::time::Duration;

use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig};
use postgres_protocol::escape::escape_literal;

use super::listed;
use super::session::{SPELLING, Session};
use super::table::Table;
use crate::Fault;

const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const EVENTS_AHEAD_MAX: usize = 1024;
const PAUSE: Duration = Duration::from_millis(20);

pub struct Slot(pub String);

impl Slot {
    pub fn of(identity: &str) -> Self {
        Self(format!("tine_{identity}"))
    }

    fn config(&self, session: &Session) -> ReplicationConfig {
        let mut config = (session.server.clone())
            .with_options(listed(SPELLING, " ", |(name, value)| format!("-c {name}={value}")))
            .with_status_interval(STATUS_INTERVAL)
            .with_buffer_size(EVENTS_AHEAD_MAX);
        (config.slot, config.publication) = (self.0.clone(), self.0.as_str().into());
        config
    }

    /// Removes any earlier slot, and publishes the table.
    pub fn publish(&self, session: &Session, table: &Table) -> Result<(), Fault> {
        if session.query("SELECT WHERE current_setting('wal_level') = 'logical'", &[])?.is_empty() {
            return Err(Fault::fatal("set wal_level = logical in PostgreSQL, and restart it"));
        }
        self.remove(session)?;
        let (name, rows) = (&self.0, table.rows());
        session.execute(&format!("CREATE PUBLICATION {name} FOR TABLE {rows} WITH (publish_via_partition_root)"))
    }

    /// Makes the slot, and leaves the session in a transaction that sees exactly what came before the slot's start.
    pub fn create(&self, session: &Session) -> Result<u64, Fault> {
        let mut creator = session.wait(ReplicationClient::connect_gated(self.config(session)))?;
        let command = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput EXPORT_SNAPSHOT", self.0);
        let answer = session.wait(creator.simple_query(&command))?.concat();
        let text = |column: usize| String::from_utf8_lossy(answer[column].as_deref().unwrap_or_default());
        let snapshot = escape_literal(&text(2));
        session.execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {snapshot}"))?;
        Ok(Lsn::parse(&text(1)).map_err(Fault::fatal)?.as_u64())
    }

    /// Streams the transactions that commit from `start` on, unless the server no longer has them all.
    pub fn stream(&self, session: &Session, start: u64) -> Result<ReplicationClient, Fault> {
        let query = "SELECT (confirmed_flush_lsn - '0/0')::int8, wal_status = 'lost' IS TRUE
                     FROM pg_replication_slots WHERE slot_name = $1";
        let flaw = match session.query(query, &[&self.0])?.first() {
            None => "is gone",
            Some(slot) if slot.get(1) => "was invalidated, as by max_slot_wal_keep_size",
            Some(slot) if slot.get::<_, i64>(0) as u64 > start => "is ahead of this state, which may be an older copy",
            Some(_) if log_end(session)? < start => "is behind this state, so PostgreSQL may be an older copy",
            Some(_) => {
                // What precedes `start` may not be committed here yet, so nothing is confirmed.
                let config = self.config(session).with_start_lsn(Lsn::from_u64(start)).with_ack_lsn(Lsn::ZERO);
                let mut client = session.wait(ReplicationClient::connect(config))?;
                return session.wait(client.wait_started()).map(|()| client);
            }
        };
        Err(Fault::Fatal(format!(
            "the replication slot {} {flaw}; changes would be missed, so DROP the source and create it again, or use --reset",
            self.0
        )))
    }

    pub fn remove(&self, session: &Session) -> Result<(), Fault> {
        // Whoever holds it is an earlier connection of this source.
        let evict = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1 AND active";
        until_empty(session, evict, &self.0)?;
        let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";
        session.query(drop, &[&self.0])?;
        session.execute(&format!("DROP PUBLICATION IF EXISTS {}", self.0))
    }
}

/// How far the server's log is durable, and so can be streamed.
pub fn log_end(session: &Session) -> Result<u64, Fault> {
    let end = session.wait(session.client.query_typed("SELECT (pg_current_wal_flush_lsn() - '0/0')::int8", &[]))?;
    Ok(end[0].get::<_, i64>(0) as u64)
}

/// Repeats a query until it gives no rows.
pub fn until_empty(session: &Session, query: &str, argument: &str) -> Result<(), Fault> {
    session.wait(async {
        while !session.client.query(query, &[&argument]).await?.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        Ok::<_, Fault>(())
    })
}
