//! The sink that sends rows in HTTP requests, one request at a time.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use reqwest::blocking::{Client, Response};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Method, Url, redirect};
use tine_state::Txid;
use url::Host;

use crate::encode::Encoding;
use crate::options::{Options, own};
use crate::service::{CA_FILE, Service, Trust};
use crate::sink::{Bookmark, Outlet};
use crate::{Fault, Gathering, Marker, Pieces, Publisher, SinkSpec, SpecError};

pub(crate) const SERVICE: Service = Service {
    names: &["webhook", "http"],
    options: &[
        own(&["url"]),
        own(&["method", "insert-method"]),
        own(&["headers.*"]),
        own(&["batch_size", "sink.buffer-flush.max-rows"]),
        own(&["timeout"]),
        CA_FILE,
    ],
    inlet: None,
    outlet: Some(Webhook::outlet),
};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// An answer is read so that its connection can be used again. A longer one costs the connection.
const ANSWER_BYTES_MAX: u64 = 64 << 10;

struct Webhook {
    url: Url,
    method: Method,
    headers: HeaderMap,
    encoding: Encoding,
    /// Without it, a body is one bare record.
    batch_size: Option<usize>,
    timeout: Duration,
    trust: Trust,
    bookmark: Bookmark,
    /// Until when the receiver has asked to be left alone, and what it said.
    pause: Mutex<Option<(Instant, Fault)>>,
}

impl Webhook {
    fn outlet(spec: &SinkSpec, options: &Options) -> Result<Arc<dyn Outlet>, SpecError> {
        // The message leaves the URL out, since many a webhook's is its secret.
        let url = Url::parse(options.required("url", "https://example.com/hook")?).ok();
        let url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or_else(|| options.error("url", "option 'url' must be a URL that begins with http:// or https://"))?;
        let encoding = Encoding::new(spec, options, "json")?;
        spec.require_fit(&encoding)?;
        let batch_size = options.positive("batch_size")?;
        if batch_size.is_some() && encoding.is_binary() {
            return Err(options.error("batch_size", "this format holds one row in each request"));
        }
        let methods = [("POST", &Method::POST), ("PUT", &Method::PUT), ("PATCH", &Method::PATCH)];
        Ok(Arc::new(Arc::new(Self {
            method: options.choice("method", &methods)?.map_or(Method::POST, Method::clone),
            headers: headers(options, encoding.content_type())?,
            timeout: options.duration("timeout")?.unwrap_or(Duration::from_secs(30)),
            trust: Trust::new(options, url.scheme() == "https"),
            url,
            encoding,
            batch_size,
            bookmark: Bookmark::default(),
            pause: Mutex::default(),
        })))
    }

    fn body(&self, rows: Range<usize>, write: impl Fn(usize, &mut Vec<u8>)) -> Vec<u8> {
        let (start, between, end): (&[u8], &[u8], &[u8]) = match self.encoding.extension() {
            _ if self.batch_size.is_none() => (b"", b"", b""),
            "jsonl" => (b"[", b",", b"]"),
            _ => (b"", b"\n", b"\n"),
        };
        let mut body = self.encoding.header();
        for row in rows.clone() {
            body.extend(if row == rows.start { start } else { between });
            write(row, &mut body);
        }
        body.extend(end);
        body
    }

    fn judge(&self, response: Response) -> Result<(), Fault> {
        let (status, wait) = (response.status(), response.headers().get(RETRY_AFTER).and_then(retry_after));
        _ = std::io::copy(&mut response.take(ANSWER_BYTES_MAX), &mut std::io::sink());
        let answer = format!("the receiver answered {status}");
        match status.as_u16() {
            200..300 => Ok(()),
            300..400 => Err(Fault::Fatal(format!("{answer}; redirects are not followed, so give the final URL"))),
            // 409 is the answer to a repeated key whose first request is still being worked on.
            408 | 409 | 425 | 429 | 500 | 502..=504 | 506.. => {
                let fault = Fault::Outage(answer);
                *self.pause.lock() = wait.map(|wait| (Instant::now() + wait.min(RETRY_AFTER_MAX), fault.clone()));
                Err(fault)
            }
            _ => Err(Fault::Fatal(answer)),
        }
    }
}

fn headers(options: &Options, content_type: &str) -> Result<HeaderMap, SpecError> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().expect("a media type is ASCII"))]);
    for (name, value) in options.family("headers.*") {
        let refusal = |why: &str| SpecError::new(&format!("headers.{name}"), format!("the header '{name}' {why}"));
        if [IDEMPOTENCY_KEY, "content-length", "transfer-encoding"].contains(&name) {
            return Err(refusal("is set by Tine"));
        }
        let mut value = HeaderValue::from_str(value).map_err(|_| refusal("cannot hold a control character"))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| refusal("has no valid name"))?, value);
    }
    Ok(headers)
}

/// It is a number of seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
    text.parse().map(Duration::from_secs).ok().or_else(until_date)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Outlet for Arc<Webhook> {
    fn connect(&self, identity: &str) -> Result<Box<dyn Publisher>, Fault> {
        if let Some((_, fault)) = self.pause.lock().as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(fault.clone());
        }
        let invalid = |error| Fault::Fatal(causes(error));
        // A redirect would carry the rows and the headers to a place that the definition does not name.
        let mut client = (Client::builder().redirect(redirect::Policy::none()).timeout(self.timeout))
            .user_agent(concat!("tine/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers.clone());
        if let Some(pem) = self.trust.authorities()? {
            client = client.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(invalid)?);
        }
        if is_loopback(&self.url) {
            client = client.no_proxy();
        }
        Ok(Box::new(Caller { hook: self.clone(), client: client.build().map_err(invalid)?, identity: identity.into() }))
    }

    /// Short ranges, so that little is sent again after a kill.
    fn gathering(&self) -> Option<Gathering> {
        Some(Gathering { bytes: 64 << 10, patience: Duration::ZERO })
    }
}

struct Caller {
    hook: Arc<Webhook>,
    client: Client,
    identity: String,
}

impl Publisher for Caller {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(Marker::NotKept)
    }

    fn publish(&mut self, _: Marker, _: Txid, pieces: Pieces) -> Result<(), Fault> {
        let Self { hook, client, identity } = self;
        for piece in pieces {
            let (piece, size) = (piece?, hook.batch_size.unwrap_or(1));
            let (write, len) = (hook.encoding.rows(&piece.rows, piece.is_retraction)?, piece.rows.num_rows());
            for first in (hook.bookmark.taken(identity, &piece)..len).step_by(size) {
                let rows = first..len.min(first.saturating_add(size));
                // With the count in it, a key never stands for other rows, even if `batch_size` is changed.
                let key = format!("tine-{identity}-{}-{}-{first}-{}", piece.txid, piece.number, rows.len());
                let request = client.request(hook.method.clone(), hook.url.clone()).header(IDEMPOTENCY_KEY, key);
                let response = request.body(hook.body(rows.clone(), &write)).send();
                hook.judge(response.map_err(|error| Trust::fault(causes(error)))?)?;
                hook.bookmark.set(identity, (piece.txid, piece.number, rows.end - 1));
            }
        }
        Ok(())
    }
}
