//! Finds a server and the token for it, and makes requests.

mod tls;

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{RequestBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;
use tine_server::Contact;

use crate::Result;
use crate::arguments::{DEFAULT_STATE, Place};
use crate::format::printable;
use crate::settings::{CALL_TOKEN, TOKEN, variable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// What a command does there, and so which token it sends.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Admin,
    Caller,
}

pub struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    /// The token, or why there is none.
    pub token: Result<String, String>,
}

impl Client {
    /// The server that is named, or that holds the folder that is named.
    pub fn named(place: &Place, role: Role) -> Result<Option<Self>> {
        let own = match &place.server {
            Some(url) => Contact::at(url.as_str()),
            None => place.state.as_deref().and_then(Contact::in_folder),
        };
        // Its own address is used, since `localhost` may lead to another listener too.
        let own = own.map(|contact| Self::local(contact, place, role));
        own.or_else(|| Some(Self::new(place.server.clone()?, None, place, role))).transpose()
    }

    /// Failing that, the one on the default folder, or else the only one that this user runs.
    pub fn find(place: &Place, role: Role) -> Result<Self> {
        if let Some(client) = Self::named(place, role)? {
            return Ok(client);
        }
        if let Some(folder) = &place.state {
            return Err(format!("no server is running on {}\nhint: tine serve starts one", folder.display()).into());
        }
        let mut running = Contact::in_folder(Path::new(DEFAULT_STATE)).map_or_else(Contact::all, |own| vec![own]);
        let urls: Vec<&str> = running.iter().map(|contact| contact.url.as_str()).collect();
        let hint = "name one with --server URL or --state DIR";
        match urls.len() {
            0 => Err(format!("no server of yours is running\nhint: start one with tine serve, or {hint}").into()),
            1 => Self::local(running.remove(0), place, role),
            _ => Err(format!("several servers are running: {}\nhint: {hint}", urls.join(", ")).into()),
        }
    }

    fn local(contact: Contact, place: &Place, role: Role) -> Result<Self> {
        Self::new(contact.url.parse()?, Some(contact), place, role)
    }

    fn new(base: Url, contact: Option<Contact>, place: &Place, role: Role) -> Result<Self> {
        _ = tls::provider().install_default();
        // A redirect could lead the token elsewhere. The server limits how long a statement takes.
        let mut http = reqwest::blocking::Client::builder().redirect(Policy::none()).timeout(None);
        if contact.is_some() || is_loopback(&base) {
            http = http.no_proxy();
        }
        http = match place.trust.ca_file.as_ref().or(contact.as_ref().and_then(|it| it.certificate.as_ref())) {
            // This saves loading the system's roots, which a small container may not have.
            _ if base.scheme() == "http" => http.tls_certs_only([]),
            Some(file) => http.tls_backend_preconfigured(tls::trusting(file)?),
            None => http,
        };
        let http = http.connect_timeout(CONNECT_TIMEOUT).build().map_err(|error| root_cause(&error))?;
        Ok(Self { http, token: token(&base, contact, place, role), base })
    }

    pub fn address(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// Each part of `path` is one segment, whatever it holds.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.token.iter().fold(self.http.request(method, url), RequestBuilder::bearer_auth)
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().map_err(|error| match error.is_connect() {
            true => format!("cannot reach {}: {}", self.address(), root_cause(&error)),
            false => self.cut_off(&error),
        })?;
        let status = response.status();
        if let (StatusCode::UNAUTHORIZED, Err(why)) = (status, &self.token) {
            return Err(why.clone().into());
        }
        if status.is_success() {
            return Ok(response);
        }
        Err(match response.json::<Value>().unwrap_or_default()["errorMessage"].as_str() {
            Some(message) => message.lines().map(printable).collect::<Vec<_>>().join("\n").into(),
            None => format!("{} answered {status}", self.address()).into(),
        })
    }

    pub fn json(&self, request: RequestBuilder) -> Result<Value> {
        Ok(self.send(request)?.json().map_err(|error| self.cut_off(&error))?)
    }

    /// Whether it is a cluster's Nimbus.
    pub fn is_nimbus(&self) -> Result<bool> {
        Ok(self.json(self.request(Method::GET, &["api", "v1", "cluster", "configuration"]))?["zookeeper"].is_string())
    }

    pub fn cut_off(&self, error: &(dyn Error + 'static)) -> String {
        format!("{} gave no whole answer: {}", self.address(), root_cause(error))
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// A generated token goes only to the server that left it. One from the environment goes only to a server that the
/// user has named, or to one of the user's own whose token came from there too.
fn token(url: &Url, contact: Option<Contact>, place: &Place, role: Role) -> Result<String, String> {
    let is_own = contact.is_some();
    let [admin, caller] = contact.map_or([None, None], |contact| [contact.token, contact.call_token]);
    let is_named = place.server.is_some() && !place.is_server_from_file;
    let either = |left: Option<String>, name| match is_named {
        true => variable(name).or(left),
        false => left.or(variable(name).filter(|_| is_own)),
    };
    if let Some(token) = either(caller, CALL_TOKEN).filter(|_| role == Role::Caller) {
        return Ok(token);
    }
    let is_private = is_own || is_loopback(url) || url.scheme() == "https";
    match either(admin, TOKEN) {
        Some(token) if is_private || place.trust.allow_plain_text => Ok(token),
        Some(_) => Err(format!(
            "{TOKEN} is not sent to another host without TLS\n\
             hint: use https://, or --allow-plain-text on a network that you trust, or {CALL_TOKEN} for tine call"
        )),
        None if is_named || is_own => Err(format!("the server needs its token\nhint: set {TOKEN}")),
        None => Err(format!(
            "the server needs its token, which is not sent to an address that only a file names\n\
             hint: set {TOKEN}, and give the address with --server or TINE_SERVER"
        )),
    }
}
