//! Records that are sent to a table or to a `connector = 'http'` source.

use std::collections::{HashMap, HashSet};

use arrow::array::{Array, ArrayRef};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tine_connectors::Decoder;
use tine_planner::{Feed, WriteKind};
use tine_runtime::{Batch, Failure, Output, Reject, Stop};
use tine_state::Key;
use xxhash_rust::xxh3::xxh3_64;

use super::edit::{Edit, Holding};
use super::queue::{Part, Request};
use super::records::Record;
use super::writes::Writer;
use super::{Published, Topology};
use crate::catalog::IDEMPOTENCY;
use crate::session::loading;
use crate::{Error, Result, sources};

const QUICK_BYTES_MAX: usize = 16 << 10;
/// How long an idempotency key is remembered.
const KEY_LIFE_US: i64 = 7 * 24 * 3600 * 1_000_000;

/// What became of the records that [`Topology::ingest`] was given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ingested {
    /// The txid in which they committed.
    pub txid: u64,
    /// How many were added.
    pub rows: usize,
    /// The records that could not be read. They are in `tine_rejects`.
    pub rejected: usize,
    /// Where the first of those is, and what is wrong with it.
    pub first_reject: Option<String>,
    /// Its idempotency key had been seen, so this is the answer that it got then.
    pub is_repeat: bool,
}

/// The idempotency keys whose requests are under way. A repeat waits for its original.
#[derive(Default)]
pub(super) struct Claims {
    keys: Mutex<HashSet<Vec<u8>>>,
    released: Condvar,
}

struct Claim<'a>(&'a Claims, Vec<u8>);

impl Claims {
    fn claim(&self, key: Vec<u8>) -> Claim<'_> {
        self.released.wait_while(&mut self.keys.lock(), |keys| !keys.insert(key.clone()));
        Claim(self, key)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.keys.lock().remove(&self.1);
        self.0.released.notify_all();
    }
}

#[derive(Default)]
struct Decoded(Vec<Batch>, Vec<Reject>);

impl Output for Decoded {
    fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        self.0.push(batch);
        Ok(())
    }

    fn reject(&mut self, reject: Reject) {
        self.1.push(reject);
    }
}

/// By a table's id: the decoder that it last needed, and the format that was asked for.
pub(super) type Decoders = Mutex<HashMap<u64, (Decoder, Option<String>)>>;

impl Published {
    fn decoder(&self, table: &str, format: Option<&str>) -> Result<(&Feed, Decoder)> {
        let (entry, relation) = self.catalog.relation(table)?;
        if let Some((feed, (decoder, its_format))) = relation.feed.as_ref().zip(self.decoders.lock().get(&entry.id))
            && its_format.as_deref() == format
        {
            return Ok((feed, decoder.clone()));
        }
        let is_pushed = entry.connector()?.is_none_or(|source| source.is_pushed());
        let feed = relation.feed.as_ref().filter(|_| is_pushed).ok_or_else(|| {
            tine_planner::Error::new(format!("\"{table}\" cannot be written: its rows come from elsewhere"))
                .hint("send rows to a table, or to a source with connector = 'http'")
        })?;
        let decoder = sources::decoder(table, feed, format)?;
        self.decoders.lock().insert(entry.id, (decoder.clone(), format.map(Into::into)));
        Ok((feed, decoder))
    }
}

impl Topology {
    /// Adds the records in `body`, and returns once they are durable and every view shows them.
    ///
    /// `format` is json, csv, tsv or text, or `None` for the source's own. A record that cannot be read goes to
    /// `tine_rejects`. A request whose `idempotency_key` has been seen for this table adds nothing.
    pub fn ingest(
        &self,
        table: &str,
        format: Option<&str>,
        body: Vec<u8>,
        idempotency_key: Option<&str>,
    ) -> Result<Ingested> {
        let id = self.view().0.catalog.relation(table)?.0.id;
        let claim = idempotency_key.map(|key| self.claims.claim([&id.to_be_bytes(), key.as_bytes()].concat()));
        let digest = claim.as_ref().map_or(0, |_| xxh3_64(&body));
        if let Some(Claim(_, key)) = &claim
            && let Some((first_digest, first)) = self.remembered(key)?
        {
            let reused = || Error::KeyReused(idempotency_key.unwrap_or_default().into());
            return if first_digest == digest { Ok(first) } else { Err(reused()) };
        }
        let mut ingested = Ingested::default();
        let receipt = self.submit(false, |published, _| {
            let part;
            (part, ingested) = self.decode(published, table, format, body)?;
            let mut records = Vec::new();
            if let Some(Claim(_, key)) = &claim {
                let value = serde_json::to_vec(&(digest, &ingested)).map_err(Failure::from)?;
                let record = Record::new(IDEMPOTENCY, key.clone(), value);
                records.push(Record { life_us: Some(KEY_LIFE_US), notes_txid: true, ..record });
            }
            Ok((Request { parts: vec![(table.into(), part)], records }, 0))
        })?;
        Ok(Ingested { txid: receipt.wait()?.unwrap_or_default(), ..ingested })
    }

    /// Like [`ingest`](Self::ingest) with no key, but it does not block. `None` if the body is large, or it would have to.
    pub fn ingest_quickly(
        &self,
        table: &str,
        format: Option<&str>,
        body: &[u8],
    ) -> Option<impl Future<Output = Result<Ingested>> + use<>> {
        if body.len() > QUICK_BYTES_MAX {
            return None;
        }
        let mut ingested = Ingested::default();
        let receipt = self.submit_quickly(|published, _| {
            Some(self.decode(published, table, format, body.into()).map(|(part, outcome)| {
                ingested = outcome;
                (Request { parts: vec![(table.into(), part)], records: Vec::new() }, 0)
            }))
        })?;
        Some(async move { Ok(Ingested { txid: receipt?.txid().await?.unwrap_or_default(), ..ingested }) })
    }

    fn remembered(&self, key: &[u8]) -> Result<Option<(u64, Ingested)>> {
        let mut records = self.ledger.snapshot().reader(IDEMPOTENCY);
        let Some((txid, json)) = records.get(Key::new(key), &[])?.and_then(<[u8]>::split_first_chunk) else {
            return Ok(None);
        };
        let (digest, first) = serde_json::from_slice(json).map_err(Failure::from)?;
        Ok(Some((digest, Ingested { txid: u64::from_be_bytes(*txid), is_repeat: true, ..first })))
    }

    fn decode(
        &self,
        published: &Published,
        table: &str,
        format: Option<&str>,
        body: Vec<u8>,
    ) -> Result<(Part, Ingested)> {
        let ((feed, decoder), mut decoded) = (published.decoder(table, format)?, Decoded::default());
        decoder.decode("request", body, &mut decoded).map_err(|unreadable| Error::Failed(unreadable.to_string()))?;
        let (Decoded(batches, rejects), mut holding) = (decoded, Holding::new(self.workspace()));
        let (mut part, mut count) = (Part { batches: Vec::new(), rejects }, 0);
        let mut defaulting = None;
        for batch in batches {
            let (rows, written) = if lacks_defaults(feed, &batch.columns) {
                let writer = defaulting.take().map_or_else(|| self.defaulting(published, table, feed), Ok)?;
                let view = (published, &self.ledger.snapshot());
                defaulting.insert(writer).run(self, view, &loading::lists(batch.columns), &Stop::NEVER, &mut holding)?
            } else {
                let mut edit = Edit::new(&published.catalog, table, WriteKind::Insert, &mut holding)?;
                edit.push(&batch)?;
                edit.finish(&self.ledger.snapshot())
                    .map(|(batches, written)| (Part { batches, ..Part::default() }, written))?
            };
            part.append(rows);
            count += written;
        }
        let place = |reject: &Reject| reject.position.clone().unwrap_or_else(|| reject.origin.clone());
        let first_reject = part.rejects.first().map(|reject| format!("{}: {}", place(reject), reject.reason));
        let ingested = Ingested { rows: count, rejected: part.rejects.len(), first_reject, ..Ingested::default() };
        Ok((part, ingested))
    }

    fn defaulting(&self, published: &Published, table: &str, feed: &Feed) -> Result<Writer> {
        let columns: Vec<_> = feed.columns.iter().map(|input| (input, input.data_type.clone())).collect();
        loading::writer(self, published, table, &columns, true)
    }
}

/// A record cannot say DEFAULT, so a missing value stands for it.
fn lacks_defaults(feed: &Feed, columns: &[ArrayRef]) -> bool {
    feed.columns.iter().zip(columns).any(|(input, values)| input.default.is_some() && values.null_count() > 0)
}
