//! `GET /drpc/F/ARGS`, `GET /drpc/F` and `POST /drpc/F`, with Storm's results and error bodies.

use std::borrow::Cow;

use axum::http::{Method, Request};
use axum::response::Response;
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;

use super::{DRPC, Failure, body, json_response, not_allowed};
use crate::call::call;
use crate::nimbus::Passed;
use crate::{Backend, control};

pub(super) async fn answer(backend: &Backend, request: Request<Incoming>) -> Result<Response, Failure> {
    let ((head, body), limits) = (request.into_parts(), &backend.front().settings.limits);
    if !matches!(head.method, Method::GET | Method::POST | Method::HEAD) {
        return Err(not_allowed(&head.method));
    }
    let body = body::read(body, limits.call_bytes_max, limits, |_| Ok(())).await?;
    let rest = &head.uri.path()[DRPC.len()..];
    let (function, in_path) = rest.split_once('/').unwrap_or((rest, ""));
    let (function, in_path) = (decoded(function)?, decoded(in_path)?);
    let mut named = head.uri.query().map_or(Ok(Vec::new()), pairs)?;
    let topology = named.iter().position(|(name, _)| name == "topology").map(|position| named.remove(position).1);
    let service = match backend {
        Backend::Engine(service) => service,
        Backend::Cluster(gateway) => {
            return Box::pin(gateway.call(&function, topology.as_deref(), Passed::of(&head, body.into()))).await;
        }
    };
    if control::wants_frames(&head.headers) {
        return Box::pin(control::call(service, function.into(), topology.as_deref(), &body)).await;
    }
    let text = if body.is_empty() { &in_path } else { str::from_utf8(&body).map_err(not_text)? };
    call(service, &function, topology.as_deref(), text, named).await.map(json_response)
}

fn not_text(_: std::str::Utf8Error) -> Failure {
    Failure::bad_request("the request is not UTF-8 text")
}

fn decoded(part: &str) -> Result<Cow<'_, str>, Failure> {
    percent_decode_str(part).decode_utf8().map_err(not_text)
}

/// A form decoder would replace bytes that are not UTF-8, and so answer for another argument.
fn pairs(query: &str) -> Result<Vec<(String, String)>, Failure> {
    let text = |part: &str| decoded(&part.replace('+', " ")).map(Cow::into_owned);
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| Ok((text(name)?, text(value)?))).collect()
}
