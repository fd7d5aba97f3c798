//! Where a server listens, and what it refuses.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The address that turns the Postgres or the Thrift listener off.
pub const OFF: &str = "off";

/// Serialized, it shows no token.
#[derive(Clone, Serialize)]
pub struct Settings {
    /// The state folder, where the tokens and logs are kept too.
    pub state: PathBuf,
    /// Once the server is bound, the three addresses are those that it got, or [`OFF`].
    pub http: String,
    pub pg: String,
    pub thrift: String,
    /// Lets Thrift, which has no token, listen beyond loopback.
    pub thrift_open: bool,
    /// Takes the admin token from other hosts even without TLS, as behind a proxy that ends it.
    pub allow_plain_text: bool,
    /// PEM files. With them HTTP becomes HTTPS, and Postgres offers TLS.
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// `TINE_TOKEN`. Without it, one is generated and kept.
    #[serde(skip)]
    pub token: Option<String>,
    /// `TINE_CALL_TOKEN`, likewise.
    #[serde(skip)]
    pub call_token: Option<String>,
    /// The first wait before a failed topology is restarted. It doubles with each failure in a row.
    pub restart_delay_ms: Millis,
    #[serde(flatten)]
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            state: "tine-data".into(),
            http: "127.0.0.1:8080".into(),
            pg: "127.0.0.1:5433".into(),
            thrift: "127.0.0.1:3772".into(),
            thrift_open: false,
            allow_plain_text: false,
            tls_cert: None,
            tls_key: None,
            token: None,
            call_token: None,
            restart_delay_ms: Millis(500),
            limits: Limits::default(),
        }
    }
}

/// Each is a setting under its field's name, such as `TINE_CONNECTIONS_MAX`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Open connections, for each of the three listeners.
    pub connections_max: usize,
    /// HTTP and Thrift requests being worked on. One function may have half. Quick calls take no thread, and do not count.
    pub requests_max: usize,
    /// A DRPC call's body or Thrift frame.
    pub call_bytes_max: usize,
    pub ingest_bytes_max: usize,
    /// Any other body, such as a script.
    pub body_bytes_max: usize,
    /// All the HTTP bodies in memory at one time, but for DRPC's.
    pub buffered_bytes_max: usize,
    /// For a handshake, a request's head, a Thrift frame, or a pause in a body.
    pub read_timeout_ms: Millis,
    /// For a whole body.
    pub body_timeout_ms: Millis,
    /// For a client that takes none of its answer.
    pub write_timeout_ms: Millis,
    /// Between the requests of an HTTP or Thrift connection.
    pub idle_timeout_ms: Millis,
    pub call_timeout_ms: Millis,
    /// For the statements of one request to `/sql`.
    pub query_timeout_ms: Millis,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections_max: 1024,
            requests_max: 256,
            call_bytes_max: 1 << 20,
            ingest_bytes_max: 64 << 20,
            body_bytes_max: 16 << 20,
            buffered_bytes_max: 256 << 20,
            read_timeout_ms: Millis(10_000),
            body_timeout_ms: Millis(120_000),
            write_timeout_ms: Millis(30_000),
            idle_timeout_ms: Millis(300_000),
            call_timeout_ms: Millis(30_000),
            query_timeout_ms: Millis(600_000),
        }
    }
}

impl Limits {
    /// Those of a coordinator. Sizes, times and the number of clients are for each Nimbus to limit.
    pub(crate) fn behind_nimbus() -> Self {
        let (bytes, time) = (u32::MAX as usize, Millis(u32::MAX.into()));
        Self {
            connections_max: 16 << 10,
            call_bytes_max: bytes,
            ingest_bytes_max: bytes,
            body_bytes_max: bytes,
            buffered_bytes_max: bytes,
            write_timeout_ms: time,
            call_timeout_ms: time,
            query_timeout_ms: time,
            ..Self::default()
        }
    }

    /// Each limit's name and value.
    pub fn list(&self) -> Vec<(String, u64)> {
        let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(self) else { return Vec::new() };
        fields.into_iter().filter_map(|(name, value)| Some((name, value.as_u64()?))).collect()
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number = value.parse::<u32>().ok().filter(|number| *number > 0);
        let number = number.ok_or_else(|| format!("{name} must be from 1 to {}, not \"{value}\"", u32::MAX))?;
        let mut fields = serde_json::json!(self);
        fields[name] = number.into();
        *self = serde_json::from_value(fields).map_err(|error| error.to_string())?;
        Ok(())
    }
}
