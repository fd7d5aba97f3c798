//! Consumes a queue. A message is acknowledged once its txid is durable, and dropped if its id comes again.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::ShortString;

use super::memory::Memory;
use super::{Broker, Link, fault, name};
use crate::format::{Message, MessageFormat, Messages, Meta};
use crate::options::{Options, missing};
use crate::service::{Inlet, Intake, Polled, Quiet, Reach, Sample, Start};
use crate::{Fault, SourceSpec, SpecError};

const METADATA: &[(&str, Meta)] =
    &[("message_id", Meta::Key), ("routing_key", Meta::Label), ("timestamp", Meta::Timestamp)];
const POLL_BYTES: usize = 1 << 20;
const SAMPLE_MESSAGES: usize = 200;
const WAIT: Duration = Duration::from_millis(100);
/// While acknowledgements are owed, the broker may be waiting for them.
const SHORT_WAIT: Duration = Duration::from_millis(5);

struct Queue {
    broker: Broker,
    name: ShortString,
    prefetch: u16,
    remembered_ids: usize,
    format: Arc<MessageFormat>,
}

pub fn inlet(spec: &SourceSpec, options: &Options) -> Result<Arc<dyn Inlet>, SpecError> {
    let prefetch = options.parse("prefetch-count", "from 1 to 65535", |it| it.parse().ok().filter(|&n| n > 0))?;
    let prefetch: u16 = prefetch.unwrap_or(2000);
    let expected = format!("from the prefetch count, {prefetch}, to 10000000");
    let fits = |ids: &usize| (prefetch.into()..=10_000_000).contains(ids);
    Ok(Arc::new(Arc::new(Queue {
        broker: Broker::new(options)?,
        name: name(options, "queue")?.ok_or_else(|| missing("queue", "events"))?,
        prefetch,
        remembered_ids: options
            .parse("remembered_ids", &expected, |it| it.parse().ok().filter(fits))?
            .unwrap_or(100_000),
        format: MessageFormat::new(spec, options, "rabbitmq", METADATA)?,
    })))
}

impl Inlet for Arc<Queue> {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let link = self.broker.connect(&start.identity)?;
        link.finish(link.channel.basic_qos(self.prefetch, Default::default()))?;
        // A redelivery that went to another consumer would not be known there.
        let alone = BasicConsumeOptions { exclusive: true, ..Default::default() };
        let consumer =
            link.finish(link.channel.basic_consume(self.name.clone(), "".into(), alone, Default::default()))?;
        Ok(Box::new(Reader {
            queue: self.clone(),
            link,
            consumer,
            wanted: start.wanted.clone(),
            memory: Memory::new(&start.positions, self.remembered_ids).map_err(Fault::fatal)?,
            delivered: 0,
            acknowledged: 0,
            quiet: Quiet::new(start.idle_timeout),
        }))
    }

    /// The messages are not acknowledged, so they return to their places when the connection closes.
    fn sample(&self) -> Result<Sample, Fault> {
        let (link, mut messages) = (self.broker.connect("sample")?, Messages::default());
        for _ in 0..SAMPLE_MESSAGES {
            let Some(got) = link.finish(link.channel.basic_get(self.name.clone(), Default::default()))? else { break };
            messages.push(Message { value: Some(&got.delivery.data), ..Message::default() });
        }
        Ok(Sample::Messages(messages))
    }

    fn signature(&self) -> String {
        self.format.signature()
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn forgets(&self) -> Option<&'static str> {
        Some("RabbitMQ does not keep a message once it is acknowledged")
    }

    fn consumes(&self) -> bool {
        true
    }
}

struct Reader {
    queue: Arc<Queue>,
    /// Dropped before the consumer, whose own drop would cancel it in the background.
    link: Link,
    consumer: Consumer,
    wanted: Vec<bool>,
    memory: Memory,
    /// Delivery tags, which count from 1 on each channel.
    delivered: u64,
    acknowledged: u64,
    quiet: Quiet,
}

impl Reader {
    fn next(&mut self, wait: Duration) -> Result<Option<Delivery>, Fault> {
        let mut next = self.consumer.next().now_or_never();
        if next.is_none() && !wait.is_zero() {
            next = self.link.runtime.block_on(async { tokio::time::timeout(wait, self.consumer.next()).await.ok() });
        }
        next.map(|next| next.ok_or_else(|| Fault::outage("RabbitMQ has cancelled the consumer"))?.map_err(fault))
            .transpose()
    }

    /// Takes what has arrived, having waited for the first. Says whether that was all of it.
    fn gather(&mut self, messages: &mut Messages, mut wait: Duration) -> Result<bool, Fault> {
        while messages.bytes() < POLL_BYTES {
            let Some(delivery) = self.next(std::mem::take(&mut wait))? else { return Ok(true) };
            self.delivered = delivery.delivery_tag;
            let id = delivery.properties.message_id().as_ref().map(ShortString::as_str).filter(|id| !id.is_empty());
            if id.is_none_or(|id| self.memory.insert(id, &delivery.data)) {
                let seconds = delivery.properties.timestamp().and_then(|it| i64::try_from(it).ok());
                messages.push(Message {
                    value: Some(&delivery.data),
                    key: id.map(str::as_bytes),
                    partition: 0,
                    offset: delivery.delivery_tag as i64,
                    timestamp_us: seconds.and_then(|seconds| seconds.checked_mul(1_000_000)),
                    label: delivery.routing_key.as_str(),
                });
            }
        }
        Ok(false)
    }

    /// How many messages the queue has not yet sent.
    fn waiting(&self) -> Result<u64, Fault> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let ask = self.link.channel.queue_declare(self.queue.name.clone(), passive, Default::default());
        Ok(self.link.finish(ask)?.message_count().into())
    }
}

impl Intake for Reader {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let (mut messages, before) = (Messages::default(), self.delivered);
        self.gather(&mut messages, if self.acknowledged < self.delivered { SHORT_WAIT } else { WAIT })?;
        let lag = self.waiting()?;
        // The count can overtake deliveries that were on their way, but a second answer comes after them.
        let is_all = lag == 0 && self.waiting().and_then(|_| self.gather(&mut messages, Duration::ZERO))?;
        Ok(self.quiet.mark(Polled {
            bytes: messages.bytes() as u64,
            split: (!messages.is_empty()).then(|| self.queue.format.split(&self.wanted, messages)).transpose()?,
            positions: self.memory.changes(),
            receipt: (self.delivered > before).then_some(self.delivered),
            reach: if is_all { Reach::CaughtUp } else { Reach::Behind },
            lag_records: Some(lag),
            ..Polled::default()
        }))
    }

    fn committed(&mut self, receipt: u64) -> Result<(), Fault> {
        self.acknowledged = receipt;
        self.link.finish(self.link.channel.basic_ack(receipt, BasicAckOptions { multiple: true }))
    }
}
