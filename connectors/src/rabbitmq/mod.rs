//! RabbitMQ: a queue as a source, and an exchange or a queue as a sink.

mod memory;
mod sink;
mod source;

use std::time::Duration;

use lapin::tcp::OwnedTLSConfig;
use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind};
use tokio::runtime::Runtime;

use crate::options::{Options, own};
use crate::service::{CA_FILE, Service, Trust};
use crate::{Fault, SpecError};

pub(crate) const SERVICE: Service = Service {
    names: &["rabbitmq", "amqp"],
    options: &[
        own(&["url", "uri"]),
        own(&["queue"]),
        own(&["exchange"]),
        own(&["routing-key", "routing_key"]),
        own(&["prefetch-count", "prefetch"]),
        own(&["remembered_ids"]),
        CA_FILE,
    ],
    inlet: Some(source::inlet),
    outlet: Some(sink::outlet),
};

const TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How the ids of Tine's own messages begin. They end in a dash and a count.
const OWN_ID: &str = "tine-";

struct Broker {
    uri: AMQPUri,
    trust: Trust,
}

impl Broker {
    fn new(options: &Options) -> Result<Self, SpecError> {
        let uri: AMQPUri = options.required("url", "amqp://user:password@localhost:5672")?.parse().map_err(|_| {
            options
                .error("url", "option 'url' must look like amqp://user:password@host:5672/vhost, or amqps://… for TLS")
        })?;
        Ok(Self { trust: Trust::new(options, uri.scheme == AMQPScheme::AMQPS), uri })
    }

    fn connect(&self, identity: &str) -> Result<Link, Fault> {
        let tls = OwnedTLSConfig { identity: None, cert_chain: self.trust.authorities()? };
        let properties = ConnectionProperties::default().with_connection_name(format!("tine {identity}").into());
        // Its worker sends the heartbeats while this thread waits for other things.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(Fault::outage)?;
        let (connection, channel) = finish(&runtime, async {
            let builder = DefaultConnectionBuilder::new()?.with_uri(self.uri.clone());
            let connection = builder.with_properties(properties).with_tls_config(tls).connect().await?;
            let channel = connection.create_channel().await?;
            Ok((connection, channel))
        })?;
        Ok(Link { channel, connection, runtime })
    }
}

fn name(options: &Options, option: &str) -> Result<Option<ShortString>, SpecError> {
    options.parse(option, "at most 255 bytes long", |text| ShortString::try_new(text).ok())
}

fn finish<T>(runtime: &Runtime, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, call).await });
    outcome.map_err(|_| Fault::outage("RabbitMQ does not answer; it may be short of memory or disk"))?.map_err(fault)
}

fn fault(error: lapin::Error) -> Fault {
    let ErrorKind::ProtocolError(refusal) = error.kind() else {
        return Trust::fault(format!("cannot reach RabbitMQ: {error}"));
    };
    let words = refusal.get_message().as_str();
    let is_lasting = match refusal.get_id() {
        // An earlier connection of ours may still hold the queue.
        403 => !words.contains("exclusive use"),
        // The same code says that a queue's node is down.
        404 => words.contains("no queue") || words.contains("no exchange"),
        406 => !words.contains("timed out"),
        530 => !words.contains("limit"),
        code => code == 540,
    };
    let answer = format!("RabbitMQ answered {words}");
    if is_lasting { Fault::Fatal(answer) } else { Fault::Outage(answer) }
}

/// A connection with one channel.
struct Link {
    channel: Channel,
    connection: Connection,
    runtime: Runtime,
}

impl Link {
    fn finish<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
        finish(&self.runtime, call)
    }
}

impl Drop for Link {
    /// The broker answers a channel's close only once it has dealt with the acknowledgements before it.
    fn drop(&mut self) {
        let close = async {
            _ = self.channel.close(200, "".into()).await;
            self.connection.close(200, "".into()).await
        };
        _ = self.runtime.block_on(async { tokio::time::timeout(CLOSE_TIMEOUT, close).await });
    }
}
