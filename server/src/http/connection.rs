//! One HTTP connection: TLS, and the timeouts that apply between requests.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use axum::http::StatusCode;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::access::Way;
use super::{Failure, Site};
use crate::net::{self, Admission, Watched};

/// A request's line and headers. hyper answers 431 beyond it.
const HEAD_BYTES_MAX: usize = 128 << 10;
/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 22;

pub(super) async fn serve(stream: TcpStream, admission: Admission, site: Arc<Site>) {
    let (Ok(peer), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else { return };
    let (front, limits) = (site.front(), &site.front().settings.limits);
    let way = Way::new(&front.settings, site.is_loopback, local.ip(), peer.ip());
    let stream = match &front.tls {
        None => Either::Left(Watched::new(stream, front)),
        Some(config) => {
            let handshake = async {
                let mut first = [0];
                stream.peek(&mut first).await.ok()?;
                if first != [TLS_HANDSHAKE] {
                    net::close(stream, &Failure::bad_request("this port speaks TLS: use https://").to_bytes()).await;
                    return None;
                }
                TlsAcceptor::from(config.clone()).accept(Watched::new(stream, front)).await.ok()
            };
            let Ok(Some(stream)) = timeout(limits.read_timeout_ms.duration(), handshake).await else { return };
            Either::Right(Box::new(stream))
        }
    };
    if admission == Admission::Refused {
        let busy = Failure::busy(format!("{} connections are open", limits.connections_max));
        return net::close(stream, &busy.to_bytes()).await;
    }

    converse(Watched::new(stream, front), way, &site).await
}

/// hyper has one timeout for idling and for a slow head, and says nothing when it passes. So it is given half of the
/// time, and started again unless the same head was already under way at its start.
async fn converse(mut stream: Watched<impl AsyncRead + AsyncWrite + Unpin + Send>, way: Way, site: &Site) {
    let (limits, shutdown) = (&site.front().settings.limits, site.front().shutdown.child_token());
    let (mut last_used, mut idle_max) = (Instant::now(), limits.read_timeout_ms.duration());
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(idle_max / 2).max_buf_size(HEAD_BYTES_MAX).writev(false);
    let last_words = loop {
        let (was_used, was_within_head) = (AtomicBool::new(false), !stream.unread.is_empty());
        let answer = service_fn(|request| {
            was_used.store(true, Relaxed);
            site.answer(request, way).map(Ok::<_, Infallible>)
        });
        let mut connection = builder.serve_connection(TokioIo::new(stream), answer);
        let ended = match shutdown.run_until_cancelled(&mut connection).await {
            Some(ended) => ended,
            None => {
                Pin::new(&mut connection).graceful_shutdown();
                (&mut connection).await
            }
        };
        let http1::Parts { io, read_buf, .. } = connection.into_parts();
        stream = io.into_inner();
        let was_used = was_used.load(Relaxed);
        if was_used {
            (last_used, idle_max) = (Instant::now(), limits.idle_timeout_ms.duration());
        }
        match ended {
            Err(error) if error.is_timeout() && !shutdown.is_cancelled() => stream.unread = read_buf,
            Ok(()) if shutdown.is_cancelled() => return,
            _ => break Vec::new(),
        }
        if was_within_head && !was_used {
            break Failure::new(StatusCode::REQUEST_TIMEOUT, "the headers did not arrive in time").to_bytes();
        }
        if stream.unread.is_empty() && last_used.elapsed() >= idle_max {
            return;
        }
    };
    net::close(stream, &last_words).await
}
