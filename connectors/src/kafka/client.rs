//! A connection for asking questions, and what librdkafka's errors mean.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::types::RDKafka;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::Fault;

/// How long any one request may take.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// librdkafka calls all brokers down before it has tried each address of a name.
const GRACE: Duration = Duration::from_secs(2);

/// Hears what librdkafka's own threads run into. The calls that suffer from it just time out.
#[derive(Default)]
pub struct Listener(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    /// Why a connection last failed.
    cause: Option<String>,
    down_since: Option<Instant>,
    fault: Option<Fault>,
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        // The timings at its end would make each attempt look like news.
        let (mut heard, reason) = (self.0.lock(), reason.split(" (after ").next().unwrap_or(reason));
        // A "Local" cause is a connection that broke half-way through.
        let is_refusal = error.rdkafka_error_code() == Some(Code::Authentication) && !reason.contains("Local: ");
        if is_refusal || reason.contains("certificate verify failed") {
            heard.fault = Some(Fault::Fatal(format!("cannot connect to Kafka: {reason}")));
        } else if error.rdkafka_error_code() == Some(Code::AllBrokersDown) {
            heard.down_since.get_or_insert_with(Instant::now);
        } else {
            heard.cause = Some(reason.into());
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().fault.get_or_insert_with(|| fault(error.clone()));
        }
    }
}

impl Listener {
    /// Fails if what it has heard makes it pointless to go on waiting.
    pub fn check(&self) -> Result<(), Fault> {
        let heard = self.0.lock();
        let is_down = heard.down_since.is_some_and(|since| since.elapsed() > GRACE);
        if is_down || heard.fault.is_some() { Err(heard.explain(Fault::outage("Kafka is away"))) } else { Ok(()) }
    }

    /// Lets go of troubles that have passed.
    pub fn forget(&self) {
        let mut heard = self.0.lock();
        (heard.cause, heard.down_since) = (None, None);
    }

    pub fn explain(&self, symptom: Fault) -> Fault {
        self.0.lock().explain(symptom)
    }
}

impl Heard {
    fn explain(&self, symptom: Fault) -> Fault {
        match (symptom, &self.fault, &self.cause) {
            (Fault::Outage(_), Some(fault), _) => fault.clone(),
            (Fault::Outage(_), _, Some(cause)) => Fault::Outage(format!("cannot reach Kafka: {cause}")),
            (symptom, ..) => symptom,
        }
    }
}

/// Any error that is not known to be lasting is an outage: connecting again is always safe.
pub fn fault(error: KafkaError) -> Fault {
    let code = match &error {
        KafkaError::ClientCreation(_) => return Fault::fatal(error),
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    };
    match code {
        Some(Code::MessageSizeTooLarge) => Fault::fatal(
            "a message is too large for Kafka; raise the topic's max.message.bytes, and properties.message.max.bytes",
        ),
        Some(
            Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::InvalidTransactionTimeout
            | Code::InvalidReplicationFactor
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::PolicyViolation
            | Code::UnsupportedFeature,
        ) => Fault::Fatal(format!("Kafka refuses: {error}")),
        _ => Fault::Outage(format!("Kafka: {error}")),
    }
}

pub struct Client(pub BaseConsumer<Listener>);

impl Client {
    pub fn new(config: &ClientConfig) -> Result<Self, Fault> {
        config.create_with_context(Listener::default()).map(Self).map_err(fault)
    }

    pub fn handle(&self) -> *mut RDKafka {
        self.0.client().native_ptr()
    }

    pub fn listen(&self) -> &Listener {
        while self.0.poll(Duration::ZERO).is_some() {}
        self.0.context()
    }

    pub fn fault(&self, error: KafkaError) -> Fault {
        self.listen().explain(fault(error))
    }

    /// Where each partition begins, or its committed messages end. A number is a time in milliseconds, and gives the
    /// first message that is as late, or `i64::MAX`.
    pub fn offsets(&self, partitions: &[(&str, i32)], at: Offset) -> Result<Vec<i64>, Fault> {
        let ask = || {
            let mut list = TopicPartitionList::new();
            partitions.iter().try_for_each(|&(topic, number)| list.add_partition_offset(topic, number, at))?;
            let list = self.0.offsets_for_times(list, PATIENCE)?;
            let answers = list.elements().into_iter().map(|answer| match (answer.error()?, answer.offset(), at) {
                ((), Offset::Offset(offset), _) => Ok(offset),
                ((), _, Offset::Offset(_)) => Ok(i64::MAX),
                _ => Err(KafkaError::OffsetFetch(Code::OffsetNotAvailable)),
            });
            answers.collect::<Result<_, KafkaError>>()
        };
        if partitions.is_empty() { Ok(Vec::new()) } else { ask().map_err(|error| self.fault(error)) }
    }
}

/// Something of librdkafka's that the `rdkafka` crate does not wrap.
pub struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `destroy` frees `pointer`, nothing else does, and this is dropped before the client that it came from.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { self.1(self.get()) }
    }
}
