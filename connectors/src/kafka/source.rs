//! A source's definition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::{ClientConfig, Offset};
use regex::Regex;
use tine_runtime::Positions;

use super::client::PATIENCE;
use super::reader::Reader;
use super::{listed, settings, topic_name};
use crate::format::{MessageFormat, Messages, Meta};
use crate::options::{Options, missing};
use crate::service::{Inlet, Intake, Polled, Reach, Sample, Start};
use crate::{Fault, SourceSpec, SpecError};

const METADATA: &[(&str, Meta)] = &[
    ("topic", Meta::Label),
    ("partition", Meta::Partition),
    ("offset", Meta::Offset),
    ("timestamp", Meta::Timestamp),
    ("key", Meta::Key),
];

/// What to read, whatever its format.
#[derive(Clone)]
pub struct Scan {
    pub config: ClientConfig,
    pub topics: Topics,
    /// As [`Client::offsets`](super::client::Client::offsets) takes them.
    pub start: Offset,
    pub stop: Option<Offset>,
    pub discovery_interval: Duration,
}

#[derive(Clone)]
pub enum Topics {
    Named(Vec<String>),
    Matching(Regex),
}

impl Topics {
    fn new(options: &Options) -> Result<Self, SpecError> {
        let names = options.parse("topic", "topics' names", |text| listed(text).map(topic_name).collect())?;
        let whole = |pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).ok();
        match (names, options.parse("topic-pattern", "a regular expression", whole)?) {
            (Some(names), None) => Ok(Self::Named(names)),
            (None, Some(pattern)) => Ok(Self::Matching(pattern)),
            (None, None) => Err(missing("topic", "events")),
            _ => Err(options.error("topic-pattern", "give either 'topic' or 'topic-pattern'")),
        }
    }

    pub fn include(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            Self::Matching(pattern) => !topic.starts_with("__") && pattern.is_match(topic),
        }
    }
}

/// Reads `scan.WHICH.mode`: one of `modes`, or a time, which Flink gives in an option of its own.
fn bound(options: &Options, which: &str, modes: [(&str, Option<Offset>); 2]) -> Result<Option<Offset>, SpecError> {
    let (mode, millis) = (format!("scan.{which}.mode"), format!("scan.{which}.timestamp-millis"));
    let at = |millis: i64| Some(Offset::Offset(millis.max(0)));
    if options.text(&mode).is_some_and(|mode| mode.eq_ignore_ascii_case("timestamp")) {
        let time = options.parse(&millis, "milliseconds since 1970", |text| text.parse().ok())?;
        return time.map(at).ok_or_else(|| missing(&millis, "1700000000000"));
    }
    let expected = format!("'{}', '{}' or a time such as '2024-03-01T08:00:00Z'", modes[0].0, modes[1].0);
    let given = options.parse(&mode, &expected, |text| {
        let named = modes.iter().find(|(name, _)| text.trim_end_matches("-offset").eq_ignore_ascii_case(name));
        let time = || arrow::compute::kernels::cast_utils::string_to_datetime(&chrono::Utc, text).ok();
        named.map(|(_, offset)| *offset).or_else(|| time().map(|time| at(time.timestamp_millis())))
    })?;
    Ok(given.unwrap_or(modes[0].1))
}

struct KafkaSource {
    scan: Arc<Scan>,
    format: Arc<MessageFormat>,
}

pub fn new(spec: &SourceSpec, options: &Options) -> Result<Arc<dyn Inlet>, SpecError> {
    if super::is_upsert(&spec.options) && spec.key.is_empty() && !spec.columns.is_empty() {
        let refusal = SpecError::new("connector", "an 'upsert-kafka' source needs a key");
        return Err(refusal.hint("add PRIMARY KEY (…) to its columns"));
    }
    let (topics, latest) = (Topics::new(options)?, ("latest", Some(Offset::End)));
    // A pattern has to list every topic of the cluster.
    let discovery_interval = Duration::from_secs(if matches!(topics, Topics::Named(_)) { 1 } else { 10 });
    let scan = Scan {
        config: settings::new(options, &spec.secrets)?,
        topics,
        start: bound(options, "startup", [("earliest", None), latest])?.unwrap_or(Offset::Beginning),
        stop: bound(options, "bounded", [("unbounded", None), latest])?,
        discovery_interval: options.duration("scan.topic-partition-discovery.interval")?.unwrap_or(discovery_interval),
    };
    Ok(Arc::new(KafkaSource { scan: Arc::new(scan), format: MessageFormat::new(spec, options, "kafka", METADATA)? }))
}

impl Inlet for KafkaSource {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let reader = Reader::open(self.scan.clone(), &start.positions, start.until.as_ref())?;
        let (format, wanted) = (self.format.clone(), start.wanted.clone());
        Ok(Box::new(Decoding { reader, format, wanted, idle_timeout: start.idle_timeout }))
    }

    fn sample(&self) -> Result<Sample, Fault> {
        let scan = Scan { start: Offset::Beginning, stop: Some(Offset::End), ..(*self.scan).clone() };
        let mut reader = Reader::open(Arc::new(scan), &Positions::new(), None)?;
        let (mut messages, deadline) = (Messages::default(), Instant::now() + PATIENCE);
        while reader.read(&mut messages, Duration::ZERO)?.reach != Reach::Ended && messages.bytes() < 1 << 20 {
            if Instant::now() > deadline {
                return Err(Fault::outage("Kafka is too slow to give a sample"));
            }
        }
        Ok(Sample::Messages(messages))
    }

    fn signature(&self) -> String {
        self.format.signature()
    }

    fn is_finite(&self) -> bool {
        self.scan.stop.is_some()
    }

    fn forgets(&self) -> Option<&'static str> {
        None
    }

    fn consumes(&self) -> bool {
        false
    }
}

struct Decoding {
    reader: Reader,
    format: Arc<MessageFormat>,
    wanted: Vec<bool>,
    idle_timeout: Duration,
}

impl Intake for Decoding {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let mut messages = Messages::default();
        let polled = self.reader.read(&mut messages, self.idle_timeout)?;
        let split = (!messages.is_empty()).then(|| self.format.split(&self.wanted, messages)).transpose()?;
        Ok(Polled { split, ..polled })
    }
}
