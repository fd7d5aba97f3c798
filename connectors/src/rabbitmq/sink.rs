//! Publishes a persistent message for each row, with an id that is the same each time that it is sent.

use std::sync::Arc;
use std::time::Duration;

use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{BasicProperties, Confirmation};
use tine_state::Txid;

use super::{Broker, Link, OWN_ID, name};
use crate::encode::Encoding;
use crate::options::{Options, missing};
use crate::sink::{Bookmark, Outlet, Place};
use crate::{Fault, Gathering, Marker, Pieces, Publisher, SinkSpec, SpecError};

/// How many messages are sent before their confirms are awaited.
const FLIGHT_MESSAGES: usize = 2048;
const PERSISTENT: u8 = 2;

struct Target {
    broker: Broker,
    exchange: ShortString,
    routing_key: ShortString,
    encoding: Encoding,
    bookmark: Bookmark,
}

pub fn outlet(spec: &SinkSpec, options: &Options) -> Result<Arc<dyn Outlet>, SpecError> {
    let (exchange, routing_key) = match name(options, "exchange")? {
        Some(exchange) => (exchange, name(options, "routing-key")?.unwrap_or_default()),
        // The exchange with no name routes to the queue that the key names.
        None => (ShortString::default(), name(options, "queue")?.ok_or_else(|| missing("queue", "events"))?),
    };
    let (broker, encoding) = (Broker::new(options)?, Encoding::new(spec, options, "json")?);
    spec.require_fit(&encoding)?;
    Ok(Arc::new(Arc::new(Target { broker, exchange, routing_key, encoding, bookmark: Bookmark::default() })))
}

impl Outlet for Arc<Target> {
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        let link = self.broker.connect(identity)?;
        link.finish(link.channel.confirm_select(Default::default()))?;
        Ok(Box::new(Writer { target: self.clone(), link, identity: identity.into() }))
    }

    /// Short ranges, so that what is sent again after a kill is well within what a consumer remembers.
    fn gathering(&self) -> Option<Gathering> {
        Some(Gathering { bytes: 1 << 20, patience: Duration::ZERO })
    }
}

struct Writer {
    target: Arc<Target>,
    link: Link,
    identity: String,
}

struct Outgoing {
    place: Place,
    id: String,
    body: Vec<u8>,
}

impl Writer {
    fn send(&self, flight: Vec<Outgoing>) -> Result<(), Fault> {
        let Target { exchange, routing_key, encoding, bookmark, .. } = &*self.target;
        let properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_content_type(encoding.content_type().into());
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let confirmations = self.link.finish(async {
            let sends = flight.iter().map(|Outgoing { id, body, .. }| {
                let properties = properties.clone().with_message_id(id.as_str().into());
                self.link.channel.basic_publish(exchange.clone(), routing_key.clone(), mandatory, body, properties)
            });
            let mut confirms = Vec::new();
            for send in sends {
                confirms.push(send.await?);
            }
            futures::future::try_join_all(confirms).await
        })?;
        // A returned message may be reported with another's confirm, so none of the flight counts as taken.
        if confirmations.iter().any(|it| matches!(it, Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)))) {
            return Err(Fault::Fatal(match exchange.is_empty() {
                true => format!("there is no queue '{routing_key}'; the rows are kept until there is"),
                false => format!(
                    "the exchange '{exchange}' routes the key '{routing_key}' to no queue; the rows are kept until it does"
                ),
            }));
        }
        let taken = confirmations.iter().take_while(|it| it.is_ack()).count();
        flight[..taken].last().inspect(|last| bookmark.set(&self.identity, last.place));
        (taken == flight.len())
            .then_some(())
            .ok_or_else(|| Fault::outage("RabbitMQ refused a message; a queue may be full"))
    }
}

impl Publisher for Writer {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(Marker::NotKept)
    }

    fn publish(&mut self, _: Marker, _: Txid, pieces: Pieces) -> Result<(), Fault> {
        let (mut flight, mut earlier_in_txid) = (Vec::new(), 0);
        for piece in pieces {
            let piece = piece?;
            let first = if piece.number == 0 { 0 } else { earlier_in_txid };
            earlier_in_txid = first + piece.rows.num_rows();
            let write = self.target.encoding.rows(&piece.rows, piece.is_retraction)?;
            for row in self.target.bookmark.taken(&self.identity, &piece)..piece.rows.num_rows() {
                let (id, mut body) = (format!("{OWN_ID}{}-{}-{}", self.identity, piece.txid, first + row), Vec::new());
                write(row, &mut body);
                flight.push(Outgoing { place: (piece.txid, piece.number, row), id, body });
                if flight.len() == FLIGHT_MESSAGES {
                    self.send(std::mem::take(&mut flight))?;
                }
            }
        }
        self.send(flight)
    }
}
