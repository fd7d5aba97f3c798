//! Which server and table a definition names. No message here quotes the URL, which may hold a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use pgwire_replication::{ReplicationConfig, SslMode, TlsConfig};
use postgres_protocol::escape::escape_identifier;
use url::Url;

use crate::SpecError;
use crate::options::{Options, choose, missing};

const EXAMPLE: &str = "postgres://user@localhost/database";

/// Each option that a URL can stand for, and its name among a URL's parameters.
const SETTINGS: [(&str, &str); 9] = [
    ("hostname", "host"),
    ("port", "port"),
    ("username", "user"),
    ("password", "password"),
    ("database-name", "dbname"),
    ("sslmode", "sslmode"),
    ("sslrootcert", "sslrootcert"),
    ("sslcert", "sslcert"),
    ("sslkey", "sslkey"),
];

const MODES: [(&str, SslMode); 5] = [
    ("disable", SslMode::Disable),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

#[derive(Clone)]
pub struct Address {
    /// Only its settings for connecting are filled in.
    pub server: ReplicationConfig,
    /// Quoted, and followed by a dot. If it is empty, the search path decides.
    pub schema: String,
    /// Quoted, and with its schema.
    pub table: String,
}

impl Address {
    /// The table is called `name`, unless an option says otherwise.
    pub fn new(name: &str, options: &Options) -> Result<Self, SpecError> {
        options.choice("driver", &[("org.postgresql.Driver", ())])?;
        let mut settings = options.text("url").map_or(Ok(BTreeMap::new()), url_settings)?;
        for (option, parameter) in SETTINGS {
            settings.extend(options.text(option).map(|value| (parameter.into(), value.into())));
        }
        let mut server = ReplicationConfig::default().with_application_name("tine").with_tls(tls(&settings, options)?);
        server.host = settings.remove("host").ok_or_else(|| missing("url", EXAMPLE))?;
        server.user = settings.remove("user").ok_or_else(|| missing("username", "postgres"))?;
        server.password = settings.remove("password").unwrap_or_default();
        server.database = settings.remove("dbname").unwrap_or_else(|| server.user.clone());
        if let Some(port) = settings.get("port") {
            server.port = port.parse().map_err(|_| options.error("port", "the port must be a number up to 65535"))?;
        }
        let table = options.text("table-name").unwrap_or(name);
        let (schema, table) = match (options.text("schema-name"), table.split_once('.')) {
            (None, Some((schema, table))) => (Some(schema), table),
            (schema, _) => (schema, table),
        };
        let schema = schema.map_or(String::new(), |schema| escape_identifier(schema) + ".");
        Ok(Self { server, table: format!("{schema}{}", escape_identifier(table)), schema })
    }
}

fn url_settings(text: &str) -> Result<BTreeMap<String, String>, SpecError> {
    let url = Url::parse(text.trim_start_matches("jdbc:")).ok().filter(|url| url.scheme().starts_with("postgres"));
    let url = url.ok_or_else(|| {
        SpecError::new("url", "this is not the URL of a PostgreSQL database")
            .hint(format!("write it as {EXAMPLE}, with any @, / or # in a password percent-encoded"))
    })?;
    let port = url.port().map(|port| port.to_string());
    let parts = [
        ("host", url.host_str().map(|host| host.trim_matches(['[', ']']))),
        ("port", port.as_deref()),
        ("user", Some(url.username())),
        ("password", url.password()),
        ("dbname", url.path().strip_prefix('/')),
    ];
    let parts = parts.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)));
    let mut settings: BTreeMap<String, String> = BTreeMap::new();
    for (name, value) in parts.chain(url.query().into_iter().flat_map(parameters)) {
        choose("url", "URL parameter", name, &SETTINGS.map(|(_, parameter)| (parameter, ())))?;
        settings.insert(name.to_lowercase(), percent_decode_str(value).decode_utf8_lossy().into());
    }
    Ok(settings)
}

/// Unlike in a form, a plus sign is not a space.
fn parameters(query: &str) -> impl Iterator<Item = (&str, &str)> {
    query.split_terminator('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

fn tls(settings: &BTreeMap<String, String>, options: &Options) -> Result<TlsConfig, SpecError> {
    let file = |name: &str| settings.get(name).map(Into::into);
    let mode =
        settings.get("sslmode").map_or(Ok(SslMode::Prefer), |mode| choose("sslmode", "sslmode", mode, &MODES))?;
    let mode = match (mode, settings.contains_key("sslrootcert")) {
        // As in libpq, a root that is given is used.
        (SslMode::Prefer | SslMode::Require, true) => SslMode::VerifyCa,
        // Anyone can get a certificate from a public authority.
        (SslMode::VerifyCa, false) => return Err(missing("sslrootcert", "root.crt")),
        _ => mode,
    };
    if settings.contains_key("sslcert") != settings.contains_key("sslkey") {
        return Err(options.error("sslcert", "sslcert and sslkey go together"));
    }
    Ok(TlsConfig {
        mode,
        ca_pem_path: file("sslrootcert"),
        // Without it, the library refuses to check a certificate against an IP address.
        sni_hostname: settings.get("host").cloned(),
        client_cert_pem_path: file("sslcert"),
        client_key_pem_path: file("sslkey"),
    })
}
