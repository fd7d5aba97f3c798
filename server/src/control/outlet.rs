//! An answer that a blocking thread writes while its client reads, so that little of it is ever in memory.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Write};
use std::rc::Rc;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::mpsc;

use super::Cancel;
use crate::http::Failure;

/// An answer up to this size is sent whole, so that an error can still take its place.
const CHUNK_BYTES: usize = 1 << 20;

enum Piece {
    Chunk(Vec<u8>),
    End(Result<Vec<u8>, Failure>),
}

/// Its copies write to the same answer.
#[derive(Clone)]
pub(super) struct Outlet {
    held: Rc<RefCell<Vec<u8>>>,
    has_begun: Rc<Cell<bool>>,
    pieces: mpsc::Sender<Piece>,
}

impl Outlet {
    /// Whether it is too late for an error to take the answer's place.
    pub fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    fn send(&self, piece: Piece) -> io::Result<()> {
        self.pieces.blocking_send(piece).map_err(|_| ErrorKind::BrokenPipe.into())
    }
}

impl Write for &Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.borrow().len() >= CHUNK_BYTES {
            self.flush()?;
        }
        self.held.borrow_mut().write(&bytes[..bytes.len().min(CHUNK_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.has_begun.set(true);
        self.send(Piece::Chunk(self.held.take()))
    }
}

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// `admitted` is kept until the work ends, and `cancel` is raised when the client goes.
/// A failure after the first chunk breaks the connection, so that no client takes a part for the whole.
pub(super) async fn answer(
    media_type: &'static str,
    admitted: impl Send + 'static,
    cancel: Cancel,
    write: impl FnOnce(Outlet) -> Result<(), Failure> + Send + 'static,
) -> Result<Response, Failure> {
    let ((pieces, mut written), guard) = (mpsc::channel(1), CancelOnDrop(cancel));
    tokio::task::spawn_blocking(move || {
        let outlet = Outlet { held: Rc::default(), has_begun: Rc::default(), pieces };
        let end = write(outlet.clone()).map(|()| outlet.held.take());
        drop((outlet.send(Piece::End(end)), admitted));
    });
    let body = match written.recv().await {
        Some(Piece::End(whole)) => Body::from(whole?),
        None => return Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the request ended with no answer")),
        Some(Piece::Chunk(first)) => {
            let rest = futures::stream::unfold(Some((written, guard)), async |state| {
                let (mut written, guard) = state?;
                Some(match written.recv().await {
                    Some(Piece::Chunk(chunk)) => (Ok(chunk), Some((written, guard))),
                    Some(Piece::End(Ok(last))) => (Ok(last), None),
                    _ => {
                        // This lets what has been written go out first.
                        tokio::task::yield_now().await;
                        (Err(io::Error::other("the answer is incomplete")), None)
                    }
                })
            });
            Body::from_stream(futures::stream::iter([Ok(first)]).chain(rest))
        }
    };
    Ok(([(header::CONTENT_TYPE, media_type)], body).into_response())
}
