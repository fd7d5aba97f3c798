//! A sink: its definition, and its transactions.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use tine_state::Txid;

use super::client::{Client, Listener, PATIENCE, fault};
use super::marker::{self, Mark};
use super::{listed, settings, topic_name};
use crate::encode::Encoding;
use crate::options::{Options, missing};
use crate::sink::{Outlet, upserts};
use crate::{Fault, Marker, Pieces, Publisher, SinkSpec, SpecError};

/// Readers wait this long for a transaction that a killed Tine left open, so it starts short. Once a transaction has
/// taken half of the first, connections ask for the second, which is the most that a broker allows by default.
const TRANSACTION_TIMEOUTS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(900)];

struct Definition {
    config: ClientConfig,
    topic: String,
    marker_topic: String,
    transactional_prefix: String,
    values: Encoding,
    /// The columns that make a message's key.
    key: Option<(Vec<usize>, Encoding)>,
    is_upsert: bool,
    writer: u64,
    /// The mark that this run first found.
    inherited: OnceLock<Option<Mark>>,
    needs_time: AtomicBool,
}

pub fn new(spec: &SinkSpec, options: &Options) -> Result<Arc<dyn Outlet>, SpecError> {
    let values = Encoding::new(spec, options, "json")?;
    let is_keyed = super::is_upsert(&spec.options) || spec.options.contains_key("primary_key");
    let is_upsert = is_keyed && !values.takes_deletes();
    let key = if is_upsert {
        Some(spec.key.clone().ok_or_else(|| missing("primary_key", "id"))?)
    } else if spec.is_append_only && !is_keyed {
        let columns = |names| listed(names).map(|name| spec.schema.index_of(name).ok()).collect();
        options.parse("key.fields", "names of the sink's columns", columns)?
    } else if values.takes_deletes() {
        // A row and its delete must meet in one partition.
        Some(spec.key.clone().unwrap_or_else(|| (0..spec.schema.fields().len()).collect()))
    } else {
        let remedy = "use connector = 'upsert-kafka', or format = 'debezium-json'";
        return spec.require_append_only("a 'kafka' sink", remedy).and(Err(missing("format", "debezium-json")));
    };
    // It keeps the strongest of these, whichever is asked for.
    options.choice("sink.delivery-guarantee", &[("exactly-once", ()), ("at-least-once", ()), ("none", ())])?;
    let topic = |option| options.parse(option, "a topic's name", topic_name);
    Ok(Arc::new(Arc::new(Definition {
        config: settings::new(options, &spec.secrets)?,
        topic: topic("topic")?.ok_or_else(|| missing("topic", "events"))?,
        marker_topic: topic("marker_topic")?.unwrap_or(marker::TOPIC.into()),
        transactional_prefix: options.text("sink.transactional-id-prefix").unwrap_or("tine").into(),
        values,
        key: key
            .clone()
            .zip(key.map(|key| Encoding::for_key(&SinkSpec { key: Some(key), ..spec.clone() }, options)).transpose()?),
        is_upsert,
        writer: RandomState::new().hash_one(()),
        inherited: OnceLock::new(),
        needs_time: AtomicBool::new(false),
    })))
}

impl Outlet for Arc<Definition> {
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        let scout = Client::new(self.config.clone().set("isolation.level", "read_uncommitted"))?;
        scout.ensure(&self.config, &self.marker_topic, Some(1), marker::SETTINGS)?;
        // An upsert topic is a table, whose old rows must not expire.
        let compacted = self.is_upsert.then_some(("cleanup.policy", "compact"));
        scout.ensure(&self.config, &self.topic, None, compacted.as_slice())?;

        let mut config = self.config.clone();
        config.set("transactional.id", format!("{}-{identity}", self.transactional_prefix));
        if config.get("transaction.timeout.ms").is_none() {
            let timeout = TRANSACTION_TIMEOUTS[usize::from(self.needs_time.load(Ordering::Relaxed))];
            config.set("transaction.timeout.ms", timeout.as_millis().to_string());
        }
        let producer = config.create_with_context(Listener::default()).map_err(fault)?;
        let mut it = Transactions { sink: self.clone(), producer, identity: identity.into(), found: None };
        // This fences any earlier producer of this sink, and ends the transaction that it left.
        it.producer.init_transactions(PATIENCE).map_err(|error| it.fault(error))?;
        it.found = marker::read(&self.config, &scout, &self.marker_topic, identity)?;
        let inherited = *self.inherited.get_or_init(|| it.found);
        if it.found.is_some_and(|mark| mark.writer != self.writer && Some(mark) != inherited) {
            return Err(Fault::fatal("another Tine, with a copy of this state folder, has taken over this sink"));
        }
        Ok(Box::new(it))
    }
}

struct Transactions {
    sink: Arc<Definition>,
    producer: BaseProducer<Listener>,
    identity: String,
    found: Option<Mark>,
}

impl Transactions {
    fn listen(&self) -> &Listener {
        self.producer.poll(Duration::ZERO);
        self.producer.context()
    }

    fn fault(&self, error: KafkaError) -> Fault {
        self.listen().explain(fault(error))
    }

    /// Waits until at most `count` messages are unacknowledged.
    fn drain_to(&self, count: i32) -> Result<(), Fault> {
        let (mut left, mut moved_at) = (self.producer.in_flight_count(), Instant::now());
        while left > count {
            // Its own flush would nap for a tenth of a second.
            self.producer.poll(Duration::from_millis(2));
            if std::mem::replace(&mut left, self.producer.in_flight_count()) > left {
                moved_at = Instant::now();
                self.producer.context().forget();
            } else if moved_at.elapsed() > PATIENCE {
                return Err(self.fault(KafkaError::Flush(Code::OperationTimedOut)));
            }
            self.producer.context().check()?;
        }
        Ok(())
    }

    fn send(&self, mut record: BaseRecord<[u8], [u8]>) -> Result<(), Fault> {
        loop {
            record = match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), record)) => record,
                Err((error, _)) => return Err(self.fault(error)),
            };
            match self.producer.in_flight_count() {
                0 if record.payload.is_some_and(|it| it.len() > 1 << 20) => {
                    return Err(fault(KafkaError::MessageProduction(Code::MessageSizeTooLarge)));
                }
                count => self.drain_to(count / 2)?,
            }
        }
    }

    fn send_rows(&self, rows: &RecordBatch, is_retraction: bool) -> Result<(), Fault> {
        let Definition { topic, values, key, is_upsert, .. } = &*self.sink;
        let keys = key.as_ref().map(|(columns, encoding)| rows.project(columns).map(|keys| (keys, encoding)));
        let keys = keys.transpose().map_err(Fault::fatal)?;
        let write_key = keys.as_ref().map(|(keys, encoding)| encoding.rows(keys, false)).transpose()?;
        let write_value = (!(is_retraction && *is_upsert)).then(|| values.rows(rows, is_retraction)).transpose()?;
        let (mut key, mut value) = (Vec::new(), Vec::new());
        (0..rows.num_rows()).try_for_each(|row| {
            let mut record = BaseRecord::to(topic);
            record.key = write_key.as_ref().map(|write| written(write, row, &mut key));
            record.payload = write_value.as_ref().map(|write| written(write, row, &mut value));
            self.send(record)
        })
    }

    fn transact(&self, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        self.producer.begin_transaction().map_err(|error| self.fault(error))?;
        match &self.sink.key {
            Some((key, _)) if self.sink.is_upsert => upserts(pieces, key).try_for_each(|changes| {
                changes.and_then(|it| self.send_rows(&it.deleted, true).and_then(|()| self.send_rows(&it.put, false)))
            })?,
            _ => {
                for piece in pieces {
                    piece.and_then(|piece| self.send_rows(&piece.rows, piece.is_retraction))?;
                }
            }
        }
        let mark = serde_json::to_vec(&Mark { txid: through, writer: self.sink.writer }).map_err(Fault::fatal)?;
        let record = BaseRecord::to(&self.sink.marker_topic).partition(marker::PARTITION);
        self.send(record.key(self.identity.as_bytes()).payload(mark.as_slice()))?;
        self.drain_to(0)?;
        self.producer.commit_transaction(PATIENCE).map_err(|error| self.fault(error))
    }
}

fn written(write: impl Fn(usize, &mut Vec<u8>), row: usize, buffer: &mut Vec<u8>) -> &[u8] {
    buffer.clear();
    write(row, buffer);
    buffer
}

impl Publisher for Transactions {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(self.found.map_or(Marker::Absent, |mark| Marker::Through(mark.txid)))
    }

    /// Whoever else moved the marker would have fenced this producer first, so it needs no comparing.
    fn publish(&mut self, _: Marker, through: Txid, pieces: Pieces) -> Result<(), Fault> {
        // Brokers close idle connections, which is no outage.
        for _ in 0..self.producer.in_flight_count() {
            self.listen().forget();
        }
        let began = Instant::now();
        let outcome = self.transact(through, pieces);
        self.sink.needs_time.fetch_or(began.elapsed() > TRANSACTION_TIMEOUTS[0] / 2, Ordering::Relaxed);
        if let Err(Fault::Fatal(_)) = outcome {
            // No new connection will end the transaction. If this cannot either, its timeout does.
            self.producer.purge(PurgeConfig::default().queue());
            drop(self.drain_to(0));
            drop(self.producer.abort_transaction(PATIENCE));
        }
        outcome
    }
}
