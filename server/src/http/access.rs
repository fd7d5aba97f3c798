//! Who may ask for what. Every request passes here before its body is read, whatever its path.

use std::net::IpAddr;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};

use super::Failure;
use crate::tokens::Role;
use crate::{Settings, Tokens};

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// How a connection came.
#[derive(Clone, Copy)]
pub(super) struct Way {
    is_loopback_listener: bool,
    /// Nobody on a network can read it: it has TLS, or it comes from this machine.
    is_private: bool,
}

impl Way {
    pub fn new(settings: &Settings, is_loopback_listener: bool, local: IpAddr, peer: IpAddr) -> Self {
        let is_private = settings.tls_cert.is_some() || peer.to_canonical().is_loopback() || peer == local;
        Self { is_loopback_listener, is_private }
    }
}

/// What a path asks of its caller.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Nothing,
    Call,
    Admin,
}

pub(super) fn check(
    settings: &Settings,
    tokens: &Tokens,
    way: Way,
    need: Need,
    headers: &HeaderMap,
) -> Result<(), Failure> {
    let forbidden = |message| Err(Failure::new(StatusCode::FORBIDDEN, message));
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = text(header::HOST);
    if way.is_loopback_listener && host.is_some_and(|host| !is_loopback_name(host)) {
        return forbidden("a loopback listener answers only to the Host localhost, or a loopback address");
    }
    if text(header::ORIGIN).is_some_and(|origin| !is_own(settings, origin, host))
        || text(SEC_FETCH_SITE).is_some_and(|site| !["same-origin", "none"].contains(&site))
    {
        return forbidden("a page of another origin may not use this server");
    }
    if need == Need::Nothing || need == Need::Call && way.is_loopback_listener {
        return Ok(());
    }
    let credentials = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    match token.map(|token| tokens.role(token)) {
        None => Err(Failure::new(StatusCode::UNAUTHORIZED, "send the token as Authorization: Bearer …")),
        Some(None) => Err(Failure::new(StatusCode::UNAUTHORIZED, "the token is wrong")),
        Some(Some(Role::Caller)) if need == Need::Admin => forbidden("the call token can only call DRPC functions"),
        Some(Some(Role::Admin)) if !way.is_private && !settings.allow_plain_text => forbidden(
            "the admin token can start programs, and has just crossed the network unencrypted, so change it; \
             serve with --tls-cert and --tls-key, or on a network that you trust with --allow-plain-text",
        ),
        Some(Some(_)) => Ok(()),
    }
}

fn is_own(settings: &Settings, origin: &str, host: Option<&str>) -> bool {
    origin.split_once("://").is_some_and(|(scheme, authority)| {
        // A proxy in front may have ended TLS.
        (scheme == "https" || scheme == "http" && settings.tls_cert.is_none()) && Some(authority) == host
    })
}

/// Any other name that leads here has been pointed at this machine by someone else's DNS.
fn is_loopback_name(host: &str) -> bool {
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    let name = with_port.map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_host_may_send_the_admin_token_only_over_tls_or_by_choice() {
        let plain = Settings { token: Some("admin".into()), call_token: Some("call".into()), ..Settings::default() };
        let status = |settings: &Settings, peer: [u8; 4], token: &str, need| {
            let way = Way::new(settings, false, [192, 0, 2, 1].into(), peer.into());
            let headers = HeaderMap::from_iter([(header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap())]);
            let checked = check(settings, &Tokens::load(settings).unwrap(), way, need, &headers);
            checked.map_or_else(|failure| failure.status.as_u16(), |()| 200)
        };
        let (here, there) = ([192, 0, 2, 1], [192, 0, 2, 2]);
        assert_eq!(status(&plain, there, "admin", Need::Admin), 403);
        assert_eq!(status(&plain, there, "call", Need::Call), 200);
        assert_eq!(status(&plain, here, "admin", Need::Admin), 200);
        let with_tls = Settings { tls_cert: Some("cert.pem".into()), ..plain.clone() };
        assert_eq!(status(&with_tls, there, "admin", Need::Admin), 200);
        assert_eq!(status(&Settings { allow_plain_text: true, ..plain }, there, "admin", Need::Admin), 200);
    }
}
