//! A client of Confluent's schema registry, or of any with its REST API.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use apache_avro::Schema;
use parking_lot::Mutex;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::options::Options;
use crate::{Fault, SpecError};

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: u64 = 8 << 20;
const REFERENCES_MAX: usize = 100;
/// The cache starts again when it has this many.
const CACHED_MAX: usize = 1000;
/// The registry's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// A schema, or why the messages that name it cannot be read.
pub type Found = Result<Arc<Schema>, String>;

pub struct Registry {
    url: Url,
    user_info: Option<String>,
    token: Option<String>,
    client: OnceLock<Result<Client, Fault>>,
    cache: Mutex<HashMap<u32, Found>>,
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Registry")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    id: Option<u32>,
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    error_code: u32,
    message: String,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

impl Registry {
    /// Flink has each option once for values and once for keys. Here either serves for the other.
    pub fn new(options: &Options, is_key: bool) -> Result<Self, SpecError> {
        let name = |name: &str| {
            let (of_value, of_key) = (format!("avro-confluent.{name}"), format!("key.avro-confluent.{name}"));
            let is_of_key = options.text(&of_key).is_some() && (is_key || options.text(&of_value).is_none());
            if is_of_key { of_key } else { of_value }
        };
        options.required(&name("url"), "http://localhost:8081")?;
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let url = options.parse(&name("url"), "an http or https URL", |url| Url::parse(url).ok().filter(is_web))?;
        options.choice(&name("basic-auth.credentials-source"), &[("USER_INFO", ()), ("URL", ())])?;
        options.choice(&name("bearer-auth.credentials-source"), &[("STATIC_TOKEN", ())])?;
        Ok(Self {
            url: url.expect("it is required"),
            user_info: options.text(&name("basic-auth.user-info")).map(String::from),
            token: options.text(&name("bearer-auth.token")).map(String::from),
            client: OnceLock::new(),
            cache: Mutex::default(),
        })
    }

    pub fn schema(&self, id: u32) -> Result<Found, Fault> {
        if let Some(found) = self.cache.lock().get(&id) {
            return Ok(found.clone());
        }
        let answer = self.ask(&["schemas", "ids", &id.to_string()], None)?;
        if answer.schema.is_none() {
            return Ok(Err(format!("the schema registry has no schema {id}")));
        }
        let found = self.parse(answer)?.map(Arc::new).map_err(|why| format!("schema {id} cannot be used: {why}"));
        let mut cache = self.cache.lock();
        if cache.len() == CACHED_MAX {
            cache.clear();
        }
        cache.insert(id, found.clone());
        Ok(found)
    }

    fn parse(&self, answer: Answer) -> Result<Result<Schema, String>, Fault> {
        if let Some(other) = answer.schema_type.filter(|kind| kind != "AVRO") {
            return Ok(Err(format!("it is {other}, not Avro")));
        }
        let (mut references, mut texts) = (answer.references.unwrap_or_default(), Vec::new());
        while let Some(Reference { subject, version }) = references.get(texts.len()).cloned() {
            let named = self.ask(&["subjects", &subject, "versions", &version.to_string()], None)?;
            let Some(text) = named.schema.filter(|_| texts.len() < REFERENCES_MAX) else {
                return Ok(Err(format!("it refers to {subject}, which is missing or one of too many")));
            };
            texts.push(text);
            for reference in named.references.unwrap_or_default() {
                references.extend((!references.contains(&reference)).then_some(reference));
            }
        }
        let parsed = Schema::parse_str_with_list(&answer.schema.unwrap_or_default(), &texts);
        let whole = parsed.and_then(|(mut schema, named)| schema.denormalize(&named).map(|()| schema));
        Ok(whole.map_err(|error| error.to_string()))
    }

    /// Gives the schema's id, which is the same each time.
    pub fn register(&self, subject: &str, schema: &Value) -> Result<u32, Fault> {
        let answer = self.ask(&["subjects", subject, "versions"], Some(json!({ "schema": schema.to_string() })))?;
        answer
            .id
            .ok_or_else(|| Fault::fatal(format!("the schema registry gave no id for {subject}: {}", answer.message)))
    }

    fn ask(&self, path: &[&str], body: Option<Value>) -> Result<Answer, Fault> {
        let registry = format!("the schema registry at {}", self.url.origin().ascii_serialization());
        let client = self.client.get_or_init(|| {
            crate::service::choose_tls_provider();
            Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build().map_err(Fault::fatal)
        });
        let mut url = self.url.clone();
        url.path_segments_mut().expect("a web URL has a path").pop_if_empty().extend(path);
        let mut request = client.clone()?.request(if body.is_some() { Method::POST } else { Method::GET }, url);
        if let Some(body) = body {
            request = request.header("content-type", "application/vnd.schemaregistry.v1+json").body(body.to_string());
        }
        if let Some(info) = &self.user_info {
            let (user, password) = info.split_once(':').unwrap_or((info, ""));
            request = request.basic_auth(user, Some(password));
        } else if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let away = |error: &(dyn std::error::Error + 'static)| {
            let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
            Fault::outage(format!("cannot reach {registry}: {cause}"))
        };
        let response = request.send().map_err(|error| away(&error.without_url()))?;
        let (status, mut bytes) = (response.status(), Vec::new());
        response.take(ANSWER_BYTES_MAX).read_to_end(&mut bytes).map_err(|error| away(&error))?;
        let answer: Answer = serde_json::from_slice(&bytes).unwrap_or_default();
        let refusal = format!("{registry} answered {status} to /{}", path.join("/"));
        match status {
            _ if status.is_success() && (answer.id.is_some() || answer.schema.is_some()) => Ok(answer),
            StatusCode::NOT_FOUND if NOT_FOUND.contains(&answer.error_code) => Ok(answer),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Err(Fault::Outage(refusal)),
            _ if status.is_server_error() => Err(Fault::Outage(refusal)),
            _ if answer.message.is_empty() => Err(Fault::fatal(format!("{refusal}; check its URL and credentials"))),
            _ => Err(Fault::fatal(format!("{refusal}: {}", answer.message))),
        }
    }
}
