//! A real broker in KRaft mode, and a client for it.

use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::daemon::{Daemon, free_port};
use crate::harness::{PATIENCE, Sandbox, until};

pub const USER: &str = "reader";
pub const PASSWORD: &str = "tide-table-7";

/// A message's key and value.
pub type Record = (Option<String>, Option<String>);

pub struct Broker {
    pub daemon: Daemon,
    /// Host and port, without TLS or a password.
    pub address: String,
    /// With TLS, and SASL's PLAIN or SCRAM-SHA-512.
    pub secure_address: String,
    /// It has `certificate.pem`.
    pub folder: Sandbox,
}

fn java(folder: &Sandbox, arguments: &[&str]) -> Command {
    let jars = std::env::var("TINE_TEST_KAFKA").expect("tests/services/run sets TINE_TEST_KAFKA");
    let mut command = Command::new("java");
    command.args(["-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", &format!("{jars}/*")]);
    command.args(arguments).current_dir(folder.path(""));
    command
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn config(address: &str) -> ClientConfig {
    let settings = [("bootstrap.servers", address), ("reconnect.backoff.max.ms", "200"), ("fetch.wait.max.ms", "20")];
    settings.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

impl Broker {
    /// One for the tests that run at the same time. They keep to their own topics, and do not kill it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Broker>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let broker = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *shared = Arc::downgrade(&broker);
        broker
    }

    pub fn start() -> Self {
        let (folder, [address, secure_address, controller]) =
            (Sandbox::new(), [(); 3].map(|()| format!("127.0.0.1:{}", free_port())));
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 \
                       -keyout keys.pem -out certificate.pem";
        succeed(Command::new("openssl").args(request.split_whitespace()).current_dir(folder.path("")));
        folder.append("keys.pem", std::fs::read(folder.path("certificate.pem")).unwrap());
        let (jaas, modules) = ("sasl.jaas.config", "org.apache.kafka.common.security");
        let settings = format!(
            "{}
            listeners=PLAINTEXT://{address},SASL_SSL://{secure_address},CONTROLLER://{controller}
            controller.quorum.voters=1@{controller}
            log.dirs=data
            ssl.keystore.type=PEM
            ssl.keystore.location=keys.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.{jaas}={modules}.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
            listener.name.sasl_ssl.scram-sha-512.{jaas}={modules}.scram.ScramLoginModule required;",
            include_str!("../setup/kafka.properties")
        );
        folder.write("server.properties", settings);
        let scram = format!("SCRAM-SHA-512=[name={USER},password={PASSWORD}]");
        let format =
            ["kafka.tools.StorageTool", "format", "-c", "server.properties", "-t", "tine", "--add-scram", &scram];
        succeed(&mut java(&folder, &format));
        let probe: BaseConsumer = config(&address).create().unwrap();
        let is_ready =
            move || probe.fetch_metadata(None, Duration::from_secs(1)).is_ok_and(|it| !it.brokers().is_empty());
        let daemon = Daemon::start(java(&folder, &["kafka.Kafka", "server.properties"]), folder.path("log"), is_ready);
        Self { daemon, address, secure_address, folder }
    }

    /// The options of a source or a sink on this topic.
    pub fn options(&self, topic: &str) -> String {
        format!("connector = 'kafka', brokers = '{}', topic = '{topic}'", self.address)
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        config(&self.address).create().unwrap()
    }

    fn consumer(&self) -> BaseConsumer {
        config(&self.address).set("group.id", "tests").set("enable.partition.eof", "true").create().unwrap()
    }

    fn partitions(consumer: &BaseConsumer, topic: &str) -> i32 {
        consumer.fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len() as i32
    }

    fn await_partitions(&self, topic: &str, count: i32) {
        let consumer = self.consumer();
        until("the topic has its partitions", || Self::partitions(&consumer, topic) == count);
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        self.create_with(topic, partitions, &[]);
    }

    pub fn create_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new = NewTopic { config: settings.into(), ..NewTopic::new(topic, partitions, TopicReplication::Fixed(1)) };
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let new = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin().create_partitions([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, 0);
    }

    /// Deletes the first partition's messages below `offset`, as retention would.
    pub fn expire(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap().elements()[0].error().unwrap();
    }

    /// A producer. With a transactional id, it is ready to begin a transaction.
    pub fn writer(&self, transactional_id: Option<&str>) -> Writer {
        let mut config = config(&self.address);
        config
            .set("enable.idempotence", "true")
            .extend(transactional_id.map(|id| ("transactional.id".into(), id.into())));
        let producer: BaseProducer<_> = config.create_with_context(Insistent).unwrap();
        transactional_id.inspect(|_| producer.init_transactions(PATIENCE).unwrap());
        Writer(producer)
    }

    pub fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item: ToString>) {
        self.writer(None).send(topic, partition, values);
    }

    /// The committed messages, partition by partition. A topic that does not exist has none.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let (consumer, mut list, mut records) = (self.consumer(), TopicPartitionList::new(), Vec::new());
        for partition in 0..Self::partitions(&consumer, topic) {
            list.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
        }
        consumer.assign(&list).unwrap();
        let (mut ended, text) = (vec![false; list.count()], |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap());
        while ended.contains(&false) {
            match consumer.poll(PATIENCE).expect("the broker answers") {
                Ok(it) => records.push((it.partition(), (it.key().map(text), it.payload().map(text)))),
                Err(KafkaError::PartitionEOF(partition)) => ended[partition as usize] = true,
                Err(error) => panic!("{error}"),
            }
        }
        records.sort_by_key(|(partition, _)| *partition);
        records.into_iter().map(|(_, record)| record).collect()
    }
}

pub struct Insistent;

impl ClientContext for Insistent {}

impl ProducerContext for Insistent {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        assert!(result.is_ok(), "{result:?}");
    }
}

pub struct Writer(pub BaseProducer<Insistent>);

impl Writer {
    pub fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item: ToString>) {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        self.send_all(values.iter().map(|value| BaseRecord::to(topic).partition(partition).payload(value.as_str())));
    }

    /// Returns once the broker has them all.
    pub fn send_all<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
        records.into_iter().for_each(|record| self.0.send(record).unwrap());
        until("the messages are delivered", || self.0.flush(Duration::from_millis(1)).is_ok());
    }
}
