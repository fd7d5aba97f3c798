//! How the command line finds a running server: a private file in its state folder, and a copy named after its port.
//!
//! The server keeps both locked. One that is not locked was left by a crash, and is ignored, since the port may now be
//! a stranger's.

use std::fs::{DirBuilder, File, TryLockError};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use axum::http::Uri;
use serde::{Deserialize, Serialize};

use crate::{Error, OFF, Settings, Tokens, private};

const FILE_NAME: &str = "server.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    /// Such as `http://127.0.0.1:8080`. Send the tokens only here.
    pub url: String,
    pub pg: Option<String>,
    pub thrift: Option<String>,
    /// The server's certificate, if it has TLS.
    pub certificate: Option<PathBuf>,
    /// A token that came from the environment is never written down.
    pub token: Option<String>,
    pub call_token: Option<String>,
}

/// Removes its file when dropped.
pub(crate) struct Posted {
    path: PathBuf,
    _locked: File,
}

impl Drop for Posted {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}

impl Contact {
    /// The server that is running on this state folder.
    pub fn in_folder(state: &Path) -> Option<Self> {
        Self::read(&state.join(FILE_NAME))
    }

    /// This user's running server at `url`, if there is one.
    pub fn at(url: &str) -> Option<Self> {
        let asked: Uri = url.parse().ok()?;
        let contact = Self::read(&servers_folder()?.join(format!("{}.json", asked.port_u16()?)))?;
        let own: Uri = contact.url.parse().ok()?;
        let is_same_host = asked.host() == own.host()
            || asked.host() == Some("localhost") && matches!(own.host(), Some("127.0.0.1" | "[::1]"));
        (is_same_host && asked.scheme() == own.scheme()).then_some(contact)
    }

    /// All of this user's running servers.
    pub fn all() -> Vec<Self> {
        let files = servers_folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        files.filter_map(|file| Self::read(&file.path())).collect()
    }

    fn read(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        is_live.then(|| serde_json::from_reader(std::io::BufReader::new(file)).ok())?
    }

    pub(crate) fn new(settings: &Settings, mut http: SocketAddr, tokens: &Tokens) -> Self {
        match http.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => http.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => http.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let listening = |address: &String| (address != OFF).then(|| address.clone());
        Self {
            url: format!("{}://{http}", if settings.tls_cert.is_some() { "https" } else { "http" }),
            pg: listening(&settings.pg),
            thrift: listening(&settings.thrift),
            certificate: settings.tls_cert.as_ref().and_then(|path| std::path::absolute(path).ok()),
            token: settings.token.is_none().then(|| tokens.admin().into()),
            call_token: settings.call_token.is_none().then(|| tokens.call().into()),
        }
    }

    pub(crate) fn post(&self, state: Option<&Path>, port: u16) -> Result<Vec<Posted>, Error> {
        let content = serde_json::json!(self).to_string();
        let post = |path: PathBuf| match private::replace(&path, content.as_bytes()) {
            Ok(file) => Ok(Posted { path, _locked: file }),
            Err(error) => Err(Error::about(&path)(error)),
        };
        let mut posted = Vec::from_iter(state.map(|state| post(state.join(FILE_NAME))).transpose()?);
        // The copy is a convenience, which a service without a home does without.
        let folder = servers_folder().filter(|path| DirBuilder::new().recursive(true).mode(0o700).create(path).is_ok());
        posted.extend(folder.and_then(|folder| post(folder.join(format!("{port}.json"))).ok()));
        Ok(posted)
    }
}

/// Where Tine keeps what belongs to this user, and to no state folder.
pub fn user_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("tine"))
}

fn servers_folder() -> Option<PathBuf> {
    Some(user_folder()?.join("servers"))
}
