//! An S3 bucket, through blocking calls.

use std::error::Error as _;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, RetryError,
    StaticCredentialProvider, UpdateVersion,
};
use tokio::runtime::Runtime;

use crate::options::{Options, own};
use crate::{Fault, SpecError};

const NO_CREDENTIALS: &str = "there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
    the options 's3.access-key' and 's3.secret-key', or else 's3.credentials' = 'role' or 'anonymous'";

/// A connector's own options, and then those for S3.
macro_rules! with_options {
    ($($option:expr),* $(,)?) => {[
        $($option,)*
        own(&["s3.endpoint", "endpoint"]),
        own(&["s3.region", "region"]),
        own(&["s3.access-key", "access_key"]),
        own(&["s3.secret-key", "secret_key"]),
        own(&["s3.session-token", "session_token"]),
        own(&["s3.credentials", "credentials"]),
    ]};
}
pub(super) use with_options;

#[derive(Clone)]
enum Credentials {
    Given(String, String, Option<String>),
    Environment,
    /// Those of the machine, container or web identity, which a metadata service hands out.
    Role,
    Anonymous,
}

/// Where an `s3://` path leads, and how to be let in.
#[derive(Clone)]
pub struct Address {
    pub bucket: String,
    /// What follows the bucket, with no slash at either end.
    pub key: String,
    endpoint: Option<String>,
    region: Option<String>,
    credentials: Credentials,
}

/// What follows the scheme, if the path is on S3.
pub fn in_bucket(path: &str) -> Option<&str> {
    ["s3://", "s3a://"].iter().find_map(|scheme| path.strip_prefix(scheme))
}

impl Address {
    /// `None` if `path` is not on S3.
    pub(crate) fn new(path: &str, options: &Options) -> Result<Option<Self>, SpecError> {
        let Some(rest) = in_bucket(path) else { return Ok(None) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_named = !bucket.is_empty() && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let Some(key) = Path::parse(key).ok().filter(|_| is_named) else {
            return Err(options.error("path", "the path must be like 's3://bucket/folder', with no '//' or '..'"));
        };
        let text = |name| options.text(name).map(String::from);
        let credentials = match (text("s3.access-key"), text("s3.secret-key")) {
            (Some(id), Some(secret)) => Credentials::Given(id, secret, text("s3.session-token")),
            (None, None) => options
                .choice("s3.credentials", &[("role", &Credentials::Role), ("anonymous", &Credentials::Anonymous)])?
                .map_or(Credentials::Environment, Clone::clone),
            _ => return Err(options.error("path", "'s3.access-key' and 's3.secret-key' must be given together")),
        };
        let endpoint = options.parse("s3.endpoint", "a URL such as 'https://s3.example.com'", |text| {
            url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme())).then(|| text.into())
        })?;
        Ok(Some(Self { bucket: bucket.into(), key: key.into(), endpoint, region: text("s3.region"), credentials }))
    }

    /// `None` if it is not on S3. All else is left to the `AWS_*` variables and `TINE_S3_CREDENTIALS`.
    pub fn of_url(url: &str) -> Result<Option<Self>, SpecError> {
        let credentials = std::env::var("TINE_S3_CREDENTIALS").map(|how| ("s3.credentials".into(), how));
        let options = credentials.into_iter().collect();
        Self::new(url, &Options::with(&options, const { &with_options![] })?)
    }

    pub(crate) fn connect(&self) -> Result<Bucket, Fault> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Fault::outage)?;
        Ok(Bucket { name: self.bucket.clone(), store: self.store()?, runtime })
    }

    pub fn store(&self) -> Result<AmazonS3, Fault> {
        crate::service::choose_tls_provider();
        // The caller's own retries show in the log and the UI.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(&self.bucket).with_retry(retry);
        let variable = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
        let endpoint = self.endpoint.clone().or(variable(Key::S3Endpoint)).or(variable(Key::Endpoint));
        let keys = match self.credentials.clone() {
            Credentials::Given(id, secret, token) => Some((id, secret, token)),
            Credentials::Environment => {
                let keys = variable(Key::AccessKeyId).zip(variable(Key::SecretAccessKey));
                let (id, secret) = keys.ok_or_else(|| Fault::fatal(NO_CREDENTIALS))?;
                Some((id, secret, variable(Key::Token)))
            }
            Credentials::Anonymous => Some(Default::default()),
            Credentials::Role => None,
        };
        if let Some((key_id, secret_key, token)) = keys {
            let provider = StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token });
            builder = builder.with_credentials(Arc::new(provider));
        }
        if let Some(endpoint) = endpoint {
            builder = builder.with_allow_http(endpoint.starts_with("http://")).with_config(Key::S3Endpoint, endpoint);
        }
        if let Some(region) = &self.region {
            builder = builder.with_region(region);
        }
        builder
            .with_skip_signature(matches!(self.credentials, Credentials::Anonymous))
            .with_config(Key::Client(ClientConfigKey::Timeout), "5m")
            .with_config(Key::Client(ClientConfigKey::ReadTimeout), "2m")
            .with_disable_bulk_delete(true)
            .build()
            .map_err(Fault::fatal)
    }
}

pub struct Bucket {
    name: String,
    store: AmazonS3,
    runtime: Runtime,
}

impl Bucket {
    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    fn call<T>(&self, key: &str, call: impl AsyncFnOnce(&Path) -> Result<T, Error>) -> Result<T, Fault> {
        let outcome = self.runtime.block_on(async { call(&Path::parse(key)?).await });
        outcome.map_err(|error| fault(&self.url(key), &error))
    }

    /// The objects below a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>, Fault> {
        self.call(folder, async |path| self.store.list(Some(path)).try_collect().await)
    }

    pub fn head(&self, key: &str) -> Result<Option<ObjectMeta>, Fault> {
        self.call(key, async |path| if_found(self.store.head(path).await))
    }

    /// An object's content and its ETag.
    pub fn get(&self, key: &str) -> Result<Option<(Bytes, Option<String>)>, Fault> {
        self.call(key, async |path| {
            let Some(found) = if_found(self.store.get(path).await)? else { return Ok(None) };
            let e_tag = found.meta.e_tag.clone();
            Ok(Some((found.bytes().await?, e_tag)))
        })
    }

    /// Part of an object. If it has been replaced or deleted, that is an outage, so that a new listing judges it.
    pub fn read(&self, key: &str, e_tag: &str, range: Range<u64>) -> Result<Bytes, Fault> {
        let if_match = Some(e_tag.to_owned()).filter(|e_tag| !e_tag.is_empty());
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        self.call(key, async |path| self.store.get_opts(path, options).await?.bytes().await)
    }

    pub fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        self.call(key, async |path| self.store.put(path, bytes.into()).await.map(drop))
    }

    /// Writes only if the object still has this ETag, or with `None`, does not exist. Gives the new ETag.
    pub fn swap(&self, key: &str, e_tag: Option<String>, bytes: Vec<u8>) -> Result<Option<String>, Fault> {
        let mode =
            if e_tag.is_some() { PutMode::Update(UpdateVersion { e_tag, version: None }) } else { PutMode::Create };
        self.call(key, async |path| Ok(self.store.put_opts(path, bytes.into(), mode.into()).await?.e_tag))
    }

    pub fn copy(&self, from: &str, to: &str) -> Result<(), Fault> {
        self.call(to, async |path| self.store.copy(&Path::parse(from)?, path).await)
    }

    pub fn delete(&self, key: &str) -> Result<(), Fault> {
        self.call(key, async |path| if_found(self.store.delete(path).await).map(drop))
    }
}

fn if_found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The body of a refusal may quote the request, with its session token, so only its code and message are told.
pub fn fault(url: &str, error: &Error) -> Fault {
    let causes = || std::iter::successors(error.source(), |&cause| cause.source());
    let response = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
    let Some((status, body)) = response.and_then(|it| Some((it.status()?, it.body().unwrap_or_default()))) else {
        let cause = causes().last().map_or_else(|| error.to_string(), ToString::to_string);
        let is_final = matches!(error, Error::InvalidPath { .. }) || cause.contains("configured region");
        let message = format!("{url}: {cause}");
        return if is_final { Fault::Fatal(message) } else { Fault::Outage(message) };
    };
    let element = |name| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let code = element("Code");
    let said = [code, element("Message")].into_iter().flatten();
    let message = said.fold(format!("{url}: {status}"), |message, part| format!("{message}: {part}"));
    match status.as_u16() {
        401 | 403 => Fault::Fatal(format!("{message}; check the credentials and what they permit")),
        404 if code == Some("NoSuchKey") => Fault::Outage(message),
        400 if code == Some("RequestTimeout") => Fault::Outage(message),
        408 | 409 | 412 | 416 | 429 => Fault::Outage(message),
        400..=499 | 501 => Fault::Fatal(message),
        _ => Fault::Outage(message),
    }
}
