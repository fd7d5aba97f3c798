//! Who may call. On loopback anyone on the machine may, but no web page of another origin; elsewhere, only the token's holder.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use crate::Error;
use crate::drpc::failure;

pub(crate) enum Access {
    Loopback,
    Token(String),
}

impl Access {
    pub fn new(address: SocketAddr, token: Option<String>) -> Result<Self, Error> {
        match token.filter(|token| !token.is_empty()) {
            _ if address.ip().is_loopback() => Ok(Self::Loopback),
            Some(token) => Ok(Self::Token(token)),
            None => Err(Error::NeedsToken(address)),
        }
    }
}

/// Any other name that leads here has been pointed at this machine by someone else's DNS.
fn is_loopback_name(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    authority.host().eq_ignore_ascii_case("localhost")
        || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub(crate) async fn check(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    match refusal(&access, request.headers()) {
        Some((status, message)) => failure(status, &status.to_string(), message),
        None => next.run(request).await,
    }
}

fn refusal(access: &Access, headers: &HeaderMap) -> Option<(StatusCode, &'static str)> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    match access {
        Access::Token(token) => {
            let given =
                text(header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or("");
            (!bool::from(given.as_bytes().ct_eq(token.as_bytes())))
                .then_some((StatusCode::UNAUTHORIZED, "send the token as Authorization: Bearer …"))
        }
        Access::Loopback => {
            let is_foreign = text("host").is_some_and(|host| !is_loopback_name(host))
                || text("origin").is_some_and(|origin| origin.strip_prefix("http://") != text("host"))
                || text("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
            is_foreign.then_some((StatusCode::FORBIDDEN, "a page of another origin may not call this server"))
        }
    }
}
