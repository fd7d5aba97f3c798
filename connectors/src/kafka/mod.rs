//! Kafka, through librdkafka.
//!
//! A source joins no consumer group: its offsets commit with its txids. A sink publishes each range of txids in one
//! Kafka transaction, with a marker in a compacted topic.

mod client;
mod fetcher;
mod marker;
mod partition;
mod reader;
mod settings;
mod sink;
mod source;
mod topics;

use std::collections::BTreeMap;

use crate::options::own;
use crate::service::Service;

pub(crate) const SERVICE: Service = Service {
    names: &["kafka", UPSERT],
    options: &[
        own(&[settings::BROKERS, "brokers"]),
        own(&["topic", "topics"]),
        own(&["topic-pattern", "topic_pattern"]),
        own(&["scan.startup.mode", "start"]),
        own(&["scan.startup.timestamp-millis"]),
        own(&["scan.bounded.mode", "stop"]),
        own(&["scan.bounded.timestamp-millis"]),
        own(&["scan.topic-partition-discovery.interval", "discovery_interval"]),
        own(&["key.fields", "key"]),
        own(&["sink.delivery-guarantee"]),
        own(&["sink.transactional-id-prefix"]),
        own(&["marker_topic"]),
        own(&["properties.*"]),
    ],
    inlet: Some(source::new),
    outlet: Some(sink::new),
};

const UPSERT: &str = "upsert-kafka";

fn is_upsert(options: &BTreeMap<String, String>) -> bool {
    options.get("connector").is_some_and(|name| name.eq_ignore_ascii_case(UPSERT))
}

/// Kafka's own rule.
fn topic_name(text: &str) -> Option<String> {
    let is_legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    (is_legal && (1..=249).contains(&text.len())).then(|| text.into())
}

/// Flink separates with semicolons.
fn listed(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',']).map(str::trim)
}
