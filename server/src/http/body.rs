//! Reading a request's body within its limits of size and time.

use std::io;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};

use super::Failure;
use crate::Limits;

/// `reserve` is asked for the memory as the bytes come, so that a length which is only claimed holds none.
pub(super) async fn read(
    mut body: Incoming,
    bytes_max: usize,
    limits: &Limits,
    mut reserve: impl FnMut(usize) -> Result<(), Failure>,
) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    if body.is_end_stream() {
        return Ok(bytes);
    }
    let too_large = || Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {bytes_max} bytes"));
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_large());
    }
    let deadline = Instant::now() + limits.body_timeout_ms.duration();
    loop {
        let next = timeout_at(deadline.min(Instant::now() + limits.read_timeout_ms.duration()), body.frame()).await;
        let next = next.map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?;
        let Some(frame) = next else { return Ok(bytes) };
        let frame = frame.map_err(|_| Failure::bad_request("the body is malformed or cut short"))?;
        let piece = frame.into_data().unwrap_or_default();
        if bytes.len() + piece.len() > bytes_max {
            return Err(too_large());
        }
        reserve(piece.len())?;
        bytes.extend_from_slice(&piece);
    }
}

/// A body too large for memory, which a blocking thread reads as it comes.
pub(crate) struct Upload {
    body: axum::body::Body,
    piece: Bytes,
    patience: Duration,
    runtime: Handle,
}

impl Upload {
    pub fn new(body: axum::body::Body, limits: &Limits) -> Self {
        Self { body, piece: Bytes::new(), patience: limits.read_timeout_ms.duration(), runtime: Handle::current() }
    }

    /// A client that is still sending would not hear why it is refused.
    pub fn discard_rest(&mut self) {
        _ = io::copy(self, &mut io::sink());
    }
}

impl io::Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let next = self.runtime.block_on(async { timeout(self.patience, self.body.frame()).await })?;
            let Some(frame) = next else { return Ok(0) };
            self.piece = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        let piece = self.piece.split_to(buffer.len().min(self.piece.len()));
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }
}
