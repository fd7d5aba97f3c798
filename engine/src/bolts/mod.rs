//! The relational operators. Each takes retractions, and keeps all that it must remember in keyed state.
//!
//! A stateful operator is two bolts. The first, on the worker that has the rows, encodes them as
//! keys and suffixes. The second, on each key's owner, gathers a txid's changes and then applies
//! them key by key, in the order of the state, emitting only the net change.

pub mod aggregate;
pub mod apply;
pub mod as_of;
pub mod join;
pub mod keying;
pub mod log;
pub mod lookup;
pub mod order;
pub mod over;
mod overlay;
pub mod read;
pub mod session;
pub mod stateless;
pub mod store;
pub mod timer;
pub mod top_n;
pub mod watermark;

use tine_runtime::{Batch, Collector, Failure};

use crate::row::Decoder;

/// Output is emitted in pieces of about this many rows, which stay in cache on their way down.
pub(crate) const CHUNK_ROWS: usize = 4096;

/// Encoded rows on their way out of a bolt.
pub(crate) struct Emitter<const N: usize> {
    decoder: Decoder<N>,
    weights: Vec<i64>,
}

impl<const N: usize> Emitter<N> {
    pub fn new(decoder: Decoder<N>) -> Self {
        Self { decoder, weights: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, row: [&[u8]; N], weight: i64) {
        if weight != 0 {
            self.decoder.push(row);
            self.weights.push(weight);
        }
    }

    pub fn push_nulls(&mut self, weight: i64) {
        if weight != 0 {
            self.decoder.push_nulls();
            self.weights.push(weight);
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.weights.len() >= CHUNK_ROWS
    }

    pub fn take(&mut self) -> Result<Batch, Failure> {
        Ok(Batch::weighted(self.decoder.finish()?, std::mem::take(&mut self.weights)))
    }

    pub fn flush(&mut self, out: &mut Collector) -> Result<(), Failure> {
        if self.weights.is_empty() { Ok(()) } else { out.emit(self.take()?) }
    }

    #[inline]
    pub fn flush_if_full(&mut self, out: &mut Collector) -> Result<(), Failure> {
        if self.is_full() { self.flush(out) } else { Ok(()) }
    }
}
