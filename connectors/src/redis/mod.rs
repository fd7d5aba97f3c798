//! Redis: a stream as a source, and hashes or a stream as a sink.

mod cursor;
mod sink;
mod source;

use std::time::Duration;

use redis::{Client, Connection, ConnectionAddr, ConnectionInfo, ErrorKind, RedisError, TlsCertificates};

use crate::options::{Options, own};
use crate::service::{CA_FILE, Service, Trust};
use crate::{Fault, SpecError};

pub(crate) const SERVICE: Service = Service {
    names: &["redis"],
    options: &[
        own(&["url"]),
        own(&["stream"]),
        own(&["field"]),
        own(&["scan.startup.mode", "start"]),
        own(&["key-prefix", "prefix"]),
        own(&["maxlen"]),
        CA_FILE,
    ],
    inlet: Some(source::inlet),
    outlet: Some(sink::outlet),
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(60);

struct Server {
    info: ConnectionInfo,
    trust: Trust,
}

impl Server {
    fn new(options: &Options) -> Result<Self, SpecError> {
        let info: ConnectionInfo = options.required("url", "redis://localhost:6379")?.parse().map_err(|_| {
            options.error("url", "option 'url' must look like redis://user:password@host:6379/0, or rediss://… for TLS")
        })?;
        // Replies are read in the shapes of the protocol's second version.
        let settings = info.redis_settings().clone().set_protocol(redis::ProtocolVersion::RESP2);
        let trust = Trust::new(options, matches!(info.addr(), ConnectionAddr::TcpTls { .. }));
        Ok(Self { info: info.set_redis_settings(settings), trust })
    }

    fn connect(&self) -> Result<Connection, Fault> {
        let client = match self.trust.authorities()?.map(String::into_bytes) {
            None => Client::open(self.info.clone()),
            root_cert => Client::build_with_tls(self.info.clone(), TlsCertificates { client_tls: None, root_cert }),
        }?;
        let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        let kind = error.kind();
        // Of a pipeline's errors, the first is the cause.
        let first = error.clone().into_server_errors().and_then(|all| Some(all.first()?.1.clone()));
        let Some(first) = first else {
            return match kind {
                ErrorKind::Io | ErrorKind::Parse => Trust::fault(format!("cannot reach Redis: {error}")),
                _ => Fault::Fatal(format!("Redis: {error}")),
            };
        };
        let answer = format!("Redis answered {} {}", first.code(), first.details().unwrap_or_default());
        let passing = ["LOADING", "BUSY", "OOM", "MISCONF", "READONLY", "MASTERDOWN", "NOREPLICAS", "TRYAGAIN"];
        // An abort gives its cause only in words.
        let may_pass =
            answer.split(' ').any(|word| passing.contains(&word)) || answer.contains("max number of clients");
        if may_pass { Fault::Outage(answer) } else { Fault::Fatal(answer) }
    }
}
