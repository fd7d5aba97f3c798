//! Whose certificates a connector believes.

use std::path::PathBuf;

use super::Fault;
use crate::options::{Known, Options, own};

pub(crate) const CA_FILE: Known = own(&["ca_file"]);

pub(crate) struct Trust(Option<PathBuf>);

impl Trust {
    pub fn new(options: &Options, is_encrypted: bool) -> Self {
        // Left unread it is refused, so nobody takes a plain connection for a checked one.
        Self(is_encrypted.then(|| options.text("ca_file")).flatten().map(Into::into))
    }

    /// Readies TLS, and gives the PEM text of the authorities that the definition names.
    pub fn authorities(&self) -> Result<Option<String>, Fault> {
        super::choose_tls_provider();
        let Some(path) = &self.0 else { return Ok(None) };
        match std::fs::read_to_string(path) {
            Ok(text) if text.contains("BEGIN CERTIFICATE") => Ok(Some(text)),
            Ok(_) => Err(Fault::Fatal(format!("{} holds no certificate in PEM form", path.display()))),
            Err(error) => Err(Fault::Fatal(format!("cannot read {}: {error}", path.display()))),
        }
    }

    /// A failure to connect may pass, unless the certificate is the cause. Clients keep only the text of that error.
    pub fn fault(cause: String) -> Fault {
        match cause.contains("invalid peer certificate") {
            true => Fault::Fatal(format!("{cause}; if a private authority signed it, name that with ca_file")),
            false => Fault::Outage(cause),
        }
    }
}
