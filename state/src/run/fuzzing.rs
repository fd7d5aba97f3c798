use std::sync::Arc;

use super::{Body, Run, RunWriter, Summary};
use crate::{Key, NEVER, Reader, Result};

/// Reads any bytes as a run, in each way that one is read. The first two are the lengths of its index and filter.
pub fn read_as_run(bytes: &[u8]) -> Result<()> {
    let Some((&[index_len, filter_len], body)) = bytes.split_first_chunk() else { return Ok(()) };
    let len = body.len() as u64;
    let filter_start = len.saturating_sub(filter_len.into());
    let index_start = filter_start.saturating_sub(index_len.into());
    let (empty, ..) = RunWriter::default().finish();
    let summary =
        Summary { len, index_start, filter_start, first_hash: 0, last_hash: u64::MAX, last_expiry: NEVER, ..empty };
    let run = Arc::new(Run::new(summary, Body::Memory(body.to_vec().into()), Arc::default()));
    let mut reader = Reader::new([&run, &run].into_iter(), 0);
    for key in [&b""[..], b"a"].map(Key::new) {
        reader.get(key, b"m")?;
        reader.before(key, b"m")?;
    }
    reader.scan(0..=u64::MAX)?;
    while reader.next_entry()?.is_some() {}
    run.verify()
}
