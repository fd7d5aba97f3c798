//! A connection's messages. Nothing is sent until `flush`, so a round trip is one write.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage, ProtocolVersion};
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::problem::{Problem, Result};
use super::values::framed;
use crate::Front;
use crate::net::{self, Watched};

/// Output beyond this is sent before more is made, which is the backpressure on a large result.
const BUFFER_BYTES: usize = 64 << 10;
const READ_BYTES_MIN: usize = 8 << 10;

pub(super) struct Wire {
    stream: Watched<MaybeTls>,
    input: BytesMut,
    /// The type of the last message that came.
    pub kind: u8,
    /// What is left of a message that was refused.
    unwanted_bytes: usize,
    output: BytesMut,
    context: DecodeContext,
    pub message_bytes_max: usize,
    patience: Duration,
}

impl Wire {
    /// Takes over from the start-up, with what that had read and not yet used.
    pub fn new(stream: MaybeTls, input: BytesMut, version: ProtocolVersion, front: &Front) -> Self {
        let mut context = DecodeContext::new(version);
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
        let limits = front.settings.limits;
        Self {
            stream: Watched::new(stream, front),
            input,
            kind: 0,
            unwanted_bytes: 0,
            output: BytesMut::new(),
            context,
            message_bytes_max: limits.ingest_bytes_max,
            patience: limits.read_timeout_ms.duration(),
        }
    }

    /// A message that is refused without ending the connection is skipped.
    pub async fn receive(&mut self) -> Result<PgWireFrontendMessage> {
        loop {
            let skipped = self.unwanted_bytes.min(self.input.len());
            self.input.advance(skipped);
            self.unwanted_bytes -= skipped;
            if let Some((kind, length)) = header(&self.input) {
                self.kind = kind;
                if let Err(problem) = self.check(length) {
                    self.unwanted_bytes = 1 + length;
                    return Err(if b"QPB".contains(&kind) { problem } else { problem.fatal() });
                }
                if let Some(message) = PgWireFrontendMessage::decode(&mut self.input, &self.context)? {
                    return Ok(message);
                }
            }
            if self.input.is_empty() {
                self.read().await?;
            } else {
                let stalled = |_| Problem::new("08006", "the rest of a message did not come in time").fatal();
                timeout(self.patience, self.read()).await.map_err(stalled)??;
            }
        }
    }

    fn check(&self, length: usize) -> Result<()> {
        if length > self.message_bytes_max {
            let message = format!("a message is longer than {} bytes (ingest_bytes_max)", self.message_bytes_max);
            return Err(Problem::limit(message).hint("send many rows with COPY, in smaller pieces"));
        }
        // pgwire would replace the bad bytes, and so store what the client never sent.
        let body = self.input.get(5..1 + length).filter(|_| b"QP".contains(&self.kind)).unwrap_or_default();
        let is_utf8 = body.split(|byte| *byte == 0).take(2).all(|text| str::from_utf8(text).is_ok());
        if is_utf8 { Ok(()) } else { Err(Problem::not_utf8()) }
    }

    async fn read(&mut self) -> Result<()> {
        if self.input.is_empty() && self.input.try_reclaim(16 * BUFFER_BYTES) {
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES_MIN);
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(Problem::new("08006", "the client has closed the connection").fatal()),
            _ => Ok(()),
        }
    }

    /// Whether a Sync comes before any more work. A client gets no answer until it sends something, so this may wait.
    pub async fn is_sync_next(&mut self) -> Result<bool> {
        if self.input.is_empty() {
            self.read().await?;
        }
        let mut rest = &self.input[..];
        while let Some((b'C' | b'H', length)) = header(rest) {
            rest = rest.get(1 + length..).unwrap_or_default();
        }
        Ok(rest.first() == Some(&b'S'))
    }

    /// Returns if the client goes away. Anything that it sends meanwhile is kept.
    pub async fn lost(&mut self) -> Problem {
        while self.input.len() < BUFFER_BYTES {
            if let Err(problem) = self.read().await {
                return problem;
            }
        }
        std::future::pending().await
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        self.whole_or_nothing(|out| Ok(message.encode(out)?))
    }

    /// Sends a message whose body is written in place.
    pub fn send_with(&mut self, kind: u8, body: impl FnOnce(&mut BytesMut) -> Result<()>) -> Result<()> {
        self.whole_or_nothing(|out| {
            out.put_u8(kind);
            framed(out, 4, body)
        })
    }

    fn whole_or_nothing(&mut self, write: impl FnOnce(&mut BytesMut) -> Result<()>) -> Result<()> {
        let start = self.output.len();
        write(&mut self.output).inspect_err(|_| self.output.truncate(start))
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= BUFFER_BYTES
    }

    pub async fn flush(&mut self) -> Result<()> {
        let was_huge = self.output.len() > 16 * BUFFER_BYTES;
        self.stream.write_all_buf(&mut self.output).await?;
        if was_huge {
            self.output = BytesMut::new();
        }
        // TLS may still hold the last record.
        Ok(timeout(self.patience, self.stream.flush()).await.map_err(std::io::Error::from)??)
    }

    /// Sends what is left and the reason, if there is one, and closes.
    pub async fn close(mut self, reason: Option<Problem>) {
        _ = reason.map(|problem| self.send(problem.fatal().into_response()));
        net::close(self.stream, &self.output).await;
    }
}

/// A message's type, and its length, which does not count the type.
fn header(input: &[u8]) -> Option<(u8, usize)> {
    let [kind, length @ ..] = input.first_chunk::<5>()?;
    Some((*kind, u32::from_be_bytes(*length) as usize))
}
