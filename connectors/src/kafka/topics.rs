//! Finds, describes and creates topics.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr::null;
use std::time::Instant;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, bindings as native};

use super::client::{Client, Listener, Owned, PATIENCE, fault};
use crate::Fault;

const GLANCE_MS: i32 = 50;

pub struct Topic {
    /// A topic that is made again under the same name has another. It is zero before Kafka 2.8.
    pub id: [i64; 2],
    pub partitions: i32,
}

impl Client {
    pub fn topic_names(&self) -> Result<Vec<String>, Fault> {
        let metadata = self.0.fetch_metadata(None, PATIENCE).map_err(|error| self.fault(error))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().into()).collect())
    }

    /// Those of the topics that exist. The `rdkafka` crate has no call that gives their ids.
    pub fn describe(&self, names: &[String]) -> Result<BTreeMap<String, Topic>, Fault> {
        let names: Vec<_> =
            names.iter().map(|name| CString::new(&**name).map_err(Fault::fatal)).collect::<Result<_, _>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let (mut topics, deadline) = (BTreeMap::new(), Instant::now() + PATIENCE);
        if names.is_empty() {
            return Ok(topics);
        }
        self.listen().forget();
        // SAFETY: the request copies the names. All that the answer points to lasts as long as its event.
        unsafe {
            let queue = Owned::new(native::rd_kafka_queue_new(self.handle()), native::rd_kafka_queue_destroy);
            let queue = queue.expect("librdkafka aborts when out of memory");
            let request = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            native::rd_kafka_DescribeTopics(self.handle(), request, null(), queue.get());
            native::rd_kafka_TopicCollection_destroy(request);
            let event = loop {
                match Owned::new(native::rd_kafka_queue_poll(queue.get(), GLANCE_MS), native::rd_kafka_event_destroy) {
                    Some(event) => break event,
                    None if Instant::now() < deadline => self.listen().check()?,
                    None => return Err(self.fault(KafkaError::MetadataFetch(Code::OperationTimedOut))),
                }
            };
            match native::rd_kafka_event_error(event.get()).into() {
                Code::NoError => {}
                code => return Err(self.fault(KafkaError::MetadataFetch(code))),
            }
            let (answer, mut count) = (native::rd_kafka_event_DescribeTopics_result(event.get()), 0);
            let descriptions = native::rd_kafka_DescribeTopics_result_topics(answer, &mut count);
            for topic in (0..count).map(|at| *descriptions.add(at)) {
                match native::rd_kafka_error_code(native::rd_kafka_TopicDescription_error(topic)).into() {
                    Code::NoError => {}
                    Code::UnknownTopicOrPartition => continue,
                    code => return Err(fault(KafkaError::MetadataFetch(code))),
                }
                let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic)).to_string_lossy();
                let (id, mut partitions) = (native::rd_kafka_TopicDescription_topic_id(topic), 0);
                let id =
                    [native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id)];
                native::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
                topics.insert(name.into(), Topic { id, partitions: partitions as i32 });
            }
        }
        Ok(topics)
    }

    /// Creates a topic if it is missing. Without `partitions`, it gets the broker's default, as its replicas do.
    pub fn ensure(
        &self,
        config: &ClientConfig,
        name: &str,
        partitions: Option<i32>,
        settings: &[(&str, &str)],
    ) -> Result<(), Fault> {
        if !self.describe(&[name.into()])?.is_empty() {
            return Ok(());
        }
        let mut topic = NewTopic::new(name, partitions.unwrap_or(-1), TopicReplication::Fixed(-1));
        topic.config = settings.into();
        let admin: AdminClient<_> = config.create_with_context(Listener::default()).map_err(fault)?;
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        match futures::executor::block_on(admin.create_topics([&topic], &options)).map_err(fault)?.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(match fault(KafkaError::AdminOp(code)) {
                Fault::Fatal(cause) => Fault::Fatal(format!("cannot create topic '{name}': {cause}")),
                outage => outage,
            }),
            _ => Ok(()),
        }
    }
}
