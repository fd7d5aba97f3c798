//! What the three listeners share: accepting up to a cap, giving up on a client that does not read, and closing.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::{Front, Level, Protocol};

/// How many connections beyond the cap may be hearing why they are refused. Any more are just closed.
pub(crate) const REFUSALS_MAX: usize = 128;
/// How long a closing connection's input is discarded, and how long one beyond the cap may last.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Admitted,
    /// There are too many connections. Say so in the protocol's way, and close.
    Refused,
}

/// Where connections come from.
pub(crate) enum Arrivals {
    Listener(TcpListener),
    FromNimbus(UnboundedReceiver<std::net::TcpStream>),
}

impl Arrivals {
    pub fn is_loopback(&self) -> bool {
        let Self::Listener(listener) = self else { return false };
        listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback())
    }

    async fn next(&mut self) -> io::Result<TcpStream> {
        match self {
            Self::Listener(listener) => Ok(listener.accept().await?.0),
            Self::FromNimbus(streams) => match streams.recv().await {
                Some(stream) => stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)),
                None => std::future::pending().await,
            },
        }
    }
}

struct Open(Arc<Front>, Protocol);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.counters.of(self.1).connections.fetch_sub(1, Relaxed);
    }
}

/// Runs `converse` on a task for each connection. At shutdown it stops listening, and waits for them.
pub(crate) async fn accept<F: Future<Output = ()> + Send + 'static>(
    mut arrivals: Arrivals,
    front: &Arc<Front>,
    protocol: Protocol,
    converse: impl Fn(TcpStream, Admission) -> F,
) {
    let (admitted, refused) = (TaskTracker::new(), TaskTracker::new());
    while let Some(accepted) = front.shutdown.run_until_cancelled(arrivals.next()).await {
        let stream = match accepted {
            Ok(stream) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                front.logs.write(None, Level::Warning, &format!("cannot accept a connection: {error}"));
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        if admitted.len() < front.settings.limits.connections_max {
            front.counters.of(protocol).connections.fetch_add(1, Relaxed);
            let (open, conversation) = (Open(front.clone(), protocol), converse(stream, Admission::Admitted));
            admitted.spawn(async move {
                conversation.await;
                drop(open);
            });
        } else if refused.len() < REFUSALS_MAX {
            refused.spawn(timeout(LINGER, converse(stream, Admission::Refused)));
        }
    }
    drop(arrivals);
    admitted.close();
    admitted.wait().await;
}

/// Sends `last`, and closes. Closing with input unread would reset the connection, and could destroy the answer.
pub(crate) async fn close(mut stream: impl AsyncRead + AsyncWrite + Unpin, last: &[u8]) {
    let closing = async {
        stream.write_all(last).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = timeout(LINGER, closing).await;
}

/// A stream whose writes fail once the peer has taken nothing for too long.
pub(crate) struct Watched<S> {
    stream: S,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
    /// Bytes that were read and put back.
    pub unread: Bytes,
}

impl<S: Unpin> Watched<S> {
    pub fn new(stream: S, front: &Front) -> Self {
        let patience = front.settings.limits.write_timeout_ms.duration();
        Self { stream, patience, stalled: None, unread: Bytes::new() }
    }

    fn watch<T>(
        &mut self,
        context: &mut Context,
        write: impl FnOnce(Pin<&mut S>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let written @ Poll::Ready(_) = write(Pin::new(&mut self.stream), context) {
            self.stalled = None;
            return written;
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(self.patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watch(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
