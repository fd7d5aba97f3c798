//! Reads an object in a text format, a chunk at a time.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::store::{Object, Opened, Store};
use super::survey::Progress;
use super::{Cutter, Opening, Slice};
use crate::format::{Chunk, Plan, Sequence};
use crate::input::{Content, Ending, Reader};
use crate::{Error, Fault};

const FETCH_BYTES: u64 = 8 << 20;

/// Fetches ranges in turn. One long response would time out while the topology is busy.
struct Download {
    object: Opened,
    unfetched: Range<u64>,
    fetched: Bytes,
}

impl Download {
    fn new(store: &Store, object: &Object, from: u64) -> Result<Self, Fault> {
        Ok(Self { object: store.open(object)?, unfetched: from..object.size, fetched: Bytes::new() })
    }
}

impl Read for Download {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() {
            let Range { start, end } = self.unfetched;
            self.fetched = self.object.read(start..end.min(start + FETCH_BYTES)).map_err(io::Error::other)?;
            self.unfetched.start += self.fetched.len() as u64;
        }
        (&mut self.fetched).reader().read(bytes)
    }
}

/// An outage comes through the decompressor and the reader as an I/O error.
fn fault(error: Error) -> Fault {
    let inner = if let Error::Io { source, .. } = &error { source.get_ref() } else { None };
    inner.and_then(|inner| inner.downcast_ref::<Fault>()).cloned().unwrap_or_else(|| Fault::fatal(error))
}

pub struct Chunks {
    plan: Arc<Plan>,
    reader: Reader,
}

impl Chunks {
    pub fn open(Opening { store, object, plan, origin, from, until }: Opening) -> Result<Self, Fault> {
        let (charset, failed) = (plan.format.charset, |error| fault(Error::io(&object.path, error)));
        let unpacked = || Content::stream(Download::new(store, object, 0)?, charset).map_err(failed);
        let ending =
            if let Progress::Bytes(tally) = until { Ending::Stops(vec![tally.offset()]) } else { Ending::Final };
        let mut reader = Reader::new(unpacked()?, plan.format.clone(), origin, ending);
        if let Progress::Bytes(tally) = from {
            let rest = if Content::is_plain(&store.open(object)?.read(0..object.size.min(4))?, charset) {
                Content::Stream { stream: Box::new(Download::new(store, object, tally.offset())?), is_live: false }
            } else {
                let mut content = unpacked()?;
                content.skip(tally.offset()).map_err(failed)?;
                content
            };
            reader.resume(rest, tally.clone()).map_err(fault)?;
        }
        Ok(Self { plan: plan.clone(), reader })
    }
}

impl Cutter for Chunks {
    fn next(&mut self, sequence: &mut Sequence) -> Result<Slice, Fault> {
        let mut chunk = Chunk::default();
        self.reader.read(&mut chunk).map_err(fault)?;
        let (bytes, is_last) = (chunk.bytes.len() as u64, self.reader.is_done());
        let progress = if is_last { Progress::Done } else { Progress::Bytes(self.reader.tally.clone()) };
        Ok(Slice { split: Some(self.plan.split(vec![chunk], sequence)), bytes, progress, is_last })
    }
}
