//! Takes messages from librdkafka in batches.
//!
//! The `rdkafka` crate gives them one at a time, at several locks and an allocation each, and only to a consumer with
//! a group. This is librdkafka's simple consumer, which needs none.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::bindings::{self as native, rd_kafka_message_t, rd_kafka_queue_t, rd_kafka_topic_t};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{Client, Owned, fault};
use crate::Fault;

const BATCH: usize = 512;

pub struct Fetcher {
    /// Numbers the partitions from 0, in the order in which they were started.
    slots: HashMap<(*mut rd_kafka_topic_t, i32), usize>,
    topics: Vec<Owned<rd_kafka_topic_t>>,
    partitions: TopicPartitionList,
    queue: Owned<rd_kafka_queue_t>,
    /// Last, since it must outlive the others.
    pub client: Client,
}

#[repr(transparent)]
pub struct Fetched(*mut rd_kafka_message_t);

impl Fetched {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: it is only lent, by the batch that owns the message.
        unsafe { &*self.0 }
    }

    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: a message owns its bytes.
        (!self.raw().key.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(self.raw().key.cast(), self.raw().key_len) })
    }

    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: a message owns its bytes.
        (!self.raw().payload.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(self.raw().payload.cast(), self.raw().len) })
    }

    pub fn timestamp_ms(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the kind of timestamp need not be asked for.
        Some(unsafe { native::rd_kafka_message_timestamp(self.0, null_mut()) }).filter(|&time| time != -1)
    }
}

/// Messages that follow one another in one partition.
pub enum Run<'a> {
    Messages(&'a [Fetched]),
    /// The partition has nothing more below this offset.
    End(i64),
}

impl Fetcher {
    pub fn new(config: &ClientConfig) -> Result<Self, Fault> {
        let client = Client::new(config)?;
        // SAFETY: the queue is dropped before the client.
        let queue = unsafe { Owned::new(native::rd_kafka_queue_new(client.handle()), native::rd_kafka_queue_destroy) };
        let queue = queue.expect("librdkafka aborts when out of memory");
        Ok(Self { slots: HashMap::new(), topics: Vec::new(), partitions: TopicPartitionList::new(), queue, client })
    }

    pub fn start(&mut self, topic: &str, partition: i32, offset: i64) -> Result<(), Fault> {
        let name = CString::new(topic).map_err(Fault::fatal)?;
        // SAFETY: the name is copied. The handle is dropped after its partition is stopped, and before the client.
        unsafe {
            let failure = || fault(KafkaError::MessageConsumption(native::rd_kafka_last_error().into()));
            let handle = native::rd_kafka_topic_new(self.client.handle(), name.as_ptr(), null_mut());
            self.topics.push(Owned::new(handle, native::rd_kafka_topic_destroy).ok_or_else(failure)?);
            if native::rd_kafka_consume_start_queue(handle, partition, offset, self.queue.get()) != 0 {
                return Err(failure());
            }
            self.slots.insert((handle, partition), self.partitions.count());
        }
        self.partitions.add_partition(topic, partition);
        Ok(())
    }

    /// Hands over a batch, each run with its partition's slot. It waits only for the first message, and says if any came.
    pub fn fetch(
        &mut self,
        patience: Duration,
        mut take: impl FnMut(usize, Run) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let mut batch = self.batch(BATCH, Duration::ZERO);
        if batch.0.is_empty() && !patience.is_zero() {
            batch = self.batch(1, patience);
        }
        let place = |it: &Fetched| (it.raw().rkt, it.raw().partition);
        let is_message = |it: &Fetched| it.raw().err == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        for run in batch.0.chunk_by(|a, b| place(a) == place(b) && is_message(a) && is_message(b)) {
            match (run[0].raw().err, self.slots.get(&place(&run[0]))) {
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR, Some(&slot)) => take(slot, Run::Messages(run))?,
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF, Some(&slot)) => {
                    take(slot, Run::End(run[0].offset()))?;
                }
                // What follows an error may follow a gap.
                (error, _) => {
                    return Err(match error.into() {
                        Code::AutoOffsetReset => Fault::outage("Kafka no longer has an offset that was asked for"),
                        code => self.client.fault(KafkaError::MessageConsumption(code)),
                    });
                }
            }
        }
        Ok(!batch.0.is_empty())
    }

    fn batch(&mut self, size: usize, patience: Duration) -> Batch {
        let (mut messages, patience) = (Vec::<Fetched>::with_capacity(size), patience.as_millis() as i32);
        // SAFETY: a `Fetched` is a pointer to a message, and this writes as many as it says, `size` at most.
        unsafe {
            let count =
                native::rd_kafka_consume_batch_queue(self.queue.get(), patience, messages.as_mut_ptr().cast(), size);
            messages.set_len(count.max(0) as usize);
        }
        Batch(messages)
    }

    /// The offset after all that was fetched, by slot.
    /// It counts the records that end transactions, which are never handed over.
    pub fn passed(&mut self) -> Vec<Option<i64>> {
        // SAFETY: it only fills in the list's offsets.
        unsafe { native::rd_kafka_position(self.client.handle(), self.partitions.ptr()) };
        let offsets = self.partitions.elements().into_iter().map(|partition| partition.offset());
        offsets.map(|offset| if let Offset::Offset(offset) = offset { Some(offset) } else { None }).collect()
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        for &(topic, partition) in self.slots.keys() {
            // SAFETY: it was started, and its topic's handle is still held.
            unsafe { native::rd_kafka_consume_stop(topic, partition) };
        }
    }
}

struct Batch(Vec<Fetched>);

impl Drop for Batch {
    fn drop(&mut self) {
        for message in &self.0 {
            // SAFETY: the batch owns its messages, and only lends them.
            unsafe { native::rd_kafka_message_destroy(message.0) };
        }
    }
}
