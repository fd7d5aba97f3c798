//! An ordinary connection, with blocking calls that time out, and the sorting of errors into outages and the rest.

use std::error::Error;
use std::time::Duration;

use pgwire_replication::tls::rustls::{MaybeTlsStream, maybe_upgrade_to_tls};
use pgwire_replication::{PgWireError, ReplicationConfig, SslMode};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row};

use super::listed;
use crate::Fault;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// A statement may wait for locks. A server that has vanished is found out sooner, by TCP's probes.
pub const PATIENCE: Duration = Duration::from_secs(300);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// How values are spelt, whatever the server's defaults are.
pub const SPELLING: [(&str, &str); 5] = [
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
];

pub struct Session {
    pub client: Client,
    /// The settings that this connection was made with.
    pub server: ReplicationConfig,
    /// Its thread does the I/O, so a server is answered even while the connector is held up.
    runtime: Option<Runtime>,
}

impl Session {
    pub fn open(server: &ReplicationConfig) -> Result<Self, Fault> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("tine-postgres").enable_all().build();
        let (runtime, mut server) = (runtime.map_err(Fault::outage)?, server.clone());
        let client = runtime.block_on(within(CONNECT_PATIENCE, connect(&mut server)))?;
        let session = Self { client, server, runtime: Some(runtime) };
        let spelling = listed(SPELLING, "; ", |(name, value)| format!("SET {name} = {value}"));
        session.execute(&format!("{spelling}; SET statement_timeout = {}", PATIENCE.as_millis()))?;
        Ok(session)
    }

    pub fn wait<T, E: Into<Fault>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, Fault> {
        self.runtime.as_ref().expect("it is taken only in drop").block_on(within(PATIENCE, work))
    }

    pub fn execute(&self, statements: &str) -> Result<(), Fault> {
        self.wait(self.client.batch_execute(statements))
    }

    pub fn query(&self, query: &str, arguments: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Fault> {
        self.wait(self.client.query(query, arguments))
    }

    pub fn has_table(&self, quoted: &str) -> Result<bool, Fault> {
        Ok(!self.query("SELECT WHERE to_regclass($1) IS NOT NULL", &[&quoted])?.is_empty())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A look-up of a host's name might be stuck.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn within<T, E: Into<Fault>>(patience: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T, Fault> {
    let silent = |_| Fault::Outage(format!("PostgreSQL did not answer within {} s", patience.as_secs()));
    tokio::time::timeout(patience, work).await.map_err(silent)?.map_err(Into::into)
}

/// TLS is left to the replication library, so that `sslmode` means one thing for both kinds of connection.
async fn connect(server: &mut ReplicationConfig) -> Result<Client, Fault> {
    if server.is_unix_socket() {
        server.tls.mode = SslMode::Disable;
        return log_in(server, UnixStream::connect(server.unix_socket_path()).await.map_err(PgWireError::from)?).await;
    }
    let stream = match dial(server).await {
        // The library checks the name even under verify-ca, so it is told to expect the one that it was shown.
        Err(PgWireError::Tls(why))
            if server.tls.mode == SslMode::VerifyCa
                && let Some(name) = presented_name(&why) =>
        {
            server.tls.sni_hostname = Some(name);
            dial(server).await?
        }
        stream => stream?,
    };
    log_in(server, stream).await
}

fn presented_name(refusal: &str) -> Option<String> {
    let names = refusal.split_once("only valid for")?.1;
    Some(names.split(['(', ')']).nth(1)?.trim_matches('"').replace('*', "any"))
}

async fn dial(server: &ReplicationConfig) -> Result<MaybeTlsStream, PgWireError> {
    let stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
    stream.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL);
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    maybe_upgrade_to_tls(stream, &server.tls, &server.host).await
}

async fn log_in(
    server: &ReplicationConfig,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Client, Fault> {
    let mut config = tokio_postgres::Config::new();
    config.user(&server.user).password(&server.password).dbname(&server.database).application_name("tine");
    let (client, connection) = config.connect_raw(stream, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// By its SQLSTATE: lost connections, deadlocks, shortages, shutdowns, I/O errors, locks, and a primary turned standby.
fn from_server(code: &str, message: &str) -> Fault {
    let may_pass = ["08", "40", "53", "57", "58030", "55006", "55P03", "25006", "25P03"];
    let message = format!("PostgreSQL says: {message}");
    if may_pass.iter().any(|start| code.starts_with(start)) { Fault::Outage(message) } else { Fault::Fatal(message) }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            let parts = [Some(error.message()), error.detail(), error.hint()];
            return from_server(error.code().code(), &listed(parts.into_iter().flatten(), "; ", Into::into));
        }
        let cause = error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"));
        Self::Outage(format!("lost the connection to PostgreSQL: {cause}"))
    }
}

impl From<PgWireError> for Fault {
    fn from(error: PgWireError) -> Self {
        match error {
            PgWireError::Server(text) => {
                let (message, code) = text.rsplit_once(" (SQLSTATE ").unwrap_or((&text, ""));
                from_server(code, message)
            }
            PgWireError::Io(cause) => Self::Outage(format!("cannot reach PostgreSQL: {cause}")),
            PgWireError::Tls(why) if why.contains("handshake") && !why.contains("certificate") => Self::Outage(why),
            PgWireError::Tls(why) => Self::Fatal(format!("cannot use TLS as sslmode asks: {why}")),
            PgWireError::Auth(why) => Self::Fatal(format!("cannot log in for replication ({why}); use scram-sha-256")),
            other => Self::outage(other),
        }
    }
}
