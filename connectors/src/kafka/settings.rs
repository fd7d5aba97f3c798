//! librdkafka's configuration: our defaults, then the user's `properties.*`, then what the guarantees rest on.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::options::Options;
use crate::{Secrets, SpecError};

pub const BROKERS: &str = "properties.bootstrap.servers";

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "tine"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // Half of it also parts a new client's first two connections.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    ("enable.metrics.push", "false"),
    ("check.crcs", "true"),
    ("fetch.wait.max.ms", "100"),
    // A full queue otherwise stops fetching for a whole second.
    ("fetch.queue.backoff.ms", "2"),
    // A queued message takes several hundred bytes besides its own.
    ("fetch.max.bytes", "4194304"),
    ("queued.min.messages", "50000"),
    // A transaction that closely follows another is asked to try again.
    ("retry.backoff.ms", "10"),
    ("queue.buffering.max.kbytes", "32768"),
    // Keys go to the same partitions as from Java.
    ("partitioner", "murmur2_random"),
];

const FIXED: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("enable.auto.commit", "false"),
    ("auto.commit.enable", "false"),
    ("allow.auto.create.topics", "false"),
    ("acks", "all"),
    ("request.required.acks", "all"),
    ("delivery.report.only.error", "true"),
];

pub fn new(options: &Options, secrets: &Secrets) -> Result<ClientConfig, SpecError> {
    let mut config = ClientConfig::new();
    config.set_log_level(RDKafkaLogLevel::Emerg).set("bootstrap.servers", options.required(BROKERS, "localhost:9092")?);
    config.extend(DEFAULTS.iter().chain(FIXED).map(|&(key, value)| (key.into(), value.into())));
    for (key, value) in options.family("properties.*") {
        let option = format!("properties.{key}");
        let refusal = |why: &str| SpecError::new(&option, format!("option '{option}' {why}"));
        // librdkafka takes a topic's properties with this prefix too.
        let bare = key.strip_prefix("topic.").unwrap_or(key);
        let fixed = FIXED.iter().chain(&[("enable.idempotence", "true")]).find(|(name, _)| *name == bare);
        match (bare, fixed) {
            // Flink's scripts have one, but no group is joined.
            ("group.id", _) => {}
            (_, Some((_, fixed))) if value.eq_ignore_ascii_case(fixed) => {}
            ("auto.offset.reset", _) => {
                return Err(
                    refusal("would skip lost messages in silence").hint("scan.startup.mode says where to start")
                );
            }
            (_, Some((_, fixed))) => return Err(refusal(&format!("must be '{fixed}' for exactly-once results"))),
            ("transactional.id", _) => {
                return Err(refusal("is made by Tine").hint("sink.transactional-id-prefix sets how it begins"));
            }
            ("sasl.jaas.config", _) => {
                return Err(refusal("is for Java").hint("use properties.sasl.username and properties.sasl.password"));
            }
            _ => {
                if let Err(error) = ClientConfig::new().set(key, value).create_native_config() {
                    let cause = secrets.hidden(cause(error));
                    return Err(refusal(&format!("is refused by librdkafka: {cause}")));
                }
                config.set(key, value);
            }
        }
    }
    Ok(config)
}

/// Leaves out the value, which may be a password under a misspelt name.
fn cause(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, ..) => cause,
        other => other.to_string(),
    }
}
